"""Products of float16 matrices, by way of float32.

NumPy's own loop adds each element's terms in float32, one after another, and rounds at the end.
BLAS would add them in another order. But `einsum` adds a multiple of each of the right matrix's
rows in turn to a row of the result, which is the same order, with vectors along the row. A product
of two float16 values is exact in float32, so a fused multiply-add changes nothing either.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.threaded.slices import along
from teletensor_server.backends.on_numpy.threaded.team import Team, require

_SINGLE = np.dtype(np.float32)
_SHORTEST_ROW = 4  # with a single column `einsum` would sum along the vectors instead
_LONGEST_ROW = 512  # so that much of the right matrix stays in the cache
_BLOCKS_PER_TILE = 2


class _Tile(NamedTuple):
    left: Array
    right: Array
    result: Array


def product(team: Team, left: Array, right: Array, spec: Spec) -> Array:
    view = result = team.empty(spec)
    if right.ndim == 1:
        right, view = right[:, None], view[..., None]
    if left.ndim == 1:
        left, view = left[None], view[..., None, :]
    left, right = (np.broadcast_to(x, view.shape[:-2] + x.shape[-2:]) for x in (left, right))
    if view.shape[-1] < min(view.shape[-2], _LONGEST_ROW // 4):
        left, right, view = right.mT, left.mT, view.mT
    require(view.shape[-1] >= _SHORTEST_ROW)
    most = min(_BLOCKS_PER_TILE * team.block_size, -(-view.size // team.threads))
    tiles = list(_tiles(_Tile(left, right, view), most))
    sizes = sorted(sum(x.size for x in tile) for tile in tiles)
    team.reserve(sum(sizes[-team.threads :]) * _SINGLE.itemsize)
    team.map(_multiply, tiles)
    return result


def _tiles(tile: _Tile, most: int) -> Iterator[_Tile]:
    """Halves long rows, and then the stack or their number, until a result has `most` elements."""
    left, right, result = tile
    *stack, _, columns = result.shape
    axis = next((axis for axis, n in enumerate(stack) if n > 1), None)
    if columns > _LONGEST_ROW:
        axis = result.ndim - 1
    elif result.size <= most or result.size == columns:
        yield tile
        return
    elif axis is None:
        axis = result.ndim - 2
    middle = result.shape[axis] // 2
    for part in slice(middle), slice(middle, None):
        half = _Tile(
            left if axis == result.ndim - 1 else along(left, axis, part),
            right if axis == result.ndim - 2 else along(right, axis, part),
            along(result, axis, part),
        )
        yield from _tiles(half, most)


def _multiply(tile: _Tile) -> None:
    left, right = (x.astype(_SINGLE, "C") for x in tile[:2])
    # Which of two NaNs a sum keeps depends on the instruction.
    require(not np.isnan(left.max()) and not np.isnan(right.max()))
    sums = np.empty(tile.result.shape, _SINGLE)
    tile.result[...] = np.einsum("...ik,...kj->...ij", left, right, out=sums)
