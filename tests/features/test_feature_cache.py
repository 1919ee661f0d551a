"""The cache of a frozen backbone's features: never stale, never torn, and never too large."""

import dataclasses
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from frcnn.batches.batch import make_batch
from frcnn.batches.plan import StepPlan, View
from frcnn.data.decoding import identified
from frcnn.data.records import Split
from frcnn.data.splits import load_stored
from frcnn.errors import InputError
from frcnn.features import store
from frcnn.features.frozen import frozen_features
from frcnn.features.store import Store
from frcnn.inference.graph import scale_and_pad
from frcnn.model.detector import Detector
from frcnn.settings.data import DataSettings
from overrides import configured
from small_runs import FRCNN, assert_same_run, frcnn, train_arguments

ENTRY = [np.arange(50_000, dtype=np.float16), np.ones((3, 2), np.uint8)]
VIEW = View(0, False, (96, 128), (0, 0), (96, 128))
FROZEN = {"train.freeze": "[backbone]", "train.short_side": [128, 128], "train.steps": 12}


def entries(folder):
    return sorted(folder.glob(store.ENTRIES))


def test_an_entry_is_computed_once_among_many_callers(tmp_path):
    calls = []

    def compute():
        calls.append(time.sleep(0.05))
        return ENTRY

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: Store(tmp_path, 1).get("ab12", compute), range(4)))
    np.testing.assert_equal(found, [ENTRY] * 4)
    assert len(calls) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:999] + b"\xff" + data[1000:]])
def test_a_damaged_entry_is_computed_again(tmp_path, damage):
    cache = Store(tmp_path, 1)
    cache.get("ab12", lambda: ENTRY)
    (path,) = entries(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_equal([cache.get("ab12", lambda: ENTRY), cache.get("ab12", None)], [ENTRY] * 2)
    assert (cache.misses, cache.hits) == (2, 1)


def test_a_kill_while_writing_leaves_no_entry_and_no_lock(tmp_path):
    script = (
        "import os, pathlib, numpy; from frcnn.features.store import Store\n"
        "os.fsync = lambda _: os.kill(os.getpid(), 9)\n"
        f"Store(pathlib.Path({str(tmp_path)!r}), 1).get('ab12', lambda: [numpy.zeros(9)])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert not entries(tmp_path) and list(tmp_path.rglob("*.partial"))
    np.testing.assert_equal(Store(tmp_path, 1).get("ab34", lambda: ENTRY), ENTRY)
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize(
    ("limit", "free", "folder", "kept", "message"),
    [
        (0.00025, 1e12, "a", 2, "has reached"),
        (1, 2e9, "a", 0, "under 2 GB"),
        (1, 1e12, "file/a", 0, "cannot be written"),
    ],
)
def test_without_room_it_warns_once_and_goes_on(tmp_path, monkeypatch, limit, free, folder, kept, message):
    (tmp_path / "file").touch()
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    cache = Store(tmp_path / folder, limit)
    with pytest.warns(UserWarning, match=message) as warned:
        np.testing.assert_equal([cache.get(f"{key}0ab", lambda: ENTRY) for key in range(4)], [ENTRY] * 4)
    assert len(warned) == 1 and len(entries(tmp_path / folder)) == kept and cache.size() <= limit * 1e9


def test_room_is_made_by_dropping_the_oldest_of_what_no_run_is_using(tmp_path):
    def names():
        return [path.name[:2] for path in entries(tmp_path)]

    def fill(cache, *keys):
        for key in keys:
            cache.get(key, lambda: ENTRY)

    fill(Store(tmp_path, 1), "a0", "b0", "c0", "a0")
    running = Store(tmp_path, 0.00035)  # three entries
    fill(running, "d0")
    assert names() == ["a0", "c0", "d0"]
    fill(running, "c0")
    with pytest.warns(UserWarning, match="all of it is in use"):
        fill(Store(tmp_path, 0.00035), "e0", "f0")
    assert names() == ["c0", "d0", "e0"]
    del running
    fill(Store(tmp_path, 0.00035), "f0")
    assert names() == ["c0", "e0", "f0"]


def test_only_its_owner_can_read_it_in_the_platforms_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "frcnn/features/ab").mkdir(0o755, parents=True)
    Store(store.cache_folder("auto"), 1).get("ab12", lambda: ENTRY)
    (path,) = entries(tmp_path / "frcnn/features")
    assert path.parent.stat().st_mode & 0o777 == 0o700


@pytest.fixture
def features(tmp_path):
    def make(*overrides, seed=0):
        config = configured(
            "demo", ["model.frozen_stages=5", f"train.feature_cache={tmp_path / 'cache'}", *overrides]
        )
        return frozen_features(Detector(config.model, 1, seed), config.train)

    return make


def test_the_key_is_the_images_bytes_the_view_the_weights_and_the_code(
    features, scenes, tmp_path, monkeypatch
):
    example = load_stored(DataSettings(str(scenes)), "train").examples[2]
    moved = dataclasses.replace(
        example, source=shutil.copy(example.source, tmp_path / "moved.png"), id="other"
    )

    def is_new(frozen, example=example, view=VIEW):
        frozen.of_view(example, view)
        return frozen.store.misses == 1

    assert is_new(features()) and not is_new(features(), moved, VIEW._replace(example=5))
    cv2.imwrite(moved.source, 255 - cv2.imread(moved.source))
    (moved,) = identified(Split("", (), [dataclasses.replace(moved, identity=None)])).examples
    assert (
        is_new(features(), moved)
        and is_new(features(seed=1))
        and is_new(features("model.precision=mixed_bfloat16"))
    )
    assert is_new(features(), view=VIEW._replace(flip=True)) and is_new(
        features(), view=VIEW._replace(scaled=(97, 128))
    )
    monkeypatch.setattr("tensorflow.nn.relu", abs)
    assert is_new(features())


def test_a_batch_holds_each_images_own_features(features, scenes):
    examples, frozen = load_stored(DataSettings(str(scenes)), "train").examples, features()
    views = [VIEW, View(1, True, (120, 60), (0, 0), (120, 60))]
    batch = make_batch(examples, StepPlan(views, (128, 128)), range(2), 0, 0, frozen.of_view)
    alone = make_batch(examples, StepPlan(views[1:], (128, 64)), range(1), 0, 0)
    np.testing.assert_array_equal(batch.images[1:, :, :64], alone.images)
    for level, expected in zip(
        batch.maps, frozen._detector.backbone_maps(alone.images, alone.sizes), strict=True
    ):
        np.testing.assert_array_equal(level[1:, :, : expected.shape[2]], expected)
        assert level.shape[2] == 2 * expected.shape[2] and not level[1, :, expected.shape[2] :].any()


def test_a_backbone_that_is_trained_is_refused(scenes, tmp_path):
    ended = frcnn(*train_arguments(scenes, tmp_path / "run", {"train.feature_cache": tmp_path / "cache"}))
    assert ended.status == 2 and "needs a wholly frozen backbone" in ended.err


@pytest.mark.slow
def test_cold_warm_full_and_no_cache_end_on_the_same_bits(scenes, tmp_path):
    def arguments(name, settings):
        cached = {"train.feature_cache": tmp_path / "cache", "train.batch_size": 1}
        return train_arguments(scenes, tmp_path / name, FROZEN | cached | settings)

    assert frcnn(*arguments("cold", {})).status == 0
    warm = subprocess.run([*FRCNN, *arguments("warm", {})], capture_output=True, text=True)
    assert "and computed 0" in warm.stdout, warm.stderr
    full = frcnn(*arguments("full", {"train.feature_cache": tmp_path / "none", "train.feature_cache_gb": 0}))
    assert (
        "Read 0 entries" in full.out
        and frcnn(*arguments("plain", {"train.feature_cache": "null"})).status == 0
    )
    for name in ("warm", "full", "plain"):
        assert_same_run(tmp_path / name, tmp_path / "cold")
        assert (tmp_path / name / "detections.json").read_bytes() == (
            tmp_path / "cold/detections.json"
        ).read_bytes()
    shutil.rmtree(tmp_path / "cache")
    assert frcnn("evaluate", tmp_path / "cold").status == 0 and not (tmp_path / "cache").exists()


def test_an_image_that_is_edited_during_a_run_leaves_no_entry(features, scenes, tmp_path):
    example = load_stored(DataSettings(str(scenes)), "train").examples[2]
    example = dataclasses.replace(example, source=shutil.copy(example.source, tmp_path / "edited.png"))
    frozen = features()
    frozen.of_view(example, VIEW)
    cv2.imwrite(example.source, 255 - cv2.imread(example.source))
    with pytest.raises(InputError, match=r"edited\.png has changed"):
        frozen.of_view(example, VIEW._replace(flip=True))
    assert len(entries(frozen.store.folder)) == 1


def test_a_test_images_maps_are_kept_apart_by_their_tiles(scenes, tmp_path):
    example = load_stored(DataSettings(str(scenes)), "train").examples[2]
    found = []
    for tile in ("null", 128):
        changes = [f"train.feature_cache={tmp_path}", f"test={{short_side: 192, tile: {tile}}}"]
        config = configured("demo", ["model.frozen_stages=5", *changes])
        frozen = frozen_features(Detector(config.model, 1, 0), config.train, config.test.tile)
        found.append(frozen.of_test_image(example, config.test, partial(scale_and_pad, test=config.test)))
    np.testing.assert_allclose(
        found[0][0], found[1][0], atol=1e-4
    )  # the first map sees less than the overlap
    assert not np.allclose(found[0][-1], found[1][-1], atol=1e-4) and len(entries(tmp_path)) == 2
