"""A handle and a local array that in NumPy would share memory.

The handle's writes are copied to the local array. That is read-only for as long as the handle's
data lives, since nothing could tell the handle of a write.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._core.values import Cell, View
from teletensor._handles import views
from teletensor._handles.apply import find_target
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array

# By the id of the array that owns the memory. A cell has only weak references to its readers.
_loans: dict[int, "_Loan"] = {}


class _Loan:
    """It ends with the handle's data, or with the local array's."""

    def __init__(self, cell: Cell, owner: Array, local: Array, start: int) -> None:
        self._key, self._start, self.place = id(owner), start, _place_of(local)
        self._owner, self.cell = weakref.ref(owner, self._end), weakref.ref(cell, self._end)
        self._local = weakref.ref(local)
        local.flags.writeable = owner.flags.writeable = False
        if cell.readers is None:
            cell.readers = weakref.WeakSet()
        cell.readers.add(self)
        _loans[self._key] = self

    def _end(self, _: object) -> None:
        if _loans.pop(self._key, None):
            for array in (self._owner(), self._local()):
                if array is not None:
                    array.flags.writeable = True
            del self._owner, self.cell  # with their callbacks, which keep this alive

    def forget(self, written: View | None) -> None:
        pass

    def follow(self, written: View | None) -> None:
        owner: Any = self._owner() if _loans.get(self._key) is self else None
        if owner is None or dispatch.active_trace.get() is not None:
            return
        cell: Any = self.cell()
        window = written or View(0, cell.value.spec)
        if 0 not in window.spec.shape:
            values = TensorHandle(cell, window).resolve()
            try:
                owner.flags.writeable = True
                _window_on(owner, self._start, window)[...] = values
            finally:
                owner.flags.writeable = False


def _place_of(local: Array) -> tuple[Any, ...]:
    return local.__array_interface__["data"][0], local.shape, local.strides, local.dtype


def _window_on(owner: Array, start: int, window: View) -> Array:
    shape, dtype, strides, *_ = window.spec
    offset = 0 if 0 in shape else start + window.offset * dtype.itemsize
    steps = [n * dtype.itemsize for n in strides]
    memory = owner if owner.flags.c_contiguous else owner.ravel("K")
    return np.ndarray(shape, dtype, memory, offset, steps)


def _is_all_of(cell: Cell, local: Array) -> bool:
    """Whether a handle on the cell would be what a new upload is."""
    spec, owner = cell.value.spec, cell.value.owner
    return spec == specs.spec_of(local, local.dtype) and owner is find_target(())


def upload(local: Array, put: Callable[[Array], TensorHandle]) -> TensorHandle | Array:
    """A handle that stands for the local array's memory, or else that array itself."""
    owner: Any = local if local.base is None else local.base
    if loan := _loans.get(id(owner)):
        cell = loan.cell()
        is_same = cell and loan.place == _place_of(local) and _is_all_of(cell, local)
        return TensorHandle(cell) if cell and is_same else local
    if not local.flags.writeable:
        return put(local)
    is_dense = local.flags.c_contiguous or local.flags.f_contiguous
    if not (
        is_dense and type(owner) is np.ndarray and owner.flags.owndata and owner.flags.writeable
    ):
        return local
    x = put(local)
    if isinstance(x, TensorHandle):
        _Loan(x._cell, owner, local, _place_of(local)[0] - _place_of(owner)[0])
    return x


def view_of_copy(x: TensorHandle, whole: Array, make: Callable[[Array], Array]) -> Array:
    """`make(x)`, on a copy of x's whole base."""
    owner = whole.transpose(x._cell.value.spec.order).flatten()
    result = make(_window_on(owner, 0, views.window_of(x)))
    if np.may_share_memory(result, owner):
        _Loan(x._cell, owner, result, 0)
    return result
