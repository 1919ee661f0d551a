"""How far a study's runs have come, and the time that is left."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from time import monotonic

from tqdm import tqdm

from frcnn.ablation.trials import Trial


class Progress:
    """The time left assumes that the steps to come cost what the past ones did, evaluations included."""

    def __init__(self, trials: Sequence[Trial], out: Path, steps: Mapping[str, int]) -> None:
        """`steps` has the length of each arm whose settings give it in epochs."""
        self._out, self._started, self._runs = out, monotonic(), len(trials)
        self._first = {trial.folder(out).path: trial.folder(out).checkpoints.last_step() for trial in trials}
        self._steps = steps
        self._total = sum(map(self._work, trials))
        self._ended: list[Trial] = []
        # A job's log file does not want every frame.
        self._interval, self._shown = 1 if sys.stderr.isatty() else 60, self._started
        self._bar = tqdm(total=self._total, bar_format="{percentage:3.0f}% |{bar:20}| {desc}", leave=False)

    def show(self, running: Iterable[Trial]) -> None:
        if monotonic() - self._shown >= self._interval:
            self._bar.set_description_str(
                f"{len(self._ended)} of {self._runs} runs{self._time_left(running)}"
            )
            self._shown = monotonic()

    def ended(self, trial: Trial, status: str, running: Iterable[Trial]) -> None:
        self._ended.append(trial)
        to_go = self._runs - len(self._ended)
        left = self._time_left(running) if to_go else ""
        self._bar.set_description_str(f"{len(self._ended)} of {self._runs} runs{left}", refresh=False)
        tqdm.write(f"{trial.folder(self._out)}: {status}. {to_go} to go{left}")
        sys.stdout.flush()

    def close(self) -> None:
        self._bar.close()

    def _work(self, trial: Trial) -> int:
        """A trial's remaining steps, and one more for its evaluations."""
        steps = trial.config.train.steps or self._steps[trial.arm]
        return steps - self._first[trial.folder(self._out).path] + 1

    def _time_left(self, running: Iterable[Trial]) -> str:
        folders = [trial.folder(self._out) for trial in running]
        done = sum(max(folder.last_logged_step() - self._first[folder.path], 0) for folder in folders)
        self._bar.n = done = done + sum(map(self._work, self._ended))
        seconds = (monotonic() - self._started) * (self._total - done) / max(done, 1)
        return f", about {tqdm.format_interval(seconds)} left" if done else ""
