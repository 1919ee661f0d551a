"""One run of a study, and its further evaluations."""

from pathlib import Path
from typing import NamedTuple

from frcnn.ablation.links import Links
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.runs.folder import RunFolder
from frcnn.settings.config import Config, Flat


class Evaluation(NamedTuple):
    """A further scoring of a finished run."""

    name: str
    split: str | None  # None for the run's validation split
    checkpoint: str
    changes: Flat
    config: Config  # the run's, with the changes
    links: Links


class Trial(NamedTuple):
    """One arm at one seed."""

    arm: str
    seed: int
    config: Config
    evaluations: tuple[Evaluation, ...]
    links: Links

    def folder(self, out: Path) -> RunFolder:
        return run_folder(out, self.arm, self.seed)

    def unfinished(self, links: Links, out: Path) -> list[RunFolder]:
        """The linked runs that have not finished."""
        folders = [run_folder(out, arm, self.seed) for arm in links.values()]
        return [folder for folder in folders if folder.status != "finished"]

    def evaluation(self, out: Path, name: str | None) -> EvaluationFolder:
        """A further one, or for None the run's own."""
        return self.folder(out).evaluation(name and f"study-{name}")


def run_folder(out: Path, arm: str, seed: int) -> RunFolder:
    return RunFolder(out / "runs" / arm / f"seed{seed}")
