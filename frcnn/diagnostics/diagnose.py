"""What `frcnn gradients --diagnose` does: measure what the gradient through a run's proposals is good for."""

from collections.abc import Mapping

from frcnn.custom_code.errors import custom_code_errors
from frcnn.diagnostics.diagnosis_report import Diagnosis
from frcnn.diagnostics.headroom import scores_by_proposals
from frcnn.diagnostics.opened import Opened
from frcnn.diagnostics.probe import Probe
from frcnn.diagnostics.pushes import Moves, directions, pushed
from frcnn.errors import InputError
from frcnn.evaluation.sheets import spread
from frcnn.inference.load import check_source, load_method


def diagnose(runs: Mapping[str, Opened], checkpoint: str, images: int, trust_code: bool) -> Diagnosis:
    """Diagnose the first run, with pushes on `images` and AP on the whole split.

    The others lend proposals.
    """
    (_, (run, split)), *lenders = runs.items()
    examples = spread([example for example in split.examples if not example.crowd.all()], images)
    if not examples:
        raise InputError(
            f"The split '{split.name}' has no objects, so there is nothing to push proposals towards"
        )
    probe, lent = Probe(load_method(run, checkpoint, trust_code=trust_code)), {}
    check_source(probe.method, run, split)
    for name, (other, _) in lenders:
        with custom_code_errors(other.settings.custom_code):
            probed_images = Probe(load_method(other, trust_code=trust_code)).run(split.examples, "Proposing")
            lent[f"those of {name}"] = [
                probed.in_pixels(probed.outputs.proposals) for probed in probed_images
            ]
    with custom_code_errors(run.settings.custom_code):
        found, moves = [], Moves()
        for probed in probe.run(examples, "Pushing"):
            found.append(pushed(probe, probed))
            moves.add(probe, probed, found[-1])
        scores = scores_by_proposals(probe, split, lent)
    gradient = run.settings.gradient
    trained = (
        f"the gradient.rule {gradient.rule}" + f", through {' and '.join(gradient.paths)}" * gradient.live
    )
    counts = {"trained_with": trained, "images": len(examples), "scored_images": len(split.examples)}
    return counts | {"pushes": directions(found), "moves": moves.rows(), "scores": scores}
