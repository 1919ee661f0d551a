"""A trained detector, cut open at its proposals: the second stage can be run on any boxes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from frcnn.batches.batch import Batch
from frcnn.data.records import Example, Image
from frcnn.detections import Detections, Proposed
from frcnn.inference.graph import IMAGE_SPEC, INFO_SPEC, ImageInfo, first_stage_of
from frcnn.inference.heads import detections_of
from frcnn.inference.split import features_for_scoring, load_inputs
from frcnn.method.cuts import cut_before, detached
from frcnn.method.forward import refined, sample_anchors, train_stage
from frcnn.method.hooks import Method
from frcnn.method.records import IGNORED, Forward, Labels, Sample, Stage
from frcnn.method.second_stage import Regions, predict
from frcnn.model.features import Features
from frcnn.model.first_stage import FirstStage
from proposal.boxes import Floats, clip
from proposal.layer import PaddedProposals

REGIONS = 128  # the losses look at this many of the best proposals, with no sampling and no true boxes added
# The three ways in which a loss can read a proposal. Only a loss of one's own takes the last.
PATHS = ("sampling", "targets", "direct")


class FirstStageOutputs(NamedTuple):
    """The first stage on one image, at the test size."""

    batch: Batch
    rpn: FirstStage
    proposals: PaddedProposals  # those that the head is given
    many: PaddedProposals  # those that recall is measured on
    mirrored: Features | None  # under `test.flip`

    def best(self) -> PaddedProposals:
        return PaddedProposals(*(field[:, :REGIONS] for field in self.proposals))


class ProbedImage(NamedTuple):
    example: Example
    image: Image
    outputs: FirstStageOutputs

    @property
    def scale(self) -> Floats:
        """(4,), from the image's pixels to the scaled image's."""
        return np.tile(self.outputs.batch.sizes.numpy()[0, ::-1] / self.example.size[::-1], 2).astype(
            np.float32
        )

    def in_pixels(self, proposals: PaddedProposals) -> Proposed:
        boxes, logits, _, valid = (field.numpy()[0] for field in proposals)
        return Proposed(clip(boxes[valid] / self.scale, self.example.size), tf.sigmoid(logits[valid]).numpy())


def _spec_of(tensor: tf.Tensor | None) -> tf.TensorSpec | None:
    return None if tensor is None else tf.TensorSpec.from_tensor(tensor)


def _only_tensors(features: Features) -> Features:
    """Nothing else can leave a graph."""
    return features._replace(training=None, made=None)


class Probe:
    def __init__(self, method: Method) -> None:
        self.method, self._features = method, features_for_scoring(method)
        truth = [tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int32), tf.TensorSpec((None,), tf.bool)]
        signature = [IMAGE_SPEC, INFO_SPEC, *truth, *(self._features.specs if self._features else ())]
        self._traced = tf.function(self._first_stage, signature, autograph=False).get_concrete_function()
        self._output_spec = tf.nest.map_structure(_spec_of, self._traced.structured_outputs)
        self._boxes = tf.TensorSpec((1, min(method.settings.test.post_nms_top_n, REGIONS), 4))

    def run(self, examples: Sequence[Example], title: str | None = None) -> Iterator[ProbedImage]:
        inputs = load_inputs(self.method, examples, self._features, title)
        for (image, info, *maps), example in zip(inputs, examples, strict=True):
            ignored = example.crowd | (example.labels >= self.method.detector.classes)
            yield ProbedImage(
                example, image, self._traced(image, info, example.boxes, example.labels, ignored, *maps)
            )

    def detect(self, probed: ProbedImage, proposed: Proposed) -> Detections:
        """What the head finds from these proposals. It takes as many as it would of its own."""
        count = self.method.settings.test.post_nms_top_n
        valid = np.arange(count) < len(proposed.boxes)
        boxes, scores = np.zeros((count, 4), np.float32), np.full(count, 0.5, np.float32)
        boxes[valid], scores[valid] = (
            proposed.boxes[:count] * probed.scale,
            proposed.scores[:count].clip(1e-7, 1 - 1e-7),
        )
        fields = boxes, np.log(scores / (1 - scores)), np.where(valid, 0, -1), valid
        given = PaddedProposals(*(tf.constant(field[None]) for field in fields))
        found, scores, labels = (x.numpy() for x in self._detect(probed.outputs._replace(proposals=given)))
        return Detections(clip(found / probed.scale, probed.example.size), scores, labels, [])

    def labels(self, probed: ProbedImage, boxes: Floats) -> Labels:
        """The labels of the best proposals, moved to `boxes` (R, 4) in the scaled image."""
        return self._labels(probed.outputs, boxes[None])

    def losses(self, probed: ProbedImage, boxes: Floats, labels: Labels) -> dict[str, float]:
        return {name: float(loss) for name, loss in self._losses(probed.outputs, boxes[None], labels).items()}

    def pushes(self, probed: ProbedImage) -> dict[tuple[str, str], NDArray[np.float32]]:
        """Minus the gradient for the best proposals (R, 4), by loss and path. "whole" is their sum."""
        pushes: dict[tuple[str, str], NDArray[np.float32]] = {}
        for loss, paths in self._pushes(probed.outputs).items():
            found = {path: paths[path].numpy()[0] for path in PATHS if path in paths}
            found |= {"whole": sum(found.values())} if len(found) > 1 else {}
            pushes |= {(loss, path): push for path, push in found.items()}
        return dict(sorted(pushes.items(), key=lambda item: item[0][0] != "head_class"))

    def _first_stage(
        self,
        image: tf.Tensor,
        info: ImageInfo,
        boxes: tf.Tensor,
        labels: tf.Tensor,
        ignored: tf.Tensor,
        *maps: tf.Tensor,
    ) -> FirstStageOutputs:
        canvas, size, rpn, proposals, many, mirrored = first_stage_of(self.method, image, info, maps)
        rpn = rpn._replace(features=_only_tensors(rpn.features))
        boxes *= tf.cast(tf.gather(size / tf.shape(image)[:2], [1, 0, 1, 0]), tf.float32)
        # A row of padding, so that an image without objects has one to index.
        boxes, labels, is_object, is_crowd = (
            tf.concat([x, tf.zeros((1, *x.shape[1:]), x.dtype)], 0)[None]
            for x in (boxes, labels, ~ignored, ignored)
        )
        batch = Batch(
            tf.cast(canvas, tf.uint8),
            size[None],
            boxes,
            labels,
            is_object,
            is_crowd,
            tf.zeros((1, 2), tf.int32),
            image_ids=rpn.features.image_ids,
        )
        return FirstStageOutputs(batch, rpn, proposals, many, mirrored and _only_tensors(mirrored))

    @cached_property
    def _detect(self) -> Any:
        def detect(outputs: FirstStageOutputs) -> Any:
            return detections_of(
                self.method, outputs.rpn.features, outputs.mirrored, outputs.proposals, outputs.batch.sizes[0]
            )

        return tf.function(detect, autograph=False).get_concrete_function(self._output_spec)

    @cached_property
    def _labels(self) -> Any:
        return tf.function(self._label, autograph=False).get_concrete_function(self._output_spec, self._boxes)

    @cached_property
    def _losses(self) -> Any:
        def losses(outputs: FirstStageOutputs, boxes: tf.Tensor, labels: Labels) -> dict[str, tf.Tensor]:
            found = self._second_stage(outputs, labels, boxes, boxes, boxes)
            return {name: found[name] for name in self._pushes.structured_outputs}

        labels = tf.nest.map_structure(tf.TensorSpec.from_tensor, self._labels.structured_outputs)
        return tf.function(losses, autograph=False).get_concrete_function(
            self._output_spec, self._boxes, labels
        )

    @cached_property
    def _pushes(self) -> Any:
        def pushes(outputs: FirstStageOutputs) -> dict[str, dict[str, tf.Tensor]]:
            uses = {path: tf.identity(outputs.best().boxes) for path in PATHS}
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(uses)
                losses = self._second_stage(
                    outputs, self._label(outputs, outputs.best().boxes), *uses.values()
                )
            found = {name: tape.gradient(loss, uses) for name, loss in losses.items()}
            return {
                name: {path: -tf.convert_to_tensor(g) for path, g in paths.items() if g is not None}
                for name, paths in found.items()
                if any(g is not None for g in paths.values())
            }

        return tf.function(pushes, autograph=False).get_concrete_function(self._output_spec)

    def _label(self, outputs: FirstStageOutputs, boxes: tf.Tensor) -> Labels:
        labels = self.method.label_regions(boxes, outputs.batch, self.method.stages[0])
        return labels._replace(label=tf.where(outputs.best().valid, labels.label, IGNORED))

    def _second_stage(
        self,
        outputs: FirstStageOutputs,
        labels: Labels,
        sampled_at: tf.Tensor,
        measured_from: tf.Tensor,
        direct: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        method, (batch, rpn), first = self.method, outputs[:2], self.method.stages[0]
        truth = tf.gather(batch.boxes, labels.match, batch_dims=1)
        sample = Sample(tf.range(sampled_at.shape[1], dtype=tf.int64)[None], measured_from, truth, *labels)
        prediction = predict(method, first, rpn.features, Regions(sampled_at, measured_from, sample.valid))
        stages = {first: Stage(outputs.best()._replace(boxes=direct), sample, prediction)}
        for before, name in pairwise(method.stages):
            cut = cut_before(name, detached(refined(stages[before], batch)), None, method.settings, None)
            stages[name] = train_stage(method, cut, rpn.features, batch)
        anchors, step = (
            sample_anchors(method, rpn, batch),
            tf.constant(method.settings.train.steps or 0),
        )
        return method.losses(Forward(batch, step, rpn, anchors, stages[first].proposals, stages))
