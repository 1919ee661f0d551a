"""Training: `train` leads. The step and the loop know nothing of boxes."""
