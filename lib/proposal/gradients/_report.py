"""What `explain` returns."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Literal


@dataclasses.dataclass(frozen=True)
class Blocker:
    """An op that a variable's value passes through on its way to the loss, and its gradient does not."""

    op_type: str  # as in tf.raw_ops, such as "PyFunc", "StopGradient", "Cast" or "Round"
    reason: str
    file: str | None  # the innermost caller in the user's own code; None if unrecorded
    line: int | None

    def __str__(self) -> str:
        place = "an unknown line" if self.file is None else f"{self.file}:{self.line}"
        return f"{self.op_type} at {place} ({self.reason})"


@dataclasses.dataclass(frozen=True)
class Finding:
    """One variable's gradient.

    Attributes:
        name: The variable's.
        status: "live", "zero" (every entry), "missing" (`None`), or "unknown" if the backward pass raises.
        norm: The gradient's Euclidean norm, if there is a gradient.
        depends: Whether the variable's value reaches the loss at all; None where `explain` cannot tell.
        open_path: Whether nothing blocks at least one of those paths; likewise None. A zero gradient without
            an open path is a false one, which TensorFlow filled in.
        blockers: The first blocking op on each path from the variable to the loss, comparisons and
            indices last. A live variable has some when only part of its influence is differentiated.
        note: What else there is to say, in words; or "".
    """

    name: str
    status: Literal["live", "zero", "missing", "unknown"]
    norm: float | None
    depends: bool | None
    open_path: bool | None
    blockers: tuple[Blocker, ...]
    note: str

    def __str__(self) -> str:
        head = f"{self.name}: {self.status}" + (f", norm {self.norm:.3g}" if self.status == "live" else "")
        verb = "another path is blocked by" if self.open_path else "blocked by"
        lines = [f"{head}; {self.note}" if self.note else head, *(f"    {verb} {b}" for b in self.blockers)]
        return "\n".join(lines)


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A `Finding` per variable, in the order given. Print it, iterate, or index it by place or name."""

    findings: tuple[Finding, ...]

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __len__(self) -> int:
        return len(self.findings)

    def __getitem__(self, key: int | str) -> Finding:
        if not isinstance(key, str):
            return self.findings[key]
        named = [finding for finding in self.findings if finding.name == key]
        if len(named) != 1:
            raise KeyError(
                f"{len(named)} variables are named {key!r}, among {[f.name for f in self.findings]}"
            )
        return named[0]

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    def as_dicts(self) -> list[dict[str, Any]]:
        """The findings as plain values, for `json.dumps`."""
        return [dataclasses.asdict(finding) for finding in self.findings]
