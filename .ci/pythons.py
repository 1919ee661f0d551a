"""Prints the oldest and the newest Python that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
oldest, too_new = re.fullmatch(r">=3\.(\d+),<3\.(\d+)", project["requires-python"]).groups()
print(f"3.{oldest} 3.{int(too_new) - 1}")
