"""The dtype in which convolutions and hidden layers compute."""

import os
from functools import cache
from pathlib import Path

import tensorflow as tf

from frcnn.settings.model import ModelSettings


def compute_dtype(settings: ModelSettings) -> tf.DType:
    narrow = has_bfloat16() if settings.precision == "auto" else settings.precision == "mixed_bfloat16"
    return tf.bfloat16 if narrow else tf.float32


@cache
def has_bfloat16() -> bool:
    """In hardware, on the device that will compute. Emulated, it is far slower than float32."""
    if gpus := tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0)
    description = Path("/proc/cpuinfo")
    with_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return with_onednn and description.exists() and "avx512_bf16" in description.read_text().split()
