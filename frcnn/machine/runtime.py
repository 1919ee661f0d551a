"""Starting TensorFlow for the command line. The library leaves such process-wide choices to its caller."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def start_tensorflow() -> None:
    """Import TensorFlow without its start-up chatter, and let it take GPU memory only as needed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise it reserves nearly the whole GPU, and starves the CUDA NMS library.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with _no_stderr():
        import tensorflow as tf
    tf.get_logger().setLevel("ERROR")


@contextmanager
def _no_stderr() -> Iterator[None]:
    """Some of the chatter is written by C++ before it has read the log level."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
