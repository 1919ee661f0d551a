"""Annotations written in each format as its tool writes them, by code that shares nothing with the readers.

Each writer takes a folder whose images are in images/, and a list of (file name, (height, width), boxes),
where a box is (class name, x1, y1, x2, y2).
"""

import json
from pathlib import Path

from dataset_files import BOXES, SIZE, voc_object, voc_xml, write_image, write_json


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def sample(folder, prefix="a", boxes=BOXES):
    """Writes images in a folder, and returns what a writer takes."""
    return [(write_image(folder / f"{prefix}{n}.jpg").name, SIZE, rows) for n, rows in enumerate(boxes)]


def class_names(images):
    return sorted({box[0] for *_, boxes in images for box in boxes})


def as_coco(root, images):
    names = class_names(images)
    rows = [(number, *box) for number, (*_, boxes) in enumerate(images) for box in boxes]
    contents = {
        "images": [
            {"id": n, "file_name": file, "height": h, "width": w}
            for n, (file, (h, w), _) in enumerate(images)
        ],
        "categories": [{"id": id_, "name": name} for id_, name in enumerate(names)],
        "annotations": [
            {"image_id": number, "category_id": names.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for number, name, x1, y1, x2, y2 in rows
        ],
    }
    write_json(root / "result.json", contents)


def as_voc(root, images):
    for file, size, boxes in images:
        objects = [voc_object(name, x1 + 1, y1 + 1, x2, y2) for name, x1, y1, x2, y2 in boxes]
        write_text(root / "annotations" / Path(file).with_suffix(".xml"), voc_xml(file, objects, size))


def yolo_labels(folder, images, names=("cat", "dog")):
    for file, (h, w), boxes in images:
        lines = []
        for name, x1, y1, x2, y2 in boxes:
            fractions = (x1 + x2) / 2 / w, (y1 + y2) / 2 / h, (x2 - x1) / w, (y2 - y1) / h
            lines.append(" ".join([str(names.index(name)), *(f"{value:.6f}" for value in fractions)]) + "\n")
        write_text(folder / Path(file).with_suffix(".txt"), "".join(lines))


def as_yolo(root, images):
    yolo_labels(root / "labels", images, class_names(images))
    write_text(root / "classes.txt", "\n".join(class_names(images)))


def as_ultralytics(root, images):
    yolo_labels(root / "labels", images, class_names(images))
    write_text(root / "data.yaml", f"train: images\nnames: {json.dumps(class_names(images))}\n")


def labelme_file(file, size, shapes):
    return {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": f"..\\images\\{file}"} | {
        "imageData": None,
        "imageHeight": size[0],
        "imageWidth": size[1],
    }


def as_labelme(root, images):
    for file, size, boxes in images:
        shapes = [
            {"label": name, "points": [[x1, y1], [x2, y2]], "group_id": None, "shape_type": "rectangle"}
            for name, x1, y1, x2, y2 in boxes
        ]
        write_json(root / "annotations" / Path(file).with_suffix(".json"), labelme_file(file, size, shapes))


def cvat_image(file, size, shapes, extra=""):
    return f'<image id="0" name="{file}" width="{size[1]}" height="{size[0]}"{extra}>\n{shapes}</image>\n'


def cvat_images(images, extra=""):
    box = '<box label="{}" occluded="0" xtl="{:.2f}" ytl="{:.2f}" xbr="{:.2f}" ybr="{:.2f}"></box>\n'
    return "".join(
        cvat_image(file, size, "".join(box.format(*b) for b in boxes), extra) for file, size, boxes in images
    )


def cvat_file(body):
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{body}</annotations>\n'


def as_cvat(root, images):
    write_text(root / "annotations.xml", cvat_file(cvat_images(images)))


def csv_text(images):
    rows = [(file, w, h, *box) for file, (h, w), boxes in images for box in boxes or [[""] * 5]]
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(
        ",".join(map(str, r)) + "\n" for r in rows
    )


def as_csv(root, images):
    write_text(root / "_annotations.csv", csv_text(images))


def studio_region(size, kind, **value):
    sizes = {"original_width": size[1], "original_height": size[0], "image_rotation": 0}
    return sizes | {"value": value, "from_name": "label", "to_name": "image", "type": kind}


def studio_task(file, regions, **more):
    annotation = {"result": regions, "was_cancelled": False, "ground_truth": False} | more
    return {
        "annotations": [annotation],
        "predictions": [],
        "data": {"image": f"/data/upload/3/0a1b2c3d-{file}"},
    }


def as_label_studio(root, images):
    tasks = []
    for file, (h, w), boxes in images:
        regions = []
        for name, x1, y1, x2, y2 in boxes:
            box = {"x": x1 / w, "y": y1 / h, "width": (x2 - x1) / w, "height": (y2 - y1) / h}
            percent = {key: 100 * value for key, value in box.items()}
            regions.append(studio_region((h, w), "rectanglelabels", **percent, rectanglelabels=[name]))
        tasks.append(studio_task(file, regions))
    write_json(root / "project-3-at-2024-05-01.json", tasks)


WRITERS = [as_coco, as_voc, as_yolo, as_ultralytics, as_labelme, as_cvat, as_csv, as_label_studio]
