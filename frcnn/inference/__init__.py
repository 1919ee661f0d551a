"""A trained detector to detections."""
