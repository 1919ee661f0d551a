"""Detections and losses on the validation split, with the images shared out between the workers."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf

from frcnn.batches.batch import Batch, LoadedAhead, batch_spec, load_pixels, make_batch
from frcnn.batches.plan import Planner
from frcnn.custom_code.tracing import run_or_explain
from frcnn.data.records import Split
from frcnn.detections import Detections
from frcnn.features.frozen import FrozenFeatures
from frcnn.inference.predictor import Predictor
from frcnn.inference.split import Outputs, detect_all
from frcnn.method.forward import forward
from frcnn.method.hooks import Method
from frcnn.method.proposals import rows_from_source, source_proposals
from frcnn.method.state import PassState, restored
from frcnn.training.cluster import Cluster


def detect_together(
    predictor: Predictor, split: Split, cluster: Cluster, features: FrozenFeatures | None
) -> Outputs:
    """The outputs for the whole split. Every worker must call this."""
    mine = [split.examples[index] for index in _my_share(len(split.examples), cluster)]
    outputs = detect_all(predictor, mine, features, progress=cluster.is_chief)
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


class ValidationLosses:
    """The training losses on the validation images, which change no weight and no state.

    Each image is scaled, cut and sampled as in training, in the same way every time, and never augmented.
    """

    def __init__(
        self, method: Method, split: Split, cluster: Cluster, features: FrozenFeatures | None, eager: bool
    ) -> None:
        self._method, self._cluster, self._eager = method, cluster, eager
        self._show = features.of_view if features else load_pixels
        self._state = PassState(method.detector)
        # An object of a class that the run lacks is neither a positive nor background.
        self._examples = [
            replace(example, crowd=example.crowd | (example.labels >= method.detector.classes))
            for example in split.examples
        ]
        spec = batch_spec(1, features.specs if features else (), rows_from_source(method))
        self._graph = tf.function(self._losses, [spec, tf.TensorSpec((), tf.int32)], autograph=False)

    def __call__(self, step: int) -> dict[str, float | None]:
        """The mean over the images of each loss, and their weighted sum. Every worker must call this."""
        train = self._method.settings.train
        if all(example.crowd.all() for example in self._examples):
            return {}
        load = partial(self._batch, Planner(self._examples, replace(train, flip=False)))
        mine, rows = _my_share(len(self._examples), self._cluster), []
        with closing(LoadedAhead(load, mine or range(1), train.workers)) as batches:
            for batch in batches:
                with restored(self._state.variables):
                    graph, eagerly = (
                        partial(each, batch, tf.constant(step)) for each in (self._graph, self._losses)
                    )
                    losses = eagerly() if self._eager else run_or_explain(graph, eagerly)
                names = sorted(losses)
                rows.append([float(losses[name]) for name in names])
        # A worker without an image of its own has run one only to learn the names.
        means = dict(zip(names, self._cluster.gather(np.array(rows)[: len(mine)]).mean(axis=0), strict=True))
        means = {"loss": sum(train.loss_weight(name) * means[name] for name in names)} | means
        return {f"val_{name}": float(mean) if np.isfinite(mean) else None for name, mean in means.items()}

    def _batch(self, planner: Planner, index: int) -> Batch:
        given, plan = source_proposals(self._method), planner.plan_of([index], index)
        batch = make_batch(
            self._examples, plan, range(1), self._method.settings.train.seed, index, self._show, given
        )
        return tf.nest.map_structure(tf.convert_to_tensor, batch)

    def _losses(self, batch: Batch, step: tf.Tensor) -> dict[str, tf.Tensor]:
        self._state.seed(batch)
        return dict(self._method.losses(forward(self._method, batch, step)[0]))


def _my_share(images: int, cluster: Cluster) -> range:
    return range(images * cluster.worker // cluster.workers, images * (cluster.worker + 1) // cluster.workers)
