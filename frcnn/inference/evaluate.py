"""Scoring a run on a split, or a results file against its annotations."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from frcnn.data.identity import fingerprint
from frcnn.disk.outputs import claim
from frcnn.errors import InputError, input_errors
from frcnn.evaluation import report
from frcnn.evaluation.report import Metrics
from frcnn.evaluation.results import score_files
from frcnn.inference.load import NETWORK, as_run, check_source, load
from frcnn.runs.checkpoints import checkpoint_name
from frcnn.runs.data import input_files, load_for_scoring
from frcnn.runs.evaluations import EvaluationFolder
from frcnn.runs.folder import RunFolder
from frcnn.runs.inputs import code_digests
from frcnn.runs.provenance import provenance
from frcnn.runs.run import Run
from frcnn.settings.config import Config, Flat, known_settings, with_settings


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
        for_a_run = (
            run or data is not None or split or checkpoint != "last" or changes.keys() - {"test.scorer"}
        )
        if annotations and detections and not for_a_run:
            scorer = with_settings(Config(), changes).test.scorer
            return score_files(Path(annotations), Path(detections), folder, scorer)
        if not run or annotations or detections:
            raise InputError("Give either a RUN, or --annotations and --detections alone.")
        opened = as_run(run).changed(changes, data)
        return _evaluate_run(opened, split, checkpoint_name(checkpoint), folder, changes, trust_code)


def _evaluate_run(
    run: Run, name: str | None, checkpoint: str, out: Path | None, changes: Flat, trust_code: bool
) -> Metrics:
    split = load_for_scoring(run, name)
    usual = run.evaluation(split.name if checkpoint == "last" else f"{split.name}-{checkpoint}")
    folder = EvaluationFolder(out) if out else usual
    writing = claim(
        folder.path,
        folder.FILES,
        by="evaluate",
        inputs=input_files(run, split),
        unlisted=run.unlisted if folder.path.resolve() == usual.path.resolve() else (),
    )
    for note in split.notes:
        print(note, file=sys.stderr)
    predictor = load(run, checkpoint, trust_code=trust_code)
    check_source(predictor._method, run, split)
    from frcnn.inference.split import detect_all, features_for_scoring

    used = {key: paths for key, paths in run.settings.custom_code.items() if key in NETWORK}
    made = provenance(
        split=name,
        checkpoint=checkpoint,
        settings=changes,
        data=fingerprint(split),
        custom_code=code_digests(used),
    )
    outputs = detect_all(predictor, split.examples, features_for_scoring(predictor._method))
    heading = f"The checkpoint {checkpoint}, on the split {split.name!r}."
    with writing, folder.recording(heading, run.settings, made):
        metrics = report.evaluate(
            split, outputs.detections, outputs.proposals, folder.path, run.settings.test.scorer
        )
    print(f"Saved in {folder.path}", file=sys.stderr)
    return metrics
