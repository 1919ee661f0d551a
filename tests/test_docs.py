import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from detector_cases import truth_batch
from frcnn.model.detector import Detector
from frcnn.runs.initialize import initialize
from frcnn.runs.log import read_log
from overrides import configured
from small_runs import frcnn, train_arguments

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("experiments/**/*.md")),
]


def python_blocks(page):
    return re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor and not target.name.startswith("api"):  # whose headings come with the site
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_every_page_with_python_has_a_test_below():
    tested = {"README.md", "export.md", "gradients.md", "ideas.md", "nms.md", "runs.md"}
    tested |= {"first-stage.md"}
    tested |= {"gradient-tools.md"}  # in test_gradients_docs.py
    tested |= {"api-method.md", "api-proposal.md"}  # in test_reference.py
    assert {page.name for page in PAGES if python_blocks(page)} == tested


def run_page(page):
    """The names that a page's blocks leave behind. The block on a GPU's arrays can only be compiled."""
    names = {}
    for block in python_blocks(page):
        code = compile(block, page, "exec")
        if 'device="cuda"' not in block:
            exec(code, names)
    return names


def test_the_examples_of_gradients_run():
    names = run_page("docs/gradients.md")
    assert names["anchor_index"][names["valid"]].numpy().tolist() == [0, 1, 2]


def test_the_example_of_the_first_stage_ignores_loose_anchors():
    method = run_page("docs/first-stage.md")["CloseOnly"]()
    method.settings = configured("demo")
    # Each object's best anchor is positive by default. The second has an IoU of 0.4, and the third of 0.
    anchors = tf.constant([[0.0, 0, 10, 10], [20, 20, 30, 24], [50, 50, 60, 60]])
    labels = method.label_anchors(
        SimpleNamespace(anchors=anchors), truth_batch([[0, 0, 10, 10], [20, 20, 30, 30]])
    )
    assert labels.label.numpy().tolist() == [[0, -2, -1]]


def test_the_examples_of_nms_run():
    names = run_page("docs/nms.md")
    assert names["rois"].shape[1] == 5 and 300 < len(names["rois"]) <= 2000
    claims = re.findall(r"^(.*)  # (array.*)", python_blocks("docs/nms.md")[0], re.MULTILINE)
    assert claims and all(repr(eval(call, names)) == shown for call, shown in claims)


@pytest.mark.slow
def test_the_examples_of_loading_and_exporting_run(trained_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained_run, "runs/demo")
    Image.new("L", (90, 60)).save("photo.jpg")
    for kind, out in (("saved_model", "demo_model"), ("onnx", "demo.onnx")):
        assert frcnn("export", "runs/demo", "--format", kind, "--out", out).status == 0
    blocks = python_blocks("docs/export.md") + python_blocks("docs/runs.md")
    assert len(blocks) >= 4
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True)


@pytest.mark.slow
def test_the_examples_of_ideas_run(tmp_path):
    Image.new("L", (90, 60)).save(tmp_path / "photo.jpg")
    checks = "assert metrics['AP50'] > 0 and len(boxes) == len(scores) > 0"
    own = "{'train.augment': [jitter], 'train.optimizer': by_part, 'train.decay': linear, 'train.steps': 4}"
    more = f"frcnn.train(out='own', settings={own})\nwith_own = frcnn.evaluate(run, metrics=[count_error])"
    checks += " and 0 < with_own['__main__:count_error'] < 4"
    script = "\n".join([*python_blocks("docs/ideas.md"), more, checks])
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert read_log(tmp_path / "runs/tighter")[-1]["misfit"] > 0


def test_the_readmes_idea_is_the_tested_example():
    assert python_blocks("README.md")[0] in (ROOT / "docs/examples/top_k.py").read_text()


@pytest.fixture
def my_backbone(tmp_path, monkeypatch):
    example = (ROOT / "docs/examples/backbones.py").read_text()
    (tmp_path / "my_backbone.py").write_text(f"{example}\ndef untrained():\n    return efficientnet(None)\n")
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module("my_backbone")


@pytest.mark.slow
def test_the_example_backbone_learns(scenes, tmp_path, my_backbone):
    settings = {"model.backbone": "my_backbone:from_scratch", "train.steps": 300, "train.warmup_steps": 20}
    ended = frcnn(*train_arguments(scenes, tmp_path / "run", settings))
    assert ended.status == 0 and "may not learn" not in ended.out
    assert json.loads((tmp_path / "run/metrics.json").read_text())["AP50"] > 0.7


@pytest.mark.slow
def test_the_keras_application_is_given_pixels_and_is_called_dead_without_weights(my_backbone):
    config = configured("demo", ["model.backbone=my_backbone:untrained"])
    detector, pixels = Detector(config.model, 1), np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3))
    standardised = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(detector.backbone.model.layers[1](standardised), pixels, atol=1e-3)
    assert "may not learn" in initialize(detector, [], config)[0]
