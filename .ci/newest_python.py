"""Prints the newest Python that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
too_new = re.fullmatch(r">=3\.\d+,<3\.(\d+)", project["requires-python"])[1]
print(f"3.{int(too_new) - 1}")
