"""`surrogate`, `straight_through`, `custom_gradient` and `override_gradient`: rules in TensorFlow ops."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from gradient_modes import ERRORS, eager, every_mode, tape_around_function, tape_in_function, v1_graph
from proposal.gradients import custom_gradient, override_gradient, straight_through, surrogate

X = np.float32([0.25, 1.75, 3])
eagerly_and_traced = pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function], ids=["eager", "traced"])


@every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_surrogate_keeps_the_value_to_the_bit_where_the_other_is_infinite(run, dtype):
    x = dtype([0, 1e-20, 1, 1000])
    value, (gradient,) = run(surrogate(tf.negative, tf.exp), x)
    assert value.tobytes() == (-x).tobytes()
    np.testing.assert_allclose(gradient, [1, 1, np.e, np.inf], rtol=1e-6)


@every_mode
def test_surrogate_takes_structures_and_keywords(run):
    fn = surrogate(
        lambda x, *, k: {"y": tf.round(x), "at": tf.argmax(x)}, lambda x, *, k: {"at": 0, "y": k * x * x}
    )
    value, (gradient,) = run(lambda x: tf.gather(fn(x, k=3.0)["y"], [1]), X)
    assert (value.tolist(), gradient.tolist()) == ([2], [0, 10.5, 0])


@eagerly_and_traced
def test_only_the_surrogates_variables_get_a_gradient(wrap):
    hard, soft = (keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(k)) for k in (5, 2))
    x = keras.Variable([[3.0]])

    def step():
        with tf.GradientTape() as tape:
            y = surrogate(hard, soft)(x)
        return y, tape.gradient(y, [x, soft.kernel, hard.kernel])

    y, (for_x, for_soft, for_hard) = wrap(step)()
    assert (y, for_x, for_soft, for_hard) == (15, 2, 3, None)


@every_mode
def test_straight_through_feeds_the_first_argument_only(run):
    quantize = straight_through(lambda x, step: tf.round(x / step) * step)
    value, gradients = run(lambda x, step: tf.map_fn(lambda v: quantize(v, step) ** 2, x), X, np.float32(2))
    assert (value.tolist(), gradients[0].tolist()) == ([0, 4, 16], [0, 4, 8])
    assert not np.any(gradients[1])


def test_a_surrogate_of_functions_with_other_signatures_can_be_traced():
    assert tf.function(surrogate(tf.round, lambda x: x * x))(X).numpy().tolist() == [0, 2, 3]


def test_straight_through_a_keras_variable():
    w = keras.Variable(X)
    with tf.GradientTape() as tape:
        y = straight_through(tf.floor)(w) * X
    assert tape.gradient(y, w).numpy().tolist() == X.tolist()


@pytest.mark.parametrize("run", [eager, tape_in_function])
@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (straight_through(lambda x: x[:1]), "must have the shape of the argument"),
        (straight_through(lambda x: tf.cast(x, tf.int32)), "int32, which cannot carry a gradient"),
        (surrogate(tf.round, tf.reduce_sum), "must have the shape of its surrogate reduce_sum"),
        (surrogate(tf.round, lambda x: (x, x)), "returned 1 tensors, but its surrogate .* 2"),
        (custom_gradient(lambda x: (x, lambda u: u[:1])), "argument 0 of <lambda>: expected shape"),
        (custom_gradient(lambda x: (x, lambda u: (u, u))), "expected 1, but got 2"),
        (
            custom_gradient(lambda x: (x, lambda u: tf.cast(u, "float64"))),
            "expected float32, but got float64",
        ),
        (custom_gradient(lambda x: x), r"must return \(value, grad\)"),
    ],
)
def test_mistakes_are_named(run, fn, message):
    with pytest.raises(ERRORS, match=message):
        run(fn, X)


def log1pexp(x):
    return tf.math.log(1 + tf.exp(x)), lambda upstream: upstream * tf.sigmoid(x)


@every_mode
def test_custom_gradient_is_one_where_autodiff_is_nan(run):
    x = np.float32([100, 0])
    assert np.isnan(run(lambda x: log1pexp(x)[0], x)[1][0][0])
    assert run(custom_gradient(log1pexp), x)[1][0].tolist() == [1, 0.5]


@every_mode
@pytest.mark.parametrize("fn", [custom_gradient(log1pexp), surrogate(tf.round, tf.math.softplus)])
def test_rules_work_in_branches_and_loops(run, fn):
    def flow(x):
        return tf.cond(x[0] > 0, lambda: fn(x), lambda: x) + tf.map_fn(fn, x)

    np.testing.assert_allclose(run(flow, X)[1][0], 2 / (1 + np.exp(-X)), rtol=1e-6)


@pytest.mark.parametrize("inner", [custom_gradient, custom_gradient(), tf.custom_gradient])
@eagerly_and_traced
def test_decorating_twice_says_so(inner, wrap):
    with pytest.raises(TypeError, match="log1pexp is decorated with custom_gradient twice"):
        custom_gradient(wrap(inner(log1pexp)))


@every_mode
def test_custom_gradient_on_a_method_with_python_values_and_an_integer_output(run):
    class Scaler:
        @custom_gradient
        def scale(self, x, times, *, mode):
            def grad(upstream, for_index):
                assert isinstance(upstream, tf.Tensor) and isinstance(for_index, tf.Tensor)
                return upstream * {"back": -times}[mode], None

            return (x * times, tf.argmax(x)), grad

    value, (gradient,) = run(lambda x: tf.gather(Scaler().scale(x, 4, mode="back")[0], [1, 1]), X)
    assert (value.tolist(), gradient.tolist()) == ([7, 7], [0, -8, 0])


@eagerly_and_traced
@pytest.mark.parametrize("kind", [tf.Variable, keras.Variable])
def test_custom_gradient_with_variables_inside_and_as_arguments(wrap, kind):
    inside, argument = kind(2.0), kind(3.0)

    def gradients(grad):
        with tf.GradientTape() as tape:
            y = custom_gradient(lambda x: (x * inside, grad))(argument)
        return tape.gradient(y, [argument, inside])

    assert wrap(gradients)(lambda upstream, variables: (5 * upstream, [7 * upstream])) == [5, 7]
    with pytest.raises(TypeError, match="must take `variables=`"):
        wrap(gradients)(lambda upstream: upstream)


def overridden(op_type, build, factor=5.0):
    def fn(x):
        with override_gradient(op_type, lambda op, upstream: factor * upstream):
            y = build(x)
        return tf.gather(y, [0, 2])

    return fn


@pytest.mark.parametrize("run", [v1_graph, tape_around_function])
@pytest.mark.parametrize(
    ("op_type", "build"),
    [
        ("PyFunc", lambda x: tf.compat.v1.py_func(np.copy, [x], tf.float32)),
        ("PyFunc", lambda x: tf.compat.v1.py_func(np.copy, [x], tf.float32, stateful=False)),
        ("PyFuncStateless", lambda x: tf.numpy_function(np.copy, [x], tf.float32)),
        ("Identity", tf.identity),
    ],
)
def test_overrides_apply_only_in_their_block_and_never_clash(run, op_type, build):
    def fn(x):
        return overridden(op_type, build)(x) + overridden(op_type, build, 20.0)(x) + tf.identity(x)[0]

    assert run(fn, X)[1][0].tolist() == [27, 0, 25]


def test_an_override_works_with_tf_gradients_inside_a_function():
    fn = tf.function(lambda x: tf.gradients(overridden("Identity", tf.identity)(x), x)[0])
    assert fn(X).numpy().tolist() == [5, 0, 5]


@pytest.mark.parametrize(
    ("run", "fn", "message"),
    [
        (eager, overridden("Identity", tf.identity), "eager execution"),
        (tape_in_function, overridden("Identity", tf.identity), "GradientTape ignores"),
        (v1_graph, overridden("Identity", tf.exp), "No Identity op was built"),
        (v1_graph, overridden("Exp", lambda x: tf.function(lambda v: tf.exp(v))(x)), "nested function"),
        (v1_graph, overridden("Exp", lambda x: tf.cond(x[0] > 0, lambda: tf.exp(x), lambda: x)), "branch"),
    ],
)
def test_an_override_refuses_where_it_would_be_ignored(run, fn, message):
    with pytest.raises(RuntimeError, match=message):
        run(fn, X)


def test_an_override_notices_a_tape_opened_inside_its_block():
    @tf.function
    def step(x):
        with override_gradient("Exp", lambda op, upstream: upstream), tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.exp(x)
        return tape.gradient(y, x)

    with pytest.raises(RuntimeError, match="GradientTape ignores"):
        step(X)


def test_an_unknown_op_type_is_refused():
    with pytest.raises(ValueError, match="'py_func' is not a type of op"):
        v1_graph(overridden("py_func", tf.identity), X)
