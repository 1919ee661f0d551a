"""Looking into a detector: its gradients and its proposals."""
