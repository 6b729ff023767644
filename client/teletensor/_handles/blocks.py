"""Local copies of parts of values, so that a loop that reads elements seldom waits.

A value never changes, so a block cannot go stale. A store hands the blocks on to the next value.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._core.device_target import PlacementPriority
from teletensor._core.layouts import Layout
from teletensor._core.operands import Window
from teletensor._core.values import Cell, Value, View
from teletensor_protocol import layout, ops
from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec

BITS = 9
SIZE = 1 << BITS
MASK = SIZE - 1
_MAX_FETCH_BYTES = 1 << 20
_MAX_BYTES = 1 << 24  # of one value
_GROWTH = 8
# How many reads go by before a fetch: the reader would wait anyway, would rather not, or must not.
SOON, SELDOM, NEVER = 1, 16, math.inf


class Blocks(dict[int, Array]):
    """By their number in the value's memory."""

    __slots__ = ("asks", "extremes", "fetches", "last_count", "watcher")

    def __init__(self) -> None:
        self.asks = self.fetches = self.last_count = 0
        self.extremes: tuple[int, int] | None = None

    def attach(self, value: Value) -> None:
        table: dict[int, Blocks] = value.owner.blocks  # type: ignore[attr-defined]
        self.watcher = weakref.ref(value, functools.partial(table.pop, id(value)))
        table[id(value)] = self

    def note_store(self, offset: int, window: Layout, number: Any) -> None:
        """`number` is what an element has become, or None if that is not known."""
        self.asks, self.extremes = min(self.asks, SOON), None
        if number is not None:
            if (block := self.get(offset >> BITS)) is not None:
                block[offset & MASK] = number
            return
        low, high = layout.reach(window.spec.shape, window.spec.strides)
        first, last = (offset + low) >> BITS, (offset + high) >> BITS
        for i in range(first, last + 1) if last - first < len(self) else list(self):
            if first <= i <= last:
                self.pop(i, None)


def of(value: Value) -> Blocks | None:
    owner: Any = value.owner
    if not owner.takes_windows or owner.priority != PlacementPriority.PLAIN:
        return None
    blocks: Blocks | None = owner.blocks.get(id(value))
    if blocks is None:
        blocks = Blocks()
        blocks.attach(value)
    return blocks


def detach(value: Value) -> Blocks | None:
    """For a store, which attaches them to the next value."""
    owner: Any = value.owner
    return owner.outbox.locked(owner.blocks.pop, id(value), None)  # type: ignore[no-any-return]


def _if_still_attached(value: Value, blocks: Blocks, work: Callable[[], object]) -> None:
    """Another thread may have stored while this one waited."""
    owner: Any = value.owner
    owner.outbox.locked(lambda: owner.blocks.get(id(value)) is blocks and work())


def remember(value: Value, array: Array) -> None:
    """For an array that has just been uploaded, if it is one block."""
    if 0 < array.size <= SIZE and (blocks := of(value)) is not None:
        blocks[0] = array.transpose(value.spec.order).flatten().astype(value.spec.dtype, copy=False)


def read_window(value: Value, view: Any, *, patience: float) -> Array | None:
    """A copy of a window that spans no more than a block's length, on the terms of `read`."""
    spec = (view or value).spec
    if (view is not None and (type(view) is not View or view.part)) or not spec.is_known:
        return None
    start = view.offset if view else 0
    low, high = (start + n for n in layout.reach(spec.shape, spec.strides))
    if 0 in spec.shape or high - low >= SIZE:
        return None
    if read(value, low, patience=patience) is None or read(value, high, patience=patience) is None:
        return None
    blocks: Any = of(value)
    parts = [blocks.get(i) for i in range(low >> BITS, (high >> BITS) + 1)]
    if any(part is None for part in parts):  # the second fetch has made room
        return None
    size = spec.dtype.itemsize
    offset, steps = (start - (low & ~MASK)) * size, [n * size for n in spec.strides]
    return np.ndarray(spec.shape, spec.dtype, np.concatenate(parts), offset, steps).copy("K")


def read(value: Value | None, offset: int, *, patience: float) -> Any:
    """An element. None leaves it to the caller, as for the first `patience` that are not here."""
    if value is None or (patience == NEVER and id(value) not in getattr(value.owner, "blocks", ())):
        return None
    if (blocks := of(value)) is None:
        return None
    if (block := blocks.get(offset >> BITS)) is None:
        blocks.asks += patience < NEVER
        if blocks.asks <= patience and not (blocks.fetches and patience == SOON):
            return None
        block = _fetch(value, blocks, offset >> BITS)
    return block[offset & MASK]


def _fetch(value: Value, blocks: Blocks, wanted: int) -> Array:
    """A scan soon takes the most at a time, and a search stays near what its waits have cost."""
    dtype, size = value.spec.dtype, math.prod(value.spec.shape)
    block_bytes = SIZE * dtype.itemsize
    is_scan = wanted - 1 in blocks or wanted + 1 in blocks or value.spec.nbytes <= _MAX_FETCH_BYTES
    blocks.fetches += 1
    count = max(blocks.fetches, _GROWTH * blocks.last_count * is_scan)
    count = blocks.last_count = min(count, _MAX_FETCH_BYTES // block_bytes)
    if (len(blocks) + count) * block_bytes > _MAX_BYTES:
        blocks.clear()
    first, end = wanted, wanted + 1
    while end - first < count and end << BITS < size and end not in blocks:
        end += 1
    while end - first < count and first and first - 1 not in blocks:
        first -= 1
    length = min(end << BITS, size) - (first << BITS)
    window = Window(Cell(value), View(first << BITS, Spec((length,), dtype, (1,))))
    copy = dispatch.unobserved(value.owner, ops.manipulation.copy, (), [window])
    [run] = value.owner.home.resolve(copy)  # type: ignore[attr-defined]
    fetched = {first + i: run[i << BITS : (i + 1) << BITS].copy() for i in range(end - first)}
    _if_still_attached(value, blocks, lambda: blocks.update(fetched))
    return run[(wanted - first) << BITS :]  # type: ignore[no-any-return]


def extremes(value: Value, may_wait: Callable[[], bool]) -> tuple[int, int] | None:
    """The least and greatest of integers that are asked about again and again."""
    blocks: Blocks | None = getattr(value.owner, "blocks", {}).get(id(value))
    if blocks is None or blocks.extremes is None:
        if 0 in value.spec.shape or not may_wait() or (blocks := of(value)) is None:
            return None
        if (whole := read_window(value, None, patience=NEVER)) is not None:
            found = int(whole.min()), int(whole.max())
        elif (asks := blocks.asks) < 2:
            blocks.asks = asks + 1
            return None
        else:
            reductions = ops.statistical.min, ops.statistical.max
            ends = [dispatch.unobserved(value.owner, op, (), [value])[0] for op in reductions]
            least, most = value.owner.home.resolve(ends)  # type: ignore[attr-defined]
            found = int(least), int(most)
        _if_still_attached(value, blocks, lambda: setattr(blocks, "extremes", found))
        return found
    return blocks.extremes
