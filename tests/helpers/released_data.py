"""The dataset of the study that 8a2afa3 wrote."""

import json
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "released_runs/data/train"
# The second copies of 1, 2 and 3 have a byte more. That release left one of each pair out.
SPLITS = {"train": (1, 2, 3, 4, 5, 9), "val": (6, 1, 3), "test": (7, 8, 2)}


def write_splits(root):
    truth = json.loads((SOURCE / "_annotations.coco.json").read_text())
    for split, numbers in SPLITS.items():
        (root / split).mkdir(parents=True)
        for number in numbers:
            more = b"!" if split != "train" and number <= 3 else b""
            (root / split / f"{number}.png").write_bytes((SOURCE / f"{number}.png").read_bytes() + more)
        images = [image for image in truth["images"] if int(image["file_name"][0]) in numbers]
        boxes = [box for box in truth["annotations"] if box["image_id"] in {image["id"] for image in images}]
        (root / split / "_annotations.coco.json").write_text(
            json.dumps(truth | {"images": images, "annotations": boxes})
        )
    return root
