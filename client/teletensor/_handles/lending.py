"""A handle and a local array that in NumPy share memory. Writes to the handle are copied over."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._core.values import Cell, View
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import Array

_loans: dict[int, "_Loan"] = {}  # a cell has only weak references to its readers


class _Loan:
    """It ends with the handle's data, or with the local array's."""

    def __init__(self, cell: Cell, owner: Array, start: int, locked: Array | None = None) -> None:
        self._start = start
        self._owner, self._cell = (weakref.ref(x, self._end) for x in (owner, cell))
        self._locked = None if locked is None else weakref.ref(locked)
        if cell.readers is None:
            cell.readers = weakref.WeakSet()
        cell.readers.add(self)
        _loans[id(self)] = self

    def _end(self, _: object) -> None:
        if _loans.pop(id(self), None):
            if self._locked and (locked := self._locked()) is not None:
                locked.flags.writeable = True  # there is no handle left to miss a write
            del self._owner, self._cell

    def forget(self, written: View | None) -> None:
        pass

    def follow(self, written: View | None) -> None:
        owner: Any = self._owner() if id(self) in _loans else None
        if owner is None or dispatch.active_trace.get() is not None:
            return
        cell: Any = self._cell()
        window = written or View(0, cell.value.spec)
        if 0 not in window.spec.shape:
            _window_on(owner, self._start, window)[...] = TensorHandle(cell, window).resolve()


def _window_on(owner: Array, start: int, window: View) -> Array:
    shape, dtype, strides, *_ = window.spec
    offset = 0 if 0 in shape else start + window.offset * dtype.itemsize
    steps = [n * dtype.itemsize for n in strides]
    memory = owner if owner.flags.c_contiguous else owner.ravel("K")
    return np.ndarray(shape, dtype, memory, offset, steps)


def owner_of(local: Array) -> Array | None:
    """The array that its memory belongs to, if a handle can be laid out as it is."""
    owner: Any = local if local.base is None else local.base
    is_dense = local.flags.c_contiguous or local.flags.f_contiguous
    return owner if is_dense and type(owner) is np.ndarray and owner.flags.owndata else None


def lend(local: Array, owner: Array, x: TensorHandle) -> TensorHandle:
    """x, which is local's upload."""
    start, first = (array.__array_interface__["data"][0] for array in (local, owner))
    _Loan(x._cell, owner, start - first)
    return x


def view_of_copy(x: TensorHandle, whole: Array, make: Callable[[Array], Array]) -> Array:
    """`make(x)`, on a copy of x's whole base. It is read-only while a handle has that data."""
    owner = whole.transpose(x._cell.value.spec.order).flatten()
    result = make(_window_on(owner, 0, views.window_of(x)))
    if np.may_share_memory(result, owner):
        result.flags.writeable = False
        _Loan(x._cell, owner, 0, result)
    return result
