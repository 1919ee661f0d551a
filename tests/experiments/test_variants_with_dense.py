"""A variant on top of the control has the gradient of both."""

from dataclasses import replace

import numpy as np
import pytest

from detector_cases import method_gradients, scene_batch
from frcnn.ablation.study import load_study
from frcnn.method.create import create_method
from frcnn.runs.checkpoints import Checkpoints
from overrides import configured


@pytest.fixture(scope="module")
def gradient_of(trained_run):
    """An arm's method, gradient and loss weights, on the demo's detector."""

    def gradient(study, arm):
        own = next(trial.config for trial in load_study(study, {}).trials if trial.arm == arm)
        demo = configured("demo", [])
        train = replace(demo.train, loss_weights=own.train.loss_weights)
        config = replace(demo, method=own.method, gradient=own.gradient, train=train)
        method = create_method(config, 4, seed=0)
        method.detector.assign(Checkpoints(trained_run).weights())
        found = method_gradients(method, scene_batch(config))[0]
        return np.concatenate([np.ravel(found[name]) for name in sorted(found)])

    return gradient


@pytest.fixture(scope="module")
def dense_adds(gradient_of):
    return gradient_of("people_screen", "dense_1") - gradient_of("people_screen", "stop")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "study", "alone"),
    [
        ("dense_pull", "people_second_round", "pull_1"),
        ("dense_true_units", "people_second_round", "true_units_1"),
        ("dense_charge", "people_screen", "charge_1"),
        ("dense_joint", "people_second_round", "joint_0.25"),
        ("dense_worth", "people_second_round", "worth_0.25"),
    ],
)
def test_an_arm_is_an_earlier_one_plus_the_dense_loss(gradient_of, dense_adds, arm, study, alone):
    added = gradient_of("people_third_round", arm) - gradient_of(study, alone)
    assert np.linalg.norm(added - dense_adds) < 1e-4 * np.linalg.norm(dense_adds)
