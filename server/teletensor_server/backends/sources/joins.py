"""Sources that lie side by side, or on top of another."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources import views
from teletensor_server.backends.sources.cutting import Chunks
from teletensor_server.backends.sources.source import (
    Grain,
    Need,
    Plan,
    Ranges,
    Reading,
    Source,
    as_range,
    common,
    only_part,
    place_in,
    shape_of,
)
from teletensor_server.backends.view_plans import Flip, Move, Reshape, Slice, Slide, Transpose


class Tiled(Source):
    """A grid of sources of one dtype, none of them empty."""

    cost = 0

    def __init__(self, chunks: Chunks, tiles: Mapping[Ints, Source]) -> None:
        self._starts = [[0, *itertools.accumulate(lengths)] for lengths in chunks]
        self._tiles = tiles
        model = max(tiles.values(), key=lambda x: x.size)
        grains = [self._grain(axis, grain) for axis, grain in enumerate(model.grains)]
        super().__init__(tuple(map(sum, chunks)), model.dtype, grains, list(tiles.values()))

    def _grain(self, axis: int, model: Grain) -> Grain:
        seams: list[int] = []
        for i, start in enumerate(self._starts[axis][:-1]):
            tile = self._tiles[tuple(i * (a == axis) for a in range(len(self._starts)))]
            seams += [start, *(start + x for x in tile.grains[axis].seams)]
        return model._replace(seams=tuple(seams[1:]))

    def _overlaps(self, axis: int, picked: range) -> list[tuple[int, range, slice]]:
        """Each tile's number, its part, and that part's place among those picked."""
        starts, found = self._starts[axis], []
        first, last = (bisect.bisect_right(starts, picked[end]) for end in (0, -1))
        for i in range(first - 1, last):
            if x := common(picked, range(starts[i], starts[i + 1])):
                own = range(x[0] - starts[i], x[-1] - starts[i] + 1, x.step)
                found.append((i, own, place_in(picked, x)))
        return found

    def plan(self, ranges: Ranges) -> Plan:
        found = list(itertools.product(*itertools.starmap(self._overlaps, enumerate(ranges))))
        needs = [(self._tiles[tuple(y[0] for y in x)], tuple(y[1] for y in x)) for x in found]

        def build(parts: Iterator[Array], _: Reading) -> Array:
            result = np.empty(shape_of(ranges), self.dtype)
            for x in found:
                result[tuple(y[2] for y in x)] = next(parts)
            return result

        return Plan(needs, build if len(found) > 1 else only_part)

    def pruned(self, ranges: Ranges) -> Source:
        overlaps = list(itertools.starmap(self._overlaps, enumerate(ranges)))
        places = zip(np.ndindex(*map(len, overlaps)), itertools.product(*overlaps), strict=True)
        tiles = {
            at: pruned(self._tiles[tuple(y[0] for y in x)], tuple(y[1] for y in x))
            for at, x in places
        }
        return tiled(tuple(tuple(len(y[1]) for y in x) for x in overlaps), tiles)


def tiled(chunks: Chunks, tiles: Mapping[Ints, Source]) -> Source:
    return Tiled(chunks, tiles) if len(tiles) > 1 else next(iter(tiles.values()))


def joined(parts: Sequence[Source], axis: int) -> Source:
    chunks = [(n,) for n in parts[0].shape]
    lengths: Ints = tuple(x.shape[axis] for x in parts)
    tiles = {tuple(i * (a == axis) for a in range(x.ndim)): x for i, x in enumerate(parts)}
    return tiled((*chunks[:axis], lengths, *chunks[axis + 1 :]), tiles)


class Patched(Source):
    """The base, with other elements in one slice."""

    def __init__(self, base: Source, place: Ranges, patch: Source) -> None:
        super().__init__(base.shape, base.dtype, base.grains, [base, patch])
        self.base, self._place, self._patch = base, place, patch
        self.is_stored = False

    def touches(self, ranges: Ranges) -> bool:
        return all(map(common, ranges, self._place))

    def plan(self, ranges: Ranges) -> Plan:
        shared = tuple(map(common, ranges, self._place))
        if not all(shared):
            return Plan([(self.base, ranges)], only_part)
        patch: Need = self._patch, tuple(map(as_range, map(place_in, self._place, shared)))
        if shape_of(shared) == shape_of(ranges):
            return Plan([patch], only_part)

        def build(parts: Iterator[Array], _: Reading) -> Array:
            result = np.array(next(parts))
            result[tuple(map(place_in, ranges, shared))] = next(parts)
            return result

        return Plan([(self.base, ranges), patch], build)


def pruned(x: Source, ranges: Ranges) -> Source:
    """A slice that holds on to no tile or patch outside it."""
    while isinstance(x, Patched) and not x.touches(ranges):
        x = x.base
    if isinstance(x, views.Viewed) and isinstance(x.base, Tiled | Patched):
        part = views.sliced(x, ranges)
        if isinstance(part, views.Viewed):
            base = pruned(part.base, tuple(map(views.ascending, part.picked)))
            picked = [range(len(y))[:: 1 if y.step > 0 else -1] for y in part.picked]
            return views.Viewed(base, picked, part.axes, part.shape)
    return x.pruned(ranges) if isinstance(x, Tiled) else views.sliced(x, ranges)


def written(x: Source, moves: Sequence[Move | Slide], change: Callable[[Source], Source]) -> Source:
    """x, with `change` made to what the moves lead to."""
    if not moves:
        return change(x)
    inner = functools.partial(written, views.seen(x, moves[0]), moves[1:], change)
    match moves[0]:
        case Transpose(axes):
            return views.transposed(inner(), layout.inverse(axes))
        case Reshape():
            return views.reshaped(inner(), x.shape)
        case Slice(ranges):
            return Patched(x, ranges, inner())
        case Flip() as flip:
            return views.seen(inner(), flip)
    raise DeclinedError
