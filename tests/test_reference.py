"""The parts of the manual that come from the code."""

import doctest
import importlib
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import frcnn
from detector_cases import method_gradients, scene_batch
from frcnn.inference.graph import find
from frcnn.model.detector import Detector
from overrides import configured

ROOT = Path(__file__).parents[1]
MODULES = ["frcnn", "frcnn.method", "proposal"]
MODULES += [f"proposal.{name}" for name in ("boxes", "tf_boxes", "layer", "gradients", "legacy")]
HOOKS = [hook for name, hook in vars(frcnn.Method).items() if inspect.isfunction(hook) and name[0] != "_"]


def public():
    modules = map(importlib.import_module, MODULES)
    values = (getattr(module, name) for module in modules for name in module.__all__)
    return [value for value in values if inspect.isfunction(value) or type(value) is type]


def run_examples(documented):
    """The names that the examples in its docstring define, given the imports that the site states."""
    names = {}
    for page in ("api-method.md", "api-proposal.md"):
        exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1], names)
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(documented), names, documented.__name__, None, 0
    )
    assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
    return [value for name, value in test.globs.items() if name not in names]


@pytest.mark.parametrize("page", ["settings.md", "code.md"])
def test_the_generated_parts_are_up_to_date(page):
    up_to_date = runpy.run_path(ROOT / "tools/site/reference.py")["up_to_date"]
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert "<!-- generated" in text and up_to_date(ROOT / "docs" / page) == text


def test_the_chain_of_calls_names_what_is_in_each_file():
    chain = re.findall(r"^ *([\w.]+) +(\S+\.py)\b", (ROOT / "docs/code.md").read_text(), re.MULTILINE)
    assert len(chain) > 15
    for name, file in chain:
        assert re.search(rf"(def|class) {name.rpartition('.')[2]}\b", (ROOT / file).read_text()), name


def test_every_public_name_is_on_the_site():
    listed = re.findall(r"^::: (\S+)", "".join(map(Path.read_text, ROOT.glob("docs/api*.md"))), re.MULTILINE)
    for module in set(MODULES) - set(listed):
        names = {f"{module}.{name}" for name in importlib.import_module(module).__all__}
        assert names - {"frcnn.Method"} <= set(listed)


def test_every_public_function_has_an_example_that_runs():
    shown_by_another = {"label_by_iou", "suppress", "straight_through_rule"}
    for value in [*public(), *HOOKS, importlib.import_module("proposal.layer").ProposalLayer]:
        if inspect.isfunction(value) and value.__name__ not in shown_by_another:
            assert ">>>" in value.__doc__, value
        if value.__doc__:
            run_examples(value)


def test_every_hook_explains_its_arguments():
    for hook in HOOKS:
        assert (
            re.findall(r"^    (\w+): ", inspect.getdoc(hook), re.MULTILINE)
            == [*inspect.signature(hook).parameters][1:]
        )


@pytest.mark.slow
def test_each_example_of_a_method_trains_and_detects():
    config = configured("demo")
    detector, batch = Detector(config.model, 4, seed=0), scene_batch(config, 1)
    defined = [kind for value in {*public(), *HOOKS} if value.__doc__ for kind in run_examples(value)]
    methods = [kind() for kind in defined if inspect.isclass(kind) and issubclass(kind, frcnn.Method)]
    assert len(methods) > len(HOOKS)
    for method in methods:
        method.settings, method.detector = config, detector
        method.build()
        gradients, _, recording = method_gradients(method, batch)
        assert np.isfinite(list(recording.losses.values())).all() and gradients["rpn.conv.kernel"].any()
        assert len(find(method, tf.constant(batch.images[0])).boxes) or type(method).__name__ == "SureOnly"
