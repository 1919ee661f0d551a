"""Running statistics, a custom backbone's training mode, the validation losses, and --eager."""

import shutil
import subprocess
import traceback
from pathlib import Path

import numpy as np
import pytest

import frcnn as package
from detector_cases import plain_losses, scene_batch
from frcnn import InputError, Run
from frcnn.batches.batch import make_batch
from frcnn.batches.plan import Planner
from frcnn.data.scenes import generate
from frcnn.inference.load import load_method
from frcnn.method.create import create_method
from frcnn.method.objective import Objective
from frcnn.method.state import PassState
from frcnn.prepare.datasets import load_for_scoring
from frcnn.settings.config import load_config, with_settings
from frcnn.training.cluster import Cluster
from frcnn.training.feed import Feed
from frcnn.training.step import Trainer
from small_runs import FRCNN, LOOK_ALIKES, assert_same_run, frcnn, train_arguments

RUNNING = {"method.name": "own_training:Running", "train.batch_size": 4}


def stepped(settings, eager=True):
    """A method after three steps, with their lines of the log and their batches."""
    config = load_config("demo", settings | {"train.steps": 3, "train.optimizer": "sgd"})
    method, cluster = create_method(config, 4, seed=0), Cluster(1)
    trainer = Trainer(Objective(method), config.train, cluster, eager=eager)
    feed = Feed(generate("val").examples, config.train, cluster, trainer.pass_size, 0)
    lines = [trainer.step(feed.next_step(), step).line for step in range(3)]
    feed.close()
    return method, lines, [feed.whole_batch(step) for step in range(3)]


def test_a_running_mean_moves_once_a_step_however_the_batch_is_split():
    (whole, expected, batches), (split, lines, _) = (
        stepped(RUNNING),
        stepped(RUNNING | {"train.images_per_pass": 1}, eager=False),
    )
    by_hand = np.dot([batch.is_object.sum() / 4 for batch in batches], [1 / 8, 1 / 4, 1 / 2])
    for method in (whole, split):
        assert (method.objects.numpy(), method.even_steps.numpy()) == (pytest.approx(by_hand), 2)
    for line, wanted in zip(lines, expected, strict=True):
        assert line == pytest.approx(wanted, rel=1e-3)


@pytest.mark.slow
def test_it_moves_alike_on_two_devices(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "helpers"))
    assert frcnn(*train_arguments(scenes, tmp_path / "one", RUNNING)).status == 0
    two = RUNNING | {"train.devices": 2, "train.images_per_pass": 1}
    subprocess.run([*FRCNN, *train_arguments(scenes, tmp_path / "two", two)], check=True)
    one, two = (Run(tmp_path / name).checkpoints.weights() for name in ("one", "two"))
    assert two["method.objects.0"] == pytest.approx(one["method.objects.0"]) and one["method.objects.0"] > 1
    assert two["method.even_steps.0"] == one["method.even_steps.0"] == 3


@pytest.mark.parametrize("name", ["with_dropout", "with_unseeded_noise"])
def test_a_backbones_noise_acts_in_training_alone_and_follows_the_step(name):
    config = load_config("demo", {"model.backbone": f"own_training:{name}"})
    detector, batch = create_method(config, 4, seed=0).detector, scene_batch(config)

    def maps(training, step=0):
        PassState(detector).seed(batch._replace(seeds=batch.seeds // (1 + step)))
        return detector.backbone_maps(batch.images, batch.sizes, training)[-1].numpy().tobytes()

    assert len({maps(False), maps(True), maps(True, 1), maps(True), maps(False, 1)}) == 3
    detector.backbone.trainable = False
    assert maps(True) == maps(False)


@pytest.mark.parametrize("asked", [False, True])
def test_a_backbones_batch_norm_keeps_its_statistics_unless_asked(asked):
    settings = {"model.backbone": "own_training:with_batch_norm", "model.train_batch_norm": asked}
    norm = stepped(settings | {"train.images_per_pass": 2})[0].detector.backbone.model.layers[2]
    assert norm.moving_mean.numpy().any() == asked and norm.beta.numpy().any()
    # From 1, three updates with a momentum of 0.99 cannot go below this. Six would, in a dead channel.
    assert norm.moving_variance.numpy().min() >= 0.99**3 - 1e-6


@pytest.mark.slow
def test_a_run_with_everything_of_its_own_resumes_to_the_bit_and_validating_changes_nothing(scenes, tmp_path):
    own = RUNNING | {
        "model.backbone": "own_training:with_dropout",
        "train.augment": "[own_training:beside_another, own_training:noisy]",
        "train.optimizer": "keras.optimizers:Lion",
        "train.decay": "own_training:linear",
        "train.checkpoint_every": 3,
    }
    assert frcnn(*train_arguments(scenes, tmp_path / "whole", own)).status == 0
    shutil.copytree(tmp_path / "whole", tmp_path / "resumed")
    for name in ("metrics.json", "checkpoints/step-0000006.npz"):
        (tmp_path / "resumed" / name).unlink()
    ended = frcnn(
        *train_arguments(scenes, tmp_path / "resumed", own | {"train.workers": 3, "train.evaluate_every": 2})
    )
    assert "Resuming from step 3" in ended.out and "validation loss" in ended.out
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")


def test_the_validation_losses_are_the_mean_of_each_images_own(trained_run):
    run = Run(trained_run)
    method, examples = load_method(run), load_for_scoring(run, None).examples
    planner = Planner(examples, with_settings(run.settings, {"train.flip": False}).train)
    batches = [
        make_batch(examples, planner.plan_of([i], i), range(1), 0, i).only(0) for i in range(len(examples))
    ]
    each = [plain_losses(method, batch) for batch in batches]
    means = {name: np.mean([losses[name] for losses in each]) for name in each[0]}
    early, last = run.validation_log()
    assert {name: last[f"val_{name}"] for name in means} == pytest.approx(means, rel=1e-3)
    assert last["val_loss"] == pytest.approx(sum(means.values()) + means["head_class"], rel=1e-3)
    assert last["val_loss"] < early["val_loss"]


def test_eager_hooks_see_real_tensors_and_give_the_same_losses(scenes, tmp_path):
    short = {"train.steps": 3, "data.val_limit": 2}
    ended = frcnn(
        *train_arguments(scenes, tmp_path / "eager", short | {"method.name": "own_training:Printing"}),
        "--eager",
    )
    assert ended.status == 0 and "step 0\nstep 1\nstep 2\n" in ended.out and ended.out.count("size [") == 2
    assert "evaluate with --eager" in frcnn("evaluate", tmp_path / "eager").err
    assert frcnn("evaluate", tmp_path / "eager", "--eager").out.count("size [") == 2
    assert frcnn(*train_arguments(scenes, tmp_path / "graph", short)).status == 0
    for line, expected in zip(Run(tmp_path / "eager").log(), Run(tmp_path / "graph").log(), strict=True):
        assert line | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-4)


def test_in_python_an_error_keeps_its_traceback(scenes, tmp_path):
    with pytest.raises(InputError) as caught:
        package.train(
            "demo", data=scenes, out=tmp_path, settings=LOOK_ALIKES | {"method.name": "own_training:Faulty"}
        )
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert traceback.extract_tb(caught.tb)[-1].line == "return 1 / 0"
