"""The network. It never sees ground truth, and knows nothing of datasets."""
