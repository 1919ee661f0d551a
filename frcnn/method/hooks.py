"""Faster R-CNN's choices, each a hook that a subclass can replace."""

import zlib
from typing import Any

import keras
import tensorflow as tf

from frcnn.batches.batch import Batch
from frcnn.custom_code.import_paths import Importer, import_callable
from frcnn.method.detection import ScoredBoxes, score_boxes, suppress
from frcnn.method.losses import head_losses, rpn_losses
from frcnn.method.records import IGNORED, Forward, HeadOutputs, Labels, Prediction, Pyramid, Sample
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
    """Plain Faster R-CNN. To try an idea, subclass it and override a hook.

    Name the subclass in `method.name`. Its constructor is given `method.options`. `choose_proposals` runs in
    NumPy. The other hooks run once, on symbolic tensors, when a graph is traced, unless `--eager` is given.

    Attributes:
        stages: The names of the heads, in order. Each refines the boxes of the one before.
        settings: The run's settings, from `build` on.
        detector: The network, from `build` on, with its `backbone`, `neck`, `rpn` and `head`.
    """

    stages: tuple[str, ...] = ("head",)
    settings: Config
    detector: Detector
    _source: Any = None  # what `proposals.source` names, once it has been opened
    _not_applied: tuple[str, ...] = ()  # the `test` settings that its head cannot have, once it has detected
    _importer: Importer = staticmethod(import_callable)  # which finds a custom backward rule

    def build(self) -> None:
        """Make any custom weights, as attributes: Keras variables, built layers, or lists or dicts of those.

        Examples:
            >>> class Gain(frcnn.Method):
            ...     def build(self):
            ...         self.gain = keras.Variable(1.0)
            ...
            ...     def score_anchors(self, features):
            ...         logits, deltas = super().score_anchors(features)
            ...         return self.gain * logits, deltas
        """

    def score_anchors(self, features: Features) -> tuple[tf.Tensor, tf.Tensor] | RPNOutputs:
        """The RPN: score and regress every anchor.

        Args:
            features: The neck's maps, and the A anchors.

        Returns:
            Objectness logits (B, A) and deltas (B, A, 4), or `RPNOutputs` for other anchors or none.

        Examples:
            >>> class Squashed(frcnn.Method):
            ...     def score_anchors(self, features):
            ...         maps = [tf.tanh(level) for level in features.maps]
            ...         return super().score_anchors(features._replace(maps=maps))
        """
        return self.detector.rpn(features)

    def label_anchors(self, rpn: FirstStage, batch: Batch) -> Labels:
        """Assign each anchor to an object or to the background, for the RPN's losses.

        Args:
            rpn: The first stage's outputs. Its `anchors` are (A, 4), or (B, A, 4) if they differ by image.
            batch: The images and their ground truth.

        Returns:
            `Labels`, each (B, A). Any class stands for "an object".

        Examples:
            >>> class Generous(frcnn.Method):
            ...     def label_anchors(self, rpn, batch):
            ...         return label_by_iou(rpn.anchors[None], batch, 0.4, 0.3, keep_closest=True)
        """
        train = self.settings.train
        anchors = rpn.anchors if rpn.anchors.shape.rank == 3 else rpn.anchors[None]
        limits = train.anchor_positive_iou, train.anchor_negative_iou
        return label_by_iou(anchors, batch, *limits, keep_closest=True, ignore_crowds=train.ignore_crowds)

    def choose_proposals(
        self, candidates: Candidates, config: ProposalConfig, training: bool
    ) -> Indices | Choice:
        """Choose one image's proposals, in NumPy. By default this is NMS.

        Args:
            candidates: The N best-scoring anchors, decoded and clipped.
            config: The limits and thresholds, which differ between training and testing.
            training: False in evaluation and detection.

        Returns:
            Rows of the candidates, best first, or a `Choice`. The first `config.post_nms_top_n` are used.

        Examples:
            >>> class NoSuppression(frcnn.Method):
            ...     def choose_proposals(self, candidates, config, training):
            ...         return np.argsort(-candidates.logits)
        """
        return choose_by_nms(candidates, config)

    def label_regions(self, boxes: tf.Tensor, batch: Batch, stage: str) -> Labels:
        """Assign each region to an object or to the background, for a head's losses.

        Args:
            boxes: (B, N, 4), the proposals and then the ground-truth boxes.
            batch: The images and their ground truth.
            stage: Which of `stages` they are for.

        Returns:
            `Labels`, each (B, N).

        Examples:
            >>> class Strict(frcnn.Method):
            ...     def label_regions(self, boxes, batch, stage):
            ...         return label_by_iou(boxes, batch, 0.6)
        """
        train = self.settings.train
        return label_by_iou(boxes, batch, train.region_positive_iou, ignore_crowds=train.ignore_crowds)

    def sample_regions(self, proposals: PaddedProposals, batch: Batch, stage: str) -> Sample:
        """Sample the regions that a head is trained on.

        The ground-truth boxes are added to the proposals, so that there are positives from the start.

        Args:
            proposals: The RPN's, or the refined boxes of the stage before.
            batch: The images and their ground truth.
            stage: Which of `stages` they are for.

        Returns:
            A `Sample` of R = `train.regions_per_image` regions for each image.

        Examples:
            >>> class NoNearMisses(frcnn.Method):
            ...     def sample_regions(self, proposals, batch, stage):
            ...         drawn = super().sample_regions(proposals, batch, stage)
            ...         near_miss = ~drawn.positive & (drawn.iou > 0.4)
            ...         return drawn._replace(label=tf.where(near_miss, np.int64(IGNORED), drawn.label))
        """
        boxes = tf.concat([proposals.boxes, batch.boxes], axis=1)
        usable = tf.concat([proposals.valid, batch.is_object], axis=1)
        labels = self.label_regions(boxes, batch, stage)
        labels = labels._replace(label=tf.where(usable, labels.label, IGNORED))
        keys, train = self.random(batch, tf.shape(boxes)[1], f"{stage} regions"), self.settings.train
        return sample(boxes, labels, keys, batch, train.regions_per_image, train.region_positive_share)

    def predict(
        self, pyramid: Pyramid, regions: tf.Tensor, stage: str
    ) -> tuple[tf.Tensor, tf.Tensor] | HeadOutputs:
        """The head: pool each region's features, classify it and regress its box.

        Args:
            pyramid: The neck's maps, and RoIAlign on them.
            regions: (B, R, 4).
            stage: Which of `stages` this is.

        Returns:
            Class logits (B, R, C + 1), with the background last, and deltas (B, R, C, 4). Or
            `HeadOutputs`, to hand on more.

        Examples:
            >>> class WithContext(frcnn.Method):
            ...     def predict(self, pyramid, regions, stage):
            ...         return super().predict(pyramid, regions + [-4.0, -4.0, 4.0, 4.0], stage)
        """
        return self.detector.head(pyramid.pool(regions))

    def losses(self, forward: Forward) -> dict[str, tf.Tensor]:
        """The training losses. Each is logged, and weighted by `train.loss_weights`.

        Args:
            forward: Everything that the forward pass computed.

        Returns:
            Scalars by name. Each must be a sum over the images, so that splitting a batch changes nothing.

        Examples:
            >>> class SmallDeltas(frcnn.Method):
            ...     def losses(self, forward):
            ...         of_each_image = tf.reduce_mean(forward.rpn.deltas**2, axis=[1, 2])
            ...         return super().losses(forward) | {"small_deltas": tf.reduce_sum(of_each_image)}
        """
        beta = self.settings.train.box_loss_beta
        losses = rpn_losses(forward.rpn, forward.anchors, beta)
        for name, stage in forward.stages.items():
            losses[f"{name}_class"], losses[f"{name}_box"] = head_losses(stage.prediction, stage.sample, beta)
        return losses

    def detections(
        self, predictions: dict[str, Prediction], proposals: PaddedProposals, size: tf.Tensor
    ) -> ScoredBoxes:
        """Turn one image's predictions into detections: threshold the scores, then apply NMS.

        Args:
            predictions: Each stage's, with B = 1. Row r of each comes from proposal r.
            proposals: Those that the first head was given.
            size: (2,), the scaled image's height and width.

        Returns:
            The N detections, best first, in the pixels of the scaled image.

        Examples:
            >>> class BestFive(frcnn.Method):
            ...     def detections(self, predictions, proposals, size):
            ...         found = super().detections(predictions, proposals, size)
            ...         return ScoredBoxes(*(field[:5] for field in found))
        """
        scored = score_boxes(predictions[self.stages[-1]], size, self.settings.test.min_score)
        return suppress(scored, self.settings, self.detector.portable)

    def new_head(self, name: str) -> keras.layers.Layer:
        """A head like `self.detector.head`, with weights of its own, for use in `build`.

        Args:
            name: Begins the names of its weights.

        Examples:
            >>> class OwnHead(frcnn.Method):
            ...     def build(self):
            ...         self.own = self.new_head("own")
            ...
            ...     def predict(self, pyramid, regions, stage):
            ...         return self.own(pyramid.pool(regions))
        """
        return self.detector.new_head(name)

    def random(self, batch: Batch, count: Any, purpose: str) -> tf.Tensor:
        """Random numbers from only the seed, the step, the image and `purpose`, so that runs repeat.

        Args:
            batch: The images.
            count: How many for each image.
            purpose: Any text. Different purposes draw independently.

        Returns:
            (B, count), uniform from 0 to 1.

        Examples:
            >>> class HalfOfTheRegions(frcnn.Method):
            ...     def sample_regions(self, proposals, batch, stage):
            ...         lucky = self.random(batch, tf.shape(proposals.valid)[1], "thinning") < 0.5
            ...         thinned = proposals._replace(valid=proposals.valid & lucky)
            ...         return super().sample_regions(thinned, batch, stage)
        """
        number = _STREAMS.get(purpose, zlib.crc32(purpose.encode()) >> 1)
        offsets = tf.constant([number << 32, self.settings.train.sampling_stream << 32], tf.int64)
        with tf.device("CPU:0"):  # where a GPU's generator reads its seed
            seeds = tf.unstack(tf.cast(batch.seeds, tf.int64) + offsets)
        return tf.stack([tf.random.stateless_uniform([count], seed) for seed in seeds])
