"""Cuts long reads and writes into blocks, between which a job can be cancelled."""

import itertools
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.runtime import memory
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats.stored import Ranges

BLOCK_BYTES = 4 << 20
BYTES_FOR_METADATA = 40  # for each of its bytes, once it has been parsed
_MAX_CHUNKS_IN_BLOCK = 64  # libraries keep kilobytes of state for each

Slices: TypeAlias = tuple[slice, ...]


def reserving(job: Job, nbytes: int) -> AbstractContextManager[None]:
    """Counts memory that a library is about to use."""
    return memory.reserving(job.account, nbytes)


def block_shape(shape: Ints, itemsize: int, chunk: Ints | None = None) -> Ints:
    """Whole chunks that add up to about a block, longest in the last axes."""
    unit = chunk or (1,) * len(shape)
    count = max(BLOCK_BYTES // (itemsize * math.prod(unit)), 1)
    if chunk:
        count = min(count, _MAX_CHUNKS_IN_BLOCK)
    lengths = []
    for n, step in zip(reversed(shape), reversed(unit), strict=True):
        repeats = max(min(-(-n // step), count), 1)
        lengths.append(repeats * step)
        count //= repeats
    return tuple(reversed(lengths))


def tiles(ranges: Ranges, tile: Ints, job: Job) -> Iterator[tuple[Slices, Slices]]:
    """For each tile that has some of the ranges' elements: their place there, and in the result."""
    for pieces in itertools.product(*map(_cut, ranges, tile)):
        stop_if_cancelled(job)
        yield tuple(source for source, _ in pieces), tuple(target for _, target in pieces)


def _cut(picked: range, length: int) -> Iterator[tuple[slice, slice]]:
    done = 0
    while done < len(picked):
        start = picked[done]
        source, target = overlap(picked, start, (start // length + 1) * length)
        yield source, target
        done = target.stop


def overlap(picked: range, start: int, stop: int) -> tuple[slice, slice]:
    """The picked indices from `start` to `stop`, and their positions among all that are picked."""
    first, last = (
        len(range(picked.start, min(n, picked.stop), picked.step)) for n in (start, stop)
    )
    part = picked[first:last]
    return slice(part.start, part[-1] + 1 if part else part.start, part.step), slice(first, last)


def block_bytes(array: Array, chunk: Ints | None = None) -> int:
    return math.prod(block_shape(array.shape, array.itemsize, chunk)) * array.itemsize


def split(array: Array, job: Job, chunk: Ints | None = None) -> Iterator[tuple[Slices, Array]]:
    """The array's blocks and their places. Without a chunk, they come in row-major order."""
    tile = block_shape(array.shape, array.itemsize, chunk)
    for place, _ in tiles(tuple(map(range, array.shape)), tile, job):
        yield place, array[place] if place else array
