"""2-D pooling and its gradients, as a pass along the width and a pass along the height.

In that order, the first maximum of each pass is the window's first in row-major order.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.sliding import Slide, Sliding
from teletensor_server.backends.on_numpy.kernels.neural.precision import float_dtype, sum_dtype
from teletensor_server.backends.on_numpy.kernels.neural.taps import blocks, taps_inside
from teletensor_server.backends.on_numpy.kernels.table import kernel

BLOCK = 1 << 17  # elements of whole images that are pooled at once, to stay in cache

_Key = tuple[slice, ...]


class _Pass:
    """Pooling along one axis of images whose channels are last."""

    def __init__(self, axis: int, slide: Slide) -> None:
        self._axis, self.slide = axis, slide

    @functools.cached_property
    def _taps(self) -> list[tuple[_Key, _Key]]:
        """Listed on first use: an empty batch can claim to have images of any size."""
        lead = (slice(None),) * self._axis
        return [((*lead, t.positions), (*lead, t.elements)) for t in taps_inside(self.slide)]

    def _filled(self, like: Array, length: int, value: Any, dtype: DType) -> Array:
        shape = (*like.shape[: self._axis], length, *like.shape[self._axis + 1 :])
        return np.full_like(like, value, dtype, shape=shape)

    def _reduce(self, ufunc: np.ufunc, x: Array, initial: Any, dtype: DType) -> Array:
        result = self._filled(x, self.slide.positions, initial, dtype)
        for positions, elements in self._taps:
            ufunc(result[positions], x[elements], out=result[positions])
        return result

    def sums(self, x: Array) -> Array:
        return self._reduce(np.add, x, 0, float_dtype(x))

    def maxima(self, x: Array) -> Array:
        lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
        return self._reduce(np.maximum, x, lowest, sum_dtype(x))

    def spread(self, g: Array) -> Array:
        """The transpose of `sums`."""
        result = self._filled(g, self.slide.size, 0, g.dtype)
        for positions, elements in self._taps:
            np.add(result[elements], g[positions], out=result[elements])
        return result

    def _winners(self, x: Array, maxima: Array) -> Iterator[tuple[_Key, _Key, Array]]:
        """Each tap, and the positions at which it holds the first maximum, or the first NaN."""
        has_nan = np.isnan(maxima).any()
        is_open = np.ones_like(maxima, bool)
        for positions, elements in self._taps:
            wins = x[elements] == maxima[positions]
            if has_nan:
                wins |= np.isnan(x[elements])
            wins &= is_open[positions]
            is_open[positions] ^= wins
            yield positions, elements, wins

    def select(self, x: Array, maxima: Array, values: Array) -> Array:
        result = np.zeros_like(maxima, values.dtype)
        for positions, elements, wins in self._winners(x, maxima):
            np.copyto(result[positions], values[elements], where=wins)
        return result

    def route(self, x: Array, maxima: Array, g: Array) -> Array:
        """The transpose of `select`."""
        result = np.zeros_like(x, sum_dtype(g))
        is_finite = np.isfinite(g).all()  # then a product does, and is much quicker than a choice
        for positions, elements, wins in self._winners(x, maxima):
            share = g[positions] * wins if is_finite else np.where(wins, g[positions], 0)
            np.add(result[elements], share, out=result[elements])
        return result


class _Pooling:
    def __init__(self, x: Array, window: Ints, **attrs: Any) -> None:
        sliding = Sliding(**attrs)
        self._axes = sliding.axes
        self._batch, height, width, self._channels = (x.shape[axis] for axis in self._axes)
        self._slides = sliding.slide(0, height, window[0]), sliding.slide(1, width, window[1])
        self.down, self.across = _Pass(1, self._slides[0]), _Pass(2, self._slides[1])

    def empty_result(self, dtype: DType) -> Array:
        shape = (self._batch, *(slide.positions for slide in self._slides), self._channels)
        return np.empty([shape[axis] for axis in layout.inverse(self._axes)], dtype)

    def counts(self, dtype: DType) -> Array:
        return np.outer(*(slide.counts() for slide in self._slides)).astype(dtype)[..., None]

    def blocks(self, *arrays: Array) -> Iterator[list[Array]]:
        """Views of a few images of each array at a time, with their channels last."""
        largest = max(x.size for x in arrays)
        for images in blocks(self._batch, BLOCK * self._batch // largest) if largest else ():
            yield [x.transpose(self._axes)[images] for x in arrays]


@kernel("nn_max_pool")
def max_pool(x: Array, **attrs: Any) -> Array:
    pool = _Pooling(x, **attrs)
    result = pool.empty_result(x.dtype)
    for images, target in pool.blocks(x, result):
        # Any order gives the same maxima, and whole rows are quicker to combine.
        target[...] = pool.across.maxima(pool.down.maxima(images))
    return result


@kernel("nn_max_pool_gradient")
def max_pool_gradient(x: Array, g: Array, **attrs: Any) -> Array:
    pool, result = _Pooling(x, **attrs), np.empty(x.shape, g.dtype)
    for images, incoming, target in pool.blocks(x, g, result):
        of_rows = pool.across.maxima(images)
        to_rows = pool.down.route(of_rows, pool.down.maxima(of_rows), incoming)
        target[...] = pool.across.route(images, of_rows, to_rows)
    return result


@kernel("nn_max_pool_select")
def max_pool_select(x: Array, values: Array, **attrs: Any) -> Array:
    pool = _Pooling(x, **attrs)
    result = pool.empty_result(values.dtype)
    for images, source, target in pool.blocks(x, values, result):
        of_rows = pool.across.maxima(images)
        from_rows = pool.across.select(images, of_rows, source)
        target[...] = pool.down.select(of_rows, pool.down.maxima(of_rows), from_rows)
    return result


@kernel("nn_avg_pool")
def avg_pool(x: Array, **attrs: Any) -> Array:
    pool = _Pooling(x, **attrs)
    result = pool.empty_result(np.promote_types(x.dtype, np.float16))
    for images, target in pool.blocks(x, result):
        sums = pool.across.sums(pool.down.sums(images))
        np.divide(sums, pool.counts(sums.dtype), out=target)
    return result


@kernel("nn_avg_pool_gradient")
def avg_pool_gradient(x: Array, g: Array, **attrs: Any) -> Array:
    pool, result = _Pooling(x, **attrs), np.empty(x.shape, np.promote_types(g.dtype, np.float16))
    for incoming, target in pool.blocks(g, result):
        shares = incoming / pool.counts(float_dtype(g))
        target[...] = pool.down.spread(pool.across.spread(shares))
    return result
