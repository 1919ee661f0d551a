"""The rule for a black box: `grad="finite_differences"`."""

from collections.abc import Callable, Sequence

import numpy as np

_Arrays = Sequence[np.ndarray]


def finite_differences(
    forward: Callable[..., _Arrays], name: str, inputs: _Arrays, outputs: _Arrays, upstream: _Arrays
) -> list[np.ndarray | None]:
    """Each input's gradient by central differences, at two calls of `forward` for each real number in it."""
    floats = [x.dtype for x in (*inputs, *outputs) if x.dtype.kind in "fcV"]  # bfloat16's kind is V
    if any(dtype.itemsize < 4 for dtype in floats):
        raise TypeError(
            f"Half precision is too coarse for finite differences of {name}. Use float32 or float64."
        )
    # This step balances the error of rounding against that of curvature.
    step = max(float(np.finfo(dtype).eps) for dtype in floats) ** (1 / 3)
    # An output that is not used may be infinite without harm.
    used = {k: u != 0 for k, u in enumerate(upstream) if u.dtype.kind in "fc"}

    def change(x: np.ndarray, at: tuple[int, ...], by: complex) -> float:
        """The slope of the loss as `x[at]` moves in the direction of `by`."""
        centre = x[at]
        x[at] = high = centre + by
        above = forward(*inputs)
        x[at] = low = centre - by
        below = forward(*inputs)
        x[at] = centre
        rise = sum(np.vdot(upstream[k][m], above[k][m] - below[k][m]).real for k, m in used.items())
        return float(rise / abs(high - low))

    def slope(i: int, at: tuple[int, ...], unit: complex) -> float:
        # Smaller steps serve near the edge of the function's domain.
        for shrink in (1, 32, 1024):
            with np.errstate(all="ignore"):
                found = change(inputs[i], at, unit * step * max(1.0, float(abs(inputs[i][at]))) / shrink)
            if np.isfinite(found) or not all(np.isfinite(upstream[k]).all() for k in used):
                return found
        raise ValueError(
            f"{name} is not finite around entry {list(at)} of input {i}, so it has no differences."
        )

    def gradient(i: int) -> np.ndarray:
        units = (1, 1j) if inputs[i].dtype.kind == "c" else (1,)
        slopes = [sum(unit * slope(i, at, unit) for unit in units) for at in np.ndindex(inputs[i].shape)]
        return np.array(slopes, inputs[i].dtype).reshape(inputs[i].shape)

    return [gradient(i) if x.dtype.kind in "fc" else None for i, x in enumerate(inputs)]
