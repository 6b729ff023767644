"""Kernels that normalize along an axis: softmax, its losses, and standardization."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.kernels.neural.precision import as_floats
from teletensor_server.backends.on_numpy.kernels.table import kernel


def _shifted(x: Array, axis: int) -> Any:
    """With a maximum of 0, no exponential overflows and their sum is at least 1."""
    x = as_floats(x)
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _total(x: Array, axis: int) -> Any:
    """NumPy adds pairwise only along the fastest axis. Along others, float32 would drift."""
    is_fastest = x.strides[axis] == x.itemsize
    return x.sum(axis, None if is_fastest else np.float64, keepdims=True).astype(x.dtype)


@kernel("nn_softmax")
def softmax(x: Array, *, axis: int = -1) -> Any:
    result = _shifted(x, axis)
    np.exp(result, out=result)
    result /= _total(result, axis)
    return result


@kernel("nn_log_softmax")
def log_softmax(x: Array, *, axis: int = -1) -> Any:
    result = _shifted(x, axis)
    result -= np.log(_total(np.exp(result), axis))
    return result


@kernel("nn_softmax_cross_entropy")
def softmax_cross_entropy(logits: Array, labels: Array, *, axis: int = -1) -> Any:
    surprise = -log_softmax(logits, axis=axis)
    surprise[(surprise == np.inf) & (labels == 0)] = 0  # a masked class costs nothing
    surprise *= labels
    return _total(surprise, axis).squeeze(axis)


def _label_positions(logits: Array, labels: Array) -> Array:
    """The labels, as indices along the last axis."""
    classes = logits.shape[-1]
    if labels.size:
        for label in (int(labels.min()), int(labels.max())):
            if not 0 <= label < classes:
                raise InvalidValueError(f"label {label} is out of range for {classes} classes")
    return labels.astype(np.intp)[..., None]


@kernel("nn_sparse_softmax_cross_entropy")
def sparse_softmax_cross_entropy(logits: Array, labels: Array) -> Any:
    shifted = _shifted(logits, -1)
    chosen = np.take_along_axis(shifted, _label_positions(logits, labels), -1)
    return (np.log(_total(np.exp(shifted, out=shifted), -1)) - chosen)[..., 0]


@kernel("nn_sparse_softmax_residual")
def sparse_softmax_residual(logits: Array, labels: Array) -> Any:
    positions, result = _label_positions(logits, labels), softmax(logits)
    np.put_along_axis(result, positions, np.take_along_axis(result, positions, -1) - 1, -1)
    return result


@kernel("nn_standardize")
def standardize(x: Array, *, axis: Ints, epsilon: float) -> list[Array]:
    x = as_floats(x)
    count = math.prod(x.shape[index] for index in axis)

    def mean(values: Array) -> Any:
        return values.sum(axis, np.float64, keepdims=True) / count

    centred = x - mean(x).astype(x.dtype)
    centred -= mean(centred).astype(x.dtype)  # what rounding the mean left behind
    deviation = np.sqrt(mean(np.square(centred)))
    # Squares overflow long before their roots do. They underflow too, which epsilon mostly hides.
    tiny = float(np.finfo(x.dtype).tiny)
    if np.isinf(deviation).any() or epsilon < math.sqrt(tiny):
        peak = np.abs(centred).max(axis, keepdims=True, initial=tiny)
        deviation = peak * np.sqrt(mean(np.square(centred / peak)))
    factor = (1 / np.hypot(deviation, math.sqrt(epsilon))).astype(x.dtype)
    centred *= factor
    return [centred, factor]
