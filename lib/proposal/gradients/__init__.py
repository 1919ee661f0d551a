"""Give a gradient to what TensorFlow cannot differentiate, and find out whether it arrives. For any model."""

from proposal.gradients._check import InconclusiveError, check_gradient
from proposal.gradients._custom import custom_gradient
from proposal.gradients._estimators import black_box, perturbed, score_function
from proposal.gradients._explain import explain
from proposal.gradients._layer import PyOp
from proposal.gradients._override import override_gradient
from proposal.gradients._py_op import py_op
from proposal.gradients._report import Blocker, Finding, Report
from proposal.gradients._surrogate import straight_through, surrogate

__all__ = [
    "Blocker",
    "Finding",
    "InconclusiveError",
    "PyOp",
    "Report",
    "black_box",
    "check_gradient",
    "custom_gradient",
    "explain",
    "override_gradient",
    "perturbed",
    "py_op",
    "score_function",
    "straight_through",
    "surrogate",
]
