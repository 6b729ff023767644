"""Gradients of `take` and its kin. That of `gather` is in `manipulation`."""

from typing import Any

from teletensor._array import creation, manipulation
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import masked
from teletensor._gradients.rules._positions import indices_along, picked_in_lanes, picked_slices
from teletensor._gradients.shaping import reshape_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import selection as ops

no_gradient(ops.ravel_multi_index, ops.unravel_index)
gradient(ops.take_along_axis, lambda g, y, x, indices, axis: picked_in_lanes(g, x, indices, axis))


@gradient(ops.take)
def _take(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    indices: Any,
    *,
    axis: int | None = None,
    mode: str = "raise",
) -> Any:
    is_flattened = x.ndim == 0 or (axis is None and x.ndim > 1)
    source = creation.zeros_like(manipulation.flat(x)) if is_flattened else x
    axis = (axis or 0) % source.ndim
    indices = creation.as_handle(indices, x)
    if mode != "raise" or indices.dtype.kind == "b":  # an index would read these differently
        indices = apply(ops.take, indices_along(source, axis), indices, mode=mode)
    picked = picked_slices(g, indices, axis)
    return reshape_like(picked.added_to(source), x) if is_flattened else picked


@gradient(ops.choose)
def _choose(g: TensorHandle, y: Any, which: Any, *choices: Any, mode: str = "raise") -> Any:
    numbers = creation.arange(len(choices), device=g.device)
    chosen = apply(ops.take, numbers, which, mode=mode)
    return None, *(lambda i=i: masked(g, chosen == i) for i in range(len(choices)))
