"""Recipes, of which a run's config.yaml can be one."""

import os
from pathlib import Path
from typing import Any

from frcnn.disk.yaml_files import read_yaml
from frcnn.runs.consent import require_consent
from frcnn.runs.folder import RunFolder
from frcnn.runs.run import Run
from frcnn.settings.config import Flat, find_yaml, flatten, read_recipe


def is_of_a_run(recipe: Path) -> bool:
    folder = RunFolder(recipe.parent)
    return folder.has_begun and recipe == folder.settings_file


def stated_settings(
    recipe: str | os.PathLike[str],
    changes: Flat,
    data: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
) -> Flat:
    """The recipe's, and then `changes`. `data` replaces all the data paths that come from a run."""

    def read(path: Path) -> dict[str, Any]:
        if not is_of_a_run(path):
            return read_yaml(path)
        run = Run(path.parent)
        named = run.settings.custom_code
        require_consent(
            run, [path for key in named.keys() - changes.keys() for path in named[key]], trust_code
        )
        backend = {"proposals.backend": run.settings.proposals.backend}
        return flatten(run.changed(backend, data).settings)

    stated = read_recipe(find_yaml(os.fspath(recipe), Path()), read) | changes
    return stated if data is None else stated | {"data.root": os.fspath(data)}
