"""Small datasets on disk, for the tests of reading and scoring."""

import json
import zlib

import numpy as np
import PIL.Image

from frcnn.data.manifest import NO_SPLIT, Manifest
from frcnn.data.splits import load_split, load_stored, read_manifest
from frcnn.settings.data import DataSettings

SIZE = (48, 64)

# What `coco()` and `write_voc()` hold: (class name, x1, y1, x2, y2) for each image.
BOXES = [[("cat", 4, 6, 24, 36), ("dog", 30, 10, 60, 20)], [("dog", 1, 2, 11, 12)], []]


def write_image(path, size=SIZE):
    """Noise that depends on the file's name, so that no two images are the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(path.name.encode())).integers(
        256, size=(*size, 3), dtype=np.uint8
    )
    PIL.Image.fromarray(noise).save(path)
    return path


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def coco(prefix="a", boxes=BOXES):
    """A clean COCO file's contents, in which cat has id 3 and dog has id 7."""
    ids = {"cat": 3, "dog": 7}
    rows = [(image, *box) for image, on_image in enumerate(boxes) for box in on_image]
    return {
        "info": {},
        "images": [
            {"id": 10 * (n + 1), "file_name": f"{prefix}{n}.jpg", "height": SIZE[0], "width": SIZE[1]}
            for n in range(len(boxes))
        ],
        "categories": [{"id": id_, "name": name} for name, id_ in ids.items()],
        "annotations": [
            {"id": n, "image_id": 10 * (image + 1), "category_id": ids[name], "iscrowd": 0}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            for n, (image, name, x1, y1, x2, y2) in enumerate(rows, 1)
        ],
    }


def write_coco(path, folder, data):
    for image in data["images"]:
        write_image(folder / image["file_name"])
    return write_json(path, data)


def voc_object(name, xmin, ymin, xmax, ymax, extra=""):
    box = f"<xmin>{xmin}</xmin><ymin>{ymin}</ymin><xmax>{xmax}</xmax><ymax>{ymax}</ymax>"
    return f"<object>{extra}\n<name>{name}</name>\n<bndbox>{box}</bndbox></object>\n"


def voc_xml(file_name, objects, size=SIZE):
    stated = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>" if size else ""
    return f"<annotation>\n<filename>{file_name}</filename>\n{stated}\n{''.join(objects)}</annotation>\n"


def write_voc(xml_folder, image_folder, prefix="a", boxes=BOXES, image_list=None):
    xml_folder.mkdir(parents=True, exist_ok=True)
    for n, on_image in enumerate(boxes):
        objects = [voc_object(name, x1 + 1, y1 + 1, x2, y2) for name, x1, y1, x2, y2 in on_image]
        (xml_folder / f"{prefix}{n}.xml").write_text(voc_xml(f"{prefix}{n}.jpg", objects), encoding="utf-8")
        write_image(image_folder / f"{prefix}{n}.jpg")
    if image_list:
        image_list.parent.mkdir(parents=True, exist_ok=True)
        image_list.write_text("".join(f"{prefix}{n}\n" for n in range(len(boxes))))


def load_all(root, **settings):
    return load_stored(DataSettings(str(root), **settings), "all")


def contents(split):
    """A split in the form of BOXES."""
    return [
        [(split.classes[label].name, *box) for label, box in zip(e.labels, e.boxes.tolist(), strict=True)]
        for e in split.examples
    ]


def rounded(split):
    return [[(name, *np.round(box, 2).tolist()) for name, *box in boxes] for boxes in contents(split)]


def repairs(split):
    return {repair.what: list(repair.records) for repair in split.repairs}


def names(split):
    return [example.name for example in split.examples]


def load_training(settings):
    manifest = read_manifest(settings)
    return manifest.train, manifest.val


def load_scored(settings, name, classes):
    """A split as a run that was trained on other data is scored on it."""
    return load_split(settings, name, classes, Manifest(NO_SPLIT, NO_SPLIT, ""))
