"""Sorts many integers, or selects from them, in place and with no step that only one thread does.

The vector is split round a pivot, and so are its parts, until each thread has one. For a split, the
threads partition pieces of it, and then swap what lies on the wrong side of the whole's boundary.
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.threaded.team import Team, cut

_SAMPLE_SIZE = 1 << 15  # a pivot's rank is then right to about 0.3% of the whole
_MOST_RUNS_TO_MERGE = 16


def sample_of(x: Array) -> Array:
    """In their order, from places with no period that the data could share."""
    count = min(_SAMPLE_SIZE, len(x) // 8 + 1)
    steps = np.arange(count)
    jitter = steps * ((5**0.5 - 1) / 2) % 1
    return x[np.minimum(((steps + jitter) * (len(x) / count)).astype(np.intp), len(x) - 1)]


def has_few_runs(x: Array) -> bool:
    """Whether it seems to be mostly in order, which NumPy's stable sort is quick to finish."""
    sample = sample_of(x)
    rises, falls = sample[:-1] < sample[1:], sample[:-1] > sample[1:]
    return bool(min(np.count_nonzero(rises), np.count_nonzero(falls)) < _MOST_RUNS_TO_MERGE)


def sort(team: Team, x: Array) -> None:
    parts = _split_up(team, x, None)
    team.map(lambda part: x[part].sort(), parts)


def select(team: Team, x: Array, ranks: Sequence[int]) -> None:
    """As `x.partition(ranks)`, for ranks that rise."""

    def finish(part: slice) -> None:
        wanted = _within(ranks, part)
        if wanted:  # one at a time, since only then does NumPy use its vector code
            rank = wanted[len(wanted) // 2]
            x[part].partition(rank - part.start)
            finish(slice(part.start, rank))
            finish(slice(rank + 1, part.stop))

    team.map(finish, _split_up(team, x, ranks))


def reverse(team: Team, x: Array) -> None:
    backwards, pieces = x[::-1], team.pieces(len(x) // 2, 2 * x.itemsize)
    team.map(_swap, [(x[piece], backwards[piece]) for piece in pieces])


def _within(ranks: Sequence[int], part: slice) -> Sequence[int]:
    return ranks[bisect.bisect_left(ranks, part.start) : bisect.bisect_left(ranks, part.stop)]


class _Part(NamedTuple):
    span: slice
    threads: int  # its share
    sample: Array  # sorted


def _split_up(team: Team, x: Array, ranks: Sequence[int] | None) -> list[slice]:
    """Gives parts, largest first, that each hold the values which sorting would put there."""
    sample = np.sort(sample_of(x))
    step = team.piece_size(len(x))
    team.reserve(min(step * team.threads, len(x)) * x.itemsize)
    parts, done = [_Part(slice(0, len(x)), team.threads, sample)], []
    while parts:
        splits = []
        for part in parts:
            is_wanted = ranks is None or _within(ranks, part.span)
            if is_wanted and (at := _pivot_position(part)):
                splits.append((part, at))
            elif is_wanted:
                done.append(part.span)
        middles = _split(team, x, [(part.span, part.sample[at]) for part, at in splits], step)
        parts = []
        for ((span, threads, sample), at), middle in zip(splits, middles, strict=True):
            below = min(max(round(threads * at / len(sample)), 1), threads - 1)
            parts.append(_Part(slice(span.start, middle), below, sample[:at]))
            parts.append(_Part(slice(middle, span.stop), threads - below, sample[at:]))
    return sorted(done, key=lambda span: span.start - span.stop)


def _pivot_position(part: _Part) -> int:
    """In its sample, where a new value begins. It is 0 if the part is to stay whole."""
    _, threads, sample = part
    if threads < 2 or not len(sample):
        return 0
    ideal = len(sample) * (threads // 2) // threads
    ends = [int(sample.searchsorted(sample[ideal], side)) for side in ("left", "right")]
    inside = [at for at in ends if 0 < at < len(sample)]
    return min(inside, key=lambda at: abs(at - ideal), default=0)


def _split(team: Team, x: Array, splits: list[tuple[slice, Array]], step: int) -> list[int]:
    """Moves what is below its pivot to the front of each span, and says where that ends."""
    pieces = [cut(span.start, span.stop, step) for span, _ in splits]
    tasks = [(x[p], pivot) for some, (_, pivot) in zip(pieces, splits, strict=True) for p in some]
    counts, middles = iter(team.map(_partition, tasks)), []
    swaps: list[tuple[Array, Array]] = []
    for some, (span, _) in zip(pieces, splits, strict=True):
        turns = [(p.start, p.start + next(counts), p.stop) for p in some]
        middle = span.start + sum(turn - start for start, turn, _ in turns)
        highs = [range(turn, min(stop, middle)) for _, turn, stop in turns]
        lows = [range(max(start, middle), turn) for start, turn, _ in turns]
        swaps += [(x[high], x[low]) for high, low in _paired(highs, lows)]
        middles.append(middle)
    team.map(_swap, swaps)
    return middles


def _partition(task: tuple[Array, Array]) -> int:
    piece, pivot = task
    count = int(np.count_nonzero(piece < pivot))
    if 0 < count < len(piece):
        piece.partition(count)
    return count


def _paired(firsts: list[range], seconds: list[range]) -> Iterator[tuple[slice, slice]]:
    """Cuts two lists of ranges, as long as each other in all, into pairs of one length."""
    others, other = filter(None, seconds), range(0)
    for one in firsts:
        while one:
            other = other or next(others)
            n = min(len(one), len(other))
            yield slice(one.start, one.start + n), slice(other.start, other.start + n)
            one, other = one[n:], other[n:]


def _swap(pair: tuple[Array, Array]) -> None:
    one, other = pair
    one[...], other[...] = other, one.copy()
