"""Faster R-CNN on TensorFlow and Keras."""
