"""Targets, losses, gradients and the training loop."""
