"""Whether the installed packages are those that a package asks for. Installing another can replace them."""

from importlib.metadata import PackageNotFoundError, files, requires, version
from pathlib import Path

from packaging.requirements import Requirement

# Other builds, such as tensorflow-cpu or opencv-python, serve as well under another name.
_HAS_OTHER_BUILDS = ("tensorflow", "opencv-python-headless")


def unmet_requirements(package: str, extra: str = "") -> list[str]:
    """A line for each."""
    unmet = []
    for needed in map(Requirement, requires(package) or ()):
        if needed.marker and not needed.marker.evaluate({"extra": extra}):
            continue
        try:
            installed = version(needed.name)
        except PackageNotFoundError:
            if needed.name not in _HAS_OTHER_BUILDS:
                unmet.append(f"{needed.name} is missing")
            continue
        if not needed.specifier.contains(installed, prereleases=True):
            unmet.append(f"{needed.name} is {installed}, and should be {needed.specifier}")
    return unmet


def overwritten_libraries(package: str) -> list[str]:
    """A package's libraries whose size is not what its install recorded.

    Another package may write to the same paths.
    """
    try:
        recorded = [file for file in files(package) or () if ".so" in file.suffixes]
    except PackageNotFoundError:
        return []
    return [file.name for file in recorded if file.size not in (None, _size(Path(file.locate())))]


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
