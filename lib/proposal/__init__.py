"""Region proposals and their backward rules in NumPy, on native NMS kernels.

Importing this package loads no TensorFlow. That side is imported explicitly: `proposal.layer`,
`proposal.tf_boxes` and `proposal.gradients`.

Boxes are float32 (x1, y1, x2, y2) in continuous pixels, with no +1. Sizes are (height, width).
"""

from proposal._backends import backends, describe_backends
from proposal._backward import RuleContext, exact_rule, straight_through_rule
from proposal._checks import BadResultError
from proposal._device import nms_on_device
from proposal._library import UnusableBackendError
from proposal._nms import nms, nms_many, resolve_backend
from proposal._propose import Candidates, Choice, ProposalConfig, Proposals, choose_by_nms, propose

__all__ = [
    "BadResultError",
    "Candidates",
    "Choice",
    "ProposalConfig",
    "Proposals",
    "RuleContext",
    "UnusableBackendError",
    "backends",
    "choose_by_nms",
    "describe_backends",
    "exact_rule",
    "nms",
    "nms_many",
    "nms_on_device",
    "propose",
    "resolve_backend",
    "straight_through_rule",
]
