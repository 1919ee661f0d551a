"""The tutorial, and what frcnn does for a notebook."""

import base64
import json
import re
import shutil
import sys
import types
from pathlib import Path

import pytest

import frcnn
from frcnn.settings.config import known_settings

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.ipynb"
CELL = "class Few: pass"


def notebook_with(cell, monkeypatch):
    notebook = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    exec(cell, vars(notebook))
    return notebook


def test_a_class_whose_name_now_means_another_is_refused(monkeypatch):
    notebook = notebook_with(CELL, monkeypatch)
    earlier = notebook.Few
    exec(CELL, vars(notebook))
    assert known_settings({"method.name": notebook.Few}, "test") == {"method.name": "__main__:Few"}
    with pytest.raises(frcnn.InputError, match="__main__:Few has been defined again"):
        known_settings({"method.name": earlier}, "test")


def test_a_run_shows_its_scores_and_pictures_and_a_name_stays_text(trained_run, tmp_path):
    folder = shutil.copytree(trained_run, tmp_path / "run")
    metrics = frcnn.Run(folder).metrics()
    metrics["per_class"]["<b>a|b</b>"] = metrics["per_class"].pop("star")
    (folder / "metrics.json").write_text(json.dumps(metrics))
    shown = frcnn.Run(folder)._repr_markdown_()
    assert f"| {metrics['AP']:.3f} |" in shown and r"| `<b>a\|b</b>` " in shown and "300 of 300" in shown
    pictures = [base64.b64decode(data) for data in re.findall(r"base64,(.*?)\)", shown)]
    assert pictures == [(folder / name).read_bytes() for name in ("losses.png", "detections.png")]
    (folder / "metrics.json").unlink()
    assert "is incomplete" in frcnn.Run(folder)._repr_markdown_()


def test_the_tutorial_is_saved_without_outputs():
    assert not any(cell.get("outputs") for cell in json.loads(TUTORIAL.read_text())["cells"])


@pytest.mark.slow
def test_the_tutorial_runs_in_a_real_kernel_and_ends_in_a_verdict(tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(TUTORIAL, as_version=4)
    nbclient.NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    run, report = (each.data["text/markdown"] for each in outputs if "text/markdown" in each.get("data", {}))
    assert run.count("data:image/png") == 2 and report.count("data:image/png") == 3
    assert sum("image/png" in each.get("data", {}) for each in outputs) == 3
    printed = "".join(each.get("text", "") for each in outputs)
    assert re.search(r"top_k: [+-]0\.\d+ AP, (better|worse|no detectable difference)\n", printed)
    nms, top_k = (frcnn.Run(tmp_path / "runs/study/runs" / arm / "seed0") for arm in ("nms", "top_k"))
    assert (
        top_k.log()[0]["proposal_iou"] != nms.log()[0]["proposal_iou"]
    )  # so the cell's class did the choosing
