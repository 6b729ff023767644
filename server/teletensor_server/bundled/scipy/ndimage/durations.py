"""About the longest that each function takes, in nanoseconds until the last step.

A call on which SciPy's C code might crash counts as endless, and so has a process of its own.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_server.bundled.scipy.ndimage import outputs, windows
from teletensor_server.bundled.scipy.ndimage.windows import Kind
from teletensor_server.bundled.scipy.table import Arguments

_PER_PASS = 25  # for an element that is copied to a buffer and back
_PER_TAP = {Kind.RANK: 25, Kind.EXTREME: 6}
_PER_OFFSET = 100  # far more than it takes, so that a table of over some megabytes is metered
_PER_RESULT = 5000  # that is made in Python
_LARGEST = 1e9  # of a number that C casts to an index
_ARRAYS = "input arr labels index mask weights footprint structure output distances indices".split()  # noqa: SIM905
_WORTH_CHECKING = 2e9


def _filter(name: str, given: Arguments) -> float:
    turns: float
    kind, turns = windows.FILTERS.get(name, (Kind.BINARY, 1))
    x, window = np.asarray(given["input"]), windows.window(name, given)
    pairs = list(zip(window.sizes, x.shape, strict=True))
    turns *= 2 if name.startswith("morphological") or name.endswith("miss") else 1
    turns *= 4 if x.dtype.kind == "c" or np.iscomplexobj(given.get("weights", 0)) else 1
    if window.is_separable:
        turns *= x.ndim if name.endswith(("laplace", "magnitude")) else 1
        per_tap = 1.5 * (kind not in (Kind.RUNNING, Kind.EXTREME))
        work = sum(x.size * (_PER_PASS * (1 + k / n) + per_tap * k) + k * 400 for k, n in pairs)
        order = int(np.max(given.get("order", 0))) if kind is Kind.GAUSSIAN else 0
        return turns * (work + x.ndim * 100 * abs(order) * (order**2 + max(window.sizes)))
    if "origin" in given and kind is Kind.BINARY:
        iterations = given.get("iterations", -1)
        if iterations != 1 and not given.get("brute_force") and _only_spreads(given):
            iterations = 4  # after the first, it visits only the neighbours of what has changed
        turns *= iterations if iterations > 0 else math.inf  # it may never settle
    taps = math.prod(window.sizes)
    per_tap = _PER_TAP.get(kind, 3) * (1 + taps / 200 * (kind is Kind.RANK))  # select can be slow
    offsets = math.prod(map(min, pairs)) * taps
    return turns * (x.size * (_PER_PASS + per_tap * taps) + offsets * _PER_OFFSET + 50_000)


def _only_spreads(given: Arguments) -> bool:
    """Whether the structure holds its own centre, both as it is and mirrored."""
    if np.any(given["origin"]):
        return False
    structure = np.asarray(True if given["structure"] is None else given["structure"])
    return bool(structure[tuple(n // 2 for n in structure.shape)])


def _interpolation(name: str, given: Arguments) -> float:
    shape = np.shape(given["input"])
    if name == "map_coordinates":
        size = np.size(given["coordinates"]) / len(shape)
    elif name == "zoom":
        size = math.prod(np.abs(np.multiply(shape, given["zoom"], dtype=float)) + 1)
    elif name == "rotate":
        plane = [shape[int(axis)] for axis in given["axes"]]
        size = math.prod(shape) / math.prod(plane) * (sum(plane) ** 2 + 2000)
    else:
        wanted = given.get("output_shape")
        wanted = outputs.shape_of(given["output"]) or shape if wanted is None else wanted
        size = math.prod(abs(float(n)) + 1 for n in wanted[:64])
        if np.ndim(given.get("matrix", 0)) == 1 and not (
            len(wanted) == len(shape) and _is_modest(np.divide(given["offset"], given["matrix"]))
        ):
            return math.inf
    padded = math.prod(n + 24 for n in shape) if given["prefilter"] else 0
    taps = (abs(int(given["order"])) + 1) ** len(shape)
    return float(2 * len(shape) * (size * (100 + 2 * taps) + padded * _PER_PASS + 20 * taps))


def _measurement(name: str, given: Arguments) -> float:
    x, labels, index = given["input"], given["labels"], given["index"]
    size = math.prod(np.broadcast_shapes(np.shape(x), np.shape(labels)))
    is_summed = name in ("sum", "sum_labels", "mean")
    per_element = 250 * (1 + np.ndim(x) * (name == "center_of_mass"))  # it may sort the labels
    per_index = 50 if is_summed else _PER_RESULT
    bins = abs(float(given.get("bins", 0)))
    return size * per_element + (np.size(index) + 1) * (
        per_index + 100 * bins + 30_000 * (bins > 0)
    )


def _by_value(name: str, given: Arguments) -> float:
    """SciPy keeps a slot for each number up to the largest."""
    x = np.asarray(given["input" if name == "find_objects" else "arr"])
    if (work := x.size * 20.0 * x.ndim) > _WORTH_CHECKING or x.dtype.kind not in "biu":
        return math.inf
    low, high = int(x.min()), int(x.max())
    count = max(high, given["max_label"]) if name == "find_objects" else high - low
    return work + abs(count) * _PER_RESULT if max(-low, high) < _LARGEST else math.inf


def _with_neighbours(name: str, given: Arguments) -> float:
    x = np.asarray(given["input"])
    if not isinstance(metric := given.get("metric", ""), str) and np.ndim(metric) != x.ndim:
        return math.inf
    pairs = 4 * x.size**2 * x.ndim if name == "distance_transform_bf" else 0
    neighbours = 3.0**x.ndim
    return pairs + (x.size + 1000) * (60 + 8 * neighbours) + neighbours**2 * _PER_OFFSET


def _each_element(time: float) -> Callable[[str, Arguments], float]:
    return lambda name, given: np.size(given["input"]) * np.ndim(given["input"]) * time


def _iterated(name: str, given: Arguments) -> float:
    structure, turns = np.asarray(given["structure"]), max(int(given["iterations"]), 1)
    size = math.prod(turns * n for n in structure.shape)
    return float(turns * structure.size * (size + structure.size) * _PER_OFFSET + turns * 50_000)


OTHERS: dict[str, Callable[[str, Arguments], float]] = {
    name: estimate
    for names, estimate in {
        "binary_propagation binary_fill_holes": _filter,
        "map_coordinates affine_transform shift zoom rotate": _interpolation,
        "sum sum_labels mean variance standard_deviation minimum maximum median minimum_position "
        "maximum_position extrema center_of_mass histogram": _measurement,
        "find_objects value_indices": _by_value,
        "label distance_transform_bf distance_transform_cdt": _with_neighbours,
        "fourier_gaussian fourier_uniform fourier_ellipsoid fourier_shift": _each_element(100),
        "spline_filter distance_transform_edt": _each_element(120),
        "iterate_structure": _iterated,
        "watershed_ift": lambda name, given: math.inf,  # it can step over the array's edges
    }.items()
    for name in names.split()
}


def _is_modest(value: Any, most_axes: int = 1) -> bool:
    x = np.asarray(value)
    is_small = 0 < x.size * _PER_PASS < _WORTH_CHECKING and x.ndim <= most_axes
    return is_small and float(x.min()) > -_LARGEST and float(x.max()) < _LARGEST


def _is_ordinary(name: str, value: Any) -> bool:
    if name in _ARRAYS or name.startswith("structure") or name == "cval":
        return True
    if isinstance(value, dict):
        return all(_is_ordinary(*item) for item in value.items())
    if isinstance(value, list | tuple) and all(isinstance(x, str | None) for x in value):
        return bool(value) or name == "axes"
    most_axes = 64 if name in ("coordinates", "matrix", "metric") else 1
    return isinstance(value, str | None) or _is_modest(value, most_axes)


def seconds(name: str, given: Arguments) -> float:
    first = next(iter(given.values()))
    estimate = OTHERS.get(name, _filter)
    if not (np.size(first) and np.ndim(first)) and estimate is not _measurement:
        return math.inf
    shapes = (outputs.shape_of(given.get(x)) or () for x in ("output", "distances", "indices"))
    work = estimate(name, given) + sum(math.prod(map(float, shape)) for shape in shapes) * 10
    if work < _WORTH_CHECKING and not all(_is_ordinary(*item) for item in given.items()):
        return math.inf
    return work / 1e9
