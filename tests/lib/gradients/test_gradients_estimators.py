"""The estimators for discrete functions, against closed forms and exact enumeration."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from proposal.gradients import black_box, perturbed, score_function

X, WEIGHTS = np.array([0.5, -0.3, 1.2, 0.1]), np.array([1.0, -2.0, 0.5, 3.0])
MANY = {"samples": 100_000, "vectorized": True}


def value_and_gradient(op, x=X, weights=WEIGHTS, traced=False):
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = op(x)
            loss = tf.reduce_sum(y * weights)
        return y, tape.gradient(loss, x)

    return [tensor.numpy() for tensor in (tf.function(run) if traced else run)(tf.constant(x))]


def slope_of(mean, x=X):
    return np.array(
        [np.sum((mean(x + 1e-6 * e) - mean(x - 1e-6 * e)) * WEIGHTS) / 2e-6 for e in np.eye(len(x))]
    )


def assert_estimates(op, mean, traced=False):
    value, gradient = value_and_gradient(op, traced=traced)
    np.testing.assert_allclose(value, mean(X), atol=0.01)
    np.testing.assert_allclose(gradient, slope_of(mean), atol=0.03)
    assert np.abs(slope_of(mean)).max() > 0.25


def best_two(x):
    return x >= np.sort(x, axis=-1)[..., -2, None]


def chance_of_being_in_the_best_two(x):
    """Under Gumbel noise the order is that of drawing without replacement."""
    p, chances = special.softmax(x), np.zeros(len(x))
    for first, second in itertools.permutations(range(len(x)), 2):
        chances[[first, second]] += p[first] * p[second] / (1 - p[first])
    return chances


@pytest.mark.parametrize("traced", [False, True])
def test_a_step_under_normal_noise_is_the_normal_distribution_function(traced):
    assert_estimates(perturbed(lambda x: x > 0, scale=0.7, **MANY), lambda x: stats.norm.cdf(x / 0.7), traced)


def test_argmax_under_gumbel_noise_is_softmax():
    op = perturbed(lambda x: x == x.max(axis=-1, keepdims=True), scale=0.8, noise="gumbel", **MANY)
    assert_estimates(op, lambda x: special.softmax(x / 0.8))


def test_top_k_under_gumbel_noise_against_every_order():
    assert_estimates(perturbed(best_two, scale=1, noise="gumbel", **MANY), chance_of_being_in_the_best_two)


def test_bernoulli_draws_against_every_pattern():
    def fn(bits):
        return bits * np.roll(bits, 1, axis=-1) + 2 * bits * (bits.sum(axis=-1, keepdims=True) == 2)

    def mean(x):
        patterns = np.array(list(itertools.product([0, 1], repeat=4)))
        return np.where(patterns, special.expit(x), special.expit(-x)).prod(axis=1) @ fn(patterns)

    assert_estimates(score_function(fn, **MANY), mean)


def test_categorical_draws_are_softmax():
    assert_estimates(
        score_function(np.cumsum, distribution="categorical", samples=30_000),
        lambda x: special.softmax(x).cumsum(),
    )


@pytest.mark.parametrize("samples", [1, 2, 3])
def test_few_samples_are_unbiased_too(samples):
    """Each row is an estimate of its own."""
    op = score_function(lambda bits: bits + 1, samples=samples, per_example=True)
    gradients = value_and_gradient(op, np.tile(X, (100_000, 1)))[1]
    np.testing.assert_allclose(gradients.mean(axis=0), slope_of(special.expit), atol=0.025)


def test_the_baseline_removes_a_constant():
    plain, shifted = (
        value_and_gradient(perturbed(lambda x, c=c: c + (x > 0), samples=8, scale=1))[1] for c in (0, 100)
    )
    np.testing.assert_allclose(plain, shifted, atol=1e-9)


def test_each_call_draws_afresh_unless_it_has_a_key():
    first, again, other = (perturbed(np.copy, samples=1, scale=1, seed=seed) for seed in (1, 1, 2))
    start = first(X).numpy()
    assert (start == again(X).numpy()).all() and (start != first(X).numpy()).all()
    keyed = [
        op(X, key=key).numpy()
        for op, key in ((first, [3, 4]), (again, [3, 4]), (first, [3, 5]), (other, [3, 4]))
    ]
    assert [(keyed[0] == each).all() for each in keyed] == [True, True, False, False]


def test_one_that_is_made_inside_a_traced_function_draws_afresh_too():
    draw = tf.function(lambda: perturbed(np.copy, samples=1, scale=1)(X))
    assert (draw().numpy() != draw().numpy()).all()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("scale", "expected"), [(0.01, [0, 0, 0, 0]), (0.5, [2, -2, 0, 0])])
def test_the_black_box_by_hand(scale, expected, traced):
    """The second should take the first one's place, and X - 0.5 WEIGHTS is (0, 0.7, 0.95, -1.4)."""
    value, gradient = value_and_gradient(black_box(best_two, scale=scale), traced=traced)
    assert (value.tolist(), gradient.tolist()) == ([1, 0, 1, 0], expected)


def test_the_black_box_is_the_slope_of_the_papers_interpolation():
    """That is (the least w.y + l L(y), less the least w.y) / l, here over every pair."""
    pairs = np.array([pair for pair in itertools.product([0, 1], repeat=4) if sum(pair) == 2])

    def interpolated(w):
        return ((pairs @ (w + 0.6 * WEIGHTS)).min() - (pairs @ w).min()) / 0.6

    op = black_box(lambda w: pairs[(pairs @ w).argmin()], scale=0.6, minimizes=True)
    expected = [(interpolated(X + 1e-6 * e) - interpolated(X - 1e-6 * e)) / 2e-6 for e in np.eye(4)]
    np.testing.assert_allclose(value_and_gradient(op)[1], expected, atol=1e-6)
    assert np.any(expected)


@keras.saving.register_keras_serializable("tests")
def above_zero(x):
    return x > 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: perturbed(above_zero, samples=8, scale=0.5, per_example=True),
        lambda: score_function(above_zero, samples=8, per_example=True),
        lambda: black_box(above_zero, scale=100),
    ],
)
def test_a_layer_before_a_binarizer_learns_in_a_keras_model_that_saves(make, tmp_path):
    x = np.random.default_rng(0).normal(size=(256, 2)).astype(np.float32)
    dense = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant([[-0.1], [0.1]]))
    model = keras.Sequential([keras.Input((2,)), dense, make(), keras.layers.Flatten()])
    model.compile(keras.optimizers.Adam(0.2), "mse")
    model.fit(x, x[:, :1] > x[:, 1:], epochs=8, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    found = keras.models.load_model(tmp_path / "model.keras")(x).numpy()
    assert ((found > 0.5) == (x[:, :1] > x[:, 1:])).mean() > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: perturbed(abs, samples=0, scale=1), "samples must be"),
        (lambda: perturbed(abs, samples=2, scale=0), "scale must be"),
        (lambda: perturbed(abs, samples=2, scale=1, noise="pink"), "noise must be"),
        (lambda: perturbed(np.sum, samples=2, scale=1, per_example=True)(X), "must start with"),
        (lambda: black_box(np.sum, scale=1)(X), "its input's shape"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_two_layers_of_one_model_draw_independently_by_default():
    first, second = (score_function(lambda bits: bits, samples=1) for _ in range(2))
    both = tf.function(lambda x: tf.reduce_mean(first(x) * second(x)))
    assert float(both(tf.zeros(10_000))) == pytest.approx(0.25, abs=0.02)
