"""Mosaic (Bochkovskiy et al., 2020): four images are scaled to meet at a random point of one."""

import cv2
import numpy as np


def mosaic(sample, rng, draw, probability=0.5):
    if rng.random() >= probability:
        return sample
    height, width = sample.image.shape[:2]
    x, y = (rng.uniform(0.35, 0.65, 2) * [width, height]).astype(int)
    places = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    parts, image, boxes = [sample, draw(), draw(), draw()], np.empty_like(sample.image), []
    for part, (left, top, right, bottom) in zip(parts, places, strict=True):
        size = right - left, bottom - top
        image[top:bottom, left:right] = cv2.resize(part.image, size, interpolation=cv2.INTER_AREA)
        scale = np.divide(size, part.image.shape[1::-1])
        boxes.append(part.boxes * np.tile(scale, 2) + [left, top, left, top])
    return sample._replace(
        image=image,
        boxes=np.concatenate(boxes),
        labels=np.concatenate([part.labels for part in parts]),
        crowd=np.concatenate([part.crowd for part in parts]),
    )
