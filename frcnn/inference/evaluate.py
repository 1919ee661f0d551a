"""Scoring a run on a split, or a results file against its annotations."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from frcnn.data.splits import fingerprint
from frcnn.diagnostics.opened import input_files, open_with_data
from frcnn.disk.files import write_text
from frcnn.disk.outputs import claim
from frcnn.errors import InputError, input_errors
from frcnn.evaluation import report
from frcnn.evaluation.report import EVALUATION_FILES, Metrics
from frcnn.evaluation.results import score_files
from frcnn.runs.checkpoints import checkpoint_name
from frcnn.runs.data import load_for_scoring
from frcnn.runs.folder import is_run
from frcnn.runs.provenance import EVALUATION_RECORD, provenance
from frcnn.settings.config import Config, Flat, known_settings, to_yaml, with_settings

RECORD = "evaluated_with.yaml"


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
) -> Metrics:
    """Score a run on a split, or the COCO results file `detections` against `annotations`.

    `checkpoint` is "last", "best" or a step. `settings` changes the run's, by dotted key. Returns the
    metrics, which are saved in `out` with their evidence; for a run, `out` defaults to RUN/evaluations/SPLIT.
    """
    folder = None if out is None else Path(out)
    with input_errors():
        if folder and is_run(folder):
            raise InputError(
                f"--out {folder} is a run folder, whose own evaluation would be lost. Choose another"
            )
        changes = known_settings(settings or {}, "settings")
        for_a_run = run or data or split or checkpoint != "last" or changes.keys() - {"test.scorer"}
        if annotations and detections and not for_a_run:
            scorer = with_settings(Config(), changes).test.scorer
            return score_files(Path(annotations), Path(detections), folder, scorer)
        if not run or annotations or detections:
            raise InputError("Give either a RUN, or --annotations and --detections alone.")
        root = os.fspath(data) if data else None
        return _evaluate_run(Path(run), root, split, checkpoint_name(checkpoint), folder, changes)


def _evaluate_run(
    path: Path,
    data: str | None,
    name: str | None,
    checkpoint: str,
    out: Path | None,
    changes: Flat,
) -> Metrics:
    run = open_with_data(path, data, changes)
    split = load_for_scoring(run, name)
    out = out or path / "evaluations" / (split.name if checkpoint == "last" else f"{split.name}-{checkpoint}")
    writing = claim(
        out, (RECORD, EVALUATION_RECORD, *EVALUATION_FILES), by="evaluate", inputs=input_files(run, split)
    )
    for note in split.notes:
        print(note, file=sys.stderr)
    from frcnn.inference.predictor import load_predictor  # only now is TensorFlow needed
    from frcnn.inference.split import detect_all, features_for_scoring

    made = provenance(
        run.config, split=name, checkpoint=checkpoint, settings=changes, data=fingerprint(split)
    )
    predictor = load_predictor(run, checkpoint)
    outputs = detect_all(predictor, split.examples, features_for_scoring(predictor._method))
    with writing:
        (out / EVALUATION_RECORD).unlink(missing_ok=True)  # it is written last, and so vouches for the rest
        heading = f"# The checkpoint {checkpoint}, on the split {split.name!r}."
        write_text(out / RECORD, f"{heading}\n{to_yaml(run.config)}")
        metrics = report.evaluate(split, outputs.detections, outputs.proposals, out, run.config.test.scorer)
        write_text(out / EVALUATION_RECORD, json.dumps(made, indent=2, default=str) + "\n")
    print(f"Saved in {out}", file=sys.stderr)
    return metrics
