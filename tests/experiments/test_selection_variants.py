"""The variants with a gradient through top-k and NMS, on a case small enough to enumerate."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

import frcnn as package
from frcnn.method.create import create_method
from overrides import configured
from proposal import nms
from small_runs import frcnn

VARIANTS = "frcnn.experiments.variants"
# The first two suppress each other, and the better-scored of them fits its object worse.
BOXES = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30], [50, 50, 60, 60]])
LOGITS = np.float32([1.0, 0.4, -0.3, 0.1])
WORTH = np.float32([[0.5, 1, 0, 0], [0, 0, 0.8, 0]])


def loss_of(order):
    kept = np.array(order, int)[nms(BOXES[list(order)], -np.arange(len(order)), 0.7, 2)]
    return 1 - WORTH[:, kept].max(axis=1, initial=0).mean()


def under_gumbel_noise(logits):
    def chance(order):
        return np.prod([softmax(logits[list(order[place:])])[0] for place in range(4)])

    return sum(chance(order) * loss_of(order) for order in itertools.permutations(range(4)))


def with_boxes_left_out(logits):
    total = 0
    for present in itertools.product([False, True], repeat=4):
        order = [row for row in np.argsort(-LOGITS) if present[row]]
        total += np.where(present, expit(logits), expit(-logits)).prod() * loss_of(order)
    return total


def estimate(name, options, worth=WORTH, weight=1.0):
    config = configured("demo", [f"method.name={VARIANTS}:{name}", f"method.options={options}"])
    logits = tf.constant(LOGITS)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = create_method(config, 1).missed(logits, BOXES, np.zeros(4, int), tf.constant(worth), [0, 0])
    return float(loss), tape.gradient(loss, logits, tf.constant(weight)).numpy()


@pytest.mark.parametrize(
    ("name", "mean"), [("PerturbedSelection", under_gumbel_noise), ("SampledSelection", with_boxes_left_out)]
)
def test_the_sampled_ones_against_every_outcome(name, mean):
    loss, gradient = estimate(name, "{keep: 2, samples: 100000}")
    x = np.float64(LOGITS)
    slopes = [(mean(x + 1e-4 * e) - mean(x - 1e-4 * e)) / 2e-4 for e in np.eye(4)]
    assert loss == pytest.approx(mean(x), abs=0.003) and np.abs(slopes).max() > 0.04
    np.testing.assert_allclose(gradient, slopes, atol=0.003)


def test_the_black_box_by_hand():
    """NMS keeps 0 and 3. At scale 4 the loss raises box 1 by 1 and box 2 by 1.6, and it then keeps those."""
    loss, gradient = estimate("BlackBoxSelection", "{keep: 2, scale: 4}")
    assert loss == 0.75 and gradient.tolist() == [0.25, -0.25, -0.25, 0.25]
    np.testing.assert_allclose(
        estimate("BlackBoxSelection", "{keep: 2, scale: 4}", weight=0.01)[1], gradient / 100
    )


@pytest.mark.parametrize("name", ["PerturbedSelection", "SampledSelection", "BlackBoxSelection"])
def test_an_image_without_objects_adds_nothing(name):
    loss, gradient = estimate(name, "{}", WORTH[:0])
    assert loss == 0 and not gradient.any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["PerturbedSelection", "SampledSelection", "BlackBoxSelection"])
def test_frcnn_gradients_shows_it_reaching_the_rpn_and_not_the_head(name, trained_run):
    ended = frcnn(
        "gradients",
        trained_run,
        "--json",
        f"--set=method={{name: '{VARIANTS}:{name}', options: {{scale: 50}}}}",
    )
    row = json.loads(ended.out)["selection"]
    assert row["rpn"] > 0 and row["head"] is None


@pytest.mark.slow
def test_the_papers_ablations_propose_anchors_and_unranked_boxes(trained_run, scenes):
    def propose(name, **more):
        settings = {"method.name": f"{VARIANTS}:{name}"} | more
        return package.load(trained_run, settings=settings).propose(scenes / "val/3.png")

    boxes = propose("NoRegression").boxes
    inside = boxes[(boxes > 0).all(axis=1) & (boxes < 128).all(axis=1)]
    sides = np.sqrt((inside[:, 2:] - inside[:, :2]).prod(axis=1))
    assert len(sides) > 20 and set(sides.round(2)) <= {16, 32, 64, 96}
    scores = propose("NoScores", **{"test.pre_nms_top_n": 10**6}).scores
    assert np.median(scores) < 0.05 and (np.diff(scores) > 0).mean() > 0.3
