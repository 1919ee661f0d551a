"""`py_op`: NumPy forward, NumPy backward."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from gradient_modes import ERRORS, eager, every_mode, tape_in_function
from proposal.gradients import py_op, straight_through

X = np.float32([1, 2, 3])


def square(dtype=tf.float32):
    return py_op(np.square, dtype, lambda inputs, outputs, upstream: 2 * inputs[0] * upstream[0])


@every_mode
def test_without_a_rule_the_gradient_is_none(run):
    value, gradients = run(py_op(np.square, tf.float32), X)
    assert value.tolist() == [1, 4, 9]
    assert gradients == [None]


@every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rule_gets_a_dense_upstream_after_a_gather(run, dtype):
    value, (gradient,) = run(lambda x: tf.gather(square(dtype)(x), [2, 0, 2]), X.astype(dtype))
    assert value.tolist() == [9, 1, 9]
    assert (gradient.tolist(), gradient.dtype) == ([2, 0, 12], dtype)


@every_mode
def test_integer_and_unused_outputs_and_integer_inputs(run):
    def top(x, k, unused):
        index = np.argsort(-x)[:k]
        return x[index], index, x.sum()

    def rule(inputs, outputs, upstream):
        assert [type(group) for group in (inputs, outputs, upstream)] == [tuple] * 3
        assert (upstream[1].tolist(), upstream[2]) == ([0, 0], 0)
        gradient = np.zeros_like(inputs[0])
        gradient[outputs[1]] = upstream[0]
        return gradient, None, None

    op = py_op(top, [tf.float32, tf.int64, tf.float32], rule)
    value, gradients = run(lambda x, unused: op(x, 2, unused)[0] * [10.0, 20.0], X, X)
    assert value.tolist() == [30, 40]
    assert [g.tolist() for g in gradients] == [[0, 20, 10], [0, 0, 0]]


@every_mode
def test_edits_in_place_and_reused_buffers_change_nothing_else(run):
    buffer = np.zeros(3, np.float32)

    def double(x):
        x *= 2
        buffer[:] = x
        return buffer

    def rule(inputs, outputs, upstream):
        for array in (*inputs, *outputs, *upstream):
            array *= 2
        return upstream

    def fn(x):
        op, y = py_op(double, tf.float32, rule), x * x
        first = op(y)
        return op(first) + first + y

    value, (gradient,) = run(fn, X)
    assert (value.tolist(), gradient.tolist()) == ([7, 28, 63], [14, 28, 42])


@every_mode
@pytest.mark.parametrize(
    ("flow", "want"),
    [
        (lambda op, x: tf.cond(x[0] > 0, lambda: op(x), lambda: x), 2 * X),
        (lambda op, x: tf.map_fn(op, x), 2 * X),
        (lambda op, x: tf.function(op)(x), 2 * X),
        (
            lambda op, x: tf.while_loop(
                lambda i, y: i < 2, lambda i, y: (i + 1, tf.ensure_shape(op(y), y.shape)), (0, x)
            )[1],
            4 * X**3,
        ),
    ],
    ids=["cond", "map_fn", "function", "while_loop"],
)
def test_control_flow(run, flow, want):
    np.testing.assert_array_equal(run(lambda x: flow(square(), x), X)[1][0], want)


def test_callbacks_in_branches_outlive_garbage_collection():
    x = tf.Variable(X)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            y = tf.cond(x[0] > 0, lambda: tf.map_fn(square(), x), lambda: x * 1)
        return tape.gradient(y, x)

    step.get_concrete_function()
    gc.collect()
    assert step().numpy().tolist() == [2, 4, 6]


def test_declared_shapes_let_a_keras_model_train():
    op = py_op(np.square, tf.TensorSpec([None, 1]), lambda inputs, _, upstream: 2 * inputs[0] * upstream[0])
    first = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((1,)), first, keras.layers.Lambda(op, output_shape=(1,))])
    assert tf.function(op).get_concrete_function(tf.TensorSpec(None)).output_shapes.as_list() == [None, 1]
    model.compile(keras.optimizers.SGD(0.125), "mse", jit_compile=False)
    model.train_on_batch(np.float32([[1]]), np.float32([[0]]))
    assert first.kernel.numpy() == 0.5  # the gradient of w**4 at 1 is 4


def test_variables_python_scalars_strings_and_a_tuple_of_one():
    w = keras.Variable(3.0)
    with tf.GradientTape() as tape:
        (y,) = py_op(lambda x, text: float(x) * len(text.item()), [tf.float32], lambda *_: (2.0, None))(
            w, "ab"
        )
    assert (y.numpy(), tape.gradient(y, w).numpy()) == (6, 2)


@every_mode
def test_straight_through_a_numpy_function(run):
    value, (gradient,) = run(lambda x: straight_through(py_op(np.sign, tf.float32))(x) * x, X)
    assert (value.tolist(), gradient.tolist()) == ([1, 2, 3], [2, 3, 4])


@pytest.mark.parametrize("run", [eager, tape_in_function])
@pytest.mark.parametrize(
    ("fn", "Tout", "rule", "message"),
    [
        (lambda x: (x, x), tf.float32, None, "1 declared, but it returned 2 values"),
        (lambda x: x[:2], [tf.float32] * 2, None, "2 declared, but it returned 1 value, of type ndarray"),
        (np.float64, tf.float32, None, r"declared float32, but float64 of shape \(3,\) came"),
        (lambda x: 0.5, tf.int32, None, "declared int32, but float64"),
        (np.copy, tf.TensorSpec([2]), None, r"declared float32 of shape \(2,\), but float32 of shape \(3,\)"),
        (lambda x: {"y": x}, tf.float32, None, "NumPy array, declared float32, but dict came"),
        (lambda x: tf.constant(x), tf.float32, None, "but EagerTensor came"),
        (lambda x: None, tf.float32, None, "but NoneType came"),
        (np.copy, tf.float32, lambda i, o, u: u * 2, "rule of copy .* 1 declared, but it returned 2"),
        (
            np.copy,
            tf.float32,
            lambda i, o, u: np.ones(3),
            "input 0 of copy was declared float32 .* but float64",
        ),
        (np.copy, tf.float32, lambda i, o, u: u[0].sum(), r"shape \(3,\), but float32 of shape \(\) came"),
        (np.copy, tf.float32, lambda i, o, u: {"x": u[0]}, "but dict came"),
        (np.copy, tf.float32, lambda i, o, u: tf.constant(u[0]), "but EagerTensor came"),
    ],
)
def test_says_what_was_declared_and_what_came(run, fn, Tout, rule, message):
    with pytest.raises(ERRORS, match=message):
        run(py_op(fn, Tout, rule), X)


@every_mode
def test_keywords_are_constants_and_the_rule_gets_those_that_it_names(run):
    op = py_op(
        lambda x, factor, offset: factor * x + offset, tf.float32, lambda i, o, up, factor: factor * up[0]
    )
    value, (gradient,) = run(lambda x: op(x, factor=3, offset=np.float32([0, 0, 1])), X)
    assert (value.tolist(), gradient.tolist()) == ([3, 6, 10], [3, 3, 3])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-4), (np.float64, 1e-9)])
def test_finite_differences_give_the_gradient_at_two_calls_an_entry(dtype, rtol):
    calls = []

    def black_box(x, k, scale):
        calls.append(1)
        return scale * np.exp(x[:k]), np.argmax(x), np.full(2, np.inf, dtype)

    op = py_op(black_box, [dtype, tf.int64, dtype], "finite_differences")
    _, (for_x, for_scale) = eager(lambda x, s: op(x, 2, s)[0] * dtype([1, -2]), dtype(X), dtype(500))
    np.testing.assert_allclose(for_x, 500 * np.exp(dtype(X)) * [1, -2, 0], rtol=rtol)
    np.testing.assert_allclose(for_scale, np.e - 2 * np.e**2, rtol=rtol)
    assert len(calls) == 1 + 2 * 4


def test_finite_differences_of_complex_numbers_follow_tensorflows_convention():
    z = tf.Variable([1 + 2j, -0.5j])
    gradients = []
    for square in (tf.square, py_op(np.square, tf.complex128, "finite_differences")):
        with tf.GradientTape() as tape:
            loss = tf.math.real(square(z) * (2 - 3j))
        gradients.append(tape.gradient(loss, z))
    np.testing.assert_allclose(*gradients, rtol=1e-8)


def test_finite_differences_at_the_edge_of_the_domain_and_in_half_precision():
    root = py_op(np.sqrt, tf.float32, "finite_differences")
    assert eager(root, np.float32(0.0025))[1][0] == pytest.approx(10, rel=1e-3)
    with pytest.raises(ValueError, match=r"sqrt is not finite around entry \[1\] of input 0"):
        eager(root, np.float32([1, 0]))
    with pytest.raises(TypeError, match="Half precision"):
        eager(py_op(np.sqrt, tf.float16, "finite_differences"), np.float16(X))
    with pytest.raises(TypeError, match='or grad="finite_differences"'):
        py_op(np.sqrt, tf.float32, "numeric")
