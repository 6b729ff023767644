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
_LEAST_SAMPLE_SIZE = 1 << 10
_SAMPLED = 128  # between those, one element in so many
_MOST_RUNS_TO_MERGE = 16
_COMMON = 8  # a value is, if one element in so many has it


class _Part(NamedTuple):
    span: slice
    threads: int  # its share
    sample: Array  # sorted


def sample_of(x: Array) -> Array:
    """In their order, from places with no period that the data could share."""
    count = min(_SAMPLE_SIZE, max(len(x) // _SAMPLED, min(len(x), _LEAST_SAMPLE_SIZE)))
    steps = np.arange(count)
    jitter = steps * ((5**0.5 - 1) / 2) % 1
    return x[np.minimum(((steps + jitter) * (len(x) / count)).astype(np.intp), len(x) - 1)]


def has_common_value(sorted_sample: Array) -> bool:
    """NumPy's vector code is then slow to partition the values, and quick to sort them."""
    gap = len(sorted_sample) // _COMMON + 1
    return bool((sorted_sample[gap:] == sorted_sample[:-gap]).any())


def has_few_runs(x: Array) -> bool:
    """Whether it seems to be mostly in order, which NumPy's own kernels are quick to finish."""
    sample = sample_of(x)
    rises, falls = sample[:-1] < sample[1:], sample[:-1] > sample[1:]
    return bool(min(np.count_nonzero(rises), np.count_nonzero(falls)) < _MOST_RUNS_TO_MERGE)


def sort(team: Team, x: Array) -> None:
    team.map(lambda part: x[part.span].sort(), _split_up(team, x, None))


def select(team: Team, x: Array, ranks: Sequence[int]) -> None:
    """As `x.partition(ranks)`, for ranks that rise."""

    def finish(part: _Part) -> None:
        if has_common_value(part.sample):
            x[part.span].sort()
        else:
            _pick(x, part.span, ranks)

    team.map(finish, _split_up(team, x, ranks))


def _pick(x: Array, span: slice, ranks: Sequence[int]) -> None:
    """One rank at a time, since only then does NumPy use its vector code."""
    if wanted := _within(ranks, span):
        rank = wanted[len(wanted) // 2]
        x[span].partition(rank - span.start)
        _pick(x, slice(span.start, rank), wanted)
        _pick(x, slice(rank + 1, span.stop), wanted)


def reverse(team: Team, x: Array) -> None:
    backwards, pieces = x[::-1], team.pieces(len(x) // 2, 2 * x.itemsize)
    team.map(_swap, [(x[piece], backwards[piece]) for piece in pieces])


def _within(ranks: Sequence[int], part: slice) -> Sequence[int]:
    return ranks[bisect.bisect_left(ranks, part.start) : bisect.bisect_left(ranks, part.stop)]


def _split_up(team: Team, x: Array, ranks: Sequence[int] | None) -> list[_Part]:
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
                done.append(part)
        middles = _split(team, x, splits, step)
        parts = []
        for ((span, threads, sample), at), middle in zip(splits, middles, strict=True):
            below = min(max(round(threads * at / len(sample)), 1), threads - 1)
            parts.append(_Part(slice(span.start, middle), below, sample[:at]))
            parts.append(_Part(slice(middle, span.stop), threads - below, sample[at:]))
    return sorted(done, key=lambda part: part.span.start - part.span.stop)


def _pivot_position(part: _Part) -> int:
    """In its sample, where a new value begins. It is 0 if the part is to stay whole."""
    _, threads, sample = part
    if threads < 2 or not len(sample):
        return 0
    ideal = len(sample) * (threads // 2) // threads
    ends = [int(sample.searchsorted(sample[ideal], side)) for side in ("left", "right")]
    inside = [at for at in ends if 0 < at < len(sample)]
    return min(inside, key=lambda at: abs(at - ideal), default=0)


def _split(team: Team, x: Array, splits: list[tuple[_Part, int]], step: int) -> list[int]:
    """Moves what is below its pivot to the front of each part, and says where that ends."""
    pieces = [cut(part.span.start, part.span.stop, step) for part, _ in splits]
    tasks = []
    for some, (part, at) in zip(pieces, splits, strict=True):
        pivot, sorts = part.sample[at], has_common_value(part.sample)
        tasks += [(x[piece], pivot, sorts) for piece in some]
    counts, middles = iter(team.map(_partition, tasks)), []
    swaps: list[tuple[Array, Array]] = []
    for some, (part, _) in zip(pieces, splits, strict=True):
        turns = [(p.start, p.start + next(counts), p.stop) for p in some]
        middle = part.span.start + sum(turn - start for start, turn, _ in turns)
        highs = [range(turn, min(stop, middle)) for _, turn, stop in turns]
        lows = [range(max(start, middle), turn) for start, turn, _ in turns]
        swaps += [(x[high], x[low]) for high, low in _paired(highs, lows)]
        middles.append(middle)
    team.map(_swap, swaps)
    return middles


def _partition(task: tuple[Array, Array, bool]) -> int:
    piece, pivot, sorts = task
    count = int(np.count_nonzero(piece < pivot))
    if 0 < count < len(piece):
        piece.sort() if sorts else piece.partition(count)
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
