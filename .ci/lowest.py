"""Prints each dependency of pyproject.toml at the lowest release series that it allows, for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    name, lowest = re.fullmatch(r"(.*?)>=([\d.]+).*", requirement).groups()
    print(f"{name}=={lowest if '.' in lowest else f'{lowest}.0'}.*")
