"""Region proposals in NumPy, on native NMS kernels.

Importing this package loads no TensorFlow. That side is imported explicitly: `proposal.layer`,
`proposal.tf_boxes` and `proposal.gradients`.

Boxes are float32 (x1, y1, x2, y2) in continuous pixels, with no +1. Sizes are (height, width).
"""

from proposal._backends import backends, describe_backends
from proposal._checks import BadResultError
from proposal._device import nms_on_device
from proposal._library import UnusableBackendError
from proposal._nms import nms, resolve_backend
from proposal._propose import Candidates, ProposalConfig, Proposals, choose_by_nms, propose

__all__ = [
    "BadResultError",
    "Candidates",
    "ProposalConfig",
    "Proposals",
    "UnusableBackendError",
    "backends",
    "choose_by_nms",
    "describe_backends",
    "nms",
    "nms_on_device",
    "propose",
    "resolve_backend",
]
