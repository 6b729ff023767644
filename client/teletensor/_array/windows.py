"""Functions that cut views out of an array, and that ask whether two views overlap."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from teletensor._array import manipulation
from teletensor._array.creation import Input, as_handle, asarray, ones_along
from teletensor._array.table import implements, register
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError, quote, translating


def _ask_numpy(function: Callable[..., Any], first: str, /, *args: Any, **kwargs: Any) -> Any:
    x, *rest = args or (kwargs.pop(first),)
    return views.views_like_numpy(function, asarray(x), *rest, **kwargs)


def _local(x: Any) -> Any:
    return x.resolve() if isinstance(x, TensorHandle) else x


def _split(
    function: Callable[..., Any], ary: Input, indices_or_sections: Any, *args: Any, **kwargs: Any
) -> Any:
    ary, sections = asarray(ary), _local(indices_or_sections)
    if not _is_unknown(ary):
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


def _is_unknown(x: TensorHandle) -> bool:
    """Whether x's shape or dtype is unknown until its function is called."""
    return not x._spec.is_known and views.can_infer_shape(x) and not views.infer_shape(x)


@implements
def diagonal(a: Input, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = asarray(a)
    if not _is_unknown(a):
        return views.views_like_numpy(np.diagonal, a, offset, axis1, axis2)
    a = manipulation.moveaxis(a, (axis1, axis2), (-2, -1))
    a = a[..., max(-offset, 0) :, max(offset, 0) :]
    positions = ones_along(a, a.ndim - 2).cumsum() - 1
    positions = positions[positions < manipulation.size(a, -1)]
    return views.read_only(a[..., positions, positions], "diagonal made it so")


register("rollaxis", functools.partial(_ask_numpy, np.rollaxis, "a"))
register("rot90", functools.partial(_ask_numpy, np.rot90, "m"))
register(
    "sliding_window_view",
    functools.partial(_ask_numpy, stride_tricks.sliding_window_view, "x"),
    stride_tricks,
)
for _name in ("split", "array_split", "hsplit", "vsplit", "dsplit"):
    register(_name, functools.partial(_split, getattr(np, _name)))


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
    pair = (np.ndarray(w.spec.shape, "u1", memory, w.offset, w.spec.strides) for w in windows)
    return test(*pair) if max_work is None else test(*pair, max_work=max_work)


register("shares_memory", functools.partial(_overlap, np.shares_memory))
register("may_share_memory", functools.partial(_overlap, np.may_share_memory))
