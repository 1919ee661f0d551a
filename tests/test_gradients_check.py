"""`check_gradient` must pass right gradients and fail wrong ones."""

import numpy as np
import pytest
import tensorflow as tf

from proposal.gradients import check_gradient, py_op

dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
X = np.random.default_rng(0).normal(size=(2, 3))


def with_rule(fn, rule, dtype):
    return py_op(fn, dtype, lambda inputs, outputs, upstream: rule(inputs[0], upstream[0]))


@dtypes
@pytest.mark.parametrize(
    "fn",
    [
        tf.nn.softmax,
        lambda x: tf.reduce_sum(tf.nn.softmax(x)),
        lambda x: tf.math.log(tf.abs(x) * 1e-3),
        lambda x: tf.sin(100 * x),
        lambda x: 1e-8 * tf.exp(x),
        lambda x: 1e8 * tf.exp(x),
        lambda x: tf.nn.relu(x - X[0, 0] + 1e-3),
        lambda x: {"rows": tf.gather(x, [1, 1]), "top": tf.math.top_k(x)},
        tf.function(lambda x: x @ tf.transpose(x)),
        lambda x: tf.py_function(tf.square, [x], x.dtype),
    ],
)
def test_autodiff_passes_and_one_percent_more_fails(fn, dtype):
    check_gradient(fn, X.astype(dtype))
    off = with_rule(np.copy, lambda x, upstream: upstream * 1.01, dtype)
    if np.size(tf.nest.flatten(fn(tf.constant(X.astype(dtype))))[0]) > 1:  # The softmax's sum is constant.
        with pytest.raises(AssertionError, match="worst entry"):
            check_gradient(lambda x: fn(off(x)), X.astype(dtype))


@dtypes
@pytest.mark.parametrize("x", [1.0, X])
@pytest.mark.parametrize(
    "rule",
    [
        lambda x, upstream: x,
        lambda x, upstream: np.ones_like(x),
        lambda x, upstream: np.abs(upstream),
        lambda x, upstream: upstream * np.nan,
        lambda x, upstream: None,
    ],
)
def test_wrong_rules_for_add_one_fail(rule, x, dtype):
    with pytest.raises(AssertionError, match="disagrees with finite differences"):
        check_gradient(with_rule(lambda x: x + 1, rule, dtype), dtype(x))


def test_names_the_worst_entry():
    def rule(x, upstream):
        return upstream * [[1, 1.1, 1], [1, 1, 9]]

    op = with_rule(np.copy, rule, tf.float64)
    with pytest.raises(AssertionError, match=r"worst entry is \[1, 2\] of input 2"):
        check_gradient(lambda a, k, b: a + op(b)[k], X, 1, X)


def test_a_missing_gradient_and_a_false_zero_fail():
    with pytest.raises(AssertionError, match="the gradient is None"):
        check_gradient(py_op(np.sin, tf.float64), X)
    with pytest.raises(AssertionError, match=r"shape \(2, 3\), but its gradient has \(\)"):
        check_gradient(lambda x: tf.py_function(lambda v: np.sin(v.numpy()), [x], tf.float64), X)


def test_noisy_differences_excuse_nothing():
    with pytest.raises(AssertionError, match="too uncertain"):
        check_gradient(
            with_rule(lambda x: x + 1e6, lambda x, upstream: 2 * upstream, tf.float32), np.float32(X)
        )


def test_one_variable_passed_twice_inside_a_function():
    calls, w = [], tf.Variable(X)

    @tf.function
    def traced():
        check_gradient(lambda a, b: calls.append(1) or a * b * b, w, w, max_entries=2)

    traced()
    assert len(calls) == 4 + 2 * 2 * 4  # values and tapes, then four points for two entries of two inputs


@pytest.mark.parametrize(
    ("fn", "x", "message"),
    [
        (tf.square, [1, 2], "needs a float input"),
        (tf.argmax, X, "needs a float input and a float output"),
        (tf.square, np.float16(X), "Half precision"),
        (tf.math.log, -1.0, "not finite"),
        (lambda x: x + tf.random.normal([]), 1.0, "Hold its randomness fixed"),
    ],
)
def test_refuses_what_it_cannot_check(fn, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_gradient(fn, x)
