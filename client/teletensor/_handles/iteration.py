"""Iteration, which reads ahead in blocks so that no element costs a round trip of its own.

A 1-D handle yields NumPy's scalars, unless a tape watches it. Any other yields its rows as views,
and fetches nothing until one of them is read.
"""

import functools
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from teletensor._core.values import VariableCell, View
from teletensor._handles import downloads, reading, views
from teletensor._handles.apply import has_data, is_watched
from teletensor._handles.handle import TensorHandle, method
from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError

# Gives a handle's present value from a local copy, or None if there is none.
Ahead: TypeAlias = Callable[[], Any]

_FIRST_BLOCK_BYTES = 1 << 16
_MAX_BLOCK_BYTES = 1 << 23
_BLOCK_BYTES_AFTER_A_WRITE = 1 << 12


class _Rows:
    """A local copy of some consecutive rows, and which of them still hold."""

    def __init__(self, x: TensorHandle) -> None:
        self._x = x
        self._window = views.window_of(x)
        self.row_bytes = max(math.prod(x.shape[1:]) * x.itemsize, 1)
        self._next_bytes = _FIRST_BLOCK_BYTES
        self._block: tuple[int, Array, Array] = 0, np.empty(0), np.empty(0, bool)
        if x._cell.readers is None:
            x._cell.readers = weakref.WeakSet()
        x._cell.readers.add(self)

    def get(self, i: int) -> Any:
        start, rows, holds = self._block
        is_inside = start <= i < start + len(holds)
        if not (is_inside and holds[i - start]):
            nbytes = _BLOCK_BYTES_AFTER_A_WRITE if is_inside else self._next_bytes
            self._next_bytes = min(4 * nbytes, _MAX_BLOCK_BYTES)
            block = self._x[i : i + max(nbytes // self.row_bytes, 1)]
            if block.ndim == 1:  # a row is counted by whatever converts it
                downloads.check(block, (i + len(block)) * self.row_bytes)
            start, rows = i, block.resolve()
            self._block = start, rows, np.ones(len(rows), bool)
        return rows[i - start]

    def forget(self, written: View | None) -> None:
        start, _, holds = self._block
        offset, (shape, _, strides, *_) = self._window.offset, self._window.spec
        if written is None or not strides[0]:
            holds[:] = False
            return
        low, high = layout.reach(written.spec.shape, written.spec.strides)
        before, after = layout.reach(shape[1:], strides[1:])
        # Row i meets the write if i * stride lies between these two.
        least, most = (written.offset - offset + n for n in (low - after, high - before))
        if strides[0] < 0:
            least, most = -most, -least
        first, last = -(-least // abs(strides[0])), most // abs(strides[0])
        holds[max(first - start, 0) : max(last + 1 - start, 0)] = False

    def follow(self, written: View | None) -> None:
        pass


@method("__iter__")
def _iter(self: TensorHandle) -> Iterator[Any]:
    if not self.ndim:
        raise InvalidTypeError("iteration over a 0-d array")
    return _iterate(self)


def _iterate(x: TensorHandle) -> Iterator[Any]:
    count = len(x)
    can_read = has_data(x) and reading.device_target_of(x).part_count == 1
    may_change_unseen = x._cell.shared_key or isinstance(x._cell, VariableCell)
    if not can_read or (is_watched(x) if x.ndim == 1 else may_change_unseen):
        yield from map(x.__getitem__, range(count))
        return
    rows = _Rows(x if views.infer_shape(x) else x.copy())
    for i in range(count):
        if x.ndim == 1:
            local = x._ahead and x._ahead()
            yield rows.get(i) if local is None else local[i]
        else:
            row = x[i]
            if row._ahead is None and rows.row_bytes <= _FIRST_BLOCK_BYTES:
                row._ahead = functools.partial(rows.get, i)
            yield row


def follow(x: TensorHandle, key: tuple[Any, ...], *, is_copy: bool) -> Ahead | None:
    """Reads `x[key]` from what was read ahead for x. A copy can only until x's next update."""
    if views.is_scalar(x):  # the result has data of its own, whose updates x does not see
        return None
    ahead, cell, value_id = x._ahead, x._cell, x._cell.value.id

    def get() -> Any:
        local = None if ahead is None or (is_copy and cell.value.id != value_id) else ahead()
        return None if local is None else local[key]

    return get
