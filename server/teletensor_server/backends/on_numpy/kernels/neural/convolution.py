"""2-D convolution and its gradients, as matrix products over one tile of the output at a time."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.sliding import Slide, Sliding
from teletensor_server.backends.on_numpy.kernels.neural.precision import sum_dtype
from teletensor_server.backends.on_numpy.kernels.neural.taps import blocks, part, taps_inside
from teletensor_server.backends.on_numpy.kernels.table import kernel

# Elements of scratch for a tile: few enough for the cache, and enough to keep BLAS busy.
TILE = 1 << 19
# With fewer channels in a group, NumPy's loops are quicker along rows than along channels.
_THIN = 8


class _Convolution:
    """The geometry of one call. Its methods take and give images with their channels last."""

    def __init__(self, x: Array, filters: Array, attrs: dict[str, Any]) -> None:
        sliding = Sliding(**attrs)
        self.axes = sliding.axes
        self.batch, height, width, self.channels = (x.shape[axis] for axis in self.axes)
        self.rows = sliding.slide(0, height, filters.shape[0])
        self.columns = sliding.slide(1, width, filters.shape[1])
        self.taps = filters.shape[0] * filters.shape[1]
        self.per_group, self.outputs = filters.shape[2:]
        self.groups = self.channels // self.per_group
        # One filter for each channel: its matrices would be too thin for BLAS.
        self.is_depthwise = 1 < self.groups == self.channels == self.outputs
        self.is_thin = self.per_group < _THIN and not self.is_depthwise

    def tiles(self, cost: int) -> tuple[list[slice], list[tuple[slice, slice]]]:
        """Runs of images, and areas of the output, if each position takes `cost` of scratch."""
        room = TILE // max(cost, self.outputs)
        height, width = self.rows.positions, self.columns.positions
        areas = itertools.product(blocks(height, room // width), blocks(width, room))
        return blocks(self.batch, room // (height * width)), list(areas)

    def patches(self, x: Array, dtype: DType) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Each tile, and what its windows hold.

        The shape is (positions, taps, channels) if depthwise, and else (groups, positions,
        taps * channels of a group).
        """
        runs, areas = self.tiles(self.taps * self.channels)
        lanes = 1 if self.is_depthwise else self.groups
        shape = (-1, self.taps, self.channels)
        if not self.is_depthwise:
            shape = (self.groups, -1, self.taps * self.per_group)
        # Areas away from the edges all read their regions in the same way.
        pixels_of = functools.lru_cache(1)(_pixels)
        for rows, columns in areas:
            down, read_rows = _region(part(self.rows, rows))
            across, read_columns = _region(part(self.columns, columns))
            pixels, padding = pixels_of(down, across)
            for images in runs:
                region = x[images, read_rows, read_columns]
                region = region.reshape(*region.shape[:3], lanes, -1).transpose(3, 0, 1, 2, 4)
                source = np.ascontiguousarray(region, dtype)
                source = source.reshape(*source.shape[:2], -1, source.shape[-1])
                patches = source.take(pixels, axis=2, mode="clip")
                patches[:, :, padding] = 0
                yield (images, rows, columns), patches.reshape(shape)

    def by_group(self, x: Array) -> Array:
        """Filters, or a tile of the output, as a matrix for each group. It is a view."""
        rows = x.reshape(-1, self.groups, x.shape[-1] // self.groups)
        return rows.transpose(1, 0, 2)

    def tap_products(self, g: Array, filters: Array) -> Callable[[int, int], Array]:
        """A tile of the gradient times one tap of the filters, with the images' channels split.

        The shape is (images, rows, columns, groups, channels of a group).
        """
        shape = (*g.shape[:3], self.groups, self.per_group)
        if self.is_depthwise:
            return lambda row, column: (g * filters[row, column, 0]).reshape(shape)
        if self.is_thin:  # all taps in one product, which leaves each channel's pixels together
            planes = self.by_group(filters) @ self.by_group(g).mT
            planes = planes.reshape(self.groups, *filters.shape[:3], *g.shape[:3])
            return lambda row, column: planes[:, row, column].transpose(2, 3, 4, 0, 1)

        def product(row: int, column: int) -> Array:
            grouped: Array = self.by_group(g) @ self.by_group(filters[row, column]).mT
            return grouped.transpose(1, 0, 2).reshape(shape)

        return product


def _region(slide: Slide) -> tuple[Slide, slice]:
    """The slide over just the elements between its first and last, and which those are."""
    first, last = (min(max(n - slide.before, 0), slide.size - 1) for n in (0, slide.extent - 1))
    inner = slide._replace(size=last + 1 - first, before=slide.before + first)
    return inner, slice(first, last + 1)


def _pixels(down: Slide, across: Slide) -> tuple[Array, Array]:
    """By position and then tap, the flat index of the pixel read; and which of them are padding."""

    def reads(slide: Slide) -> tuple[Array, Array]:
        starts = np.arange(slide.positions) * slide.stride - slide.before
        wanted = starts[:, None] + np.arange(slide.taps) * slide.dilation
        is_padding = (wanted < 0) | (wanted >= slide.size)
        return np.where(is_padding, 0, wanted), is_padding

    (row, row_is_padding), (column, column_is_padding) = reads(down), reads(across)
    pixels = row[:, None, :, None] * across.size + column[:, None]
    is_padding = row_is_padding[:, None, :, None] | column_is_padding[:, None]
    return pixels.ravel(), np.flatnonzero(is_padding)


@kernel("nn_conv2d")
def conv2d(x: Array, filters: Array, **attrs: Any) -> Array:
    conv, dtype = _Convolution(x, filters, attrs), sum_dtype(x, filters)
    shape = (conv.batch, conv.rows.positions, conv.columns.positions, conv.outputs)
    result = np.zeros(shape, np.result_type(x, filters))
    if result.size and x.size:
        filters = np.ascontiguousarray(filters, dtype)
        for tile, patches in conv.patches(x.transpose(conv.axes), dtype):
            if conv.is_depthwise:
                products = np.einsum("ptc,tc->pc", patches, filters.reshape(conv.taps, -1))
            else:
                products = (patches @ conv.by_group(filters)).transpose(1, 0, 2)
            result[tile] = products.reshape(result[tile].shape)
    return result.transpose(layout.inverse(conv.axes))


@kernel("nn_conv2d_filter_gradient")
def filter_gradient(x: Array, filters: Array, g: Array, **attrs: Any) -> Array:
    conv, dtype = _Convolution(x, filters, attrs), sum_dtype(x, g)
    result = np.zeros(filters.shape, dtype)
    if g.size and x.size:
        total = result.reshape(conv.taps, -1) if conv.is_depthwise else conv.by_group(result)
        for tile, patches in conv.patches(x.transpose(conv.axes), dtype):
            incoming = np.ascontiguousarray(g.transpose(conv.axes)[tile], dtype)
            if conv.is_depthwise:
                total += np.einsum("ptc,pc->tc", patches, incoming.reshape(-1, conv.outputs))
            else:
                total += patches.mT @ conv.by_group(incoming)
    return result


@kernel("nn_conv2d_input_gradient")
def input_gradient(x: Array, filters: Array, g: Array, **attrs: Any) -> Array:
    """Each tap adds its own product to the elements that it read."""
    conv, dtype = _Convolution(x, filters, attrs), sum_dtype(filters, g)
    shape = x.transpose(conv.axes).shape
    order = (0, 3, 1, 2) if conv.is_thin else (0, 1, 2, 3)  # as the products lie in memory
    result = np.zeros([shape[axis] for axis in order], dtype).transpose(layout.inverse(order))
    if g.size and x.size:
        filters = np.ascontiguousarray(filters, dtype)
        split = result.reshape(*shape[:3], conv.groups, -1)
        # With a product for each tap, a tile is read again and again, so it is a smaller one.
        runs, areas = conv.tiles(conv.channels * (conv.taps if conv.is_thin else 4))
        for images, (rows, columns) in itertools.product(runs, areas):
            incoming = np.ascontiguousarray(g.transpose(conv.axes)[images, rows, columns], dtype)
            product = conv.tap_products(incoming, filters)
            taps = taps_inside(part(conv.rows, rows)), taps_inside(part(conv.columns, columns))
            for row, column in itertools.product(*taps):
                target = split[images, row.elements, column.elements]
                target += product(row.number, column.number)[:, row.positions, column.positions]
    return result.transpose(layout.inverse(conv.axes))
