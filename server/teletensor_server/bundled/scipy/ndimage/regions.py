"""The measurements: their lists of results as arrays, and sums over regions on threads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.threaded.team import Team, cut, require
from teletensor_server.bundled.scipy.table import Arguments

_SCRATCH_BYTES = 40  # for each element of a piece


def _boxes(found: list[Any], given: Arguments) -> tuple[Array, Array]:
    """Whether each label is there, and the starts and stops of those that are."""
    boxes = [[(x.start, x.stop) for x in box] for box in found if box is not None]
    bounds = np.array(boxes, np.int64).reshape(len(boxes), np.ndim(given["input"]), 2)
    narrow = bounds.astype(np.min_scalar_type(bounds.max(initial=0)))  # they are downloaded
    return np.array([box is not None for box in found], bool), narrow


def _places(found: dict[Any, Any], given: Arguments) -> tuple[Array, Array, Array]:
    """The values, their counts, and their indices side by side, with room for every element's."""
    x = np.asarray(given["arr"])
    indices, counts, start = np.zeros((x.ndim, x.size), np.intp), [], 0
    for places in found.values():
        counts.append(len(places[0]))
        indices[:, start : (start := start + counts[-1])] = places
    return np.array(list(found), x.dtype), np.array(counts, np.int64), indices


def _histograms(found: Any, given: Arguments) -> Any:
    """With an index: whether each label is there, and the counts of those that are."""
    if given["index"] is None:
        return found
    listed = [found] if np.isscalar(given["index"]) else found
    counts = np.array([x for x in listed if x is not None], np.intp)
    return np.array([x is not None for x in listed], bool), counts


AS_ARRAYS: dict[str, Callable[[Any, Arguments], Any]] = {
    "find_objects": _boxes,
    "value_indices": _places,
    "histogram": _histograms,
    "extrema": lambda found, _: tuple(map(np.asarray, found)),
    **dict.fromkeys(
        ("center_of_mass", "minimum_position", "maximum_position"), lambda x, _: np.asarray(x)
    ),
}


def _totals(is_mean: bool, team: Team, input: Any, labels: Any, index: Any) -> Array:
    """Each sum is taken in SciPy's order, but with no copies of the whole arrays."""
    require(all(isinstance(x, np.ndarray) and x.ndim and x.size for x in (input, labels, index)))
    require(input.size > team.block_size and input.shape == labels.shape)
    require(input.flags.c_contiguous and labels.flags.c_contiguous and input.dtype.kind in "biuf")
    require(labels.dtype.kind in "iu" and labels.dtype != np.uint64 and index.dtype.kind in "iu")
    step = team.stretch_size(input.size)
    require(index.size <= 16 * step)
    values, labels, pieces = input.ravel(), labels.ravel(), cut(0, input.size, step)
    ranges = team.map(lambda x: (int(labels[x].min()), int(labels[x].max())), pieces)
    low, count = min(x for x, _ in ranges), max(x for _, x in ranges) + 1
    require(low >= 0 and count <= min(labels.size, 16 * step))
    team.reserve(_SCRATCH_BYTES * (team.threads * step + count + index.size))
    sums, sizes, wants_all = np.zeros(count), np.zeros(count, np.int64), not index.all()

    def select(piece: slice) -> tuple[Array, Array]:
        kept = slice(None) if wants_all else labels[piece] != 0  # mostly the background is not
        return labels[piece][kept].astype(np.intp), values[piece][kept].astype(np.float64)

    for start in range(0, len(pieces), team.threads):
        for places, terms in team.map(select, pieces[start : start + team.threads]):
            np.add.at(sums, places, terms)
            if is_mean:
                np.add.at(sizes, places, 1)
    look_up = functools.partial(ndimage.sum_labels, labels=np.arange(count), index=index)
    found: Array = look_up(sums) / look_up(sizes) if is_mean else look_up(sums)
    return found


THREADED: dict[str, Callable[..., Any]] = {
    name: functools.partial(_totals, name == "mean") for name in ("sum", "sum_labels", "mean")
}
