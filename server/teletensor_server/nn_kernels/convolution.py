"""2-D convolution and its gradients, as matrix products over one tile of the output at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.ops.neural import Slide, Sliding
from teletensor_server.nn_kernels.precision import sum_dtype
from teletensor_server.nn_kernels.windows import blocks, part, taps_inside

# Elements of scratch for a tile: few enough for the cache, and enough to keep BLAS busy.
_TILE = 1 << 19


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

    def tiles(self, cost: int) -> tuple[list[slice], list[tuple[slice, slice]]]:
        """Runs of images, and areas of the output, if each position takes `cost` of scratch."""
        room = _TILE // max(cost, self.outputs)
        height, width = self.rows.positions, self.columns.positions
        areas = itertools.product(blocks(height, room // width), blocks(width, room))
        return blocks(self.batch, room // (height * width)), list(areas)

    def patches(self, x: Array, dtype: DType) -> Iterator[tuple[tuple[slice, ...], Array]]:
        """Each tile, and what its windows hold, with shape (positions, taps, channels)."""
        runs, areas = self.tiles(self.taps * self.channels)
        for rows, columns in areas:
            row, row_is_inside = _reads(part(self.rows, rows))
            column, column_is_inside = _reads(part(self.columns, columns))
            # Only what the area reads is copied, should x need another order or dtype.
            top, left = row.min(), column.min()
            region = x[:, top : row.max() + 1, left : column.max() + 1]
            pixels = ((row - top)[:, None, :, None] * region.shape[2]) + (column - left)[:, None]
            padding = np.flatnonzero(~(row_is_inside[:, None, :, None] & column_is_inside[:, None]))
            for images in runs:
                source = np.ascontiguousarray(region[images], dtype)
                source = source.reshape(len(source), -1, self.channels)
                patches = source.take(pixels.ravel(), axis=1, mode="clip")
                patches[:, padding] = 0
                yield (images, rows, columns), patches.reshape(-1, self.taps, self.channels)

    def by_group(self, x: Array) -> Array:
        """Shape (a, b, channels) as (groups, a, b * channels of a group)."""
        split = x.reshape(*x.shape[:2], self.groups, -1)
        return split.transpose(2, 0, 1, 3).reshape(self.groups, len(x), -1)

    def matrices(self, filters: Array) -> Array:
        """The filters, with shape (groups, taps * channels of a group, outputs of a group)."""
        return self.by_group(filters.reshape(-1, 1, self.outputs))


def _reads(slide: Slide) -> tuple[Array, Array]:
    """By position and tap: the nearest element to the one that is read, and whether it is that."""
    starts = np.arange(slide.positions) * slide.stride - slide.before
    wanted = starts[:, None] + np.arange(slide.taps) * slide.dilation
    nearest = np.minimum(np.maximum(wanted, 0), slide.size - 1)
    return nearest, nearest == wanted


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
                products = (conv.by_group(patches) @ conv.matrices(filters)).transpose(1, 0, 2)
            result[tile] = products.reshape(result[tile].shape)
    return result.transpose(layout.inverse(conv.axes))


def filter_gradient(x: Array, filters: Array, g: Array, **attrs: Any) -> Array:
    conv, dtype = _Convolution(x, filters, attrs), sum_dtype(x, g)
    result = np.zeros(filters.shape, dtype)
    if g.size and x.size:
        total = result.reshape(conv.taps * conv.per_group, conv.groups, -1)
        for tile, patches in conv.patches(x.transpose(conv.axes), dtype):
            incoming = np.ascontiguousarray(g.transpose(conv.axes)[tile], dtype)
            incoming = incoming.reshape(-1, 1, conv.outputs)
            if conv.is_depthwise:
                total[..., 0] += np.einsum("ptc,pc->tc", patches, incoming[:, 0])
            else:
                total += (conv.by_group(patches).mT @ conv.by_group(incoming)).transpose(1, 0, 2)
    return result


def input_gradient(x: Array, filters: Array, g: Array, **attrs: Any) -> Array:
    """Each tap adds its own product to the elements that it read."""
    conv, dtype = _Convolution(x, filters, attrs), sum_dtype(filters, g)
    result = np.zeros(x.transpose(conv.axes).shape, dtype)
    if g.size and x.size:
        filters = np.ascontiguousarray(filters, dtype)
        runs, areas = conv.tiles(4 * conv.channels)  # a tile is reread for every tap
        for images, (rows, columns) in itertools.product(runs, areas):
            incoming = np.ascontiguousarray(g.transpose(conv.axes)[images, rows, columns], dtype)
            grouped = conv.by_group(incoming.reshape(-1, 1, conv.outputs))
            products = np.empty((*incoming.shape[:3], conv.channels), dtype)
            grouped_products = conv.by_group(products.reshape(-1, 1, conv.channels))
            taps = taps_inside(part(conv.rows, rows)), taps_inside(part(conv.columns, columns))
            for row, column in itertools.product(*taps):
                weights = filters[row.number, column.number]
                if conv.is_depthwise:
                    np.multiply(incoming, weights[0], out=products)
                else:
                    np.matmul(grouped, conv.matrices(weights).mT, out=grouped_products)
                target = result[images, row.elements, column.elements]
                target += products[:, row.positions, column.positions]
    return result.transpose(layout.inverse(conv.axes))
