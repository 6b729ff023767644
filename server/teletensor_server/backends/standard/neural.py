"""Activations, softmax and its losses. They follow `kernels.neural`."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64, INT64
from teletensor_protocol.layout import Ints
from teletensor_server.backends.standard.call import (
    LibraryCall,
    axes_of,
    count_along,
    decline_if,
    kernel,
)
from teletensor_server.backends.standard.reductions import total


@kernel("nn_relu")
def _relu(c: LibraryCall, x: Any) -> Any:
    return c.xp.maximum(x, c.cast(0, c.dtype))


@kernel("nn_divide_no_nan", takes_anything=True)
def _divide_no_nan(c: LibraryCall, x1: Any, x2: Any) -> Any:
    decline_if(c.dtype.kind != "f")
    x1, x2 = c.cast(x1, c.dtype), c.cast(x2, c.dtype)
    return c.xp.where(x2 == 0, c.cast(0, c.dtype), c.divide(x1, x2))


@kernel("nn_check_numerics")
def _check_numerics(c: LibraryCall, x: Any, *, message: str = "") -> Any:
    c.expect(c.xp.isfinite(x))
    return x


@kernel("nn_one_hot")
def _one_hot(c: LibraryCall, indices: Any, *, depth: int, axis: int = -1, **_: Any) -> Any:
    return c.xp.moveaxis(c.cast(indices, INT64)[..., None] == c.arange(depth), -1, axis)


def _shifted(c: LibraryCall, x: Any, axis: int) -> Any:
    x = c.floats(x)
    return x - c.xp.max(x, axis=axis, keepdims=True)


@kernel("nn_softmax")
def _softmax(c: LibraryCall, x: Any, *, axis: int = -1) -> Any:
    powers = c.xp.exp(_shifted(c, x, axis))
    return c.divide(powers, total(c, powers, (axis,)))


@kernel("nn_log_softmax")
def _log_softmax(c: LibraryCall, x: Any, *, axis: int = -1) -> Any:
    shifted = _shifted(c, x, axis)
    return shifted - c.xp.log(total(c, c.xp.exp(shifted), (axis,)))


@kernel("nn_softmax_cross_entropy")
def _cross_entropy(c: LibraryCall, logits: Any, labels: Any, *, axis: int = -1) -> Any:
    surprise = -_log_softmax(c, logits, axis=axis)
    labels = c.cast(labels, c.dtype_of(surprise))
    costs = c.xp.where((surprise == math.inf) & (labels == 0), labels, surprise * labels)
    return c.xp.reshape(total(c, costs, (axis,)), c.shape)


def _label_positions(c: LibraryCall, logits: Any, labels: Any) -> Any:
    labels = c.cast(labels, INT64)
    c.expect((labels >= 0) & (labels < logits.shape[-1]))
    return labels[..., None]


@kernel("nn_sparse_softmax_cross_entropy")
def _sparse_cross_entropy(c: LibraryCall, logits: Any, labels: Any) -> Any:
    shifted = _shifted(c, logits, -1)
    chosen = c.xp.take_along_axis(shifted, _label_positions(c, logits, labels), axis=-1)
    return (c.xp.log(total(c, c.xp.exp(shifted), (-1,))) - chosen)[..., 0]


@kernel("nn_sparse_softmax_residual")
def _sparse_residual(c: LibraryCall, logits: Any, labels: Any) -> Any:
    is_chosen = _label_positions(c, logits, labels) == c.arange(logits.shape[-1])
    shares = _softmax(c, logits)
    return shares - c.cast(is_chosen, c.dtype_of(shares))


@kernel("nn_standardize")
def _standardize(c: LibraryCall, x: Any, *, axis: Ints, epsilon: float) -> Any:
    x, axes = c.floats(x), axes_of(axis, x.ndim)
    dtype, count = c.dtype_of(x), count_along(x.shape, axes)
    decline_if(epsilon < math.sqrt(np.finfo(dtype).tiny))

    def mean(values: Any) -> Any:
        return total(c, c.cast(values, FLOAT64), axes) / count

    centre = mean(x)
    c.expect(~(c.xp.abs(centre) > math.sqrt(np.finfo(dtype).max)))  # squares may overflow
    centred = x - c.cast(centre, dtype)
    centred = centred - c.cast(mean(centred), dtype)
    variance = mean(centred * centred)
    c.expect(variance != math.inf)
    factor = c.cast(1 / c.xp.sqrt(variance + epsilon), dtype)
    return [centred * factor, factor]
