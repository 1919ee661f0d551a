"""Where, and in which dtype, convolutions and hidden layers compute."""

import os
from functools import cache

import tensorflow as tf

from frcnn.machine.hardware import processor_flags
from frcnn.settings.model import ModelSettings


def chosen_precision(settings: ModelSettings) -> str:
    """What `auto` means on this machine. A run asks once, and records the answer."""
    if settings.precision != "auto":
        return settings.precision
    return "mixed_bfloat16" if has_bfloat16() else "float32"


def compute_dtype(settings: ModelSettings) -> tf.DType:
    return tf.bfloat16 if chosen_precision(settings) == "mixed_bfloat16" else tf.float32


def on_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU")


@cache
def has_bfloat16() -> bool:
    """Whether the device that will compute has bfloat16 in hardware.

    Emulated, it is far slower than float32.
    """
    if gpus := tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0)
    with_onednn = os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
    return with_onednn and "avx512_bf16" in processor_flags()
