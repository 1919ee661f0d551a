"""A study's data. Each dataset is read once, and all the runs on it share its manifest."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from frcnn.ablation.trials import Evaluation, Trial
from frcnn.data.manifest import Manifest
from frcnn.data.records import Split, Trained
from frcnn.prepare.continuation import with_choices_of
from frcnn.prepare.datasets import building_on, manifest_for, split_to_score, trained_by
from frcnn.prepare.upgrade import as_evaluated, open_manifest
from frcnn.runs.run import Run
from frcnn.settings.data import DataSettings


class Datasets:
    def __init__(self, trials: Sequence[Trial], out: Path) -> None:
        self._trials, self._out = trials, out
        self._by_folder = {trial.folder(out).path.resolve(): trial for trial in trials}
        self._shared: dict[DataSettings, Manifest] = {}
        self._of_arms: dict[str, Manifest] = {}
        self._splits: dict[tuple[Any, ...], Split] = {}

    def shared(self, data: DataSettings) -> Manifest:
        """The images' roles for every arm on this data. Where a run has begun, they are that run's.

        Otherwise no image is scored that any of the arms' initial weights were trained on.
        """
        if data not in self._shared:
            trials = sorted((each for each in self._trials if each.config.data == data), key=_builds_on_a_run)
            config = trials[0].config
            if run := self._first_with_work(trials):
                manifest = manifest_for(replace(config, data=with_choices_of(run, config).data), run)
            else:
                outside = {path for each in trials for path in each.config.builds_on} - self._by_folder.keys()
                manifest = manifest_for(config, None, trained_by(sorted(outside), data))
            self._shared[data] = replace(manifest, inherited=Trained(), file=None)
        return self._shared[data]

    def manifest(self, trial: Trial) -> Manifest:
        """An arm's, which is the same at every seed."""
        if trial.arm not in self._of_arms:
            data, inherited = trial.config.data, Trained()
            if trial.config.builds_on:
                run = self._first_with_work([each for each in self._trials if each.arm == trial.arm])
                # The runs that it builds on may be gone by now.
                inherited = (
                    open_manifest(run, data).inherited
                    if run
                    else self._trained_by(trial.config.builds_on, data)
                )
            self._of_arms[trial.arm] = building_on(self.shared(data), inherited, data)
        return self._of_arms[trial.arm]

    def split(self, trial: Trial, evaluation: Evaluation) -> Split:
        """The images of a further evaluation."""
        data, manifest = evaluation.config.data, self.manifest(trial)
        key = id(manifest), evaluation.name, data
        if key not in self._splits:
            if "proposals.source" in evaluation.changes:
                manifest = building_on(manifest, self._trained_by(evaluation.config.source_runs, data), data)
            if evaluation.split is None and data == trial.config.data:
                self._splits[key] = manifest.val
            else:
                split = split_to_score(manifest, data, evaluation.split, manifest.train.classes)
                self._splits[key] = self._as_evaluated(split, trial, evaluation)
        return self._splits[key]

    def _as_evaluated(self, split: Split, trial: Trial, evaluation: Evaluation) -> Split:
        for other in self._trials:
            folder = other.evaluation(self._out, evaluation.name)
            if other.config.data == trial.config.data and folder.record():
                return as_evaluated(split, Run(other.folder(self._out)), folder)
        return split

    def _trained_by(self, runs: Sequence[Path], data: DataSettings) -> Trained:
        """Another arm's run may not have begun, but its manifest is known."""
        trained = trained_by([path for path in runs if path not in self._by_folder], data)
        for path in runs:
            if path in self._by_folder:
                trained = trained.joined(self.manifest(self._by_folder[path]).trained)
        return trained

    def _first_with_work(self, trials: Sequence[Trial]) -> Run | None:
        folders = (trial.folder(self._out) for trial in trials)
        return next((Run(folder) for folder in folders if folder.has_begun and folder.has_work), None)


def _builds_on_a_run(trial: Trial) -> bool:
    return bool(trial.config.builds_on)
