"""What programs may rely on. Add to these lists; never take from them."""

import importlib
import subprocess
import sys

import pytest

from frcnn.commands.cli import frcnn

NAMES = {
    "frcnn": "Callback Detections InputError Method Proposed TrainingError ablate evaluate load train",
    "frcnn.method": "BACKGROUND IGNORED Batch Forward Labels Method Pooled Prediction Pyramid Sample "
    "ScoredBoxes Stage label_by_iou mean_over_sample sample score_boxes smooth_l1 suppress",
    "proposal": "ProposalConfig Proposals UnusableBackendError backends nms nms_on_device propose "
    "describe_backends resolve_backend BadResultError Candidates choose_by_nms",
    "proposal.boxes": "Floats Indices area base_anchors clip decode encode grid_anchors iou",
    "proposal.tf_boxes": "area clip decode encode intersection iou",
    "proposal.layer": "PaddedProposals ProposalLayer Rule RuleContext clip decode "
    "exact_rule straight_through_rule Supervision",
    "proposal.gradients": "Blocker Finding InconclusiveError PyOp Report check_gradient custom_gradient "
    "explain override_gradient py_op straight_through surrogate",
    "proposal.legacy": "generate_anchors proposal_layer",
}
FLAGS = {
    "train": "--data --train-split --val-split --out --seed --steps --init-from --set",
    "evaluate": "--data --split --annotations --detections --out --checkpoint --set --json",
    "detect": "--out --draw-from --checkpoint --set",
    "check-data": "--split --recipe --set --sheet --json",
    "gradients": "--plot --replay --diagnose --proposals-from --images --data --split --checkpoint "
    "--set --json",
    "proposals": "--data --split --out --images --checkpoint --set --json",
    "import-weights": "--out --preset --set",
    "export": "--format --out --checkpoint --set",
    "ablate": "--data --out --jobs --shard --report-only --pool-versions --last-weights-only --set",
    "doctor": "",
}


@pytest.mark.parametrize("module", NAMES)
def test_names(module):
    assert sorted(importlib.import_module(module).__all__) == sorted(NAMES[module].split())


def test_flags():
    found = {
        name: {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
        for name, command in frcnn.commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_the_command_line_starts_without_tensorflow():
    subprocess.run(
        [sys.executable, "-c", "import sys, frcnn.commands.cli; assert 'tensorflow' not in sys.modules"],
        check=True,
    )
