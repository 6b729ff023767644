"""Shares the blocks of a pack's op among threads, if it is elementwise or has a `reach`."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import dtypes, layout, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy import stoppable
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded.team import DeclinedError, Team, places, require
from teletensor_server.packs import blocks
from teletensor_server.packs.blocks import Stage
from teletensor_server.packs.registry import INSTALLED
from teletensor_server.runtime import jobs

_BLOCKS_PER_PIECE = 4  # of fusion's, since a call of a pack's function costs more than a ufunc's
_SCRATCH_BYTES = 48  # for each element of a block: a few temporaries


class _Cut(NamedTuple):
    stage: Stage
    chunks: tuple[Ints, ...]


@dataclasses.dataclass
class Work:
    cuts: list[_Cut]
    arrays: list[Array]
    order: Ints | None  # of the results' axes in memory
    can_be_stopped: bool  # between blocks, so that it needs no process of its own

    def run(self, team: Team) -> tuple[Array, ...]:
        """It declines on an error, since a block's could name another culprit than the whole's."""
        arrays, is_own = self.arrays, False
        try:
            for cut in self.cuts:
                arrays, is_own = _run_stage(team, cut, arrays, self.order, is_own), True
        except CancelledError:
            raise
        except Exception:
            raise DeclinedError from None
        return tuple(arrays)

    def in_child(self, options: Options, whole: Callable[[], Any]) -> Any:
        """Its memory is measured from outside."""
        try:
            return self.run(Team(jobs.unlimited(), options, options.threads * options.min_size))
        except DeclinedError:
            pass
        return whole()


def plan(name: str, bound: inspect.BoundArguments, options: Options) -> Work | None:
    op = INSTALLED.find(name)
    arrays = [bound.arguments[x] for x in blocks.cut_parameters(op, bound.arguments)]
    if not (options.is_on and arrays) or max(x.size for x in arrays) < options.medium_size:
        return None
    first, kinds = max(arrays, key=np.size), [x.dtype for x in arrays]
    is_dense = op.is_elementwise and all(x.ndim <= first.ndim for x in arrays) and not op.rule
    order = layout.copy_order(first.shape, first.strides) if is_dense else None
    for stages in blocks.plans(name, bound):
        cuts = [_Cut(x, x.chunks(_block_size(x, kinds, options), order)) for x in stages]
        if all(max(map(len, x.chunks)) > 1 for x in cuts):
            longest = max(x.seconds(x.largest(chunks), kinds) for x, chunks in cuts)
            can_be_stopped = longest < stoppable.LONG_SECONDS
            if can_be_stopped or options.threads > 1:
                return Work(cuts, arrays, order, can_be_stopped)
    return None


def _block_size(stage: Stage, kinds: list[Any], options: Options) -> int:
    size, seconds = _BLOCKS_PER_PIECE * options.block_size, stage.seconds(stage.shape, kinds)
    if 0 < seconds < math.inf:
        size = min(size, int(math.prod(stage.shape) * stoppable.NOTICEABLE_SECONDS / seconds))
    # In a smaller block the margins would be most of the work.
    return max(size, math.prod(10 * x.depth + 1 for x in stage.reach if x))


def _run_stage(
    team: Team, cut: _Cut, arrays: list[Array], order: Ints | None, is_own: bool
) -> list[Array]:
    stage, chunks = cut
    counts, spans = tuple(map(len, chunks)), list(map(places, chunks))
    depths = stage.depths(counts)
    wraps = [bool(x and x.wraps) for x in stage.reach]

    def place(at: Ints) -> tuple[slice, ...]:
        return tuple(parts[i] for parts, i in zip(spans, at, strict=True))

    def compute(at: Ints) -> list[Array]:
        given = [_with_margins(x, place(at), depths, wraps) for x in arrays]
        return stage.run(given, stage.kept(at, counts))

    def store(at: Ints, parts: list[Array]) -> None:
        for result, part in zip(results, parts, strict=True):
            require(part.dtype == result.dtype)
            result[place(at)] = part

    first, *rest = np.ndindex(*counts)
    with team.fork() as scratch:
        scratch.reserve(team.threads * math.prod(stage.largest(chunks)) * _SCRATCH_BYTES)
        [parts] = team.map(compute, [first])  # which gives the dtypes
        if is_own and not any(depths) and [x.dtype for x in parts] == [x.dtype for x in arrays]:
            results = arrays  # no block looks at another's elements
        else:
            kinds = [dtypes.canonical(x.dtype) for x in parts]
            results = [team.empty(specs.dense(stage.shape, x, order)) for x in kinds]
        store(first, parts)
        team.map(lambda at: store(at, compute(at)), rest)
    return results


def _with_margins(
    x: Array, place: tuple[slice, ...], depths: list[int], wraps: list[bool]
) -> Array:
    """x may be broadcast, where there are no margins."""
    index, beyond = [], {}
    for axis, n in enumerate(x.shape, -x.ndim):
        start, stop = place[axis].start - depths[axis], place[axis].stop + depths[axis]
        if wraps[axis] and (start < 0 or stop > n):
            beyond[axis] = np.arange(start, stop) % n
        index.append(slice(None) if n == 1 or axis in beyond else slice(max(start, 0), stop))
    block = x[tuple(index)]
    if beyond:  # all at once, or a first step would copy the other axes whole
        picks = (beyond.get(axis, range(n)) for axis, n in enumerate(block.shape, -x.ndim))
        block = block[np.ix_(*picks)]
    return block
