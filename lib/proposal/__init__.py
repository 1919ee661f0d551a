"""Region proposals in NumPy, on native NMS kernels.

Importing this package loads no TensorFlow. That side is imported explicitly: `proposal.layer` and
`proposal.gradients`.

Boxes are float32 (x1, y1, x2, y2) in continuous pixels, with no +1. Sizes are (height, width).
"""

from proposal._backends import backends, describe_backends
from proposal._device import nms_on_device
from proposal._library import UnusableBackendError
from proposal._nms import nms, resolve_backend
from proposal._propose import ProposalConfig, Proposals, propose

__all__ = [
    "ProposalConfig",
    "Proposals",
    "UnusableBackendError",
    "backends",
    "describe_backends",
    "nms",
    "nms_on_device",
    "propose",
    "resolve_backend",
]
