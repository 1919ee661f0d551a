"""`check_gradient` must pass right gradients and fail wrong ones."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from proposal.gradients import InconclusiveError, check_gradient, py_op, straight_through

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


@pytest.mark.parametrize("factor", [0, 2])
def test_noisy_differences_excuse_nothing(factor):
    with pytest.raises(InconclusiveError, match="too uncertain"):
        check_gradient(
            with_rule(lambda x: x + 1e6, lambda x, upstream: factor * upstream, tf.float32), np.float32(X)
        )


@pytest.mark.parametrize("factor", [0, -1, 2, 1.01])
def test_a_float32_mean_of_many_values_is_judged(factor):
    x = np.random.default_rng(0).normal(size=(8, 64, 64, 3)).astype(np.float32)
    check_gradient(lambda v: tf.reduce_mean(v * v), x, max_entries=1)
    square = with_rule(np.square, lambda x, upstream: 2 * factor * x * upstream, tf.float32)
    with pytest.raises(AssertionError, match="disagrees with finite differences"):
        check_gradient(lambda v: tf.reduce_mean(square(v)), x, max_entries=1)


@dtypes
def test_the_one_entry_that_matters_is_found_among_thousands(dtype):
    x = np.random.default_rng(0).normal(size=10_000).astype(dtype)
    with pytest.raises(AssertionError, match=rf"worst entry is \[{x.argmax()}\] .* is None"):
        check_gradient(py_op(np.max, dtype), x, max_entries=1)


def test_complex_inputs_and_outputs_are_checked():
    z = X[0] + 1j * X[1]
    check_gradient(with_rule(np.square, lambda z, upstream: upstream * np.conj(2 * z), tf.complex128), z)
    with pytest.raises(AssertionError, match="disagrees"):
        check_gradient(with_rule(np.square, lambda z, upstream: upstream * 2 * z, tf.complex128), z)
    with pytest.raises(AssertionError, match="disagrees"):
        check_gradient(lambda v: (v * v, py_op(np.fft.fft, tf.complex128)(v)), X[0])


@dtypes
def test_what_is_flat_needs_no_gradient_and_may_not_have_one(dtype):
    check_gradient(tf.round, X.astype(dtype))
    check_gradient(lambda x, unused: 1e5 * x, X.astype(dtype), X.astype(dtype))
    with pytest.raises(AssertionError):
        check_gradient(straight_through(tf.round), X.astype(dtype))


def test_a_function_may_refuse_a_step_out_of_its_domain():
    def root(x):
        tf.debugging.assert_non_negative(x)
        return tf.sqrt(x)

    check_gradient(root, np.array([1e-7, 2.0]))


def test_one_variable_passed_twice_inside_a_function():
    w = tf.Variable(X)
    tf.function(lambda: check_gradient(lambda a, b: a * b * b, w, w))()
    with pytest.raises(AssertionError, match="of input 1"):
        tf.function(lambda: check_gradient(lambda a, b: a * tf.stop_gradient(b), w, w))()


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


@pytest.mark.slow
def test_no_wrong_rule_passes_and_no_right_one_fails_on_the_small_sizes(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools")
    from benchmarks.check_gradient_cases import cases
    from benchmarks.check_gradient_judges import FAILED, PASSED, ours

    assert [case for case in cases((6, 300)) if ours(case) != (FAILED if case.mistake else PASSED)] == []
