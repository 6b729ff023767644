"""`all_reduce`, and how a parallel device computes it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array import creation
from teletensor._core.device_target import DeviceTarget
from teletensor._devices.parallel import moving
from teletensor._devices.parallel.moving import Parts
from teletensor._handles.apply import apply_all, apply_on
from teletensor._handles.handle import TensorHandle
from teletensor._handles.reading import device_target_of, resolve
from teletensor_protocol import ops
from teletensor_protocol.errors import InvalidValueError

_COMBINERS = {
    "sum": (ops.elementwise.add, np.add),
    "mean": (ops.elementwise.add, np.add),
    "product": (ops.elementwise.multiply, np.multiply),
    "minimum": (ops.elementwise.minimum, np.minimum),
    "maximum": (ops.elementwise.maximum, np.maximum),
}
_NUMPY_NAMES = {"prod": "product", "min": "minimum", "max": "maximum"}


def all_reduce(x: Any, /, reduction: str = "sum") -> Any:
    """Gives each component of a parallel array the "sum" of all of them, element by element.

    `reduction` can also be "product", "minimum", "maximum" or "mean". It takes nests too, and
    works inside a function. An array on an ordinary device is its own only component.
    """
    name = _NUMPY_NAMES.get(reduction, reduction) if isinstance(reduction, str) else reduction
    leaves = _tree.flatten(x)[0]

    def reduced(leaf: Any) -> TensorHandle | None:
        if leaf is None:  # as a tape gives for a source that plays no part
            return None
        part = creation.as_handle(leaf, *leaves)
        kind = "f" if part._spec.dtype is None else part.dtype.kind
        if name == "mean" and kind in "biu":
            part = part.astype(np.float64)
        elif name in ("sum", "product") and kind == "b":
            part = part.astype(np.int64)
        elif name == "mean" and part._spec.dtype == np.float16:  # its sum could overflow
            return all_reduce(part.astype(np.float32), name).astype(np.float16)  # type: ignore[no-any-return]
        return apply_all(ops.control.all_reduce, part, reduction=name)[0]

    return _tree.map_leaves(reduced, x)


def across(parts: Parts, targets: Sequence[DeviceTarget], reduction: str) -> Parts:
    """Each server combines its own parts, so only one array comes from each and goes back."""
    if len({x.shape for x in parts}) > 1:
        raise InvalidValueError(
            "all_reduce: the components must have one shape, not "
            + " and ".join(str(x.shape) for x in parts)
        )
    op, ufunc = _COMBINERS[reduction]

    def combine(a: TensorHandle, b: TensorHandle) -> TensorHandle:
        return apply_on(device_target_of(a), op, (), [a, b])[0]

    groups = moving.by_context(parts, device_target_of).values()
    totals = [functools.reduce(combine, group) for group in groups]
    if len(totals) == 1:
        total = totals[0] / len(parts) if reduction == "mean" else totals[0]
        return moving.copy_to_all(total, targets)
    with np.errstate(all="ignore"):
        array = functools.reduce(ufunc, resolve(*totals))
        array = np.asarray(array / len(parts) if reduction == "mean" else array)
    return moving.upload_to_all(array, array.dtype, targets)
