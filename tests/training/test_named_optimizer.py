"""Any Keras optimizer, and any schedule."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from frcnn import InputError
from frcnn.settings.train import TrainSettings
from frcnn.training.optimizer import Updater, learning_rate

NAMES = "Adadelta Adafactor Adagrad Adam AdamW Adamax Ftrl Lamb Lion Muon Nadam RMSprop SGD".split()  # noqa: SIM905
if keras.__version__.startswith("3.12."):
    NAMES.remove("Muon")  # which fails there on TensorFlow, without frcnn too
GRADIENTS = np.random.default_rng(0).normal(size=(4, 2, 3)).astype(np.float32)


def update(updater, gradients, rate=0.1):
    updater.apply([tf.constant(each) for each in gradients], tf.constant(1.0), tf.constant(rate))


@pytest.mark.parametrize("name", NAMES)
def test_it_is_keras_own_update_and_resumes_to_the_bit(name):
    settings = TrainSettings(optimizer=f"keras.optimizers:{name}", learning_rate=0.1, weight_decay=0.2)
    ours, resumed, theirs = (keras.Variable(np.ones((2, 3), np.float32), name="kernel") for _ in range(3))
    first, second = (Updater({"head.kernel": weight}, settings) for weight in (ours, resumed))
    momentum = {"momentum": 0.9} if name in ("Muon", "RMSprop", "SGD") else {}
    plain = getattr(keras.optimizers, name)(0.1, weight_decay=0.2, **momentum)
    for step, gradient in enumerate(GRADIENTS):
        if step == 2:
            resumed.assign(ours)
            for key, slot in second.state.items():
                slot.assign(first.state[key].numpy())
        for updater in (first, second)[: 1 + step // 2]:
            update(updater, [gradient])
        plain.apply([tf.constant(gradient)], [theirs])
    np.testing.assert_array_equal(resumed.numpy(), ours.numpy())
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-6)


def weights():
    names = ("backbone.stem.kernel", "head.fc1.kernel", "head.fc1.bias", "method.own.1")
    return {name: keras.Variable([1.0], name="bias" if "own" in name else name) for name in names}


@pytest.mark.parametrize("backbone_rate", [1, 0.5])
def test_parts_of_the_network_have_their_own_rate_and_decay(backbone_rate):
    named = weights()
    settings = TrainSettings(optimizer="own_training:by_part", weight_decay=0.5, backbone_rate=backbone_rate)
    update(Updater(named, settings), [[2.0]] * 4)
    # Each falls by its rate times the gradient of 2, and with decay by half of its rate more.
    expected = [1 - 0.01 * backbone_rate * 2.5, 1 - 0.1 * 2.5, 1 - 0.1 * 2, 1 - 0.1 * 2]
    assert [weight.numpy()[0] for weight in named.values()] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("own_training:by_part", {"slow": "bakcbone.*"}, r"no weight's name matches 'bakcbone\.\*'"),
        ("own_training:by_part", {"rest": "method.*"}, r"no pattern matches head\.fc1\.kernel"),
        ("own_training:by_part", {"fast": 1}, "optimizer_options do not fit"),
        ("keras.optimizers:Lion", {"beta": 1}, "Lion does not take"),
        ("keras.optimizers:Adam", {"use_ema": True}, "never use them"),
        ("own_training:scheduled", {}, r"Put a schedule in train\.decay"),
        ("own_training:with_dropout", {}, "must give a Keras optimizer"),
    ],
)
def test_a_mistake_is_named(name, options, said):
    with pytest.raises(InputError, match=said):
        Updater(weights(), TrainSettings(optimizer=name, optimizer_options=options))


def test_a_schedule_of_ones_own_follows_the_warm_up():
    settings = TrainSettings(steps=100, warmup_steps=10, decay="own_training:linear", learning_rate=2)
    assert [learning_rate(step, settings) for step in (0, 10, 75)] == pytest.approx([0.002, 1.8, 0.5])
    with pytest.raises(InputError, match=r"negative\(0\) must be a number from 0 up"):
        learning_rate(0, TrainSettings(decay="own_training:negative"))
