"""Keeps a file's decoded chunks on disk, where many blocks each want a little of them."""

import contextlib
import contextvars
import itertools
import math
import sys
import threading
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import DiskFullError, OutOfMemoryError
from teletensor_server.backends.sources import source
from teletensor_server.backends.sources.source import Ranges, Reading, Source, shape_of
from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

Decode: TypeAlias = Callable[[Ranges], Array]

_LEAST_CELL_BYTES = 16 << 10  # a smaller one is decoded sooner than it is read back


class _Cell:
    """Some chunks that follow one another along the first axis."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes, self.lock = nbytes, threading.Lock()
        self.stored: Source | None = None


class Unpacked:
    """For one computation. Beyond `room`, the cell that was used longest ago goes."""

    def __init__(self, store: Callable[[Array], Source], room: int, cell_bytes: int) -> None:
        self._store, self._room, self._cell_bytes = store, room, cell_bytes
        self._cells: dict[tuple[Source, Ranges], _Cell] = {}
        self._lock, self._room_left = threading.Lock(), room

    def read(self, x: Source, ranges: Ranges, decode: Decode, job: Job) -> Array:
        lengths = [grain.unit for grain in x.grains]
        count = max(self._cell_bytes // (math.prod(lengths) * x.dtype.itemsize), 1)
        lengths[0] = min(lengths[0] * count, x.shape[0])
        is_worth_it = _LEAST_CELL_BYTES <= math.prod(lengths) * x.dtype.itemsize <= self._room
        if not (is_worth_it and (self._cells or _is_wasteful(x, ranges))):
            return decode(ranges)
        out = np.empty(shape_of(ranges), x.dtype)
        for place in itertools.product(*map(_touched, ranges, lengths, x.shape)):
            part = tuple(map(source.common, ranges, place))
            found = self._read_cell(x, place, part, decode, job)
            out[tuple(map(source.place_in, ranges, part))] = found
        return out

    def _read_cell(self, x: Source, place: Ranges, part: Ranges, decode: Decode, job: Job) -> Array:
        nbytes = math.prod(shape_of(place)) * x.dtype.itemsize
        is_wanted = _is_wasteful(x, part) and 2 * _decoded_size(x, part) * x.dtype.itemsize > nbytes
        if (cell := self._find((x, place), nbytes, is_wanted)) is None:
            return decode(part)
        with halting.resting():
            cell.lock.acquire()
        try:
            if cell.stored is None:
                with contextlib.suppress(DiskFullError, OutOfMemoryError):
                    decoded = Value(job.account, specs.UNKNOWN, nbytes)
                    cell.stored = self._store(decode(place))
                    del decoded
        finally:
            cell.lock.release()
        if cell.stored is None:
            return decode(part)
        within = tuple(map(source.as_range, map(source.place_in, place, part)))
        return source.read(cell.stored, within, sys.maxsize, Reading(job))

    def _find(self, key: tuple[Source, Ranges], nbytes: int, is_wanted: bool) -> _Cell | None:
        with self._lock:
            if (cell := self._cells.pop(key, None)) is None:
                if not is_wanted:
                    return None
                cell, self._room_left = _Cell(nbytes), self._room_left - nbytes
                while self._room_left < 0:
                    self._room_left += self._cells.pop(next(iter(self._cells))).nbytes
            self._cells[key] = cell
            return cell

    def close(self) -> None:
        self._cells.clear()


def _touched(picked: range, length: int, total: int) -> list[range]:
    """The runs of that length in which something is picked."""
    first, last = picked[0] // length, picked[-1] // length
    numbers = range(first, last + 1) if picked.step <= length else [i // length for i in picked]
    return [range(i * length, min((i + 1) * length, total)) for i in numbers]


def _decoded_size(x: Source, ranges: Ranges) -> int:
    units = (grain.unit for grain in x.grains)
    return math.prod(sum(map(len, runs)) for runs in map(_touched, ranges, units, x.shape))


def _is_wasteful(x: Source, ranges: Ranges) -> bool:
    return _decoded_size(x, ranges) > 2 * math.prod(shape_of(ranges))


current: contextvars.ContextVar[Unpacked | None] = contextvars.ContextVar("unpacked", default=None)
