"""Cuts arrays of one shape into blocks: ranges of their elements, counted in memory order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec

# With blocks that are multiples of this, the same elements fall into a vector loop's remainder.
_VECTOR_SIZE = 64


class Grid(NamedTuple):
    """A shape, and the order of its axes in memory."""

    shape: Ints
    order: Ints  # from the slowest to the fastest, after those of length 1

    @classmethod
    def of(cls, spec: Spec) -> "Grid":
        return cls(spec.shape, tuple(sorted(spec.order or (), key=lambda a: spec.shape[a] != 1)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def arrange(self, flat: Array) -> Array:
        ordered = flat.reshape([self.shape[axis] for axis in self.order])
        return ordered.transpose(layout.inverse(self.order))

    def flatten(self, array: Array) -> Array | None:
        """A view, if the array has this shape and order, and no gaps."""
        if array.shape != self.shape:
            return None
        ordered = array.transpose(self.order)
        return ordered.reshape(-1) if ordered.flags.c_contiguous else None

    def align(self, arrays: Sequence[Array]) -> tuple[Ints, list[Array]]:
        """A shape of as few axes as the arrays' strides allow, and views of them that have it."""
        views = [
            (x if x.shape == self.shape else np.broadcast_to(x, self.shape)).transpose(self.order)
            for x in arrays
        ]
        shape: list[int] = []
        for position, axis in enumerate(self.order):
            if (n := self.shape[axis]) == 1:
                continue
            if shape and all(x.strides[position - 1] == n * x.strides[position] for x in views):
                shape[-1] *= n
            else:
                shape.append(n)
        return tuple(shape), [x.reshape(shape) for x in views]

    def collapse(self, arrays: Sequence[Spec]) -> tuple[Ints, list[Ints]]:
        """The same for specs, with two axes at least. It gives their strides, in bytes."""
        shape: list[int] = []
        columns: list[list[int]] = []
        for axis in self.order:
            if (n := self.shape[axis]) == 1:
                continue
            at = axis - len(self.shape)
            column = [
                x.strides[at] * x.dtype.itemsize if len(x.shape) >= -at and x.shape[at] > 1 else 0
                for x in arrays
            ]
            if shape and columns[-1] == [n * stride for stride in column]:
                n *= shape.pop()
                columns.pop()
            shape.append(n)
            columns.append(column)
        if len(shape) == 1:
            shape, columns = [1, *shape], [[0] * len(arrays), *columns]
        return tuple(shape), list(zip(*columns, strict=True))


def row_size(shape: Ints, block_size: int) -> int:
    """The size of the largest whole slices that fit into a block."""
    sizes = (math.prod(shape[axis:]) for axis in range(1, len(shape) + 1))
    return next(size for size in sizes if size <= block_size)


def even_bounds(size: int, unit: int, block_size: int) -> list[int]:
    """Where blocks of whole units begin, and the last one ends."""
    units = max(block_size // unit, 1)
    if units > _VECTOR_SIZE:
        units -= units % _VECTOR_SIZE
    return [*range(0, size, units * unit), size]


def pieces(shape: Ints, start: int, stop: int) -> Iterator[tuple[tuple[Any, ...], Ints]]:
    """The index and the shape of each of the boxes that a block consists of, in order."""
    row = math.prod(shape[1:])
    while start < stop:
        first, offset = divmod(start, row)
        if not offset and (count := (stop - start) // row):
            yield (slice(first, first + count),), (count, *shape[1:])
            start += count * row
        else:
            end = min(stop - first * row, row)
            for index, box in pieces(shape[1:], offset, end):
                yield (first, *index), box
            start += end - offset
