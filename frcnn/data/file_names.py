"""What an image's file name suggests about where it came from."""

import re

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{32}\.\w+")
_NUMBERED = re.compile(r"(.*?)(\d{1,18})(\D*)")


def upload_of(name: str) -> str | None:
    """The name that Roboflow's augmented copies of one upload share. Unrelated uploads may share it too."""
    match = _ROBOFLOW.fullmatch(name)
    return match[1] if match else None


def frame_of(name: str) -> tuple[str, int] | None:
    """A name's pattern and its last number, as ("clip2_#", 7) for clip2_007.jpg. None if it has no number."""
    match = _NUMBERED.fullmatch(upload_of(name) or name.rpartition(".")[0])
    return (f"{match[1]}#{match[3]}", int(match[2])) if match else None


def stated_group(name: str, group_by: str | None) -> str | None:
    """What the first group of `data.group_by` finds in a name, if anything."""
    match = re.search(group_by, name) if group_by else None
    return match[1] if match else None
