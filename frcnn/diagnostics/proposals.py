"""What `frcnn proposals` does: save, measure and draw the proposals of one run or several."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from frcnn.custom_code.errors import custom_code_errors
from frcnn.data.identity import fingerprint
from frcnn.data.records import Split
from frcnn.detections import Proposed
from frcnn.diagnostics import proposal_pictures as pictures
from frcnn.diagnostics.opened import Opened
from frcnn.diagnostics.probe import Probe
from frcnn.diagnostics.pushes import pushed
from frcnn.diagnostics.recall_report import plot_recall
from frcnn.disk.outputs import claim_folder
from frcnn.evaluation.proposal_quality import Quality, measure, summarize, uncovered
from frcnn.evaluation.records import to_bbox
from frcnn.evaluation.report import write_json
from frcnn.evaluation.sheets import spread
from frcnn.inference.load import check_source, load_method
from frcnn.prepare.datasets import input_files

SHARED_FILES = ("recall.json", "recall.png", "proposals.png", "objectness.png", "uncovered.png")
FILES_OF_A_RUN = ("proposals{}.json", "uncovered{}.json", "pushes{}.png")
PUSHED_IMAGES = 32  # for the mean cosines above the arrows


def inspect_proposals(
    runs: Mapping[str, Opened], checkpoint: str, images: int, out: Path, trust_code: bool
) -> dict[str, Any]:
    """Report on the runs' proposals, and draw `images`. Returns what recall.json holds."""
    first = next(iter(runs.values()))
    files = {
        name: [out / file.format(f"-{number}" if len(runs) > 1 else "") for file in FILES_OF_A_RUN]
        for number, name in enumerate(runs, 1)
    }
    names = [*SHARED_FILES, *(path.name for paths in files.values() for path in paths)]
    subject = f"{len(runs)} on {fingerprint(first.split)}"
    writing = claim_folder(out, names, by="proposals", subject=subject, inputs=input_files(*first))
    probes = {
        name: Probe(load_method(run, checkpoint, trust_code=trust_code)) for name, (run, _) in runs.items()
    }
    for name, (run, split) in runs.items():
        check_source(probes[name].method, run, split)
    custom_code = {
        f"{name} {key}": paths
        for name, (run, _) in runs.items()
        for key, paths in run.settings.custom_code.items()
    }
    with writing, custom_code_errors(custom_code):
        for name in names:  # an earlier call's would pass for this one's
            (out / name).unlink(missing_ok=True)
        qualities, summaries = {}, {}
        for name, (run, split) in runs.items():
            qualities[name] = _save(probes[name], split, files[name][0])
            missed = uncovered(qualities[name], split)
            write_json(files[name][1], missed, indent=1)
            counts = {"proposals": run.settings.test.post_nms_top_n, "uncovered": len(missed)}
            summaries[name] = counts | summarize(qualities[name], split)
        write_json(out / "recall.json", summaries, indent=2)

        def drawn(rows: list[int]) -> dict[str, list[pictures.Picture]]:
            return {
                name: [
                    pictures.picture_of(probed, pushed(probes[name], probed))
                    for probed in probes[name].run([split.examples[row] for row in rows])
                ]
                for name, (_, split) in runs.items()
            }

        quality = next(iter(qualities.values()))
        with_objects = np.unique(quality.image).tolist()
        shown = drawn(spread(with_objects or range(len(first.split.examples)), images))
        pictures.draw_best(shown, out / "proposals.png")
        pictures.draw_objectness(shown, out / "objectness.png")
        if with_objects:
            plot_recall(summaries, qualities, out / "recall.png")
            for name, each in drawn(spread(with_objects, PUSHED_IMAGES)).items():
                pictures.draw_pushes(each, name, files[name][2])
        if worst := _most_uncovered(list(qualities.values()))[:images]:
            pictures.draw_uncovered(drawn(worst), out / "uncovered.png")
    return summaries


def _save(probe: Probe, split: Split, path: Path) -> Quality:
    given: list[Proposed] = []
    many = []
    for probed in probe.run(split.examples, "Proposing"):
        given.append(probed.in_pixels(probed.outputs.proposals))
        many.append(probed.in_pixels(probed.outputs.many).boxes)
    quality = measure(split, [boxes for boxes, _ in given], many)
    # A proposal has no class, but a COCO result must name one of the dataset's.
    rows = [
        {"image_id": example.id, "category_id": split.classes[0].id, "bbox": bbox, "score": score}
        for example, (boxes, scores) in zip(split.examples, given, strict=True)
        for bbox, score in zip(to_bbox(boxes).round(3).tolist(), scores.tolist(), strict=True)
    ]
    write_json(path, rows)
    return quality


def _most_uncovered(qualities: list[Quality]) -> list[int]:
    images, counts = np.unique(
        np.concatenate([each.image[each.given < 0.5] for each in qualities]), return_counts=True
    )
    return images[np.argsort(-counts, kind="stable")].tolist()
