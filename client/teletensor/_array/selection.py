"""Functions that find and pick elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise, fitting, manipulation
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.manipulation import flat
from teletensor._array.outputs import check_is_array, into
from teletensor._array.table import implements
from teletensor._core.handlers import ruled_out
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_all, handles_in, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor._workarounds import libraries
from teletensor_protocol import attributes, shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import selection as ops
from teletensor_protocol.ops import sorting


@implements
def nonzero(a: Input) -> tuple[TensorHandle, ...]:
    """For each axis, the indices of the elements that are true."""
    return tuple(apply_all(sorting.nonzero, a))


@implements
def flatnonzero(a: Input) -> TensorHandle:
    return nonzero(flat(a))[0]


@implements
def argwhere(a: Input) -> TensorHandle:
    return apply(sorting.argwhere, a)


def _indices(indices: Any, length: int | None, mode: str = "raise") -> Any:
    """Local ones are checked here."""
    if is_remote(indices):
        return indices
    local = np.asarray(indices, None if isinstance(indices, np.ndarray) else int)
    if mode == "raise" and length is not None and local.size and local.dtype.kind in "iu":
        for i in (local.min(), local.max()):
            if not -length <= int(i) < length:
                raise InvalidIndexError(f"index {i} is out of bounds for an axis of size {length}")
    return local


def _length(x: TensorHandle, axis: Any) -> int | None:
    if not x._spec.is_known:
        return None
    if axis is None or not x.ndim:
        return x.size
    return x.shape[shapes.axis_index(attributes.as_int(axis), x.ndim)]


@implements
def take(a: Input, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    """The slices at these indices along an axis; with no axis, the elements."""
    x = as_handle(a, indices)
    indices = _indices(indices, _length(x, axis), mode)
    if out is not None:  # NumPy casts `out` to x's dtype first, by a rule that has changed
        check_is_array(out)
        np.empty(0, x.dtype).take([], out=np.empty(0, out.dtype))
    is_checked = x._spec.is_known and not is_remote(indices)
    with ruled_out(*[InvalidIndexError] * (is_checked)):
        taken = apply(ops.take, x, indices, axis=axis, mode=mode)
    return into(out, taken)


@implements
def take_along_axis(arr: Input, indices: Any, axis: Any = -1) -> TensorHandle:
    """Picks from each lane along the axis by the matching lane of `indices`."""
    x, axis = (flat(arr, indices), 0) if axis is None else (as_handle(arr, indices), axis)
    return apply(ops.take_along_axis, x, _indices(indices, _length(x, axis)), axis=axis)


@implements
def compress(condition: Any, a: Input, axis: Any = None, out: Any = None) -> Any:
    condition = as_handle(condition) if handles_in(condition) else condition
    if np.ndim(condition) != 1:
        raise InvalidValueError("the condition must be 1-dimensional")
    return take(a, np.flatnonzero(condition), axis, out)


@implements
def extract(condition: Any, arr: Input) -> Any:
    return take(arr, np.flatnonzero(condition))


@implements
def choose(a: Input, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return into(out, apply(ops.choose, a, *manipulation.members(choices), mode=mode))


@implements
def select(condlist: Any, choicelist: Any, default: Any = 0) -> TensorHandle:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidValueError("there must be as many choices as conditions, and at least one")
    every = [*condlist, *choicelist, default]
    choices = [x if type(x) in (int, float, complex) else as_handle(x, *every) for x in every]
    conditions: Any = choices[: len(condlist)]
    del choices[: len(condlist)]
    if any(getattr(x, "dtype", None) != np.bool for x in conditions):
        raise InvalidTypeError("each condition must be an array of bools")
    dtype = np.result_type(*choices)
    last = choices.pop()
    result = creation.asarray(last, dtype, device=getattr(last, "device", conditions[0].device))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = elementwise.where(condition, choice, result)
    return result


def _is_one_condition(condlist: Any, x: TensorHandle) -> bool:
    """NumPy tells by the first member: a list or an array there makes it a list of conditions."""
    if not isinstance(condlist, list | tuple):
        return np.ndim(condlist) < 1 + bool(x.ndim)
    first = condlist[0]
    is_array = isinstance(first, TensorHandle) and not views.is_scalar(first)
    return bool(x.ndim) and not (is_array or isinstance(first, list | np.ndarray))


@implements
def piecewise(x: Input, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> TensorHandle:
    """The functions are called here, with handles."""
    x = as_handle(x)
    if _is_one_condition(condlist, x):
        condlist = [condlist]
    masks = [as_handle(c, x).astype(bool, copy=False) for c in manipulation.members(condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~manipulation.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise InvalidValueError(f"{len(masks)} conditions take as many functions, or one more")
    result = creation.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        result[mask] = piece(x[mask], *args, **kw) if callable(piece) else piece
    return result


@implements
def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Input, *args: Any, **kwargs: Any
) -> TensorHandle:
    """The function is called here, with a handle for each lane."""
    arr = as_handle(arr)
    axis = shapes.axis_index(axis, arr.ndim)
    if libraries.is_xarrays_fit(func1d) and (axis, arr.ndim, len(args)) == (0, 2, 1) and not kwargs:
        solution, residuals = fitting.without_nans(args[0], arr, None)
        return as_handle(np.concatenate([solution, residuals[None]]))
    lanes = manipulation.moveaxis(arr, axis, -1)
    batch = lanes.shape[:-1]
    if 0 in batch:
        raise InvalidValueError("there are no lanes to apply the function to")
    rows: Any = [lanes]
    for _ in batch:  # a reshape might copy them, and the function may write
        rows = itertools.chain.from_iterable(rows)
    results = [func1d(row, *args, **kwargs) for row in rows]
    if handles_in(results):
        first, *rest = (as_handle(result, arr) for result in results)
        joined = manipulation.stack([first, *(x.astype(first.dtype, copy=False) for x in rest)])
    else:
        joined = as_handle(np.array(results, np.asarray(results[0]).dtype), arr)
    joined = joined.reshape(batch + joined.shape[1:])
    added = range(len(batch), joined.ndim)
    return manipulation.moveaxis(joined, added, range(axis, axis + len(added)))


@implements
def apply_over_axes(func: Callable[..., Any], a: Input, axes: Any) -> TensorHandle:
    x = as_handle(a)
    for axis in attributes.as_ints(axes):
        axis = shapes.axis_index(axis, x.ndim)
        result = as_handle(func(x, axis), x)
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise InvalidValueError("the function does not return an array of the right rank")
        x = result if result.ndim == x.ndim else manipulation.expand_dims(result, axis)
    return x


@implements
def unravel_index(indices: Input, shape: Any, order: str = "C") -> tuple[TensorHandle, ...]:
    return tuple(apply_all(ops.unravel_index, indices, shape=shape, order=order))


@implements
def ravel_multi_index(
    multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C"
) -> TensorHandle:
    multi_index = manipulation.members(multi_index)
    modes = [mode] * len(multi_index) if isinstance(mode, str) else mode
    return apply(
        ops.ravel_multi_index, *as_handles(*multi_index), dims=dims, mode=modes, order=order
    )
