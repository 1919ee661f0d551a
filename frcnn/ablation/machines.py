"""A seed's arms stay on one kind of machine, or its rounding and its speed would pass for an arm's."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from frcnn.ablation.trials import Trial
from frcnn.runs.folder import RunFolder
from frcnn.runs.run import Run


def other_kind(trial: Trial, out: Path, kind: str) -> str | None:
    """Why a machine of this kind may not train it. Any may score a run that has been trained."""
    own = trial.folder(out)
    if own.status != "incomplete":
        return None
    for folder in map(RunFolder, sorted(own.path.parent.parent.glob(f"*/{own.path.name}"))):
        kinds = _kinds(Run(folder)) if folder.has_begun and folder.has_work else set()
        if kinds and kind not in kinds:
            return (
                f"{own} was not trained, since {folder} was on {min(kinds)}, and this is {kind}. "
                "Run this seed on that kind of machine, remove its runs, or add --pool-machines"
            )
    return None


def mixed_seeds(started: Iterable[tuple[Trial, Run]]) -> list[str]:
    """A line for each."""
    kinds: dict[int, set[str]] = defaultdict(set)
    for trial, run in started:
        kinds[trial.seed] |= _kinds(run)
    return [f"seed {seed}: {' and '.join(sorted(own))}" for seed, own in kinds.items() if len(own) > 1]


def _kinds(run: Run) -> set[str]:
    return {start["hardware"] for start in run.lasting_starts() if "hardware" in start}
