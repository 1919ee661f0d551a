"""Starting TensorFlow for the command line. The library leaves such process-wide choices to its caller."""

import os


def start_tensorflow() -> None:
    """Import TensorFlow without its start-up chatter, and let it take GPU memory only as needed."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise it reserves nearly the whole GPU, and starves the CUDA NMS library.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
