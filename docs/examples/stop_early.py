"""Log a running mean of the loss, and end the run once that has stopped falling."""

import math

import frcnn


class StopEarly(frcnn.Callback):
    def __init__(self, patience=100, smoothing=0.05):
        self.patience, self.smoothing = patience, smoothing
        self.mean, self.best, self.best_step = None, math.inf, 0

    def on_step(self, state):
        loss = state.log["loss"]
        self.mean = loss if self.mean is None else self.mean + self.smoothing * (loss - self.mean)
        state.log["mean_loss"] = self.mean
        if self.mean < self.best:
            self.best, self.best_step = self.mean, state.step
        elif state.step - self.best_step >= self.patience:
            state.stop()
