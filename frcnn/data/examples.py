"""From annotations to a split: clip the boxes, and make an example of each image."""

import numpy as np

from frcnn.data.annotations import Annotations, clip_boxes
from frcnn.data.records import Example, Split


def build_split(name: str, annotations: Annotations) -> Split:
    """The split for annotations whose images have been found."""
    boxes, usable, annotations = clip_boxes(annotations)
    order = np.argsort(annotations.objects["image"], kind="stable")
    truth, boxes = annotations.objects[order], boxes[order][usable[order]]
    kept = truth[usable[order]]
    labels, crowd = kept["label"].copy(), kept["crowd"].copy()
    edges = np.arange(len(annotations.images) + 1)
    truth_at, kept_at = (np.searchsorted(rows["image"], edges).tolist() for rows in (truth, kept))
    examples = []
    for index, (record, image) in enumerate(zip(annotations.images, annotations.files, strict=True)):
        rows, stated = slice(*kept_at[index : index + 2]), truth[slice(*truth_at[index : index + 2])]
        examples.append(
            Example(
                record.id,
                image.path.name,
                image.path,
                record.size or (0, 0),
                boxes[rows],
                labels[rows],
                crowd[rows],
                stated,
                image.upright is not False,
            )
        )

    notes = tuple(f"{name}: {repair}" for repair in annotations.repairs)
    return Split(
        name,
        annotations.classes,
        examples,
        notes,
        annotations.repairs,
        annotations.annotated,
        annotations.marks_difficult,
        annotations.scored_labels,
    )
