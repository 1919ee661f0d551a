"""Smooth random pictures with VOC labels, for the tests of copies and near copies."""

import numpy as np
import PIL.Image

from dataset_files import names, voc_object, voc_xml, write_json
from frcnn.settings.data import DataSettings

BOX = (21, 11, 76, 50)  # as far from the left as from the right


def scene(seed):
    coarse = np.random.default_rng(seed).integers(20, 220, (6, 8, 3), np.uint8)
    return np.array(PIL.Image.fromarray(coarse).resize((96, 64), PIL.Image.Resampling.BICUBIC))


def label(path, image, name="cat", box=BOX, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.ascontiguousarray(image)).save(path, **options)
    objects = [voc_object(name, *box)] if box else []
    path.with_suffix(".xml").write_text(voc_xml(path.name, objects, image.shape[:2]))


def export(folder, seeds):
    """One COCO file, with ids that count the images in order."""
    folder.mkdir()
    for seed in seeds:
        PIL.Image.fromarray(scene(seed)).save(folder / f"{seed}.jpg")
    images = [{"id": number, "file_name": f"{seed}.jpg"} for number, seed in enumerate(seeds)]
    boxes = [{"image_id": image["id"], "category_id": 1, "bbox": [9, 9, 30, 30]} for image in images]
    write_json(
        folder / "all.json",
        {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cat"}]},
    )
    return DataSettings(str(folder))


def scenes_in(split):
    return {name.partition("_")[0] for name in names(split)}


def roboflow(upload, number):
    return f"{upload}_jpg.rf.{number:032x}.jpg"


# The file's name, its pixels and the options to save it with, for version k of a scene.
NEAR_COPIES = {
    "saved again": lambda seed, k: (f"{seed}_{k}.jpg", scene(seed) + 10 * k, {"quality": 90 - 20 * k}),
    "next frame": lambda seed, k: (f"{seed}_{k}.jpg", np.roll(scene(seed), 2 * k, axis=1), {}),
    "mirror image": lambda seed, k: (f"{seed}_{k}.png", scene(seed)[:, :: (-1) ** k] + k, {}),
    "augmented": lambda seed, k: (roboflow(seed, 9 * seed + k), np.rot90(scene(seed), 2 * k) + k, {}),
}
