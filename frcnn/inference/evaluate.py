"""Scoring a run on a split, or a results file against its annotations."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from frcnn.custom_code.capture import capture
from frcnn.custom_code.code import Code
from frcnn.data.identity import fingerprint
from frcnn.data.records import Split
from frcnn.disk.outputs import check_writable, claim_folder
from frcnn.errors import InputError, input_errors
from frcnn.evaluation import report
from frcnn.evaluation.own_metrics import OwnMetric
from frcnn.evaluation.report import Metrics
from frcnn.evaluation.results import score_files
from frcnn.inference.load import NETWORK, as_run, check_source, load_method
from frcnn.prepare.datasets import input_files, load_for_scoring
from frcnn.runs.checkpoints import checkpoint_name
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.runs.folder import RunFolder
from frcnn.runs.provenance import provenance
from frcnn.runs.run import Run
from frcnn.settings.config import Config, known_settings, with_settings

_FOR_FILES = {"test.scorer", "data.classes"}  # the settings that apply to a results file


def evaluate(
    run: str | os.PathLike[str] | None = None,
    *,
    data: str | os.PathLike[str] | None = None,
    split: str | None = None,
    checkpoint: str | int = "last",
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    annotations: str | os.PathLike[str] | None = None,
    detections: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    metrics: Iterable[str | Callable[..., Any]] = (),
    eager: bool = False,
) -> Metrics:
    """Score a run on a split, or a COCO results file against its annotations, and return the metrics.

    Images that the run was trained on are left out.

    Args:
        run: A `Run`, or its folder.
        data: Another dataset's folder than the run's.
        split: By default, the run's validation split.
        checkpoint: "last", "best" or a step.
        out: Where to save the metrics and pictures. For a run it defaults to RUN/evaluations/SPLIT.
        settings: Changes to the run's, by dotted key.
        annotations: In place of a run, the ground truth to score `detections` against.
        detections: A COCO results file.
        trust_code: Import the custom code that the run names, although somebody else made the run.
        metrics: Metrics of your own, as functions or as "module:function", which is also the key of each.
        eager: Run the hooks on real tensors, so that `print` and `breakpoint()` work in them.

    Examples:
        >>> frcnn.evaluate("runs/demo", settings={"test.post_nms_top_n": 10})["AP"]  # doctest: +SKIP
    """
    folder = None if out is None else Path(out)
    with input_errors():
        if folder and RunFolder(folder).has_begun:
            raise InputError(
                f"--out {folder} is a run folder, whose own evaluation would be lost. Choose another"
            )
        changes = known_settings(settings or {}, "settings")
        own = list(map(OwnMetric, [metrics] if isinstance(metrics, str) or callable(metrics) else metrics))
        for_a_run = run or data is not None or split or checkpoint != "last" or changes.keys() - _FOR_FILES
        if annotations and detections and not for_a_run:
            config = with_settings(Config(), changes)
            return score_files(
                Path(annotations), Path(detections), folder, config.test.scorer, config.data.classes, own
            )
        if not run or annotations or detections:
            raise InputError(
                "Give either a RUN, or --annotations and --detections with no settings but "
                f"{' and '.join(sorted(_FOR_FILES))}."
            )
        opened, checkpoint = as_run(run).changed(changes, data), checkpoint_name(checkpoint)
        check_writable(folder or opened.evaluations)
        scored = load_for_scoring(opened, split)
        usual = opened.evaluation(scored.name if checkpoint == "last" else f"{scored.name}-{checkpoint}")
        code = capture(opened.settings.code_paths(opened.changes.keys() & NETWORK))
        asked = {"split": split, "checkpoint": checkpoint, "settings": changes}
        return evaluate_split(opened, scored, asked, folder or usual.path, code, trust_code, own, eager)


def evaluate_split(
    run: Run,
    split: Split,
    asked: Mapping[str, Any],
    out: Path,
    named_code: Code,
    trust_code: bool,
    own: Sequence[OwnMetric] = (),
    eager: bool = False,
) -> Metrics:
    """Detect, score and save. `asked` has the `split`, `checkpoint` and `settings`, for the record."""
    folder, data = EvaluationFolder(out), fingerprint(split)
    is_in_the_run = out.resolve().parent == run.evaluations.resolve()
    writing = claim_folder(
        out,
        folder.FILES,
        by="evaluate",
        subject=data if is_in_the_run else f"{data} {run.path.resolve()}",
        inputs=input_files(run, split),
        is_in_a_run=is_in_the_run,
    )
    for note in split.notes:
        print(note, file=sys.stderr)
    method = load_method(run, asked["checkpoint"], trust_code=trust_code, named_code=named_code)
    check_source(method, run, split)
    from frcnn.inference.predictor import Predictor
    from frcnn.inference.split import detect_all, features_for_scoring

    made = provenance(**asked, data=data)
    outputs = detect_all(Predictor(method, run.classes, eager), split.examples, features_for_scoring(method))
    heading = f"The checkpoint {asked['checkpoint']}, on the split {split.name!r}."
    with writing, folder.recording(heading, run.settings, named_code, made):
        metrics = report.evaluate(
            split,
            outputs.detections,
            outputs.proposals,
            out,
            run.settings.test.scorer,
            own,
            method._not_applied,
        )
    print(f"Saved in {out}", file=sys.stderr)
    return metrics
