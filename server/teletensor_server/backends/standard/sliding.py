"""Convolution and pooling. Here images are NCHW, and padding is stored."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import working
from teletensor_protocol.layout import Ints
from teletensor_protocol.sliding import Sliding
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel
from teletensor_server.backends.standard.library import Convolution

_MAX_POOLED_TAPS = 64  # each is an array
_MAX_GROWTH = 4096  # of an axis, by padding or in one step


class _Geometry:
    def __init__(
        self, c: LibraryCall, x: Any, window: Sequence[int], attrs: dict[str, Any]
    ) -> None:
        decline_if(c.dtype.kind != "f")
        sliding = Sliding(**attrs)
        batch, height, width, channels = sliding.axes
        self._c, self._axes, self._dtype = c, (batch, channels, height, width), working(c.dtype)
        self.slides = [sliding.slide(i, x.shape[self._axes[2 + i]], window[i]) for i in (0, 1)]
        self._widths = [(0, 0), (0, 0)]
        for s in self.slides:
            decline_if(max(s.extent - s.size, s.before, s.stride, s.dilation) > _MAX_GROWTH)
            self._widths.append((s.before, max(s.extent - s.size - s.before, 0)))

    def enter(self, images: Any) -> Any:
        return self._c.xp.permute_dims(self._c.cast(images, self._dtype), self._axes)

    def leave(self, images: Any) -> Any:
        return self._c.xp.permute_dims(images, layout.inverse(self._axes))

    def padded(self, images: Any, value: float = 0) -> Any:
        is_padded = any(map(any, self._widths))
        return self._c.library.pad(images, self._widths, value) if is_padded else images

    def cropped(self, images: Any) -> Any:
        return images[(..., *(slice(s.before, s.before + s.size) for s in self.slides))]

    def taps(self, images: Any, value: float = 0) -> Any:
        """What each place of the window reads, along a new first axis."""
        decline_if(math.prod(s.taps for s in self.slides) > _MAX_POOLED_TAPS)
        rows, columns = (
            [slice(t, t + (s.positions - 1) * s.stride + 1, s.stride) for t in range(s.taps)]
            for s in self.slides
        )
        padded = self.padded(images, value)
        return self._c.xp.stack([padded[..., row, column] for row in rows for column in columns])

    def counts(self) -> Any:
        """How many elements of each window are not padding."""
        inside = [s.counts() for s in self.slides]
        return self._c.library.constant(np.outer(*inside).astype(self._dtype))


@kernel("nn_conv2d nn_conv2d_input_gradient nn_conv2d_filter_gradient")
def _convolve(c: LibraryCall, x: Any, filters: Any, g: Any = None, **attrs: Any) -> Any:
    geometry, library = _Geometry(c, x, filters.shape[:2], attrs), c.library
    x = geometry.padded(geometry.enter(x))
    filters = c.xp.permute_dims(c.cast(filters, working(c.dtype)), (3, 2, 0, 1))
    strides, dilations = zip(*((s.stride, s.dilation) for s in geometry.slides), strict=True)
    how = Convolution(strides, dilations, x.shape[1] // filters.shape[1])
    for factor in (x, filters, g) if how.groups > 1 else ():
        if factor is not None:  # XLA multiplies the other groups' channels by 0
            c.expect(c.xp.isfinite(factor))
    if g is None:
        return geometry.leave(library.convolve(x, filters, how))
    if c.name == "nn_conv2d_input_gradient":
        whole = library.convolve_for_input(x, filters, geometry.enter(g), how)
        return geometry.leave(geometry.cropped(whole))
    result = library.convolve_for_filters(x, filters, geometry.enter(g), how)
    return c.xp.permute_dims(result, (2, 3, 1, 0))


@kernel("nn_max_pool")
def _max_pool(c: LibraryCall, x: Any, *, window: Ints, **attrs: Any) -> Any:
    geometry = _Geometry(c, x, window, attrs)
    return geometry.leave(c.xp.max(geometry.taps(geometry.enter(x), -math.inf), axis=0))


@kernel("nn_max_pool_select nn_max_pool_gradient")
def _through_maxima(c: LibraryCall, x: Any, values: Any, *, window: Ints, **attrs: Any) -> Any:
    decline_if(c.dtype_of(x) != c.dtype)
    geometry = _Geometry(c, x, window, attrs)
    x, values = geometry.enter(x), geometry.enter(values)
    c.expect(x > -math.inf)  # or padding could win, or the second of two NaNs
    winners = c.xp.argmax(geometry.taps(x, -math.inf), axis=0)[None]

    def select(images: Any) -> Any:
        return c.xp.take_along_axis(geometry.taps(images), winners, axis=0)[0]

    is_forward = c.name == "nn_max_pool_select"
    return geometry.leave(select(values) if is_forward else c.library.transposed(select, x, values))


@kernel("nn_avg_pool nn_avg_pool_gradient")
def _avg_pool(c: LibraryCall, x: Any, g: Any = None, *, window: Ints, **attrs: Any) -> Any:
    geometry = _Geometry(c, x, window, attrs)
    x, counts = geometry.enter(x), geometry.counts()

    def pool(images: Any) -> Any:
        return c.divide(c.xp.sum(geometry.taps(images), axis=0), counts)

    return geometry.leave(
        pool(x) if g is None else c.library.transposed(pool, x, geometry.enter(g))
    )
