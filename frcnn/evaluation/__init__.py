"""Detections to scores. NumPy only."""
