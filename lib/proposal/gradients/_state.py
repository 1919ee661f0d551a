"""Leaves the process's variables as they were found."""

import contextlib
import gc
from collections.abc import Callable, Iterator

import tensorflow as tf


@contextlib.contextmanager
def variables_kept() -> Iterator[Callable[[], None]]:
    """Undo every assignment in the block, at its end and whenever the yielded function is called.

    A forward pass moves batch statistics, seeds and counters. Which ones is known only afterwards, and not
    at all if NumPy code does it, so all variables are noted. That is cheap: a value is copied only on write.
    """
    objects = gc.get_objects()
    # By type, since `isinstance` wakes lazy modules and trips over dead proxies.
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, tf.Variable)}
    saved = []
    for variable in (x for x in objects if type(x) in kinds):
        # Other variables belong to a tf.compat.v1 graph, are half built, or wrap ones that are noted.
        if isinstance(getattr(variable, "__dict__", {}).get("_handle"), tf.__internal__.EagerTensor):
            with contextlib.suppress(tf.errors.OpError):  # It has no value yet.
                saved.append(
                    (
                        variable.handle,
                        tf.raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype),
                    )
                )
    del objects

    def restore() -> None:
        for handle, value in saved:
            tf.raw_ops.AssignVariableOp(resource=handle, value=value)

    try:
        yield restore
    finally:
        restore()
