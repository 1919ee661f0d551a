"""Each checker's verdict on a case, with its default tolerances. As a script, PyTorch's verdicts as JSON."""

import json
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.check_gradient_cases import Case, cases

PASSED, FAILED, UNDECIDED, NOT_RUN = "passed", "failed", "cannot tell", "not run"
LARGEST_JACOBIAN = 300  # inputs. At the next size it has 400 million entries.


def _as_op(case: Case) -> Callable:
    from proposal.gradients import py_op

    rule = case.rule()
    return py_op(case.forward, case.dtype, lambda inputs, _, upstream: rule(inputs[0], upstream[0]))


def ours(case: Case) -> str:
    from proposal.gradients import InconclusiveError, check_gradient

    try:
        check_gradient(_as_op(case), case.x())
    except AssertionError as error:
        return UNDECIDED if isinstance(error, InconclusiveError) else FAILED
    return PASSED


def tensorflows(case: Case) -> str:
    """It gives two Jacobians and no verdict, so they are compared with the tolerances of PyTorch's."""
    import tensorflow as tf

    if case.size > LARGEST_JACOBIAN:
        return NOT_RUN
    (claimed,), (measured,) = tf.test.compute_gradient(_as_op(case), [tf.constant(case.x())])
    return PASSED if np.allclose(claimed, measured, rtol=1e-3, atol=1e-5) else FAILED


def pytorchs(case: Case, fast: bool) -> str:
    import torch

    if case.size > LARGEST_JACOBIAN and not fast:
        return NOT_RUN
    rule = case.rule()

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Any) -> Any:
            context.x = x.detach().numpy().copy()
            return torch.from_numpy(case.forward(context.x))

        @staticmethod
        def backward(context: Any, upstream: Any) -> Any:
            return torch.from_numpy(rule(context.x, upstream.numpy()).copy())

    # After a failure in fast mode it builds the whole Jacobian, only to word its message.
    sys.modules["torch.autograd.gradcheck"]._run_slow_mode_and_get_error = lambda *_, **__: ""  # type: ignore[attr-defined]
    x = torch.from_numpy(case.x()).requires_grad_()
    options = {"raise_exception": False, "check_backward_ad": True, "check_undefined_grad": False}
    return PASSED if torch.autograd.gradcheck(Op.apply, x, fast_mode=fast, **options) else FAILED


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # that float32 will probably fail
    print(json.dumps([[pytorchs(case, fast) for case in cases()] for fast in (False, True)]))
