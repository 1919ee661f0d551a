"""Stopping at a moment of our choosing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Ctrl-C, and what schedulers send before they end a job.
_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Note each of `_STOPPING` in the list, so that work can be saved first. A second Ctrl-C is obeyed.

    Signals belong to the main thread. In any other, the list stays empty.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return

    def note(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    heeded = list(_STOPPING)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # under nohup
        heeded.remove(signal.SIGHUP)
    previous = {number: signal.signal(number, note) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            # None stands for a handler that was set outside Python, which cannot be put back.
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
