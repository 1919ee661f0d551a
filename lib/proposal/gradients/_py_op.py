"""`py_op`: a NumPy function and its rule, on TensorFlow's tensors or on Keras's symbolic ones."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state

from proposal._tensors import named_after
from proposal.gradients._layer import PyOp, with_shapes
from proposal.gradients._numpy_op import Grad, NumpyOp


def py_op(fn: Callable, Tout: Any, grad: Grad = None) -> Callable:
    """Turn a function on NumPy arrays into one on tensors.

    Positional arguments are the inputs. Keyword arguments are constants: `fn` gets them all, and `grad`
    those that it has parameters for. Called on Keras's symbolic tensors, the op adds a `PyOp` to the model.
    Traced inside a Keras layer, model or loss, it finds the shapes that `Tout` lacks as a `PyOp` does.

    Args:
        fn: Takes one array per input and returns one per output. It gets copies and its results are copied,
            so it may edit its arguments and reuse its buffers.
        Tout: The output's dtype, or a `tf.TensorSpec` to declare its shape too. A list or tuple of them
            declares several outputs, and the op then returns a tuple.
        grad: `grad(inputs, outputs, upstream)`, each a tuple of arrays, returns for each input an array of
            its dtype and shape, or None for zeros. `upstream` is dense, and zero for integer and unused
            outputs. Integer inputs get no gradient. `"finite_differences"` needs no rule, but calls `fn`
            twice for every entry of every float input. Without `grad`, every gradient is `None`.

    What `fn` and `grad` return is checked against what was declared, and never cast. In a graph, TensorFlow
    reports the `TypeError` or `ValueError` as `tf.errors.InvalidArgumentError`, with the same message.

    Examples:
        >>> def slope(inputs, outputs, upstream):
        ...     return 2 * inputs[0] * upstream[0]
        >>> float(gradients.py_op(np.square, tf.float32, slope)(tf.constant(3.0)))
        9.0
    """
    declared = NumpyOp.declare(fn, Tout, grad)

    @tf.autograph.experimental.do_not_convert
    def op(*arguments: Any, **constants: Any) -> Any:
        if not any(isinstance(x, keras.KerasTensor) for x in arguments):
            return _shaped_for_keras(declared.given(constants), arguments).apply(arguments)
        inputs = [x if isinstance(x, keras.KerasTensor) else _constant(x) for x in arguments]
        return PyOp(fn, Tout, grad, arguments=constants)(*inputs)

    return named_after(fn, op)


def _shaped_for_keras(op: NumpyOp, arguments: Sequence[Any]) -> NumpyOp:
    """Keras's layers and losses need their tensors' shapes, which a graph does not know of a PyFunc."""
    if tf.executing_eagerly() or not global_state.get_global_attribute("name_scope_stack"):
        return op
    inputs = [tf.convert_to_tensor(x) for x in arguments]
    try:
        return with_shapes(op, inputs)
    except ValueError:  # An input has no rank, or the function needs real data. The caller may set the shape.
        return op


def _constant(value: Any) -> tf.Tensor:
    if isinstance(value, tf.Variable | keras.Variable):
        raise TypeError(
            "A Functional model would keep this variable as a constant, and never train it. "
            "Make it a weight of a layer of your own, and call the op in that layer."
        )
    return tf.convert_to_tensor(value)
