import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from small_runs import frcnn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("experiments/**/*.md"))]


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
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_every_page_with_python_has_a_test_below():
    tested = {"README.md", "export.md", "gradients.md", "nms.md", "training.md"}
    tested |= {"gradient-tools.md"}  # in test_gradients_docs.py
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
    blocks = python_blocks("README.md") + python_blocks("docs/export.md")
    assert len(blocks) >= 4
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True)


@pytest.mark.slow
def test_the_example_backbone_trains(scenes, tmp_path, monkeypatch):
    (tmp_path / "my_backbone.py").write_text(*python_blocks("docs/training.md"))
    monkeypatch.syspath_prepend(tmp_path)
    own = "model={backbone: 'my_backbone:build', weights: null, frozen_stages: 0}"
    ended = frcnn(
        "train", "r18_fpn_cpu", "--data", scenes, "--out", tmp_path / "run", "--steps", 2, "--set", own
    )
    assert ended.status == 0, ended.err
