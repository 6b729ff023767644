"""NumPy's functions that give views, or facts about shapes and memory."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from teletensor._array import manipulation
from teletensor._array.creation import Input, as_handle, as_handles, asarray, ones_along
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._numpy.table import FUNCTIONS, implements, register
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError, quote, translating

register("matrix_transpose", manipulation.matrix_transpose)
register("broadcast_arrays", manipulation.broadcast_arrays)
register("unstack", manipulation.unstack)


def _ask_numpy(function: Callable[..., Any], first: str, /, *args: Any, **kwargs: Any) -> Any:
    x, *rest = args or (kwargs.pop(first),)
    return views.views_like_numpy(function, asarray(x), *rest, **kwargs)


def _local(x: Any) -> Any:
    return x.resolve() if isinstance(x, TensorHandle) else x


def _split(
    function: Callable[..., Any], ary: Input, indices_or_sections: Any, *args: Any, **kwargs: Any
) -> Any:
    ary, sections = asarray(ary), _local(indices_or_sections)
    if not _is_open(ary):
        return views.views_like_numpy(function, ary, sections, *args, **kwargs)
    axes = {np.hsplit: min(ary.ndim - 1, 1), np.vsplit: 0, np.dsplit: 2}
    axis = shapes.axis_index(
        axes.get(function, args[0] if args else kwargs.get("axis", 0)), ary.ndim
    )
    if np.ndim(sections):
        bounds = [None, *sections, None]
    elif (length := ary.shape[axis]) is None:
        raise InvalidValueError(f"{function.__name__}: the length of axis {axis} is unknown")
    else:
        with translating(function.__name__):
            split = np.array_split if function is np.array_split else np.split
            bounds = [0, *itertools.accumulate(map(len, split(np.empty((length, 0)), sections)))]
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(bounds)]


def _is_open(x: TensorHandle) -> bool:
    """Whether x's shape or dtype is unknown until its function is called."""
    return not x._spec.is_known and views.can_infer_shape(x) and not views.infer_shape(x)


@implements
def diagonal(a: Input, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = asarray(a)
    if not _is_open(a):
        return views.views_like_numpy(np.diagonal, a, offset, axis1, axis2)
    a = manipulation.moveaxis(a, (axis1, axis2), (-2, -1))
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    places = ones_along(a, a.ndim - 2).cumsum() - 1
    places = places[places < size(a, -1)]
    return views.read_only(a[..., places, places], "diagonal made it so")


_function: Callable[..., Any]
for _function, _first in (
    (np.rollaxis, "a"),
    (np.rot90, "m"),
    (stride_tricks.sliding_window_view, "x"),
):
    FUNCTIONS[_function] = functools.partial(_ask_numpy, _function, _first)
for _function in (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit):
    FUNCTIONS[_function] = functools.partial(_split, _function)


@implements
def shape(a: Any) -> tuple[int, ...]:
    return as_handle(a).shape


@implements
def ndim(a: Any) -> int:
    return as_handle(a).ndim


@implements
def size(a: Input, axis: Any = None) -> Any:
    """A handle, if a dimension is unknown until the function is called."""
    a = as_handle(a)
    axes = manipulation.chosen_axes(a, axis)
    return math.prod(ones_along(a, i).sum() if a.shape[i] is None else a.shape[i] for i in axes)


def _overlap(test: Callable[..., bool], a: Any, b: Any, /, max_work: int | None = None) -> bool:
    """Asks NumPy about the same two windows on local memory, which it never reads."""
    if any(isinstance(x, np.ndarray) and not x.flags.writeable for x in (a, b)):
        # It may be `np.asarray(handle)`, which has to be copied before it is written.
        return test is np.may_share_memory
    if not (isinstance(a, TensorHandle) and isinstance(b, TensorHandle) and a._cell is b._cell):
        return False
    if not (views.infer_shape(a) and views.infer_shape(b)):
        return True
    windows = [views.window_of(x) for x in (a, b)]
    if len({window.part for window in windows} - {None}) == 2 and test is np.shares_memory:
        return False
    memory = np.empty(math.prod(a._cell.value.spec.shape), np.uint8)
    return test(
        *(np.ndarray(w.spec.shape, "u1", memory, w.offset, w.spec.strides) for w in windows)
    )


register("shares_memory", functools.partial(_overlap, np.shares_memory))
register("may_share_memory", functools.partial(_overlap, np.may_share_memory))


@implements
def reshape(
    a: Input, /, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> TensorHandle:
    return as_handle(a).reshape(newshape if shape is None else shape, order=order, copy=copy)


@implements
def ravel(a: Input, order: str = "C") -> TensorHandle:
    return manipulation.ravel(manipulation.in_order(as_handle(a), order))


@implements
def transpose(a: Input, axes: Any = None) -> TensorHandle:
    return manipulation.permute_dims(a, axes)


@implements
def swapaxes(a: Input, axis1: int, axis2: int) -> TensorHandle:
    return manipulation.swapaxes(as_handle(a), axis1, axis2)


@implements
def moveaxis(a: Input, source: Any, destination: Any) -> TensorHandle:
    return manipulation.moveaxis(a, source, destination)


@implements
def squeeze(a: Input, axis: Any = None) -> TensorHandle:
    return manipulation.squeeze(a, axis)


@implements
def expand_dims(a: Input, axis: Any) -> TensorHandle:
    return manipulation.expand_dims(a, axis)


@implements
def broadcast_to(array: Input, shape: Any, subok: bool = False) -> TensorHandle:
    return manipulation.broadcast_to(array, shape)


@implements
def flip(m: Input, axis: Any = None) -> TensorHandle:
    return manipulation.flip(m, axis)


@implements
def flipud(m: Input) -> TensorHandle:
    return manipulation.flip(m, 0)


@implements
def fliplr(m: Input) -> TensorHandle:
    return manipulation.flip(m, 1)


def _at_least(rank: int, arrays: tuple[Input, ...]) -> Any:
    def raised(x: TensorHandle) -> TensorHandle:
        if x.ndim >= rank:
            return x
        if rank == 3 and x.ndim:  # a row or a matrix gains its depth at the end
            return x[None, :, None] if x.ndim == 1 else x[:, :, None]
        return x[(None,) * (rank - x.ndim)]

    results = tuple(map(raised, as_handles(*arrays)))
    return results[0] if len(results) == 1 else results


@implements
def atleast_1d(*arys: Input) -> Any:
    return _at_least(1, arys)


@implements
def atleast_2d(*arys: Input) -> Any:
    return _at_least(2, arys)


@implements
def atleast_3d(*arys: Input) -> Any:
    return _at_least(3, arys)


@implements
def trim_zeros(filt: Input, trim: str = "fb", axis: Any = None) -> TensorHandle:
    """Waits, to learn where the view begins and ends."""
    x, trim = as_handle(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise InvalidValueError(f"unexpected characters in `trim`: {quote(trim)}")
    axes = manipulation.chosen_axes(x, axis)
    key = [slice(None)] * x.ndim
    for trimmed in axes:
        used = x.any(tuple(other for other in range(x.ndim) if other != trimmed))
        if not used.any():
            key[trimmed] = slice(0)
        else:
            stop = len(used) - int(used[::-1].argmax()) if "b" in trim else None
            key[trimmed] = slice(int(used.argmax()) if "f" in trim else None, stop)
    return x[(*key, ...)]
