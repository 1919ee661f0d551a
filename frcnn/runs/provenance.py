"""What a run was made with."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import frcnn
import proposal

PACKAGES = ("frcnn", "tensorflow", "keras", "numpy", "opencv-python-headless", "pycocotools")


def provenance(**details: Any) -> dict[str, Any]:
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
        "code": code_fingerprint(),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "packages": {name: version(name) for name in PACKAGES},
    }


def code_fingerprint() -> str:
    """A hash of both packages' Python source. Unlike a commit, it covers wheels and uncommitted edits."""
    digest = hashlib.sha256()
    for package in (frcnn, proposal):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            if path.parent.name != "experiments":  # inside the package only when installed from a wheel
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
