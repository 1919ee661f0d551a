import keras
import pytest
import tensorflow as tf

from frcnn.settings.train import TrainSettings
from frcnn.training.optimizer import Updater, learning_rate


def test_the_default_schedule_is_the_1x_schedule():
    rates = [learning_rate(step, TrainSettings()) for step in (0, 500, 1000, 59_999, 60_000, 79_999, 80_000)]
    assert rates == pytest.approx([2e-5, 0.01001, 0.02, 0.02, 0.002, 0.002, 0.0002])


def test_cosine_decay():
    settings = TrainSettings(steps=90, warmup_steps=0, decay="cosine", learning_rate=1)
    assert [learning_rate(step, settings) for step in (0, 30, 45)] == pytest.approx([1, 0.75, 0.5])


@pytest.mark.parametrize(
    ("optimizer", "expected"),
    [
        # v = 2 + 0.1 * 1 = 2.1, w = 1 - 0.21. Then v = 0.9 * 2.1 + 2 + 0.079 = 3.969, all at the new rate.
        ("sgd", 0.79 - 0.01 * 3.969),
        # With a constant gradient Adam moves by the rate; the decay shrinks by rate * 0.1.
        ("adamw", (1 * 0.99 - 0.1) * 0.999 - 0.01),
    ],
)
def test_two_updates_by_hand(optimizer, expected):
    weight = keras.Variable([1.0])
    updater = Updater({"w": weight}, TrainSettings(optimizer=optimizer, weight_decay=0.1))
    for rate in (0.1, 0.01):
        updater.apply([tf.constant([4.0])], tf.constant(0.5), tf.constant(rate))
    assert weight.numpy()[0] == pytest.approx(expected, rel=1e-5)
    assert updater.state["rest.iterations"].numpy() == 2


def test_the_backbone_has_a_rate_of_its_own():
    weights = {"head.w": keras.Variable([0.0]), "backbone.w": keras.Variable([0.0])}
    updater = Updater(weights, TrainSettings(backbone_rate=0.25))
    updater.apply([tf.constant([1.0]), tf.constant([2.0])], tf.constant(1.0), tf.constant(1.0))
    assert [weight.numpy()[0] for weight in weights.values()] == [-1, -0.5]
