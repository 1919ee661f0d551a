"""Recipes, of which a run's config.yaml can be one."""

import json
import os
from pathlib import Path
from typing import Any

from frcnn.disk.yaml_files import read_yaml
from frcnn.runs.consent import require_consent
from frcnn.runs.folder import RunFolder
from frcnn.runs.run import Run
from frcnn.runs.upgrade import FORMAT, recipe_as_it_was
from frcnn.settings.config import Flat, find_yaml, flatten, read_recipe
from frcnn.settings.fit import FIT, layered


def is_of_a_run(recipe: Path) -> bool:
    folder = RunFolder(recipe.parent)
    return folder.has_begun and recipe == folder.settings_file


def stated_settings(
    recipe: str | os.PathLike[str],
    changes: Flat,
    data: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    began_in: int = FORMAT,
) -> Flat:
    """The recipe's, and then `changes`. `data` replaces all the data paths that come from a run.

    For other data, or to fine-tune, what the rules chose for that run is left open again. `began_in` is the
    format of the run or the study that is continued.
    """

    def read(path: Path) -> dict[str, Any]:
        if not is_of_a_run(path):
            return read_yaml(recipe_as_it_was(path, began_in))
        run = Run(path.parent)
        named = run.settings.custom_code
        require_consent(
            run, [path for key in named.keys() - changes.keys() for path in named[key]], trust_code
        )
        backend = {"proposals.backend": run.settings.proposals.backend}
        values = flatten(run.changed(backend, data).settings)
        return _reopened(values, run) if data is not None or "train.init_from" in changes else values

    stated = layered(read_recipe(find_yaml(os.fspath(recipe), Path()), read), changes)
    return stated if data is None else stated | {"data.root": os.fspath(data)}


def _reopened(values: Flat, run: Run) -> Flat:
    """A value that has since been edited in its config.yaml stays."""
    usual = {FIT + "train.flip": True} if values["train.flip"] else {}
    for decision in run.decisions:
        for key, value in decision.usual.items():
            if json.loads(json.dumps(values[key])) == decision.values[key]:
                usual[FIT + key] = value
    return layered(values, usual)
