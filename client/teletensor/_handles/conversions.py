"""Local copies for code that converts a handle without knowing that it is remote.

Such code expects the array itself. So the copy must not take a write, cut a gradient or be huge.
"""

import collections
import enum
import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from teletensor import _modes
from teletensor._core import dispatch
from teletensor._core.values import Cell, DeferredView
from teletensor._handles import downloads, lending, views
from teletensor._handles.apply import is_watched
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport import sites
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import callers, libraries
from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, ExportError, InvalidValueError, NoGradientError

_MAX_BYTES = 1 << 24
_MAX_CHEAP_BYTES = 1 << 18  # copying these adds little to their download
_recent: collections.deque[Array] = collections.deque(maxlen=4)  # as for scatter(x, y, s, c)


def _is_watched(x: TensorHandle) -> bool:
    if not x._cell.value.owner.has_data:
        return False
    if (trace := dispatch.active_trace.get()) is not None:
        trace.checks.append(functools.partial(_check_call, x))
    return bool(dispatch.active_tapes.get()) and is_watched(x)


def _check_call(captured: TensorHandle) -> bool:
    """A traced function holds the copy as a constant, and any later call may be under a tape."""
    if is_watched(captured):
        raise NoGradientError(
            "no gradient passes through the local copy that this function makes of a watched "
            "handle: compute with the handle, or call item() or resolve() for a constant"
        )
    return True


def check(*handles: TensorHandle) -> None:
    """Comes before any download that the user did not ask for with `resolve()`."""
    for x in handles:
        if _is_watched(x):
            raise NoGradientError(
                "no gradient passes through a local copy of a watched handle. Keep it on the "
                "server: `total = total + x` for `total += x`, tt.zeros for an array to fill in, "
                "np.stack for a list. If a constant is what you want, call resolve()"
            )
    check_size(*handles)


def check_size(*handles: TensorHandle) -> None:
    if limited := list(filter(downloads.is_limited, handles)):
        downloads.check(limited[0], sum(x.nbytes for x in limited))


@method("__float__")
def _to_float(x: TensorHandle) -> float:
    _check_number(x, "math")
    return float(x._convert(float))


@method("__complex__")
def _to_complex(x: TensorHandle) -> complex:
    _check_number(x, "cmath")
    return complex(x._convert(complex))


def _check_number(x: TensorHandle, module: str) -> None:
    """`text % x` calls `float()` too, but only to print."""
    libraries.check_numpy()
    if _is_watched(x) and not callers.is_formatting(sites.outside()):
        raise NoGradientError(
            "no gradient passes through a Python number made from a watched handle. Keep it on "
            f"the server: NumPy's functions for {module}'s, tt.zeros for an array to fill in. If "
            "a constant is what you want, as for a log, call item()"
        )


@method("_fetch")
def _fetch(x: TensorHandle) -> Array:
    """`resolve()` within the download limit, for a method that copies by its nature."""
    if downloads.is_limited(x):
        downloads.check(x, x.nbytes)
    return x.resolve()


@method("__array__")
def _to_array(
    self: TensorHandle, dtype: DTypeLike | None = None, copy: bool | None = None
) -> Array:
    try:
        return _with_base(self) if libraries.needs_whole_base() else _compact(self, dtype, copy)
    except Error as error:
        hide_own_frames(error)
        raise


def _compact(x: TensorHandle, dtype: DTypeLike | None, copy: bool | None) -> Array:
    if copy is False:
        raise InvalidValueError("a remote array cannot become a local one without a copy")
    if libraries.is_scipys_look_at_dtype():
        return np.broadcast_to(np.zeros((), x.dtype), x.shape)
    is_own = copy or (dtype is not None and np.dtype(dtype) != x.dtype)
    is_own = libraries.may_write(x) or is_own
    check(x)
    # `np.array([x, y])` goes on to call float() on each, and `a[:] = b[:] = x` converts x twice.
    array = np.asarray(_resolve_and_remember(x, _MAX_CHEAP_BYTES), dtype)
    if _modes.is_numpy and not is_own and x._view is None and _can_lend(x) and _is_for_library():
        return downloads.count(lending.view_of_copy(x, array, np.asarray), x)
    return downloads.count(array if is_own else _protect(_directed_like(array, x), x), x)


def _is_for_library() -> bool:
    """It may keep the array, as matplotlib's paths do. One's own conversion asks for a copy."""
    return sites.author_of(sites.outside().f_code.co_filename) is sites.Author.LIBRARY


def _can_lend(x: TensorHandle) -> bool:
    cell = x._cell
    if type(cell) is not Cell or cell.shared_key or x._read_only or views.is_scalar(x):
        return False
    return cell.value.owner.takes_windows and views.is_placed(x) and not views.window_of(x).part


def local_view(x: TensorHandle, make: Callable[[Array], Array]) -> Array:
    """For a kind of view that only NumPy has, such as a matrix."""
    if not _can_lend(x):
        return make(np.asarray(x))
    base = TensorHandle(x._cell)
    check(base)
    return lending.view_of_copy(x, base.resolve(), make)


@method("to_numpy")
def _to_numpy(self: TensorHandle) -> Array:
    is_own = libraries.may_write(self)
    check(self)
    array = _resolve_and_remember(self, _MAX_BYTES)
    return downloads.count(array if is_own else _protect(array, self), self)


@method("__dlpack__")
def _to_dlpack(
    self: TensorHandle,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[enum.IntEnum, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if copy is False:
        raise ExportError("a remote array cannot be exported without a copy")
    if not copy and libraries.is_shared_with_torch():
        raise ExportError(
            "torch has no read-only tensors, and a write would not reach the handle: use "
            "torch.from_dlpack(x, copy=True) or torch.from_numpy(x.resolve())"
        )
    check(self)
    array = self.resolve()
    # DLPack has had the flag since 1.0. JAX, TensorFlow and NumPy 2.0 lack it, and never write.
    if not copy and (max_version or (0, 0)) >= (1, 0):
        array = _protect(array, self)
    options: dict[str, Any] = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    return array.__dlpack__(**{name: it for name, it in options.items() if it is not None})


def _with_base(x: TensorHandle) -> Array:
    """x as a view of a copy of its whole base."""
    window = views.window_of(x)
    offset, part = window.offset, window.part
    base = TensorHandle(x._cell)
    check(base)
    stored = _protect(base.transpose(base._spec.order).ravel().resolve(), x)
    start = offset * stored.itemsize + (x.itemsize if part and part.name == "imag" else 0)
    return np.ndarray(x.shape, x.dtype, stored, start if x.size else 0, x.strides)


def _directed_like(array: Array, x: TensorHandle) -> Array:
    """With x's reversed axes reversed in memory too, which is the order that `np.nditer` takes."""
    strides = x._spec.strides
    if not strides or min(strides) >= 0:
        return array
    axes = tuple(i for i, stride in enumerate(strides) if stride < 0)
    return np.flip(np.flip(array, axes).copy("K"), axes)


def _protect(array: Array, x: TensorHandle) -> Array:
    """A write into it would be meant for x. One of NumPy's scalars shares its data with nothing."""
    if views.is_scalar(x):
        return array
    # Unlike the flag, a read-only buffer cannot be made writable again.
    if array.dtype.kind in dtypes.TIMES:  # which no buffer can describe
        return np.asarray(array.view(np.int64).data.toreadonly()).view(array.dtype)
    return np.asarray(array.data.toreadonly())


def _resolve_and_remember(x: TensorHandle, max_bytes: int) -> Array:
    """Keeps the last few results, since matplotlib converts an argument several times."""
    cell, value_id = x._cell, x._cell.value.id
    is_local = x._ahead is not None and x._ahead() is not None
    array = x.resolve()
    may_change_unseen = cell.shared_key or isinstance(x._view, DeferredView)
    if not (is_local or may_change_unseen) and array.nbytes <= max_bytes:
        copy = array.copy("K")
        if copy.ndim:
            _recent.append(copy)
        remembered = weakref.ref(copy) if copy.ndim else lambda: copy
        x._ahead = lambda: remembered() if cell.value.id == value_id else None
    return array
