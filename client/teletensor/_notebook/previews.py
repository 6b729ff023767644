"""`x.preview()`: statistics, a histogram and a thumbnail, reduced by ordinary ops."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from teletensor._array.variable import snapshot
from teletensor._display import Displayed
from teletensor._handles import reading
from teletensor._handles.handle import TensorHandle
from teletensor._notebook import cards, pictures
from teletensor_protocol.dtypes import Array, DType, is_time
from teletensor_protocol.layout import Ints

_BINS = 40
_MAX_SIDE = 128
_MAX_BANDS, _MIN_BAND_SIZE = 32, 1 << 19
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True, repr=False, eq=False)
class Preview(Displayed):
    """A summary of an array. The statistics and the histogram are of its finite elements, or of
    their magnitudes if they are complex, and are NaN and empty if it has none. Of dates or
    durations they are such times too, and `nans` counts NaT.

    `counts` and `bin_edges` are as from `np.histogram`. `thumbnail` has uint8 pixels, at most 128
    a side, or is None if the array is no matrix and no image of shape (height, width, 1, 3 or 4).
    """

    shape: Ints
    dtype: DType
    min: Any
    max: Any
    mean: Any
    std: Any
    nans: int
    infinities: int
    counts: Array
    bin_edges: Array
    thumbnail: Array | None

    def _card(self) -> cards.Card:
        facts = [f"shape {self.shape}", str(self.dtype)]
        facts += ["magnitudes"] * (self.dtype.kind == "c")
        parts: list[cards.Part] = [self._table()]
        if self.counts.size:
            parts.append(pictures.Histogram(self.counts, self.bin_edges))
        if self.thumbnail is not None:
            parts.append(pictures.Thumbnail(self.thumbnail))
        return cards.Card("Preview", facts, parts=parts)

    def _table(self) -> cards.Table:
        header = ["min", "max", "mean", "std"]
        if is_time(self.dtype):
            times = map(str, (self.min, self.max, self.mean, self.std))
            return cards.Table([*header, "NaT"], [[*times, f"{self.nans:,}"]])
        digits = pictures.digits_between(self.min, self.max)
        row = [format(x, "," if type(x) is int else f".{digits}g") for x in (self.min, self.max)]
        row += [f"{self.mean:.{digits}g}", f"{self.std:.6g}"]
        row += [f"{self.nans:,}", f"{self.infinities:,}"]
        return cards.Table([*header, "NaN", "inf"], [row])


def of(x: TensorHandle) -> Preview:
    reading.device_target_of(x)
    whole: Any = snapshot(x) if x.shape else snapshot(x).reshape(1)
    return (_of_times if is_time(x.dtype) else _of_numbers)(whole, x.shape)


def _of_times(whole: Any, shape: Ints) -> Preview:
    """Doubles will do for all but the extremes, which a reader takes to be elements."""
    dtype, counted = whole.dtype, _of_numbers(whole, shape)
    figures = np.rint([counted.min, counted.max, counted.mean, counted.std, *counted.bin_edges])
    with np.errstate(invalid="ignore"):
        durations = figures.astype(dtype.str.replace("M", "m", 1))
    least, most, mean = durations[:3].view(dtype)
    if counted.counts.size:
        least, most = (x[()] for x in reading.resolve(np.nanmin(whole), np.nanmax(whole)))
    edges = durations[4:].view(dtype)
    return replace(counted, min=least, max=most, mean=mean, std=durations[3], bin_edges=edges)


def _of_numbers(whole: Any, shape: Ints) -> Preview:
    dtype, size = whole.dtype, whole.size
    bands = _bands(whole, axis=int(np.argmax(whole.shape)))
    finite, nans, least, most, mean = _statistics(bands, size) if size else (0, 0, 0, 0, 0)
    infinities = size - finite - nans
    if not finite:
        nan, counts, edges = math.nan, np.empty(0, int), np.empty(0)
        return Preview(shape, dtype, nan, nan, nan, nan, nans, infinities, counts, edges, None)
    edges = _bin_edges(least, most)
    scale = float(max(abs(least), abs(most))) or 1.0  # so that no square overflows

    def spread(y: Any) -> list[Any]:
        squares = _finite(y, np.square(_doubles(y) / scale - mean / scale), 0).sum()
        return [squares, np.histogram(y, edges)[0]]

    wanted = [stack.sum(axis=0) for stack in _of_each(bands, spread)]
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in _CHANNELS):
        wanted.append(_thumbnail(whole, least, most, scale))
    squares, counts, *pixels = reading.resolve(*wanted)
    std, thumbnail = math.sqrt(squares / finite) * scale, next(iter(pixels), None)
    return Preview(shape, dtype, least, most, mean, std, nans, infinities, counts, edges, thumbnail)


def _bands(x: Any, axis: int) -> list[Any]:
    """Views to work on in turn, since an array may leave no room for a temporary of its size."""
    count = min(x.size // _MIN_BAND_SIZE, x.shape[axis], _MAX_BANDS)
    return np.array_split(x, count, axis) if count > 1 else [x]


def _of_each(bands: list[Any], reduce: Callable[[Any], list[Any]]) -> list[Any]:
    """Each of the results, stacked over the bands."""
    return [np.stack(each) for each in zip(*(reduce(_real(x)) for x in bands), strict=True)]


def _real(x: Any) -> Any:
    if is_time(x.dtype):
        return np.where(np.isnat(x), np.nan, x.astype(float))
    return abs(x) if x.dtype.kind == "c" else x.astype("u1") if x.dtype.kind == "b" else x


def _doubles(x: Any) -> Any:
    return x.astype(float, copy=False)


def _finite(x: Any, wanted: Any, otherwise: float) -> Any:
    return np.where(np.isfinite(x), wanted, otherwise) if x.dtype.kind == "f" else wanted


def _statistics(bands: list[Any], size: int) -> tuple[int, int, float, float, float]:
    """How many elements are finite and how many NaN, and the finite ones' min, max and mean."""
    share = 2.0 ** -size.bit_length()  # exact, and no sum overflows

    def reduce(x: Any) -> list[Any]:
        return [
            np.isfinite(x).sum(),
            np.isnan(x).sum(),
            _finite(x, x, np.inf).min(),
            _finite(x, x, -np.inf).max(),
            _finite(x, _doubles(x) * share, 0).sum(),
        ]

    finite, nans, least, most, totals = reading.resolve(*_of_each(bands, reduce))
    mean = float(totals.sum() / (finite.sum() or 1) / share)
    return int(finite.sum()), int(nans.sum()), least.min().item(), most.max().item(), mean


def _bin_edges(least: float, most: float) -> Array:
    if isinstance(least, int) and most - least < _BINS and abs(least) < 2**51:
        return np.arange(least, most + 2) - 0.5
    share = np.linspace(0, 1, _BINS + 1)
    edges = np.unique(np.clip((1 - share) * float(least) + share * float(most), least, most))
    return edges if len(edges) > 1 else np.repeat(edges, 2)


def _thumbnail(x: Any, least: float, most: float, scale: float) -> Any:
    """The means of blocks. A matrix's run from 1 to 255, and 0 has no finite element."""
    (height, down), (width, across) = map(_blocks, x.shape[:2])
    blocks = x[: height * down, : width * across].reshape(height, down, width, across, -1)
    means = np.concatenate([_mean_of_finite(_real(y), scale) for y in _bands(blocks, axis=0)])
    is_good = np.isfinite(means)
    if means.shape[2] == 1:
        least, most = _finite(means, means, 1).min(), _finite(means, means, -1).max()
        levels = 1 + (means - least) * 254 / np.where(most > least, most - least, 1)
        return np.where(is_good, levels.round(), 0).astype("u1")[:, :, 0]
    if least >= 0 and most <= 255:  # the usual ranges of colours
        least, most = 0, 1 if most <= 1 and (x.dtype.kind not in "iu") else 255
    levels = (means - least / scale) * 255 / ((most / scale - least / scale) or 1)
    return np.where(is_good, levels.round(), 0).astype("u1")


def _mean_of_finite(blocks: Any, scale: float) -> Any:
    totals = _finite(blocks, _doubles(blocks) / scale, 0).sum((1, 3))
    return totals / np.isfinite(blocks).sum((1, 3))


def _blocks(length: int) -> tuple[int, int]:
    """How many there are along an axis, and their length. Less than one is left over."""
    step = -(-length // _MAX_SIDE)
    return length // step, step
