"""The kernels in `kernels.neural`, which compute float16 and small integers in float32."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.sliding import Sliding
from teletensor_server.backends.on_numpy.kernels.neural import convolution, pooling
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    Operand,
    SizedCall,
    estimates,
    only_results,
)

estimates("nn_check_numerics")(only_results)

_BYTES_FOR_TAP = 500  # its slices, as Python objects


def _floats(*operands: Operand) -> DType:
    return np.result_type(np.float32, *(x.dtype for x in operands))


def _copies(call: SizedCall, x: Operand, count: int) -> int:
    """So many arrays like x at once, of which one becomes the result."""
    dtype = _floats(x)
    return count * x.copy_as(dtype) + max(x.cast(dtype), call.out * (call.dtype != dtype))


@estimates("nn_divide_no_nan")
def _divide_no_nan(call: SizedCall, x1: Operand, x2: Operand) -> float:
    return call.out + x2.cast(call.dtype) + x2.size


def _for_lanes(x: Operand, axis: int) -> int:
    """A few doubles for each."""
    return 4 * 8 * math.prod(x.with_last(axis).shape[:-1])


@estimates("nn_softmax nn_sparse_softmax_cross_entropy nn_sparse_softmax_residual")
def _softmax(call: SizedCall, x: Operand, *labels: Operand, axis: int = -1) -> float:
    return _copies(call, x, 1) + _for_lanes(x, axis) + call.out * (call.size != x.size)


@estimates("nn_log_softmax nn_softmax_cross_entropy")
def _log_softmax(call: SizedCall, x: Operand, *labels: Operand, axis: int = -1) -> float:
    return 2 * x.copy_as(_floats(x)) + _for_lanes(x, axis)


@estimates("nn_one_hot")
def _one_hot(call: SizedCall, indices: Operand, **_: Any) -> float:
    return call.out + indices.size * (3 * INDEX + 2 + call.dtype.itemsize)


@estimates("nn_standardize")
def _standardize(call: SizedCall, x: Operand, **_: Any) -> float:
    return _copies(call, x, 3) + 5 * 8 * math.prod(call.outputs[1].shape)


@estimates("nn_conv2d nn_conv2d_input_gradient nn_conv2d_filter_gradient")
def _convolution(call: SizedCall, x: Operand, filters: Operand, *g: Operand, **attrs: Any) -> float:
    """The next tile is made while the last is still held."""
    if not (x.size and filters.size and call.size and all(y.size for y in g)):
        return call.out * 3  # of zeros, in float32 and then in its own dtype
    sliding = Sliding(**attrs)
    batch, height, width, channels = (x.shape[axis] for axis in sliding.axes)
    down = sliding.slide(0, height, filters.shape[0])
    across = sliding.slide(1, width, filters.shape[1])
    taps, outputs = down.taps * across.taps, filters.shape[3]
    dtype = _floats(x, filters, *g)
    is_backward = call.name == "nn_conv2d_input_gradient"
    cost = channels * (min(taps, 4) if is_backward else taps)
    room = max(convolution.TILE // max(cost, outputs), 1)
    positions = min(room, batch * down.positions * across.positions)
    rows, columns = (
        min(max(room // across.positions, 1), down.positions),
        min(room, across.positions),
    )
    tiles = -(-down.positions // rows) * -(-across.positions // columns)
    tiles += batch // max(room // (down.positions * across.positions), 1)
    if is_backward:
        tile = max(min(positions * taps * channels, convolution.TILE), taps * channels)
        elements, indices = 3 * tile + 2 * positions * outputs, down.taps + across.taps
        indices *= _BYTES_FOR_TAP
    else:
        # Strides and dilation make a tile read from a region that is larger than it.
        reach = [
            min(s.size, s._replace(positions=n).extent)
            for s, n in ((down, rows), (across, columns))
        ]
        region = max(positions // (rows * columns), 1) * math.prod(reach) * channels
        elements = 2 * (region + positions * (taps * channels + outputs))
        indices = 4 * INDEX * rows * columns * taps
    result = call.size * dtype.itemsize * (call.dtype != dtype and bool(g))
    is_summed = call.name == "nn_conv2d_filter_gradient"
    copy = filters.copy_as(dtype) if is_summed else filters.packed(dtype)
    return call.out + result + copy + elements * dtype.itemsize + indices + tiles * _BYTES_FOR_TAP


@estimates("nn_max_pool nn_max_pool_gradient nn_max_pool_select nn_avg_pool nn_avg_pool_gradient")
def _pooling(call: SizedCall, x: Operand, *other: Operand, window: Ints, **attrs: Any) -> float:
    """A block has at least one whole image. Each pass leaves one axis pooled and one not."""
    sliding = Sliding(**attrs)
    batch, height, width, channels = (x.shape[axis] for axis in sliding.axes)
    rows = sliding.slide(0, height, window[0]).positions
    columns = sliding.slide(1, width, window[1]).positions
    image, pooled = height * width * channels, rows * columns * channels
    halfway = max(height * columns, rows * width) * channels
    images = min(batch, max(pooling.BLOCK // max(image, pooled, 1), 1))
    held = {
        "nn_max_pool_gradient": image + 5 * halfway + 2 * pooled,
        "nn_max_pool_select": 5 * halfway + 3 * pooled,
        "nn_avg_pool_gradient": image + halfway + 2 * pooled,
    }.get(call.name, halfway + 2 * pooled)
    counts = 2 * INDEX * rows * columns * ("avg" in call.name)
    taps = (min(window[0], height + rows) + min(window[1], width + columns)) * _BYTES_FOR_TAP
    return call.out + (images * held * _floats(x, *other).itemsize + counts + taps) * bool(images)
