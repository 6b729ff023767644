"""Building blocks of neural networks, with TensorFlow's conventions.

Images have shape (batch, height, width, channels), or with `data_format="NCHW"` (batch, channels,
height, width). A window, strides or dilations are one integer or (height, width). Padding is
"VALID" (none), "SAME" (enough for `ceil(size / stride)` results, any odd row or column at the end),
one integer, (rows, columns) or ((top, bottom), (left, right)).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array.creation import Input, as_handle, as_handles, asarray
from teletensor._array.manipulation import expand_dims
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.attributes import as_ints
from teletensor_protocol.errors import InvalidValueError, quote, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op, elementwise
from teletensor_protocol.ops import neural as ops
from teletensor_protocol.sliding import image_axes
from teletensor_protocol.specs import SCALAR_SPECS

__all__ = [
    "avg_pool", "bias_add", "check_numerics", "conv2d", "divide_no_nan", "erf", "erfc", "gelu",
    "layer_norm", "log_softmax", "max_pool", "one_hot", "relu", "sigmoid", "softmax",
    "softmax_cross_entropy", "sparse_softmax_cross_entropy",
]  # fmt: skip

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]


def relu(x: Input) -> TensorHandle:
    """`maximum(x, 0)`, with a gradient of 0 at 0."""
    return apply(ops.relu, x)


def gelu(x: Input, approximate: bool = False) -> TensorHandle:
    """x times the normal distribution function of x, or the usual tanh approximation of that."""
    return apply(ops.gelu, x, approximate=approximate)


def sigmoid(x: Input) -> TensorHandle:
    """`1 / (1 + exp(-x))`."""
    return apply(ops.sigmoid, x)


def erf(x: Input) -> TensorHandle:
    """The error function of each element."""
    return apply(ops.erf, x)


def erfc(x: Input) -> TensorHandle:
    """`1 - erf(x)`, with all its digits where that is tiny."""
    return apply(ops.erfc, x)


def softmax(x: Input, axis: int = -1) -> TensorHandle:
    """`exp(x)`, scaled to sum to 1 along an axis. An element of -inf gets 0."""
    return apply(ops.softmax, x, axis=axis)


def log_softmax(x: Input, axis: int = -1) -> TensorHandle:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    return apply(ops.log_softmax, x, axis=axis)


def softmax_cross_entropy(logits: Input, labels: Input, axis: int = -1) -> TensorHandle:
    """Each example's loss, in the logits' dtype, for probabilities of the logits' shape.

    A class whose label is 0 costs nothing, even if its logit is -inf.
    """
    return apply(ops.softmax_cross_entropy, logits, labels, axis=axis)


def sparse_softmax_cross_entropy(logits: Input, labels: Input) -> TensorHandle:
    """Each example's loss, for labels that are indices along the logits' last axis.

    A label that is negative or too large fails on the server.
    """
    return apply(ops.sparse_softmax_cross_entropy, logits, labels)


def one_hot(
    indices: Input,
    depth: int,
    on_value: Input | None = None,
    off_value: Input | None = None,
    axis: int = -1,
    dtype: DTypeLike | None = None,
) -> TensorHandle:
    """Adds an axis of length `depth`, with `on_value` (1) at each index, else `off_value` (0).

    An index out of range gives only `off_value`. The dtype defaults to that of the values,
    and to float32 for Python floats or no values.
    """
    given = [x for x in (on_value, off_value) if x is not None]
    if not given:
        dtype = np.float32 if dtype is None else dtype
        return apply(ops.one_hot, indices, depth=depth, axis=axis, dtype=dtype)
    indices = as_handle(indices, *given)
    with translating("one_hot"):
        for x in given:
            if shape := x._spec.shape if isinstance(x, TensorHandle) else np.shape(x):
                raise InvalidValueError(f"on_value and off_value are scalars, not of shape {shape}")
        dtype = _dtype_of_values(given) if dtype is None else dtype
        on, off = (
            asarray(default if x is None else x, dtype, device=indices.device)
            for x, default in ((on_value, 1), (off_value, 0))
        )
    is_on = apply(ops.one_hot, indices, depth=depth, axis=axis, dtype=bool)
    return apply(elementwise.where, is_on, on, off)


def _dtype_of_values(values: list[Any]) -> DTypeLike:
    if {type(x) for x in values} - {int, bool} == {float}:
        return np.float32
    return np.result_type(*(x.dtype if isinstance(x, TensorHandle) else x for x in values))


def bias_add(x: Input, bias: Input, data_format: str = "NHWC") -> TensorHandle:
    """Adds a vector along the channels: the last axis or, for "NCHW", axis 1."""
    x, bias = as_handles(x, bias)
    with translating("bias_add"):
        axis = -1 if image_axes(data_format)[3] == 3 else 1
        if not shapes.compatible(bias._spec.shape, (None,)):
            raise InvalidValueError(f"the bias must be a vector, not of shape {bias._spec.shape}")
        return apply(elementwise.add, x, _along(x, (axis,), bias, "bias"))


def layer_norm(
    x: Input,
    scale: Input | None = None,
    offset: Input | None = None,
    axis: Sizes = -1,
    epsilon: float = 1e-5,
) -> TensorHandle:
    """`(x - mean) / sqrt(variance + epsilon) * scale + offset`, over one axis or several.

    `scale` and `offset` are scalars, or have the shape of those axes.
    """
    x = as_handle(x, scale, offset)
    result = apply_all(ops.standardize, x, axis=axis, epsilon=epsilon)[0]
    steps: list[tuple[Op, Any, str]] = [
        (elementwise.multiply, scale, "scale"),
        (elementwise.add, offset, "offset"),
    ]
    with translating("layer_norm"):
        for op, operand, name in steps:
            if operand is None:
                continue
            if type(operand) not in SCALAR_SPECS:  # a Python number takes the dtype of x
                operand = as_handle(operand, x)
                if operand._spec.shape != ():
                    operand = _along(x, as_ints(axis), operand, name)
            result = apply(op, result, operand)
    return result


def _along(x: TensorHandle, axes: Ints, operand: TensorHandle, name: str) -> TensorHandle:
    """An operand that has the shape of some axes of x, made to broadcast along the others."""
    if x._spec.shape is None and axes == (-1,):
        return operand
    axes = tuple(sorted(shapes.axis_indices(axes, x.ndim)))
    expected = tuple(x._spec.shape[axis] for axis in axes)
    if not shapes.compatible(operand._spec.shape, expected):
        raise InvalidValueError(f"the {name} must have shape {expected}, not {operand._spec.shape}")
    gaps = [axis - axes[0] for axis in range(axes[0], x.ndim) if axis not in axes]
    return expand_dims(operand, gaps) if gaps else operand


def conv2d(
    x: Input,
    filters: Input,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    dilations: Sizes = 1,
    data_format: str = "NHWC",
) -> TensorHandle:
    """Correlates images with filters of shape (height, width, input channels, output channels).

    If the images have k times the filters' input channels, they are convolved in k groups.
    """
    attrs = _sliding("conv2d", padding, data_format, strides=strides, dilations=dilations)
    return apply(ops.conv2d, x, filters, **attrs)


def max_pool(
    x: Input,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    data_format: str = "NHWC",
) -> TensorHandle:
    """The maximum of each window, whose gradient goes to the first. `strides` default to it."""
    strides = window if strides is None else strides
    attrs = _sliding("max_pool", padding, data_format, window=window, strides=strides)
    return apply(ops.max_pool, x, **attrs)


def avg_pool(
    x: Input,
    window: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    data_format: str = "NHWC",
) -> TensorHandle:
    """The mean of each window, not counting padding. `strides` default to the window."""
    strides = window if strides is None else strides
    attrs = _sliding("avg_pool", padding, data_format, window=window, strides=strides)
    return apply(ops.avg_pool, x, **attrs)


def _sliding(caller: str, padding: Padding, data_format: str, **sizes: Sizes) -> dict[str, Any]:
    """The op's attributes, from the many ways to write them."""
    attrs: dict[str, Any] = {"data_format": data_format}
    with translating(caller):
        axes = image_axes(data_format)
        for name, size in sizes.items():
            with translating(name):
                attrs[name] = _spatial(as_ints(size), axes, 1)
        if isinstance(padding, str):
            return {**attrs, "padding": padding.upper()}
        with translating("padding"):
            sides = padding if isinstance(padding, Sequence) or np.ndim(padding) else [padding]
            pairs = [pair * 2 if len(pair) == 1 else pair for pair in map(as_ints, sides)]  # type: ignore[arg-type]
            if any(len(pair) != 2 for pair in pairs):
                raise InvalidValueError(f"expected pairs of (before, after), not {quote(padding)}")
            rows, columns = _spatial(pairs, axes, (0, 0))
    return {**attrs, "padding": "EXPLICIT", "pads": rows + columns}


def _spatial(entries: Sequence[Any], axes: Ints, neutral: object) -> tuple[Any, Any]:
    """The entries for height and width, out of one, two or, as in TensorFlow, four."""
    if len(entries) in (1, 2):
        return entries[0], entries[-1]
    if len(entries) != 4:
        raise InvalidValueError(f"expected 1, 2 or 4 entries, not {quote(entries)}")
    batch, height, width, channels = (entries[axis] for axis in axes)
    if batch != neutral or channels != neutral:
        raise InvalidValueError(
            f"the entries for the batch and the channels must be {neutral}, in {quote(entries)}"
        )
    return height, width


def divide_no_nan(x1: Input, x2: Input) -> TensorHandle:
    """`x1 / x2`, but 0 where x2 is 0. There both gradients are 0 too."""
    return apply(ops.divide_no_nan, x1, x2)


def check_numerics(x: Input, message: str = "") -> TensorHandle:
    """A copy of x that fails with `message` if x holds NaN or Inf. So does its gradient."""
    return apply(ops.check_numerics, x, message=message)


def __dir__() -> list[str]:
    return __all__
