import os
from pathlib import Path

import pytest

from frcnn.machine.runtime import avoid_slow_onednn

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
avoid_slow_onednn()  # Tests import TensorFlow themselves.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture, mark in (("real_data", "real_data"), ("peer_python", "peer")):
            if fixture in getattr(item, "fixturenames", ()):
                item.add_marker(mark)


@pytest.fixture(scope="session", autouse=True)
def _a_signing_key_of_the_tests_own(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets and RPN outputs, which is not part of the repository."""
    folder = os.environ.get("FRCNN_TEST_DATA")
    if not folder:
        pytest.skip("FRCNN_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def peer_python():
    """A Python with torchvision and timm, which are kept out of the project's own environment."""
    python = os.environ.get("FRCNN_PEER_PYTHON")
    if not python:
        pytest.skip("FRCNN_PEER_PYTHON is not set")
    return python


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small COCO dataset on disk, of mixed image sizes."""
    from small_runs import write_scenes

    return write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def trained_run(scenes, tmp_path_factory):
    """A finished run that has learnt its training images. Tests must not change it."""
    from small_runs import frcnn, train_arguments

    out = tmp_path_factory.mktemp("runs") / "trained"
    settings = {"train.steps": 300, "train.warmup_steps": 20, "train.checkpoint_every": 100}
    ended = frcnn(*train_arguments(scenes, out, settings | {"train.evaluate_every": 150}))
    assert ended.status == 0, ended.err
    return out
