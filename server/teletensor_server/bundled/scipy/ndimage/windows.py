"""The window of each filter: how far it looks along each axis, and whether it may be cut there."""

import dataclasses
import enum
import math
import operator
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import UnsupportedError
from teletensor_server.bundled.scipy.ndimage import outputs
from teletensor_server.bundled.scipy.table import Arguments
from teletensor_server.packs import Reach


class Kind(enum.Enum):
    GAUSSIAN = enum.auto()
    DIFFERENCE = enum.auto()
    WEIGHTED = enum.auto()
    RUNNING = enum.auto()  # it carries a sum along each lane, whose rounding depends on the start
    EXTREME = enum.auto()
    RANK = enum.auto()
    BINARY = enum.auto()


# Each one's kind, and how many times it may apply its window to its own result.
FILTERS = {
    name: row
    for row, names in {
        (Kind.GAUSSIAN, 1): "gaussian_filter gaussian_filter1d gaussian_laplace "
        "gaussian_gradient_magnitude",
        (Kind.DIFFERENCE, 1): "sobel prewitt laplace",
        (Kind.WEIGHTED, 1): "correlate convolve correlate1d convolve1d",
        (Kind.RUNNING, 1): "uniform_filter uniform_filter1d spline_filter1d",
        (Kind.EXTREME, 1): "minimum_filter maximum_filter minimum_filter1d maximum_filter1d "
        "grey_erosion grey_dilation morphological_gradient morphological_laplace",
        (Kind.EXTREME, 2): "grey_opening grey_closing white_tophat black_tophat",
        (Kind.RANK, 1): "median_filter rank_filter percentile_filter",
        (Kind.BINARY, 1): "binary_erosion binary_dilation binary_hit_or_miss",
        (Kind.BINARY, 2): "binary_opening binary_closing",
    }.items()
    for name in names.split()
}
# Those that go along one axis after another, and the arguments that can differ between the axes.
_IN_PASSES = {
    "gaussian_filter": ("sigma", "order", "mode", "radius"),
    **dict.fromkeys(
        ("uniform_filter", "minimum_filter", "maximum_filter"), ("size", "mode", "origin")
    ),
}
_OF_DERIVATIVES = ("gaussian_laplace", "gaussian_gradient_magnitude")
_MAX_TAPS = 1 << 24
_MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError)


@dataclasses.dataclass
class Window:
    sizes: list[int]  # along each of the input's axes
    shifts: list[int]  # from being centred, at most
    is_separable: bool


def _axes(name: str, given: Arguments) -> list[int]:
    rank = np.ndim(given["input"])
    axes = given["axis"] if name.endswith("1d") else given.get("axes")
    listed: Any = range(rank) if axes is None else axes if np.iterable(axes) else [axes]
    found = [range(rank)[operator.index(axis)] for axis in listed[: rank + 1]]
    if len(set(found)) < len(found):
        raise ValueError("an axis is repeated")
    return found


def _each(value: Any, count: int) -> list[Any]:
    is_sequence = np.iterable(value) and not isinstance(value, str)
    listed: Any = value if is_sequence else [value] * count
    if len(listed) != count or any(map(np.ndim, listed)):
        raise ValueError("it does not have one for each axis")
    return list(listed)


def _gaussian_sizes(given: Arguments, count: int) -> list[int]:
    options = {**given, **given.get("kwargs", {})}
    pairs = zip(_each(options["sigma"], count), _each(options.get("radius"), count), strict=True)
    truncate = options.get("truncate", 4.0)
    radii = [int(truncate * float(sigma) + 0.5) if r is None else r for sigma, r in pairs]
    return [2 * max(operator.index(radius), 0) + 1 for radius in radii]


def window(name: str, given: Arguments) -> Window:
    """It raises for arguments that SciPy refuses, and for those that its C code would misread."""
    kind, axes = FILTERS.get(name, (Kind.BINARY,))[0], _axes(name, given)
    count, rank = len(axes), np.ndim(given["input"])
    origins = [given.get("origin", given.get("origin1", 0))]
    origins += [] if given.get("origin2") is None else [given["origin2"]]
    masks = ("weights", "footprint", "structure", "structure1", "structure2")
    shapes = [np.shape(given[x]) for x in masks if given.get(x) is not None]
    if any(math.prod(x) > _MAX_TAPS for x in shapes):
        raise ValueError("its window is too large to look through")
    is_separable = name.endswith("1d") or kind in (Kind.GAUSSIAN, Kind.DIFFERENCE, Kind.RUNNING)
    if kind is Kind.EXTREME:
        footprint = given.get("footprint")
        if len(set(shapes)) > 1 or not (footprint is None or np.any(footprint)):
            raise ValueError("its footprint is empty, or not of its structure's shape")
        is_separable = given.get("structure") is None and (
            footprint is None or bool(np.all(footprint))
        )
    if kind is Kind.GAUSSIAN:
        shapes = [tuple(_gaussian_sizes(given, count))]
    elif "size" in given and not shapes:
        whole = math.ceil if kind is Kind.RUNNING else int  # SciPy runs a sum for a size of 1.5
        shapes = [tuple(max(whole(n), 1) for n in _each(given["size"], count))]
    elif not shapes or ("structure1" in given and given["structure1"] is None):
        shapes.insert(0, (3,) * count)
    # SciPy's versions and functions pair such axes with a footprint's in different ways.
    is_unclear = axes != sorted(axes) and not (is_separable and given.get("footprint") is None)
    if is_unclear and (any(map(np.any, origins)) or any(len(set(x)) > 1 for x in shapes)):
        raise ValueError("its window differs between axes that are out of order")
    sizes, shifts = [1] * rank, [0] * rank
    # Only `binary_hit_or_miss` has two, and its second window and origin default to its first.
    for shape, origin in ((shapes[0], origins[0]), (shapes[-1], origins[-1])):
        for axis, n, shift in zip(axes, shape, _each(origin, count), strict=True):
            if not 0 <= n // 2 + operator.index(shift) < n:
                raise ValueError("its origin is not within its window")
            sizes[axis], shifts[axis] = max(sizes[axis], n), max(shifts[axis], abs(int(shift)))
    if name == "gaussian_gradient_magnitude" and count < rank:  # which smooths along all axes
        sizes = [max(sizes)] * rank
    if name in _OF_DERIVATIVES and axes != sorted(axes):
        sizes = [max(sizes)] * rank
    found = Window(sizes, shifts, is_separable)
    _check_fit(kind, found, given)
    return found


def _check_fit(kind: Kind, found: Window, given: Arguments) -> None:
    """SciPy's tables of offsets point outside an array that is much shorter than the window."""
    is_repeated = kind is Kind.BINARY and given.get("iterations", -1) != 1 and "origin" in given
    if not found.is_separable and (is_repeated or kind is not Kind.BINARY):
        lengths = np.shape(given["input"])
        most = 1 if is_repeated or (kind is Kind.RANK and len(lengths) == 1) else 4
        if any(size > most * n for size, n in zip(found.sizes, lengths, strict=True)):
            raise ValueError("its window is larger than its input")


def reach(name: str, given: Arguments) -> list[Reach | None] | None:
    try:
        return _reach(name, given) if outputs.can_be_cut(given) else None
    except _MALFORMED:
        return None


def _reach(name: str, given: Arguments) -> list[Reach | None] | None:
    (kind, turns), found, x = FILTERS[name], window(name, given), given["input"]
    turns *= operator.index(given.get("iterations", 1))
    axes = _axes(name, given)
    modes = _each(given.get("mode"), len(axes))
    wraps = {axis: mode in ("wrap", "grid-wrap") for axis, mode in zip(axes, modes, strict=True)}
    if name in _OF_DERIVATIVES:  # each derivative has one mode for all axes
        # NumPy rounds a complex product by its place in a vector.
        if len(set(wraps.values())) > 1 or (x.dtype.kind == "c" and name.endswith("magnitude")):
            return None
        wraps = dict.fromkeys(range(x.ndim), any(wraps.values()))
    check = None
    if x.dtype.kind == "f" and kind is Kind.RANK and x.ndim == 1:
        check = _refuse_unordered
    elif x.dtype.kind == "f" and _keeps_a_queue(name, given, found):
        check = _refuse_nan
    reaches: list[Reach | None] = []
    for axis, (size, shift) in enumerate(zip(found.sizes, found.shifts, strict=True)):
        is_running = kind is Kind.RUNNING and (size > 1 or name.endswith("1d")) and axis in axes
        if is_running or (turns < 1 and size > 1):
            reaches.append(None)
        elif depth := (size // 2 + shift) * turns:
            reaches.append(Reach(depth, wraps=wraps.get(axis, False), check=check))
        else:
            reaches.append(Reach(0))
    return reaches


def _keeps_a_queue(name: str, given: Arguments, found: Window) -> bool:
    """Whether it finds extremes along lanes, as a rank filter does for the first or last rank."""
    if (kind := FILTERS[name][0]) is not Kind.RANK:
        return kind is Kind.EXTREME and found.is_separable
    if (footprint := given["footprint"]) is None:
        count = math.prod(map(int, _each(given["size"], len(_axes(name, given)))))
    else:
        count = np.size(footprint)
    share = given.get("percentile", 50)
    rank = given.get("rank", int(float(count) * (share + 100.0 * (share < 0)) / 100.0))
    return rank % count in (0, count - 1) and (footprint is None or bool(np.all(footprint)))


def _refuse_nan(block: Array) -> None:
    if np.isnan(block.min()):
        raise UnsupportedError(
            "near a NaN, SciPy's result depends on all that comes before it along the axis, so it "
            "cannot be found in chunks: replace the NaNs first"
        )


def _refuse_unordered(block: Array) -> None:
    """SciPy keeps a heap, in which the order of equal elements depends on the past."""
    _refuse_nan(block)
    if np.signbit(block[block == 0]).any():
        raise UnsupportedError(
            "the signs of SciPy's zeros cannot be found in chunks: add 0.0 to the input first, "
            "which turns -0.0 into 0.0"
        )


def passes(name: str, given: Arguments) -> list[dict[str, Any]]:
    if name not in _IN_PASSES or given.get("footprint") is not None:
        return []
    try:
        axes, names = _axes(name, given), _IN_PASSES[name]
        rows = zip(axes, *(_each(given[x], len(axes)) for x in names), strict=True)
        least = 1e-15 if name == "gaussian_filter" else 1  # SciPy skips the others
        found = [
            {"axes": (axis,), **dict(zip(names, row, strict=True))}
            for axis, *row in rows
            if row[0] > least
        ]
        window(name, given)
    except _MALFORMED:
        return []
    return found if len(found) > 1 else []
