"""What a run, or an evaluation of it, was made with."""

import hashlib
import platform
import re
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import Any

_DISTRIBUTIONS = (
    *("frcnn", "keras", "numpy", "pycocotools", "hotcoco"),
    *("tensorflow", "tensorflow-cpu", "tensorflow-aarch64", "tf-nightly"),
    *(f"opencv{contrib}-python{headless}" for contrib in ("", "-contrib") for headless in ("", "-headless")),
)
_PACKAGES = ("frcnn", "proposal")
# A docstring, another string (the group, which is kept) or a comment. Parsing would take 20 times as long.
_PROSE = re.compile(
    rb'''^ *""".*?"""$|(""".*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|\#[^\n]*''', re.M | re.S
)


def provenance(**details: Any) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
        "code": code_fingerprint(),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "packages": installed_versions(),
    }


def installed_versions() -> dict[str, str]:
    versions = {}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def code_fingerprint() -> str:
    """A hash of both packages' Python source, without its comments and docstrings.

    Unlike a commit, it covers wheels and uncommitted edits.
    """
    digest = hashlib.sha256()
    for package in _PACKAGES:
        root = Path(str(files(package)))
        for path in sorted(root.rglob("*.py")):
            # experiments is inside the package only when installed from a wheel, and counts as custom code.
            if not path.is_relative_to(root / "experiments"):
                digest.update(without_prose(path.read_bytes()))
    return digest.hexdigest()[:16]


def without_prose(source: bytes) -> bytes:
    """Formatted Python without its comments, docstrings and blank lines."""
    lines = _PROSE.sub(rb"\1", source).splitlines()
    return b"\n".join(line.rstrip() for line in lines if line.strip())
