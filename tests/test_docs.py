import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from small_runs import frcnn

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_blocks(page):
    return re.findall(
        r"^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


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
