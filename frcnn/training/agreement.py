"""Making sure that all workers start from the same place.

Each has its own copy of the weights, so a difference at the start would never show later.
"""

import zlib
from collections.abc import Mapping

import numpy as np

from frcnn.custom_code.code import DESCRIPTION
from frcnn.errors import InputError
from frcnn.prepare.continuation import FREE_SETTINGS
from frcnn.runs.inputs import Inputs
from frcnn.runs.job import Job
from frcnn.settings.config import flatten
from frcnn.training.cluster import Cluster


def agree(cluster: Cluster, job: Job, inputs: Inputs, step: int, weights: Mapping[str, np.ndarray]) -> None:
    """Every worker must call this."""
    config = job.settings
    settings = {key: value for key, value in flatten(config).items() if key not in FREE_SETTINGS}
    mine = {
        "settings": (settings, config.train.images_per_pass, config.train.evaluate_every),
        "data": inputs.data,
        "proposals": inputs.source,
        "custom code": (sorted(job.code.sources.items()), job.code.held.get(DESCRIPTION)),
        "checkpoints: --out must be one folder that all can read": step,
        "weights to start from": [zlib.crc32(weight.tobytes()) for weight in weights.values()],
    }
    everyone = cluster.gather(np.array([[zlib.crc32(repr(value).encode()) for value in mine.values()]]))
    for what, column in zip(mine, everyone.T, strict=True):
        if len(set(column)) > 1:
            raise InputError(f"The workers have different {what}")
