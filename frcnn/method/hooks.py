"""Faster R-CNN's choices, each a hook that a subclass can replace."""

import zlib
from typing import Any

import keras
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.method.detection import ScoredBoxes, score_boxes, suppress
from frcnn.method.losses import head_losses, rpn_losses
from frcnn.method.records import IGNORED, Forward, Labels, Prediction, Pyramid, Sample
from frcnn.method.targets import label_by_iou, sample
from frcnn.model.detector import Detector
from frcnn.model.features import Features
from frcnn.model.first_stage import FirstStage, RPNOutputs
from frcnn.settings.config import Config
from proposal import Candidates, Choice, ProposalConfig, choose_by_nms
from proposal.boxes import Indices
from proposal.layer import PaddedProposals

# The random streams of the first stage keep the numbers that they have in existing runs.
_STREAMS = {"anchors": 0, "head regions": 1, "head shuffle": 2}


class Method:
    """Plain Faster R-CNN. Name a subclass in `method.name`; its constructor is given `method.options`.

    `choose_proposals` runs in NumPy. The other hooks run once, on symbolic tensors, when a graph is traced.
    From `build` on, `self.settings` holds the run's settings, and `self.detector` the network.
    """

    stages: tuple[str, ...] = ("head",)  # each refines the boxes of the one before
    settings: Config
    detector: Detector
    _source: Any = None  # what `proposals.source` names, once it has been opened

    def build(self) -> None:
        """Make any weights: Keras variables and built layers that are attributes, or in lists or dicts."""

    def score_anchors(self, features: Features) -> tuple[tf.Tensor, tf.Tensor] | RPNOutputs:
        """Logits (B, A) and deltas (B, A, 4) for `features.anchors`, or `RPNOutputs` for anything else."""
        return self.detector.rpn(features)

    def label_anchors(self, rpn: FirstStage, batch: Batch) -> Labels:
        """What each of `rpn.anchors` is taught if it is sampled. Any class stands for "an object"."""
        train = self.settings.train
        anchors = rpn.anchors if rpn.anchors.shape.rank == 3 else rpn.anchors[None]
        limits = train.anchor_positive_iou, train.anchor_negative_iou
        return label_by_iou(anchors, batch, *limits, keep_closest=True, ignore_crowds=train.ignore_crowds)

    def choose_proposals(
        self, candidates: Candidates, config: ProposalConfig, training: bool
    ) -> Indices | Choice:
        """The rows of one image's candidates that become its proposals, best first, or a `Choice` of them."""
        return choose_by_nms(candidates, config)

    def label_regions(self, boxes: tf.Tensor, batch: Batch, stage: str) -> Labels:
        """What each of `boxes` (B, N, 4) is taught if it is sampled."""
        train = self.settings.train
        return label_by_iou(boxes, batch, train.region_positive_iou, ignore_crowds=train.ignore_crowds)

    def sample_regions(self, proposals: PaddedProposals, batch: Batch, stage: str) -> Sample:
        """What a stage is trained on. The true boxes join in, so that there are positives from the start."""
        boxes = tf.concat([proposals.boxes, batch.boxes], axis=1)
        usable = tf.concat([proposals.valid, batch.is_object], axis=1)
        labels = self.label_regions(boxes, batch, stage)
        labels = labels._replace(label=tf.where(usable, labels.label, IGNORED))
        keys, train = self.random(batch, tf.shape(boxes)[1], f"{stage} regions"), self.settings.train
        return sample(boxes, labels, keys, batch, train.regions_per_image, train.region_positive_share)

    def predict(self, pyramid: Pyramid, regions: tf.Tensor, stage: str) -> tuple[tf.Tensor, tf.Tensor]:
        """Class logits (B, R, C + 1) and deltas (B, R, C, 4) for `regions` (B, R, 4)."""
        return self.detector.head(pyramid.pool(regions))

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        """Scalars by name. Each is a sum over the images, so that splitting a batch changes nothing."""
        beta = self.settings.train.box_loss_beta
        losses = rpn_losses(forward.rpn, forward.anchors, beta)
        for name, stage in forward.stages.items():
            losses[f"{name}_class"], losses[f"{name}_box"] = head_losses(stage.prediction, stage.sample, beta)
        return losses

    def detections(
        self, predictions: dict[str, Prediction], proposals: PaddedProposals, size: tf.Tensor
    ) -> ScoredBoxes:
        """What is found in one image of `size` (2,). Row r of each stage's prediction is from proposal r."""
        scored = score_boxes(predictions[self.stages[-1]], size, self.settings.test.min_score)
        return suppress(scored, self.settings, self.detector.portable)

    def new_head(self, name: str) -> keras.layers.Layer:
        """For `build`: a head like `self.detector.head`, with weights of its own."""
        return self.detector.new_head(name)

    def random(self, batch: Batch, count: Any, purpose: str) -> tf.Tensor:
        """Uniform (B, count), from the seed, the step, the image and `purpose` alone, so that runs repeat."""
        number = _STREAMS.get(purpose, zlib.crc32(purpose.encode()) >> 1)
        offsets = tf.constant([number << 32, self.settings.train.sampling_stream << 32], tf.int64)
        with tf.device("CPU:0"):  # where a GPU's generator reads its seed
            seeds = tf.unstack(tf.cast(batch.seeds, tf.int64) + offsets)
        return tf.stack([tf.random.stateless_uniform([count], seed) for seed in seeds])
