"""`np.asarray(local)` is that same memory in NumPy, so a write to its handle is copied back."""

import weakref
from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._core.values import Cell, View
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import Array

_loans: dict[int, "_Loan"] = {}  # a cell has only weak references to its readers


class _Loan:
    """It ends with the handle's data, or with the local array's."""

    def __init__(self, cell: Cell, owner: Array, start: int) -> None:
        self._start = start
        self._owner, self._cell = (weakref.ref(x, self._end) for x in (owner, cell))
        cell.readers = weakref.WeakSet([self])
        _loans[id(self)] = self

    def _end(self, _: object) -> None:
        _loans.pop(id(self), None)
        self.__dict__.clear()

    def forget(self, written: View | None) -> None:
        pass

    def follow(self, written: View | None) -> None:
        owner: Any = self._owner()
        cell: Any = self._cell()
        if owner is None or dispatch.active_trace.get() is not None:
            return
        window = written or View(0, cell.value.spec)
        shape, _, strides, *_ = window.spec
        if 0 not in shape:
            size = cell.value.spec.dtype.itemsize
            start, steps = self._start + window.offset * size, [n * size for n in strides]
            local = np.ndarray(shape, window.spec.dtype, owner.ravel("K"), start, steps)
            local[...] = TensorHandle(cell, window).resolve()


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
