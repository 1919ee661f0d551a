"""Rebuild the dataset of the `people` studies from COCO's val2017."""

import json
from collections import defaultdict
from pathlib import Path

import click
import cv2

from frcnn.data.images import read_image
from frcnn.disk.files import creating

IDS = Path(__file__).parents[2] / "experiments" / "results" / "people_split"
LONG_SIDE = 480
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("coco", type=_FOLDER)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--ids", type=_FOLDER, default=IDS, help="A folder with train.txt, val.txt and test.txt.")
def command(coco: Path, out: Path, ids: Path) -> None:
    """Write OUT in YOLO's layout, from the folder COCO that holds annotations/ and val2017/."""
    if out.exists():
        raise click.UsageError(f"{out} exists")
    records = json.loads((coco / "annotations" / "instances_val2017.json").read_bytes())
    images = {image["id"]: image for image in records["images"]}
    splits = {
        name: list(map(int, (ids / f"{name}.txt").read_text().split())) for name in ("train", "val", "test")
    }
    if missing := {number for numbers in splits.values() for number in numbers} - images.keys():
        raise click.UsageError(f"{coco} lacks {len(missing)} of the images, such as {min(missing)}")
    categories = sorted(records["categories"], key=lambda category: category["id"])
    labels = {category["id"]: label for label, category in enumerate(categories)}
    lines = defaultdict(list)
    for box in records["annotations"]:
        if not box["iscrowd"]:
            (x, y, w, h), image = box["bbox"], images[box["image_id"]]
            width, height = image["width"], image["height"]
            shares = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
            lines[image["id"]].append(
                "{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(labels[box["category_id"]], *shares)
            )

    with creating(out) as folder:
        for split, numbers in splits.items():
            for kind in ("images", "labels"):
                (folder / kind / split).mkdir(parents=True)
            for number in numbers:
                name = Path(images[number]["file_name"])
                _shrink(coco / "val2017" / name, folder / "images" / split / name)
                (folder / "labels" / split / f"{name.stem}.txt").write_text("".join(lines[number]))
        index = {split: f"images/{split}" for split in splits} | {"names": [c["name"] for c in categories]}
        (folder / "data.yaml").write_text(json.dumps(index))


def _shrink(source: Path, target: Path) -> None:
    image = read_image(source)
    scale = LONG_SIDE / max(image.shape[:2])
    scaled = cv2.resize(image[..., ::-1], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    target.write_bytes(cv2.imencode(".jpg", scaled)[1].tobytes())


if __name__ == "__main__":
    command()
