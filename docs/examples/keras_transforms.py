"""A library's transforms as an augmentation. Seed them from `rng`, and the run repeats.

Keras clips the boxes itself, so an object that is mostly shifted out still counts, as what is left of it.
"""

import keras
import numpy as np


def shift_and_jitter(sample, rng, draw):
    seeds = rng.integers(1, 2**31, 2).tolist()
    shift = keras.layers.RandomTranslation(0.1, 0.1, "constant", seed=seeds[0], bounding_box_format="xyxy")
    jitter = keras.layers.RandomColorJitter(brightness_factor=0.2, contrast_factor=0.2, seed=seeds[1])
    truth = {"boxes": sample.boxes[None], "labels": sample.labels[None]}
    moved = shift({"images": jitter(sample.image[None]), "bounding_boxes": truth})
    return sample._replace(image=np.uint8(moved["images"][0]), boxes=moved["bounding_boxes"]["boxes"][0])
