"""A cascade (Cai and Vasconcelos, 2018): a second head refines the first one's boxes, and asks more of them.

Its losses are second_class and second_box. `cuts.second.rule=exact` lets them train the first head's boxes.
"""

import tensorflow as tf

import frcnn
from frcnn.method import label_by_iou


class Cascade(frcnn.Method):
    stages = ("head", "second")

    def __init__(self, iou=0.6):
        super().__init__()
        self.iou = iou

    def build(self):
        self.second = self.new_head("second")

    def label_regions(self, boxes, batch, stage):
        if stage == "second":
            return label_by_iou(boxes, batch, self.iou)
        return super().label_regions(boxes, batch, stage)

    def predict(self, pyramid, regions, stage):
        head = self.second if stage == "second" else self.detector.head
        return head(pyramid.pool(regions))

    def detections(self, predictions, proposals, size):
        """The second head's boxes, with the mean of both heads' scores."""
        scores = sum(tf.nn.softmax(prediction.logits) for prediction in predictions.values()) / 2
        second = predictions["second"]._replace(logits=tf.math.log(scores))
        return super().detections(predictions | {"second": second}, proposals, size)
