"""Two metrics of one's own, for `frcnn evaluate --metric` or for a study's `metric`."""

import numpy as np

UNSEEN = {"star"}  # train with the other classes in data.classes, and evaluate with all of them


def calibration(images):
    """The expected calibration error: how far the scores are from the share that is right, in ten bins."""
    right = np.concatenate([image.right for image in images])
    counted = right | np.concatenate([image.wrong for image in images])
    scores, right = np.concatenate([image.found.scores for image in images])[counted], right[counted]
    gaps = np.bincount(np.minimum(scores * 10, 9).astype(int), scores - right, minlength=10)
    return np.abs(gaps).sum() / max(len(scores), 1)


calibration.lower_is_better = True


def unseen_recall(images):
    """The share of the unseen classes' objects that some detection covers at IoU 0.5, under any name."""
    covered = [
        (image.iou[:, column] >= 0.5).any()
        for image in images
        for column, name in enumerate(image.truth.names)
        if name in UNSEEN
    ]
    return np.mean(covered) if covered else None
