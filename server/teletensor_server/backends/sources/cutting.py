"""Chooses the blocks in which a whole source is read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources.source import Grain, Ranges, Source

Chunks: TypeAlias = tuple[Ints, ...]  # the blocks' lengths along each axis

# The server and the scheduler hold each task in memory, some kilobytes for each chunk.
MAX_CHUNKS = 100_000
_MANY_CHUNKS = 4096  # beyond these, larger ones are quicker
_HALOS = 4  # a block that is so many halos long wastes a fifth of its reading
_ROWS = 32  # so that a block's sum along the first axis is much smaller than the block


def check_count(count: int, most: int = MAX_CHUNKS) -> None:
    if count > most:
        raise OutOfMemoryError(
            f"it would take {count:,} chunks, and an op has at most {most:,}, whose size "
            "follows from --memory-limit, or on a cluster from --cluster-chunk-size"
        )


def evenly(total: int, length: int) -> Ints:
    count, rest = divmod(total, length)
    return (length,) * count + (rest,) * bool(rest or not total)


def spans(lengths: Ints) -> list[range]:
    ends = itertools.accumulate(lengths, initial=0)
    return list(itertools.starmap(range, itertools.pairwise(ends)))


def blocks(chunks: Chunks) -> Iterator[tuple[Ints, Ranges]]:
    """Each block's index and its elements' places, in row-major order."""
    return zip(np.ndindex(*map(len, chunks)), itertools.product(*map(spans, chunks)), strict=True)


def runs(shape: Ints, size: int) -> Iterator[Ranges]:
    """Blocks of up to so many elements that follow one another in row-major order."""
    if not shape:
        yield ()
        return
    step = max(size // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for rest in runs(shape[1:], size):
            yield range(start, min(start + step, shape[0])), *rest


def block_shape(source: Source, chunk_bytes: int, most_bytes: int) -> Ints:
    """Cuts the outermost axis first. A block grows up to `most_bytes` to keep the grains."""
    lengths = [max(n, 1) for n in source.shape]
    weight = max(source.weight, source.dtype.itemsize)

    def shrink(floors: Sequence[int], nbytes: int) -> None:
        for axis, floor in enumerate(floors):
            fitting = int(nbytes / weight) // (math.prod(lengths) // lengths[axis])
            if fitting < lengths[axis]:
                lengths[axis] = min(max(fitting // floor, 1) * floor, lengths[axis])

    least = [_HALOS * x.halo for x in source.grains]
    if least and not source.is_on_cluster:
        least[0] = max(least[0], _ROWS)
    shrink(
        [x.unit * (n // x.unit or 1) for x, n in zip(source.grains, least, strict=True)],
        chunk_bytes,
    )
    shrink([x.unit for x in source.grains], most_bytes)
    while math.prod(lengths) * weight > most_bytes and max(lengths, default=1) > 1:
        lengths[lengths.index(max(lengths))] = -(-max(lengths) // 2)
    return tuple(lengths)


def choose(source: Source, chunk_bytes: int, most_bytes: int, most: int = MAX_CHUNKS) -> Chunks:
    for nbytes in (chunk_bytes, most_bytes):
        lengths = block_shape(source, nbytes, most_bytes)
        if (count := count_of(source.shape, lengths)) <= _MANY_CHUNKS:
            break
    check_count(count, most)
    return tuple(map(_along_seams, source.shape, lengths, source.grains))


def count_of(shape: Ints, lengths: Sequence[int]) -> int:
    return math.prod(-(-n // length) for n, length in zip(shape, lengths, strict=True))


def in_multiples(source: Source, unit: Ints, chunk_bytes: int, most_bytes: int) -> Chunks:
    """So that no two blocks share one of a file's chunks."""
    best = block_shape(source, chunk_bytes, most_bytes)
    lengths = [
        n if length == n else max(length // step, 1) * step
        for n, length, step in zip(source.shape, best, unit, strict=True)
    ]
    check_count(count_of(source.shape, lengths))
    return tuple(map(evenly, source.shape, lengths))


def _along_seams(total: int, length: int, grain: Grain) -> Ints:
    lengths: list[int] = []
    for start, stop in itertools.pairwise([0, *grain.seams, total]):
        if lengths and lengths[-1] + stop - start <= length:
            lengths[-1] += stop - start
        else:
            lengths += evenly(stop - start, length)
    return tuple(lengths)
