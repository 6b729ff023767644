"""The ops of neural networks. NumPy has none of them, so the conventions are TensorFlow's.

The set is closed under differentiation: where a gradient is an op here, so is its gradient.
"""

import functools
import math
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._formula import formula
from teletensor_protocol.ops._op import op
from teletensor_protocol.ops._traits import Signals, can_raise
from teletensor_protocol.shapes import Dims
from teletensor_protocol.sliding import Sliding, checked_steps
from teletensor_protocol.specs import Spec

# The approximate GELU is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x**3).
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
# Farther from 0 than this, either GELU equals relu in float64.
GELU_LIMIT = 40.0

_op = functools.partial(op, signals=Signals.NEVER)


def _real(*inputs: Spec) -> DType:
    for x in inputs:
        if x.dtype.kind not in "iuf":
            raise InvalidTypeError(f"takes integers or real floats, not {x.dtype}")
    return dtypes.canonical(np.result_type(*(x.dtype for x in inputs)))


def _floating(x: Spec) -> DType:
    """Integers become the floats that `np.exp` makes of them."""
    return dtypes.canonical(np.promote_types(_real(x), np.float16))


def _check_integers(x: Spec, name: str) -> None:
    if x.dtype.kind not in "iu":
        raise InvalidTypeError(f"the {name} must be integers, not {x.dtype}")


def _check_shape(x: Spec, expected: Dims | None, name: str) -> None:
    if not shapes.compatible(x.shape, expected):
        raise InvalidValueError(f"the {name} must have shape {expected}, not {x.shape}")


def _like(x: Spec, dtype: DType) -> Spec:
    return specs.computed(x.shape, dtype, x.order)


def _without_axis(shape: Dims | None, axis: int) -> Dims | None:
    if shape is None:
        return None
    index = shapes.axis_index(axis, len(shape))
    return shape[:index] + shape[index + 1 :]


# ---- Element by element


def _relu(x: Array, out: Array | None = None) -> Any:
    return np.maximum(x, 0, out=out)


@_op(
    "nn_relu",
    kernel=_relu,
    kernel_into=_relu,
    accepts="iuf",
    is_elementwise=True,
    sizing=_sizing.like_copy,
)
def relu(x: Spec) -> Spec:
    return _like(x, x.dtype)


@formula("nn_sigmoid", copies=2)
def sigmoid(xp: Any, x: Any) -> Any:
    """Where the exponential overflows, the quotient is the 0 that it should be."""
    return 1 / (1 + xp.exp(-x))


@formula("nn_erf", copies=1)
def erf(xp: Any, x: Any) -> Any:
    return xp.erf(x)


@formula("nn_erfc", copies=1)
def erfc(xp: Any, x: Any) -> Any:
    return xp.erfc(x)


@formula("nn_gelu")
def gelu(xp: Any, x: Any, *, approximate: bool = False) -> Any:
    x = xp.maximum(x, -GELU_LIMIT)  # or -inf would give -inf * 0
    if approximate:
        return x * (1 / (1 + xp.exp(x * (-GELU_LINEAR - GELU_CUBIC * x * x))))
    return x * (xp.erfc(x * -math.sqrt(0.5)) / 2)


@_op("nn_divide_no_nan", probe=np.divide, is_elementwise=True, sizing=_sizing.broadcasting)
def divide_no_nan(x1: Spec, x2: Spec) -> Spec:
    dtype = dtypes.canonical(np.divide(x1.stand_in(), x2.stand_in()).dtype)
    shape = shapes.broadcast(x1.shape, x2.shape)
    return specs.computed(shape, dtype, specs.iteration_order(shape, x1, x2))


@_op("nn_check_numerics", sizing=_sizing.like_copy, raises=can_raise(InvalidValueError))
def check_numerics(x: Spec, *, message: str = "") -> Spec:
    """Not elementwise, since its error describes the whole array."""
    return _like(x, x.dtype)


# ---- Along an axis


@_op("nn_softmax", sizing=_sizing.like_copy)
def softmax(x: Spec, *, axis: int = -1) -> Spec:
    _without_axis(x.shape, axis)
    return _like(x, _floating(x))


@_op("nn_log_softmax", sizing=_sizing.like_copy)
def log_softmax(x: Spec, *, axis: int = -1) -> Spec:
    _without_axis(x.shape, axis)
    return _like(x, _floating(x))


@_op("nn_softmax_cross_entropy")
def softmax_cross_entropy(logits: Spec, labels: Spec, *, axis: int = -1) -> Spec:
    if labels.dtype.kind == "c":
        raise InvalidTypeError(f"the labels must be real, not {labels.dtype}")
    _check_shape(labels, logits.shape, "labels")
    return specs.computed(_without_axis(logits.shape, axis), _floating(logits))


def _examples(logits: Spec, labels: Spec) -> Dims | None:
    examples = _without_axis(logits.shape, -1)
    _check_integers(labels, "labels")
    _check_shape(labels, examples, "labels")
    return examples


@_op("nn_sparse_softmax_cross_entropy", raises=can_raise(InvalidValueError))
def sparse_softmax_cross_entropy(logits: Spec, labels: Spec) -> Spec:
    return specs.computed(_examples(logits, labels), _floating(logits))


@_op("nn_sparse_softmax_residual", raises=can_raise(InvalidValueError))
def sparse_softmax_residual(logits: Spec, labels: Spec) -> Spec:
    """The softmax less the one-hot labels, which is the derivative of each example's loss."""
    _examples(logits, labels)
    return _like(logits, _floating(logits))


@_op("nn_one_hot")
def one_hot(indices: Spec, *, depth: int, axis: int = -1, dtype: DType) -> Spec:
    _check_integers(indices, "indices")
    if depth < 0:
        raise InvalidValueError(f"the depth must not be negative, and is {depth}")
    if indices.shape is None:
        return specs.dense(None, dtype)
    index = shapes.axis_index(axis, len(indices.shape) + 1)
    return specs.dense((*indices.shape[:index], depth, *indices.shape[index:]), dtype)


@_op("nn_standardize")
def standardize(x: Spec, *, axis: Ints, epsilon: float) -> list[Spec]:
    """`(x - mean) * r`, and r, which is `1 / sqrt(variance + epsilon)` in at least float32."""
    if not 0 <= epsilon < np.inf:
        raise InvalidValueError(f"epsilon must be finite and not negative, and is {epsilon}")
    if not axis:
        raise InvalidValueError("needs at least one axis")
    dtype, kept = _floating(x), None
    if x.shape is not None:
        axes = shapes.axis_indices(axis, len(x.shape))
        kept = tuple(1 if index in axes else n for index, n in enumerate(x.shape))
    return [_like(x, dtype), specs.dense(kept, np.promote_types(dtype, np.float32))]


# ---- Windows that slide over images


def _convolved(x: Spec, filters: Spec, sliding: Sliding) -> Dims:
    shape = (None,) * 4 if filters.shape is None else filters.shape
    if len(shape) != 4 or 0 in shape[:3]:
        raise InvalidValueError(
            "the filters must have shape (height, width, input channels, output channels), "
            f"with none of the first three 0, not {shape}"
        )
    channels, (per_group, outputs) = sliding.split(x.shape)[3], shape[2:]
    if channels is not None and per_group is not None:
        groups, rest = divmod(channels, per_group)
        if rest or not groups:
            raise InvalidValueError(
                f"the images have {channels} channels, which is not a positive multiple of the "
                f"{per_group} that filters of shape {shape} take"
            )
        if outputs is not None and outputs % groups:
            raise InvalidValueError(
                f"the images' {channels} channels make {groups} groups for filters of shape "
                f"{shape}, and {outputs} output channels cannot be shared among those"
            )
    return sliding.result(x.shape, shape[:2], outputs)


@_op("nn_conv2d")
def conv2d(
    x: Spec,
    filters: Spec,
    *,
    strides: Ints = (1, 1),
    padding: str = "VALID",
    pads: Ints | None = None,
    dilations: Ints = (1, 1),
    data_format: str = "NHWC",
) -> Spec:
    sliding = Sliding(strides, padding, pads, dilations, data_format)
    return specs.dense(_convolved(x, filters, sliding), _real(x, filters))


@_op("nn_conv2d_input_gradient")
def conv2d_input_gradient(
    x: Spec,
    filters: Spec,
    g: Spec,
    *,
    strides: Ints = (1, 1),
    padding: str = "VALID",
    pads: Ints | None = None,
    dilations: Ints = (1, 1),
    data_format: str = "NHWC",
) -> Spec:
    """The transposed convolution of g. Only the shape of x counts."""
    sliding = Sliding(strides, padding, pads, dilations, data_format)
    _check_shape(g, _convolved(x, filters, sliding), "gradient")
    return specs.dense(x.shape, _real(filters, g))


@_op("nn_conv2d_filter_gradient")
def conv2d_filter_gradient(
    x: Spec,
    filters: Spec,
    g: Spec,
    *,
    strides: Ints = (1, 1),
    padding: str = "VALID",
    pads: Ints | None = None,
    dilations: Ints = (1, 1),
    data_format: str = "NHWC",
) -> Spec:
    """Only the shape of the filters counts."""
    sliding = Sliding(strides, padding, pads, dilations, data_format)
    _check_shape(g, _convolved(x, filters, sliding), "gradient")
    return specs.dense(filters.shape, _real(x, g))


def _pooled(x: Spec, window: Ints, sliding: Sliding) -> Dims:
    height, width = checked_steps("window", window)
    if max(sliding.pads[:2]) >= height or max(sliding.pads[2:]) >= width:
        raise InvalidValueError(
            f"the padding {sliding.pads} must be smaller than the window {window}"
        )
    _, *sizes, channels = sliding.split(x.shape)
    if 0 in sizes and any(sliding.pads):
        raise InvalidValueError(f"images of shape {x.shape} would leave only padding to pool")
    return sliding.result(x.shape, window, channels)


@_op("nn_max_pool")
def max_pool(
    x: Spec,
    *,
    window: Ints,
    strides: Ints,
    padding: str = "VALID",
    pads: Ints | None = None,
    data_format: str = "NHWC",
) -> Spec:
    pooled = _pooled(x, window, Sliding(strides, padding, pads, data_format=data_format))
    return specs.dense(pooled, _real(x))


@_op("nn_max_pool_gradient")
def max_pool_gradient(
    x: Spec,
    g: Spec,
    *,
    window: Ints,
    strides: Ints,
    padding: str = "VALID",
    pads: Ints | None = None,
    data_format: str = "NHWC",
) -> Spec:
    """Adds each element of g at the place where its window of x has its first maximum."""
    pooled = _pooled(x, window, Sliding(strides, padding, pads, data_format=data_format))
    _real(x)
    _check_shape(g, pooled, "gradient")
    return specs.dense(x.shape, _real(g))


@_op("nn_max_pool_select")
def max_pool_select(
    x: Spec,
    values: Spec,
    *,
    window: Ints,
    strides: Ints,
    padding: str = "VALID",
    pads: Ints | None = None,
    data_format: str = "NHWC",
) -> Spec:
    """The values at the places where the windows of x have their first maxima."""
    pooled = _pooled(x, window, Sliding(strides, padding, pads, data_format=data_format))
    _real(x)
    _check_shape(values, x.shape, "values")
    return specs.dense(pooled, _real(values))


@_op("nn_avg_pool")
def avg_pool(
    x: Spec,
    *,
    window: Ints,
    strides: Ints,
    padding: str = "VALID",
    pads: Ints | None = None,
    data_format: str = "NHWC",
) -> Spec:
    pooled = _pooled(x, window, Sliding(strides, padding, pads, data_format=data_format))
    return specs.dense(pooled, _floating(x))


@_op("nn_avg_pool_gradient")
def avg_pool_gradient(
    x: Spec,
    g: Spec,
    *,
    window: Ints,
    strides: Ints,
    padding: str = "VALID",
    pads: Ints | None = None,
    data_format: str = "NHWC",
) -> Spec:
    """Shares each element of g out over its window. Only the shape of x counts."""
    pooled = _pooled(x, window, Sliding(strides, padding, pads, data_format=data_format))
    _check_shape(g, pooled, "gradient")
    return specs.dense(x.shape, _floating(g))
