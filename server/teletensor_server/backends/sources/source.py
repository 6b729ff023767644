"""What a source is, and how a part of one is read."""

import abc
import collections
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job

Ranges: TypeAlias = tuple[range, ...]  # one for each axis: ascending, and not empty
Need: TypeAlias = tuple["Source", Ranges]

_RUN_BYTES = 64 << 10  # what a read from a file is worth


class Grain(NamedTuple):
    """Where an axis is best cut."""

    unit: int = 1  # what is decoded whole, or read at once
    seams: Ints = ()  # where a file or a block ends, and the units start again
    halo: int = 0  # how much more than a part has to be read for it


class Reading(NamedTuple):
    job: Job
    given: Mapping[Any, Array] = {}  # a task's inputs, for the leaves that are on a cluster


class Plan(NamedTuple):
    needs: Sequence[Need]
    # Takes the needed parts, which are read as it asks for them. It writes into none of them.
    build: Callable[[Iterator[Array], Reading], Array]


class Source(abc.ABC):
    """Its elements never change."""

    is_view = False  # its parts take no memory of their own
    is_in_memory = False
    is_lean = False  # a part is a new array, and takes little more memory than that
    cost = 1  # of a part, roughly: 0 if it only rearranges

    def __init__(
        self, shape: Ints, dtype: DType, grains: Sequence[Grain], inputs: Sequence["Source"] = ()
    ) -> None:
        self.shape, self.dtype, self.grains = tuple(shape), dtype, tuple(grains)
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * dtype.itemsize
        self.depth: int = 1 + max((x.depth for x in inputs), default=0)
        # The bytes that the widest step of a reading takes, for each element.
        self.weight: float = max((x.weight for x in inputs), default=dtype.itemsize)
        # Whether it needs no memory and no arithmetic, so that storing it would gain nothing.
        self.is_stored: bool = all(x.is_stored for x in inputs)
        self.file: str = next((x.file for x in inputs if x.file), "")  # one, as errors name it
        self.is_on_cluster: bool = any(x.is_on_cluster for x in inputs)

    @property
    def whole(self) -> Ranges:
        return tuple(map(range, self.shape))

    @abc.abstractmethod
    def plan(self, ranges: Ranges) -> Plan: ...


def shape_of(ranges: Sequence[range]) -> Ints:
    return tuple(map(len, ranges))


def only_part(parts: Iterator[Array], reading: Reading) -> Array:
    return next(parts)


def plain_grains(shape: Ints, itemsize: int, *, is_column_major: bool = False) -> list[Grain]:
    """Of elements that lie one after another."""
    grains, count = [], _RUN_BYTES // itemsize
    for n in shape if is_column_major else reversed(shape):
        grains.append(Grain(max(min(count, n), 1)))
        count //= max(n, 1)
    return grains if is_column_major else grains[::-1]


class _Route:
    """All that one part needs. What is needed twice is read once."""

    def __init__(self, source: Source, ranges: Ranges) -> None:
        self.ranges, self._root = ranges, (source, ranges)
        self.plans: dict[Need, Plan] = {}
        self._uses: collections.Counter[Need] = collections.Counter()
        self._kept: dict[Need, Array] = {}
        pending = [self._root]
        while pending:
            self._uses[need := pending.pop()] += 1
            if need not in self.plans:
                self.plans[need] = need[0].plan(need[1])
                pending += self.plans[need].needs
        made = (x for x in self.plans if not x[0].is_view)
        self.peak = max((math.prod(shape_of(x[1])) * x[0].dtype.itemsize for x in made), default=0)

    def read(self, reading: Reading, need: Need | None = None) -> Array:
        need = need or self._root
        if need not in self._kept:
            stop_if_cancelled(reading.job)
            needs, build = self.plans[need]
            self._kept[need] = build((self.read(reading, x) for x in needs), reading)
        self._uses[need] -= 1
        return self._kept[need] if self._uses[need] else self._kept.pop(need)


def _routes(source: Source, route: _Route, most_bytes: int) -> Iterator[_Route]:
    """Halves a part for as long as one of its steps is too large, and that helps."""
    ranges = route.ranges
    for axis, whole in enumerate(ranges if route.peak > most_bytes else ()):
        if len(whole) > 1:
            halves = [
                _Route(source, (*ranges[:axis], half, *ranges[axis + 1 :]))
                for half in (whole[: len(whole) // 2], whole[len(whole) // 2 :])
            ]
            if min(x.peak for x in halves) < 0.8 * route.peak:
                for half in halves:
                    yield from _routes(source, half, most_bytes)
                return
    yield route


def steps(source: Source, ranges: Ranges, most_bytes: int) -> list[Need]:
    """All the parts that `read` would read."""
    routes = _routes(source, _Route(source, ranges), most_bytes)
    return list(dict.fromkeys(need for route in routes for need in route.plans))


def read(source: Source, ranges: Ranges, most_bytes: int, reading: Reading) -> Array:
    """No step takes over `most_bytes`, if that can be. The result is not to be written into."""
    result = None
    for route in _routes(source, _Route(source, ranges), most_bytes):
        if route.ranges == ranges:
            return route.read(reading)
        result = np.empty(shape_of(ranges), source.dtype) if result is None else result
        result[tuple(map(place_in, ranges, route.ranges))] = route.read(reading)
    assert result is not None
    return result


def place_in(whole: range, part: range) -> slice:
    """The positions of some of a range's numbers."""
    step = part.step // whole.step if len(part) > 1 else 1
    return slice(whole.index(part[0]), whole.index(part[-1]) + 1, step)


def as_range(place: slice) -> range:
    return range(place.start, place.stop, place.step)


def common(a: range, b: range) -> range:
    """The numbers that are in both."""
    divisor = math.gcd(a.step, b.step)
    turns, rest = divmod(b.start - a.start, divisor)
    if rest:
        return range(0)
    period = b.step // divisor
    first, step = a.start + turns * pow(a.step // divisor, -1, period) * a.step, a.step * period
    start = max(a.start, b.start)
    return range(start + (first - start) % step, min(a.stop, b.stop), step)
