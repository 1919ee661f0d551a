"""Datasets on disk to padded batches. Knows nothing of the model."""
