"""NumPy's functions that write into their first argument."""

from typing import Any

import numpy as np

from teletensor._array import creation, elementwise, manipulation
from teletensor._array.creation import as_handle
from teletensor._array.manipulation import flat
from teletensor._array.outputs import as_mask
from teletensor._array.table import writes
from teletensor._core import sharing
from teletensor._handles import views
from teletensor._handles.apply import has_data, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidTypeError, InvalidValueError, quote


def _as_elements(values: Any, x: TensorHandle) -> TensorHandle:
    """Numbers and lists are converted, but an array has to fit."""
    is_array = isinstance(values, np.ndarray) or (
        isinstance(values, TensorHandle) and not views.is_scalar(values)
    )
    if is_array and not np.can_cast(values.dtype, x.dtype):
        raise InvalidTypeError(f"cannot cast from {values.dtype} to {x.dtype} by the rule 'safe'")
    return creation.asarray(values, x.dtype, device=x.device)


@writes
def copyto(dst: TensorHandle, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(src) not in (bool, int, float, complex):
        src = as_handle(src, dst)
    if casting != "unsafe":
        stand_in = np.empty(0, src.dtype) if isinstance(src, TensorHandle) else src
        np.copyto(np.empty(0, dst.dtype), stand_in, casting)
    if isinstance(src, TensorHandle):
        src = creation.asarray(src) if views.is_scalar(src) else src  # which is cast unchecked
    else:
        src = np.full((), src, dst.dtype)[()]
    if where is True:
        dst[...] = src
    else:
        where = as_handle(as_mask(where), dst)
        shapes.check_broadcast_to(where._spec.shape, dst._spec.shape)
        src = creation.asarray(src, dst.dtype, device=dst.device)
        if sharing.is_contended(dst._cell) and has_data(dst):
            # Writing the other elements back could undo another client's update of them.
            where = manipulation.broadcast_to(where, dst.shape)
            dst[where] = manipulation.broadcast_to(src, dst.shape)[where]
        else:
            dst[...] = elementwise.where(where, src, dst)


@writes
def put(a: TensorHandle, ind: Any, v: Any, mode: str = "raise") -> None:
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValueError(f"the mode must be 'raise', 'wrap' or 'clip', not {quote(mode)}")
    # Bools are positions here, and no mask.
    casting = "same_kind" if isinstance(ind, TensorHandle | np.ndarray) else "unsafe"
    given = as_handle(ind, a) if is_remote(ind) else np.asarray(ind)
    positions = given.ravel().astype(np.int64, casting=casting, copy=False)  # type: ignore[call-overload]
    if mode != "raise" and a.size:
        positions = positions % a.size if mode == "wrap" else np.clip(positions, 0, a.size - 1)
    a.flat[positions] = v


def _same_size_mask(mask: Any, x: TensorHandle) -> TensorHandle:
    bools = as_handle(mask, x).astype(bool, copy=False)
    if bools.size != x.size:
        raise InvalidValueError("the mask and the data must be the same size")
    return bools.reshape(x.shape)


@writes
def putmask(a: TensorHandle, /, mask: Any, values: Any) -> None:
    mask = _same_size_mask(mask, a)
    if np.size(values):
        copyto(a, np.resize(_as_elements(values, a), a.shape), where=mask)


@writes
def place(arr: TensorHandle, mask: Any, vals: Any) -> None:
    mask = _same_size_mask(mask, arr)
    if not np.size(vals) and mask.any():
        raise InvalidValueError("cannot insert from an empty array")
    turns = flat(mask).cumsum()[flat(mask)] - 1
    arr[mask] = _as_elements(vals, arr).take(turns, mode="wrap")


@writes
def put_along_axis(arr: TensorHandle, indices: Any, values: Any, axis: Any) -> None:
    indices = as_handle(indices, arr)
    if indices.dtype.kind not in "iu":
        raise InvalidIndexError("`indices` must be an array of integers")
    if indices.ndim != (1 if axis is None else arr.ndim):
        raise InvalidValueError("`indices` and `arr` must have the same number of dimensions")
    if axis is None:
        arr.flat[indices] = manipulation.broadcast_to(as_handle(values, arr), indices.shape)
        return
    key = list(np.ix_(*(creation.arange(n, device=arr.device) for n in arr.shape)))
    key[shapes.axis_index(axis, arr.ndim)] = indices
    arr[tuple(key)] = values


@writes
def fill_diagonal(a: TensorHandle, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise InvalidValueError(f"an array of shape {a.shape} has no main diagonal")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
    else:
        diagonal = views.view(a, (min(a.shape),), (sum(views.window_of(a).spec.strides),))
        diagonal.flat[:] = val
