"""What a run, or an evaluation of it, was made with."""

import hashlib
import platform
from datetime import UTC, datetime
from importlib.metadata import packages_distributions, version
from importlib.resources import files
from pathlib import Path
from typing import Any

MODULES = ("tensorflow", "keras", "numpy", "cv2", "pycocotools", "hotcoco")
_PACKAGES = ("frcnn", "proposal")


def provenance(**details: Any) -> dict[str, Any]:
    providers = packages_distributions()  # cv2 and tensorflow each come under several names
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **details,
        "code": code_fingerprint(),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "packages": {"frcnn": version("frcnn")}
        | {name: version(name) for module in MODULES for name in providers.get(module, ())},
    }


def code_fingerprint() -> str:
    """A hash of both packages' Python source. Unlike a commit, it covers wheels and uncommitted edits."""
    digest = hashlib.sha256()
    for package in _PACKAGES:
        root = Path(str(files(package)))
        for path in sorted(root.rglob("*.py")):
            # experiments is inside the package only when installed from a wheel, and counts as custom code.
            if not path.is_relative_to(root / "experiments"):
                digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
