"""Detecting on the validation split, with the images shared out between the workers."""

import numpy as np

from frcnn.data.records import Split
from frcnn.detections import Detections
from frcnn.features.frozen import FrozenFeatures
from frcnn.inference.predictor import Predictor
from frcnn.inference.split import Outputs, detect_all
from frcnn.training.cluster import Cluster


def detect_together(
    predictor: Predictor, split: Split, cluster: Cluster, features: FrozenFeatures | None
) -> Outputs:
    """The outputs for the whole split. Every worker must call this."""
    total = len(split.examples)
    mine = slice(total * cluster.worker // cluster.workers, total * (cluster.worker + 1) // cluster.workers)
    outputs = detect_all(predictor, split.examples[mine], features, progress=cluster.is_chief)
    if cluster.workers == 1:
        return outputs

    def gather(tables: list[np.ndarray], width: int) -> list[np.ndarray]:
        lengths = cluster.gather(np.array([len(table) for table in tables]).reshape(-1, 1))
        rows = cluster.gather(np.concatenate([np.zeros((0, width)), *tables]))
        return np.split(rows.astype(np.float32), np.cumsum(lengths, dtype=int)[:-1])

    detections = []
    for table in gather([np.column_stack(found[:3]) for found in outputs.detections], 6):
        labels = table[:, 5].astype(np.int64)
        detections.append(
            Detections(table[:, :4], table[:, 4], labels, [predictor.class_names[i] for i in labels])
        )
    return Outputs(detections, gather(outputs.proposals, 4))
