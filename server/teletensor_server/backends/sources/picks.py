"""Reads and writes at points: an array of indices for each of a source's first axes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources.source import (
    Grain,
    Plan,
    Ranges,
    Reading,
    Source,
    only_part,
    shape_of,
)

_CELL_BYTES = 1 << 20  # points that are this near are read together, with what lies between


class Picked(Source):
    """The points are its first axis. `indices` are vectors of one length, and in bounds."""

    def __init__(self, base: Source, indices: Sequence[Array]) -> None:
        count, grain = len(indices[0]), Grain()
        if len(indices) == 1:
            jumps = np.flatnonzero(abs(np.diff(indices[0])) > 1) + 1
            seams = tuple(jumps.tolist()) if len(jumps) < min(count // 4, 10_000) else ()
            grain = base.grains[0]._replace(unit=min(base.grains[0].unit, count), seams=seams)
        rest = slice(len(indices), None)
        super().__init__(
            (count, *base.shape[rest]), base.dtype, [grain, *base.grains[rest]], [base]
        )
        self._base, self._indices = base, indices
        self.is_stored = False

    def plan(self, ranges: Ranges) -> Plan:
        [part], rest = slices_of(ranges[:1]), ranges[1:]
        points = [x[part] for x in self._indices]
        groups = self._groups(points, math.prod(shape_of(rest)) * self._base.weight)
        boxes = [
            [range(int(x[own].min()), int(x[own].max()) + 1) for x in points] for own in groups
        ]

        def build(parts: Iterator[Array], _: Reading) -> Array:
            result = np.empty(shape_of(ranges), self.dtype)
            for own, box in zip(groups, boxes, strict=True):
                within = tuple(x[own] - y.start for x, y in zip(points, box, strict=True))
                if len(groups) == 1:
                    return _taken(next(parts), within)
                result[own] = _taken(next(parts), within)
            return result

        return Plan([(self._base, (*box, *rest)) for box in boxes], build)

    def _groups(self, points: Sequence[Array], nbytes: float) -> Sequence[Array | slice]:
        """Of the points' positions. `nbytes` are read for each point."""
        if self._base.is_in_memory:
            return [slice(None)]
        units = [x.unit for x in self._base.grains[: len(points)]]
        spare, cells = int(_CELL_BYTES / nbytes) // math.prod(units), np.zeros(len(points[0]), int)
        for x, n, unit in reversed(list(zip(points, self._base.shape, units, strict=False))):
            length = unit * min(max(spare, 1), -(-n // unit))
            cells, spare = cells * -(-n // length) + x // length, spare * unit // length
        order = np.argsort(points[0] if len(points) == 1 else cells, kind="stable")
        is_break = np.diff(cells[order]) != 0
        if len(points) == 1:  # neighbours stay together, wherever the file's chunks begin
            is_break &= np.diff(points[0][order]) > 1
        return np.split(order, np.flatnonzero(is_break) + 1) if is_break.any() else [slice(None)]


def points_at(x: Source, indices: Sequence[Array]) -> tuple[Source, Ints]:
    """`x[indices]` as a vector, and the shape that it is to have."""
    indices = np.broadcast_arrays(*indices)
    return Picked(x, [index.ravel() for index in indices]), indices[0].shape


def _taken(x: Array, points: tuple[Array, ...]) -> Array:
    is_all = len(points) == 1 and len(points[0]) == len(x) and (np.diff(points[0]) == 1).all()
    return x if is_all else x[points]


class Scattered(Source):
    """The base, with `values` at the points, which are their first axis. The last write wins."""

    def __init__(self, base: Source, indices: Sequence[Array], values: Source) -> None:
        super().__init__(base.shape, base.dtype, base.grains, [base, values])
        self._base, self._indices, self._values = base, indices, values
        self.is_stored = False

    def plan(self, ranges: Ranges) -> Plan:
        pairs = list(zip(self._indices, ranges, strict=False))
        tests = [(x >= y.start) & (x < y.stop) & ((x - y.start) % y.step == 0) for x, y in pairs]
        inside = np.flatnonzero(np.logical_and.reduce(tests))
        if not len(inside):
            return Plan([(self._base, ranges)], only_part)

        def build(parts: Iterator[Array], _: Reading) -> Array:
            result = np.array(next(parts))
            result[tuple((x[inside] - y.start) // y.step for x, y in pairs)] = next(parts)
            return result

        values = Picked(self._values, [inside]), (range(len(inside)), *ranges[len(pairs) :])
        return Plan([(self._base, ranges), values], build)
