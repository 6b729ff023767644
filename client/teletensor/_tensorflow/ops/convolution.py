"""Convolution and pooling in two dimensions, and their gradients."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from teletensor._handles.apply import apply
from teletensor._tensorflow.data_types import FLOAT, REAL
from teletensor._tensorflow.ops._op import Attrs, Takes, op
from teletensor._tensorflow.ops.networks import Format
from teletensor._tensorflow.values import Value, known_ints, known_shape, remote
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import neural
from teletensor_protocol.sliding import image_axes

_Padding: TypeAlias = Literal["SAME", "VALID", "EXPLICIT"]
_NATIVE_NAMES = {"ksize": "window", "strides": "strides", "dilations": "dilations"}


def _native(attrs: Attrs) -> Attrs:
    """TensorFlow's attributes have an entry for each of the four axes, and teletensor's for two."""
    native = {"padding": attrs["padding"], "data_format": attrs["data_format"]}
    batch, height, width, channels = image_axes(attrs["data_format"])
    for name in _NATIVE_NAMES.keys() & attrs.keys():
        sizes = attrs[name]
        if len(sizes) != 4 or min(sizes) < 1:
            raise InvalidValueError(f"{name} must be 4 positive integers, not {list(sizes)}")
        if sizes[batch] != 1 or sizes[channels] != 1:
            raise UnsupportedError(
                f"{name} {list(sizes)} is not supported: the batch and the channels must have 1"
            )
        native[_NATIVE_NAMES[name]] = sizes[height], sizes[width]
    widths = attrs["explicit_paddings"]
    if len(widths) != (8 if attrs["padding"] == "EXPLICIT" else 0) or min(widths, default=0) < 0:
        raise InvalidValueError(
            f"explicit_paddings {list(widths)} does not go with the padding {attrs['padding']}"
        )
    if widths:
        pairs = [widths[2 * axis : 2 * axis + 2] for axis in (batch, channels, height, width)]
        if any(pairs[0] + pairs[1]):
            raise UnsupportedError(
                f"explicit_paddings {list(widths)} is not supported: it pads the batch or channels"
            )
        native["pads"] = pairs[2] + pairs[3]
    return native


def _shaped_like(shape: Value, other: Value) -> Value:
    """A stand-in for an input of which only the shape counts."""
    return np.broadcast_to(remote(np.zeros((), other.dtype)), known_ints(shape))


def _convolution(name: str, signature: str, convolve: Callable[..., Any]) -> None:
    options = {"takes": Takes.HANDLES, "check": _native, "ignored": "use_cudnn_on_gpu", "T": REAL}

    @op(name, f"{signature} -> output: T", **options)
    def kernel(
        *inputs: Value,
        strides: Ints,
        padding: _Padding,
        explicit_paddings: Ints = (),
        data_format: Format = "NHWC",
        dilations: Ints = (1, 1, 1, 1),
    ) -> Value:
        common = {"explicit_paddings": explicit_paddings, "data_format": data_format}
        attrs = _native({"strides": strides, "padding": padding, "dilations": dilations, **common})
        return convolve(*inputs, **attrs)


def _conv(x: Value, filters: Value, **attrs: Any) -> Value:
    return apply(neural.conv2d, x, filters, **attrs)


def _input_gradient(sizes: Value, filters: Value, g: Value, **attrs: Any) -> Value:
    return apply(neural.conv2d_input_gradient, _shaped_like(sizes, g), filters, g, **attrs)


def _filter_gradient(x: Value, sizes: Value, g: Value, **attrs: Any) -> Value:
    return apply(neural.conv2d_filter_gradient, x, _shaped_like(sizes, g), g, **attrs)


def _grouped(shape: Ints) -> Ints:
    """Depthwise filters are those of a convolution with a group for each channel."""
    height, width, channels, multiplier = shape
    return height, width, 1, channels * multiplier


def _depthwise(x: Value, filters: Value, **attrs: Any) -> Value:
    shape = known_shape(filters)
    if len(shape) != 4 or x.ndim != 4 or x.shape[attrs["data_format"].index("C")] != shape[2]:
        raise InvalidValueError(f"filters of shape {shape} do not fit images of shape {x.shape}")
    return _conv(x, filters.reshape(_grouped(shape)), **attrs)


def _depthwise_input_gradient(sizes: Value, filters: Value, g: Value, **attrs: Any) -> Value:
    return _input_gradient(sizes, filters.reshape(_grouped(known_shape(filters))), g, **attrs)


def _depthwise_filter_gradient(x: Value, sizes: Value, g: Value, **attrs: Any) -> Value:
    shape = known_ints(sizes)
    return _filter_gradient(x, np.array(_grouped(shape)), g, **attrs).reshape(shape)


_FORWARD = "input: T, filter: T"
_FOR_INPUT = "$input_sizes: int32, filter: T, out_backprop: T"
_FOR_FILTER = "input: T, $filter_sizes: int32, out_backprop: T"

_convolution("Conv2D", _FORWARD, _conv)
_convolution("Conv2DBackpropInput", _FOR_INPUT, _input_gradient)
_convolution("Conv2DBackpropFilter", _FOR_FILTER, _filter_gradient)
_convolution("DepthwiseConv2dNative", _FORWARD, _depthwise)
_convolution("DepthwiseConv2dNativeBackpropInput", _FOR_INPUT, _depthwise_input_gradient)
_convolution("DepthwiseConv2dNativeBackpropFilter", _FOR_FILTER, _depthwise_filter_gradient)


def _pooling(name: str, signature: str, pool: Callable[..., Any], **options: Any) -> None:
    options.setdefault("check", _native)

    @op(name, f"{signature} -> output: T", takes=Takes.HANDLES, **options)
    def kernel(
        *inputs: Value,
        ksize: Ints,
        strides: Ints,
        padding: _Padding,
        explicit_paddings: Ints = (),
        data_format: Format = "NHWC",
    ) -> Value:
        common = {"explicit_paddings": explicit_paddings, "data_format": data_format}
        return pool(
            *inputs, attrs={"ksize": ksize, "strides": strides, "padding": padding, **common}
        )


def _pools_channels(attrs: Attrs) -> bool:
    """TensorFlow's MaxPool can take groups of channels instead, which may not overlap."""
    ksize = attrs["ksize"]
    is_plain = attrs["data_format"] == "NHWC" and attrs["padding"] != "EXPLICIT"
    is_channels_only = len(ksize) == 4 and ksize[:3] == (1, 1, 1) and ksize[3] > 1
    return is_plain and is_channels_only and attrs["strides"] == ksize


def _max_pool(x: Value, attrs: Attrs) -> Value:
    if not _pools_channels(attrs):
        return apply(neural.max_pool, x, **_native(attrs))
    shape, group = known_shape(x), attrs["ksize"][3]
    if len(shape) != 4 or shape[3] % group:
        raise InvalidValueError(f"images of shape {shape} have no groups of {group} channels")
    return x.reshape(*shape[:3], shape[3] // group, group).max(-1)


_pooling(
    "MaxPool",
    "input: T",
    _max_pool,
    check=lambda attrs: _pools_channels(attrs) or _native(attrs),
    T=REAL,
)
_pooling(
    "MaxPoolGrad",
    "orig_input: T, orig_output: T, grad: T",
    lambda x, _, g, attrs: apply(neural.max_pool_gradient, x, g, **_native(attrs)),
    T=REAL,
)
_pooling(
    "AvgPool", "value: T", lambda x, attrs: apply(neural.avg_pool, x, **_native(attrs)), T=FLOAT
)
_pooling(
    "AvgPoolGrad",
    "$orig_input_shape: int32, grad: T",
    lambda shape, g, attrs: apply(
        neural.avg_pool_gradient, _shaped_like(shape, g), g, **_native(attrs)
    ),
    T=FLOAT,
)
