"""Copies, which may transpose, and joins."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.threaded.slices import along
from teletensor_server.backends.on_numpy.threaded.table import Call, first_result, kernel, weighted
from teletensor_server.backends.on_numpy.threaded.team import Team, places, require

_Pair: TypeAlias = tuple[Array, Array]

_COPIED = weighted(first_result, 1 / 4)


@kernel("copy", _COPIED)
def _copy(call: Call, x: Array, *, order: Ints | None = None) -> list[Any]:
    result = call.team.empty(call.outputs[0])
    assign(call.team, [(result, x)])
    return [result]


@kernel("concat stack", _COPIED)
def _join(call: Call, *arrays: Array, axis: int = 0) -> list[Any]:
    team = call.team
    require(np.prod(call.outputs[0].shape) >= len(arrays) * team.block_size)
    if call.op.name == "stack":
        arrays = tuple(np.expand_dims(x, axis) for x in arrays)
    result = team.empty(call.outputs[0])
    axis %= result.ndim
    parts = places(x.shape[axis] for x in arrays)
    assign(team, [(along(result, axis, part), x) for part, x in zip(parts, arrays, strict=True)])
    return [result]


def flattened(team: Team, x: Array) -> Array:
    """In row-major order, and a view if it can be."""
    if x.flags.c_contiguous:
        return x.reshape(-1)
    return flat_copy(team, x)


def flat_copy(team: Team, x: Array) -> Array:
    flat = team.vector(x.size, x.dtype)
    assign(team, [(flat.reshape(x.shape), x)])
    return flat


def unordered(team: Team, x: Array) -> Array:
    """Its elements in whichever order spares a copy."""
    return flattened(team, x.transpose(layout.copy_order(x.shape, x.strides)))


def assign(team: Team, pairs: Sequence[_Pair]) -> None:
    """Copies the second array of each pair into the first, which has its shape."""

    def copy_in_tiles(pair: _Pair) -> None:
        for target, source in _tiles(pair, team.block_size):
            target[...] = source

    most = team.stretch_size(sum(x.size for _, x in pairs))
    team.map(copy_in_tiles, [part for pair in pairs for part in _stretches(pair, most)])


def _stretches(pair: _Pair, most: int) -> Iterator[_Pair]:
    """Of the target's memory: threads that both touch a new huge page wait for each other."""
    if pair[0].size <= most:
        yield pair
        return
    for half in _halves(pair, _by_stride(pair[0])[-1]):
        yield from _stretches(half, most)


def _tiles(pair: _Pair, most: int) -> Iterator[_Pair]:
    """A transposing copy goes by tiles, so that it reads each line into the cache only once."""
    target, source = pair
    if target.size <= most or _by_stride(target)[0] == _by_stride(source)[0]:
        yield pair
        return
    for half in _halves(pair, target.shape.index(max(target.shape))):
        yield from _tiles(half, most)


def _by_stride(x: Array) -> list[int]:
    """Its axes from the innermost out, but for those of length 1."""
    return sorted((a for a in range(x.ndim) if x.shape[a] > 1), key=lambda a: abs(x.strides[a]))


def _halves(pair: _Pair, axis: int) -> Iterator[_Pair]:
    middle = pair[0].shape[axis] // 2
    for part in slice(middle), slice(middle, None):
        yield along(pair[0], axis, part), along(pair[1], axis, part)
