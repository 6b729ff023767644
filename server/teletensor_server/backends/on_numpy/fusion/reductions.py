"""Reductions that take their input a block at a time, and give NumPy's answer to the last bit."""

import abc
import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import ops, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import NAMED_INPUTS, Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.fusion import blocks
from teletensor_server.backends.on_numpy.fusion.blocks import Grid

_MAX_BLOCKS_IN_A_ROW = 32
_SMALLEST_HALVED = 128  # NumPy halves a sum until no more than this many numbers are left
_OLD_PART = 8192  # before 2.3 it did so only within consecutive parts of this size


class BlockReduction(NamedTuple):
    op: Op
    attrs: Attrs
    grid: Grid  # of its input
    result: Spec
    gone: Ints  # the axes that it reduces
    accumulator: type["Accumulator"]
    unit: int = 1  # a block must hold a multiple of this many elements

    def shares_blocks_with(self, other: "BlockReduction") -> bool:
        """Units are rows of the same grid, so one divides the other."""
        if self.accumulator.has_own_bounds and other.accumulator.has_own_bounds:
            return bool(self.result.dtype.kind == other.result.dtype.kind)
        return not any(
            a.accumulator.has_own_bounds and b.unit > 1 for a, b in [(self, other), (other, self)]
        )


class Accumulator(abc.ABC):
    """One run of a reduction. Several threads call `add`, once for each block."""

    has_own_bounds = False
    is_in_order = False  # a block waits for those before it

    def __init__(self, reduction: BlockReduction, bounds: list[int]) -> None:
        self._reduction, self._bounds = reduction, bounds
        self._dtype = reduction.result.dtype
        self._kind: Any = reduction.op.reduction
        self._is_count = reduction.op is ops.statistical.count_nonzero
        self._prepare()

    @classmethod
    def bounds(cls, reduction: BlockReduction, block_size: int) -> list[int]:
        return blocks.even_bounds(reduction.grid.size, reduction.unit, block_size)

    @abc.abstractmethod
    def _prepare(self) -> None: ...

    @abc.abstractmethod
    def add(self, index: int, block: Array) -> None: ...

    @abc.abstractmethod
    def _flat_result(self) -> Any: ...

    def abandon(self) -> None:  # noqa: B027 (most have nobody to tell)
        """Some blocks will never come."""

    def result(self) -> Array:
        grid, gone = self._reduction.grid, self._reduction.gone
        kept = grid._replace(shape=tuple(1 if a in gone else n for a, n in enumerate(grid.shape)))
        flat = np.asarray(self._flat_result(), self._dtype)
        return kept.arrange(flat).reshape(self._reduction.result.shape)

    def _terms(self, block: Array) -> Array:
        return block.astype(bool, copy=False) if self._is_count else block

    def _fold(self, terms: Array) -> Any:
        return self._kind.combine.reduce(terms, 0, self._dtype)

    def _scaled(self, total: Any) -> Any:
        if not self._kind.averages:
            return total
        shape = self._reduction.grid.shape
        return np.true_divide(total, np.intp(math.prod(shape[a] for a in self._reduction.gone)))


class _OfRows(Accumulator):
    """The slowest axis stays, so each block has results of its own."""

    def _prepare(self) -> None:
        _, attrs, grid, result, gone, _, _ = self._reduction
        row = _row_axes(grid, gone)
        self._row_shape = [grid.shape[a] for a in row]
        axes = tuple(i for i, a in enumerate(row, 1) if a in gone)
        self._keywords = {**dict(attrs), "axis": axes[0] if self._kind.takes_one_axis else axes}
        self._per_row = math.prod(grid.shape[a] for a in row if a not in gone)
        self._results = np.empty(math.prod(result.shape), self._dtype)

    def add(self, index: int, block: Array) -> None:
        reference = self._reduction.op.reference
        assert reference
        results = reference(block.reshape(-1, *self._row_shape), **self._keywords).reshape(-1)
        start = self._bounds[index] // self._reduction.unit * self._per_row
        self._results[start : start + len(results)] = results

    def _flat_result(self) -> Any:
        return self._results


class _DownColumns(Accumulator):
    """NumPy adds each row to the total of those before it."""

    is_in_order = True

    def _prepare(self) -> None:
        self._turn = threading.Condition()
        self._done: float = 0
        self._total: list[Array] = []

    def add(self, index: int, block: Array) -> None:
        rows = self._terms(block).reshape(-1, self._reduction.unit)
        with self._turn:
            self._turn.wait_for(lambda: self._done >= index)
            self._total = [self._fold(np.concatenate([*self._total, rows]))[None]]
            self._done += 1
            self._turn.notify_all()

    def abandon(self) -> None:
        with self._turn:
            self._done = math.inf
            self._turn.notify_all()

    def _flat_result(self) -> Any:
        return self._scaled(self._total[0])


class _InAnyOrder(Accumulator):
    """Of a whole array, with no rounding."""

    def _prepare(self) -> None:
        self._partial = np.empty(len(self._bounds) - 1, self._dtype)

    def add(self, index: int, block: Array) -> None:
        if self._is_count or (block.dtype == bool and self._is_sum()):
            self._partial[index] = np.count_nonzero(block)  # ten times as fast as adding
        else:
            self._partial[index] = self._fold(block)

    def _is_sum(self) -> bool:
        return self._kind.combine is np.add and self._dtype.kind != "b"

    def _flat_result(self) -> Any:
        return self._scaled(self._fold(self._partial))


class _InPairs(_InAnyOrder):
    """A sum of all floats. Its blocks are the halves of halves that NumPy would add up."""

    has_own_bounds = True

    @classmethod
    def bounds(cls, reduction: BlockReduction, block_size: int) -> list[int]:
        def starts(start: int, size: int) -> Iterator[int]:
            if size <= max(block_size, _SMALLEST_HALVED):
                yield start
            else:
                half = _half(size, reduction.result)
                yield from starts(start, half)
                yield from starts(start + half, size - half)

        return [*starts(0, reduction.grid.size), reduction.grid.size]

    def _flat_result(self) -> Any:
        known = dict(zip(itertools.pairwise(self._bounds), self._partial, strict=True))

        def total(start: int, stop: int) -> Any:
            if (start, stop) in known:
                return known[start, stop]
            middle = start + _half(stop - start, self._reduction.result)
            return total(start, middle) + total(middle, stop)

        return self._scaled(total(0, self._bounds[-1]))


class _InParts(Accumulator):
    """The same, as older versions of NumPy do it."""

    has_own_bounds = True

    @classmethod
    def bounds(cls, reduction: BlockReduction, block_size: int) -> list[int]:
        return blocks.even_bounds(reduction.grid.size, _OLD_PART, block_size)

    def _prepare(self) -> None:
        self._partial = np.empty(math.ceil(self._bounds[-1] / _OLD_PART), self._dtype)

    def add(self, index: int, block: Array) -> None:
        for start in range(0, len(block), _OLD_PART):
            part = (self._bounds[index] + start) // _OLD_PART
            self._partial[part] = self._fold(block[start : start + _OLD_PART])

    def _flat_result(self) -> Any:
        return self._scaled(np.add.accumulate(self._partial)[-1])


_FLOAT_SUM = _InPairs if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else _InParts


def _half(size: int, result: Spec) -> int:
    """It is a multiple of 8 real numbers."""
    return size // 2 - size // 2 % (4 if result.dtype.kind == "c" else 8)


def _row_axes(grid: Grid, gone: Ints) -> list[int]:
    """In memory order, from the first that is reduced."""
    axes = [a for a in grid.order if grid.shape[a] != 1]
    return axes[[a in gone for a in axes].index(True) :]


def find(op: Op, attrs: Attrs, x: Spec, result: Spec, block_size: int) -> BlockReduction | None:
    """None if blocks would change how NumPy rounds, or be too large."""
    kind = op.reduction
    if kind is None or kind.skips_nans:
        return None
    given, rank, grid = dict(attrs), len(x.shape), Grid.of(x)
    axis = (given["axis"],) if isinstance(given.get("axis"), int) else given.get("axis")
    gone = tuple(range(rank) if axis is None else shapes.axis_indices(axis, rank))
    is_gone = [a in gone for a in grid.order if x.shape[a] != 1]
    if NAMED_INPUTS in given or given.get("dtype", x.dtype) != x.dtype or not any(is_gone):
        return None
    if kind.takes_one_axis and len(axis or ()) != 1:
        return None
    is_rounded = result.dtype.kind in "fc" and kind.combine not in (np.minimum, np.maximum)
    if is_rounded and x.dtype.kind not in "fc":
        # NumPy casts a buffer at a time, which shows unless the sum is exact.
        if not kind.averages or x.dtype.itemsize > 2:
            return None
        is_rounded = False
    if is_rounded and x.dtype == np.float16:  # so does a buffer's worth added up in float32
        return None

    def reduction(accumulator: type[Accumulator], row: list[int]) -> BlockReduction | None:
        unit = math.prod(x.shape[a] for a in row)
        is_too_long = unit > _MAX_BLOCKS_IN_A_ROW * block_size
        return (
            None
            if is_too_long
            else BlockReduction(op, attrs, grid, result, gone, accumulator, unit)
        )

    if not is_gone[0]:
        return reduction(_OfRows, _row_axes(grid, gone))
    if kind.combine is None or is_gone != sorted(is_gone, reverse=True):
        return None
    if not all(is_gone):
        return reduction(_DownColumns, [a for a in range(rank) if a not in gone])
    if not is_rounded:
        return reduction(_InAnyOrder, [])
    return None if kind.combine is np.multiply else reduction(_FLOAT_SUM, [])
