"""The process and its hardware: starting TensorFlow, GPUs and signals."""
