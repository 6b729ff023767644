"""NumPy's own text for a handle, with the local print options. Only what is shown is fetched."""

from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle, method
from teletensor_protocol.dtypes import Array


def _shown(x: TensorHandle, threshold: Any = None, edgeitems: Any = None) -> tuple[Array, bool]:
    """The values, and whether each long axis is cut down to its ends and one that is skipped."""
    options = np.get_printoptions()
    ends = options["edgeitems"] if edgeitems is None else edgeitems
    if x.size <= (options["threshold"] if threshold is None else threshold) or not x.ndim:
        return x.resolve(), False
    token = dispatch.active_tapes.set(())
    try:
        for axis, n in enumerate(x.shape):
            if n > 2 * ends + 1:
                before = (slice(None),) * axis
                parts: Any = x[(*before, slice(ends + 1))], x[(*before, slice(n - ends, n))]
                x = np.concatenate(parts, axis)  # type: ignore[assignment]
    finally:
        dispatch.active_tapes.reset(token)
    return x.resolve(), True


def array2string(a: TensorHandle, *args: Any, **options: Any) -> str:
    values, is_cut = _shown(a, options.get("threshold"), options.get("edgeitems"))
    return np.array2string(values, *args, **(options | {"threshold": 0} if is_cut else options))


def array_str(a: TensorHandle, *args: Any, **options: Any) -> str:
    return array2string(a, *args, **options) if a.ndim else np.array_str(a.resolve())


def array_repr(
    arr: TensorHandle, max_line_width: Any = None, precision: Any = None, suppress_small: Any = None
) -> str:
    values, is_cut = _shown(arr)
    if not is_cut:
        return np.array_repr(values, max_line_width, precision, suppress_small)
    width = max_line_width or np.get_printoptions()["linewidth"]
    # What follows the elements depends on NumPy's version, so it is asked about that shape.
    blank = np.array_repr(np.broadcast_to(np.zeros((), arr.dtype), arr.shape), 10**9)
    extras = blank.rpartition("]")[2].lstrip(", \n")
    suffix = ")" if extras == ")" else ","
    text = "array(" + np.array2string(
        values, width, precision, suppress_small, ", ", "array(", threshold=0, suffix=suffix
    )
    if suffix == ")":
        return text + suffix
    fits = len(text.rpartition("\n")[2]) + len(f", {extras}") <= width
    return f"{text}, {extras}" if fits else f"{text},\n      {extras}"


@method("_numpy_text")
def _numpy_text(x: TensorHandle, *, is_repr: bool) -> str:
    if views.is_scalar(x):
        return (repr if is_repr else str)(x.resolve()[()])
    return array_repr(x) if is_repr else array_str(x)
