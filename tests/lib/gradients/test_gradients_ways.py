"""Every tool in every way of differentiating: each cell gives the value worked by hand, or a clear error.

Each tool rounds x, and has the rule of k x^3 / 3 with k = 2, so a lost rule or plain autodiff shows. The
function under test is tool(x) + x^2, whose second term would hide a None.
"""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from proposal.gradients import PyOp, custom_gradient, py_op, straight_through, surrogate

X = np.float32([[0.25, 1.75], [3, -0.75], [0.5, 1.25]])
SLOPE, CURVATURE = 2 * X**2 + 2 * X, 4 * X + 2
W = tf.Variable(X)


def numpy_rule(k):
    return lambda inputs, outputs, upstream: k.numpy() * inputs[0] ** 2 * upstream[0]


def with_variables(k):
    def grad(x):
        return lambda upstream, variables: (k * x * x * upstream, [tf.reduce_sum(upstream * x**3) / 3])

    return custom_gradient(lambda x: (tf.round(x) * k / 2, grad(x)))


# Each takes the variable k, which it reads in the forward pass, the backward pass or both.
TOOLS = {
    "py_op": lambda k: py_op(lambda x: np.round(x) * k.numpy() / 2, tf.float32, numpy_rule(k)),
    "PyOp": lambda k: PyOp(np.round, tf.float32, numpy_rule(k)),
    "finite_differences": lambda k: py_op(lambda x: k.numpy() * x**3 / 3, tf.float32, "finite_differences"),
    "straight_through": lambda k: lambda x: straight_through(lambda _, v: tf.round(v))(k * x**3 / 3, x),
    "surrogate": lambda k: surrogate(tf.round, lambda x: k * x**3 / 3),
    "custom_gradient": lambda k: custom_gradient(lambda x: (tf.round(x), lambda up: k * x * x * up)),
    "custom_gradient_with_variables": with_variables,
}
NUMPY = {"py_op", "PyOp", "finite_differences"}
CUSTOM = {"custom_gradient", "custom_gradient_with_variables"}


def slope(fn, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = fn(x)
    return tf.convert_to_tensor(tape.gradient(y, x))


def branch(fn):
    return lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: fn(x), lambda: x)


def loop(fn):
    return lambda x: tf.map_fn(fn, x)


def vectorized(fn):
    return lambda x: tf.vectorized_map(fn, x, warn=False)


def traced(fn):
    return tf.function(lambda x: fn(x), autograph=False)


def jacobian(fn, x, **options):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = fn(x)
    return tf.reduce_sum(tape.jacobian(y, x, **options), [0, 1])


def batch_jacobian(fn, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.ensure_shape(fn(x), x.shape)
    return tf.linalg.diag_part(tape.batch_jacobian(y, x))


def forward_mode(fn, x):
    with tf.autodiff.ForwardAccumulator(x, tf.fill(X.shape, 3.0)) as accumulator:
        y = fn(x)
    return accumulator.jvp(y) / 3


def same_for_every_example(fn, x):
    """Of a variable that is read inside the mapped function."""
    with tf.GradientTape() as tape:
        y = tf.vectorized_map(lambda scale: scale * fn(W.read_value()), tf.constant([0.25, 0.75]), warn=False)
    return tape.gradient(y, W)


def gradient_inside_a_persistent_tape(fn, x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        return tape.gradient(fn(x), x)


FURTHER, MAPPED = "neither a second derivative nor forward mode", "through tf.vectorized_map"
# The way, its right value, the tools that cannot give it, and what they must say instead.
WAYS = {
    "tape": (slope, SLOPE, set(), ""),
    "persistent_tape": (gradient_inside_a_persistent_tape, SLOPE, set(), ""),
    "cond": (lambda fn, x: slope(branch(fn), x), SLOPE, set(), ""),
    "cond_in_cond": (lambda fn, x: slope(branch(branch(fn)), x), SLOPE, set(), ""),
    "map_fn": (lambda fn, x: slope(loop(fn), x), SLOPE, set(), ""),
    "cond_in_map_fn": (lambda fn, x: slope(loop(branch(fn)), x), SLOPE, set(), ""),
    "vectorized_map": (lambda fn, x: slope(vectorized(fn), x), SLOPE, CUSTOM, MAPPED),
    "vectorized_twice": (lambda fn, x: slope(vectorized(vectorized(fn)), x), SLOPE, CUSTOM, MAPPED),
    "vectorized_cond": (lambda fn, x: slope(vectorized(branch(fn)), x), SLOPE, CUSTOM, MAPPED),
    "vectorized_variable": (same_for_every_example, SLOPE, set(), ""),
    "per_example": (lambda fn, x: vectorized(lambda row: slope(fn, row))(x), SLOPE, set(), ""),
    "jacobian": (jacobian, SLOPE, set(), ""),
    "jacobian_in_a_loop": (lambda fn, x: jacobian(fn, x, experimental_use_pfor=False), SLOPE, set(), ""),
    "batch_jacobian": (batch_jacobian, SLOPE, set(), ""),
    "forward_mode": (forward_mode, SLOPE, NUMPY, FURTHER),
    "forward_over_vectorized": (
        lambda fn, x: forward_mode(vectorized(fn), x),
        SLOPE,
        NUMPY | CUSTOM,
        f"{FURTHER}|{MAPPED}",
    ),
    "second_derivative": (lambda fn, x: slope(lambda v: slope(fn, v), x), CURVATURE, NUMPY, FURTHER),
    "hessian": (lambda fn, x: jacobian(lambda v: slope(fn, v), x), CURVATURE, NUMPY, FURTHER),
    "forward_over_back": (lambda fn, x: forward_mode(lambda v: slope(fn, v), x), CURVATURE, NUMPY, FURTHER),
}
PLACES = {
    "eagerly": lambda way, fn, x: way(fn, x),
    "inside_a_function": lambda way, fn, x: traced(lambda v: way(fn, v))(x),
    "around_a_function": lambda way, fn, x: way(traced(fn), x),
}
QUICK_WAYS = {"cond", "vectorized_map", "vectorized_variable", "forward_mode", "second_derivative"}


def cells():
    for place in PLACES:
        for way in WAYS:
            # These two differ from py_op only in what they hand to it.
            for tool in [t for t in TOOLS if place == "eagerly" or t not in ("PyOp", "finite_differences")]:
                quick = way in QUICK_WAYS and place == "inside_a_function"
                quick &= tool in ("py_op", "surrogate", "custom_gradient")
                yield pytest.param(tool, way, place, marks=() if quick else pytest.mark.slow)


def under_test(tool, k):
    fn = TOOLS[tool](k)
    return lambda x: fn(x) + x * x


@pytest.mark.parametrize(("tool", "way", "place"), list(cells()))
def test_the_right_value_or_a_clear_error(tool, way, place):
    run, right, unable, message = WAYS[way]
    fn = under_test(tool, tf.Variable(2.0, trainable=tool != "custom_gradient"))
    if place == "around_a_function" and (tool, way) == (
        "custom_gradient_with_variables",
        "vectorized_variable",
    ):
        unable, message = {tool}, MAPPED
    if (
        place == "around_a_function"
        and tool == "custom_gradient"
        and way in ("forward_mode", "forward_over_back")
    ):
        # TensorFlow's own limit, on a function whose gradient alone reads a variable. The docs state it.
        with pytest.raises((TypeError, tf.errors.InternalError)):
            PLACES[place](run, fn, tf.constant(X))
    elif tool in unable:
        with pytest.raises((NotImplementedError, tf.errors.UnimplementedError), match=message):
            PLACES[place](run, fn, tf.constant(X))
    else:
        found = PLACES[place](run, fn, tf.constant(X))
        np.testing.assert_allclose(found, right, rtol=1e-3 if tool == "finite_differences" else 1e-6)


@pytest.mark.parametrize("tool", ["surrogate", "custom_gradient_with_variables"])
@pytest.mark.parametrize("flow", [branch, loop])
def test_a_variable_gets_its_gradient_from_a_branch_or_a_loop(tool, flow):
    k = keras.Variable(2.0)

    @tf.function(autograph=False)
    def step(x):
        with tf.GradientTape() as tape:
            y = flow(under_test(tool, k))(x)
        return tape.gradient(y, k)

    assert step(X).numpy() == pytest.approx((X**3).sum() / 3)


def test_a_mapped_rule_sums_over_the_examples_that_share_an_input():
    product = py_op(np.multiply, tf.float32, lambda i, o, up: (up[0] * i[1], up[0] * i[0]))

    @tf.function(autograph=False)
    def step(x):
        shared = tf.constant([2.0, 3.0])
        with tf.GradientTape() as tape:
            tape.watch(shared)
            y = tf.vectorized_map(traced(lambda row: product(row, shared)), x, warn=False)
        return y, tape.gradient(y, shared)

    step.get_concrete_function(X)
    gc.collect()  # The callbacks must outlive the graph that they were first traced in.
    value, gradient = step(X)
    np.testing.assert_allclose(value, X * [2, 3])
    np.testing.assert_allclose(gradient, X.sum(0))


def test_what_cannot_be_differentiated_still_runs_under_a_tape():
    x = tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        metric = vectorized(TOOLS["custom_gradient"](2.0))(x)
        loss = x * x
    assert metric.numpy().tolist() == X.round().tolist()
    assert tape.gradient(loss, x).numpy().tolist() == (2 * X).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_xla(tool):
    fn = under_test(tool, tf.Variable(2.0, trainable=tool != "custom_gradient"))
    compiled = tf.function(lambda x: slope(fn, x), jit_compile=True, autograph=False)
    if tool in NUMPY:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)unsupported operations.*PyFunc"):
            compiled(X)
    else:
        np.testing.assert_allclose(compiled(X), SLOPE, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_a_saved_model_keeps_the_rule_or_is_refused(tool, tmp_path):
    module = tf.Module()
    module.k = tf.Variable(2.0, trainable=tool != "custom_gradient")
    fn = under_test(tool, module.k)
    module.fn = tf.function(branch(fn) if tool in NUMPY else fn, [tf.TensorSpec(X.shape)], autograph=False)
    if tool in NUMPY:
        with pytest.raises(ValueError, match="A SavedModel cannot carry the NumPy function"):
            tf.saved_model.save(module, tmp_path)
    else:
        tf.saved_model.save(module, tmp_path)
        loaded = tf.saved_model.load(tmp_path)
        np.testing.assert_allclose(slope(loaded.fn, tf.constant(X)), SLOPE, rtol=1e-6)
