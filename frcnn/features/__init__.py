"""A frozen backbone's features, computed once and kept on disk."""
