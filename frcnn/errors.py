"""The exceptions that the command line turns into a short message."""


class InputError(ValueError):
    """Something that the user gave is wrong. The message names it, and the cause."""


class TrainingError(RuntimeError):
    """Training could not go on. The message says why, and what was saved."""


class DivergedError(TrainingError):
    """A loss or a gradient was not finite."""


class StoppedError(TrainingError):
    """A signal ended training, after a checkpoint was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal
