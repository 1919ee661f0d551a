"""`proposals.source` as another run."""

import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from frcnn.data.records import Example, Image, Split
from frcnn.inference.graph import IMAGE_SPEC, INFO_SPEC, propose
from frcnn.inference.predictor import Predictor, image_info
from frcnn.inference.split import features_for_scoring, inputs_of


class ProposingRun:
    """Proposals from another run, which proposes once for each image of a dataset, as it would in testing."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, method = predictor, predictor._method
        self._features = features_for_scoring(method)
        signature = [IMAGE_SPEC, INFO_SPEC, *(self._features.specs if self._features else ())]
        self._graph = tf.function(
            lambda image, known, *maps: propose(method, image, known, maps), signature, autograph=False
        )
        self._graph.get_concrete_function()  # now, and not on several loaders' threads
        self._known: dict[int, tuple[Example, np.ndarray]] = {}
        self._lock = threading.Lock()

    def check(self, splits: Sequence[Split]) -> None:
        if inner := self._predictor._method._source:
            inner.check(splits)

    def of_example(self, example: Example) -> np.ndarray:
        """(N, 5): boxes and logits, best first."""
        with self._lock:
            if id(example) not in self._known:
                inputs = inputs_of(self._predictor._method, example, self._features)
                self._known[id(example)] = (
                    example,
                    np.column_stack(self._predictor._run(self._graph, *inputs)),
                )
            return self._known[id(example)][1]

    def of_image(self, image: Image, path: str | None) -> np.ndarray:
        predictor = self._predictor
        return np.column_stack(
            predictor._run(predictor._propose, image, image_info(predictor._method, image, path))
        )
