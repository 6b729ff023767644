"""The largest or smallest few of each lane."""

from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.threaded.team import Team, cut, require
from teletensor_server.packs import op

_PIECE_SIZE = 1 << 18
_MAX_THREADED_LANE = 1 << 22  # a longer one could not be stopped soon enough
_SCRATCH = 40  # bytes for an element, at worst


class TopK(NamedTuple):
    values: np.ndarray[Any, Any]
    indices: np.ndarray[Any, Any]


def _stable_order(lanes: Array, largest: bool) -> Array:
    if not largest:
        return np.argsort(lanes, kind="stable")
    order: Array = lanes.shape[1] - 1 - np.argsort(lanes[:, ::-1], kind="stable")[:, ::-1]
    return order


def _select(lanes: Array, k: int, largest: bool) -> Array:
    length = lanes.shape[1]
    if not 0 < 4 * k < length:
        return _stable_order(lanes, largest)[:, :k]
    place = length - k if largest else k - 1
    order = np.argpartition(lanes, place)
    last = np.take_along_axis(lanes, order[:, place, None], 1)
    chosen = np.sort(order[:, place:] if largest else order[:, :k])
    values = np.take_along_axis(lanes, chosen, 1)
    chosen = np.take_along_axis(chosen, _stable_order(values, largest), 1)
    # A partition keeps any of the elements that tie for the last place.
    ties = [np.count_nonzero(x == last, axis=1) for x in (lanes, values)]
    is_open = (ties[0] != ties[1]) | (last != last)[:, 0]
    chosen[is_open] = _stable_order(lanes[is_open], largest)[:, :k]
    return chosen


def _lanes(x: Array, k: int, axis: int) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("complex numbers have no order")
    lanes = np.moveaxis(x, shapes.axis_index(axis, x.ndim), -1)
    if not 0 <= k <= lanes.shape[-1]:
        raise ValueError(f"k is {k}, and the axis has {lanes.shape[-1]} elements")
    return lanes


def _as_rows(lanes: Array) -> Array:
    return lanes.reshape(int(np.prod(lanes.shape[:-1])), lanes.shape[-1])


def _result(lanes: Array, chosen: Array, axis: int) -> TopK:
    indices = chosen.reshape(*lanes.shape[:-1], chosen.shape[1]).astype(np.int64, copy=False)
    values = np.take_along_axis(lanes, indices, -1)
    return TopK(np.moveaxis(values, -1, axis), np.moveaxis(indices, -1, axis))


def _on_threads(team: Team, x: Array, k: int, *, axis: int = -1, largest: bool = True) -> TopK:
    lanes = _lanes(x, k, axis)
    length = lanes.shape[-1]
    require(x.size > _PIECE_SIZE and length <= _MAX_THREADED_LANE)
    step, count = max(_PIECE_SIZE // length, 1), x.size // length
    team.reserve(_SCRATCH * (step * length * team.threads + count * k))
    team.reserve(x.nbytes * (x.ndim > 2 and not lanes.flags.c_contiguous))
    rows = _as_rows(lanes)
    parts = team.map(lambda part: _select(rows[part], k, largest).copy(), cut(0, count, step))
    return _result(lanes, np.concatenate(parts), axis)


def _gradient(g: Any, y: Any, x: Array, k: int, *, axis: int, largest: bool) -> Array:
    spread = np.zeros(x.shape, g[0].dtype)
    np.put_along_axis(spread, y[1], g[0], axis)
    return spread


@op(gradient=_gradient, seconds=lambda x, *_, **__: x.size * 2e-7, threaded=_on_threads)
def top_k(x: np.ndarray[Any, Any], k: int, *, axis: int = -1, largest: bool = True) -> TopK:
    """The k largest or smallest elements along an axis, best first, and their indices.

    Of equal elements the earlier comes first. NaN is the largest of all, as in `np.sort`.
    """
    lanes = _lanes(x, k, axis)
    return _result(lanes, _select(_as_rows(lanes), k, largest), axis)
