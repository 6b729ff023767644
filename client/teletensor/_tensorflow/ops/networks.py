"""Activations, biases, losses and normalization."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from teletensor import nn
from teletensor._handles.apply import apply
from teletensor._tensorflow.data_types import FLOAT, INTEGER, NUMBER, REAL
from teletensor._tensorflow.ops._op import Register, Takes, op
from teletensor._tensorflow.ops.elementwise import check_same_shapes
from teletensor._tensorflow.values import Value, known_shape
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import neural

Format: TypeAlias = Literal["NHWC", "NCHW"]
_NormFormat: TypeAlias = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]

_SELU_SCALE = 1.0507009873554805
_SELU_LIMIT = 1.7580993408473768  # the scale times alpha


def _layer(names: str, signature: str, T: Sequence[str] = FLOAT, **options: Any) -> Register:
    return op(names, signature, takes=Takes.HANDLES, T=T, **options)


def _activation(
    name: str,
    forward: Callable[[Any], Any],
    backward: Callable[[Any, Any], Any],
    allowed: Sequence[str] = FLOAT,
    of: str = "features",
) -> None:
    """`backward` takes the incoming gradients, and the features or the outputs."""
    _layer(name, "features: T -> activations: T", allowed)(lambda x: forward(x))

    @_layer(f"{name}Grad", f"gradients: T, {of}: T -> backprops: T", allowed)
    def backprop(g: Value, x: Value) -> Value:
        check_same_shapes(g, x)
        return backward(g, x)


def _elu(x: Value, scale: float, limit: float) -> Value:
    is_negative = x < 0
    return np.where(is_negative, limit * np.expm1(np.where(is_negative, x, 0)), scale * x)


_activation("Relu", nn.relu, lambda g, x: np.where(x > 0, g, 0), REAL)
_activation(
    "Relu6",
    lambda x: np.where(x >= 6, 6, nn.relu(x)),
    lambda g, x: np.where((x > 0) & (x < 6), g, 0),
    REAL,
)
_activation(
    "Elu", lambda x: _elu(x, 1, 1), lambda g, y: np.where(y < 0, g * (y + 1), g), of="outputs"
)
_activation(
    "Selu",
    lambda x: _elu(x, _SELU_SCALE, _SELU_LIMIT),
    lambda g, y: g * np.where(y < 0, y + _SELU_LIMIT, _SELU_SCALE),
    of="outputs",
)
_activation("Softplus", lambda x: np.logaddexp(x, 0), lambda g, x: g * nn.sigmoid(x))
_activation("Softsign", lambda x: x / (1 + abs(x)), lambda g, x: g / np.square(1 + abs(x)))


@_layer("LeakyRelu", "features: T -> activations: T")
def _leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return np.where(x > 0, x, alpha * x)


@_layer("LeakyReluGrad", "gradients: T, features: T -> backprops: T")
def _leaky_relu_grad(g: Value, x: Value, *, alpha: float = 0.2) -> Value:
    return np.where(x > 0, g, alpha * g)


_layer("Softmax", "logits: T -> softmax: T")(lambda x: nn.softmax(x))
_layer("LogSoftmax", "logits: T -> logsoftmax: T")(lambda x: nn.log_softmax(x))


def _check_logits(logits: Value) -> None:
    if logits.ndim != 2:
        raise InvalidValueError(f"the logits must be a matrix, not of shape {logits.shape}")


@_layer("SoftmaxCrossEntropyWithLogits", "features: T, labels: T -> loss: T, backprop: T")
def _cross_entropy(logits: Value, labels: Value) -> list[Value]:
    if logits.shape != labels.shape:
        logits, labels = np.broadcast_arrays(logits, labels)
    _check_logits(logits)
    return [nn.softmax_cross_entropy(logits, labels), nn.softmax(logits) - labels]


@_layer(
    "SparseSoftmaxCrossEntropyWithLogits",
    "features: T, labels: Tlabels -> loss: T, backprop: T",
    Tlabels=INTEGER,
)
def _sparse_cross_entropy(logits: Value, labels: Value) -> list[Value]:
    _check_logits(logits)
    loss = nn.sparse_softmax_cross_entropy(logits, labels)
    return [loss, apply(neural.sparse_softmax_residual, logits, labels)]


def _other_axes(x: Value, data_format: str) -> Ints:
    """All but the channels."""
    if x.ndim < 2:
        raise InvalidValueError(f"the input needs 2 dimensions or more, and has shape {x.shape}")
    channels = 1 if data_format.startswith("NC") else x.ndim - 1
    return tuple(axis for axis in range(x.ndim) if axis != channels)


@_layer("BiasAdd", "value: T, bias: T -> output: T", NUMBER)
def _bias_add(x: Value, bias: Value, *, data_format: Format = "NHWC") -> Value:
    return nn.bias_add(x, bias, data_format)


@_layer("BiasAddGrad", "out_backprop: T -> output: T", NUMBER)
def _bias_add_grad(g: Value, *, data_format: Format = "NHWC") -> Value:
    wide = np.float32 if g.dtype == np.float16 else g.dtype
    return np.sum(g, _other_axes(g, data_format), dtype=wide)


@_layer(
    "FusedBatchNormV3",
    "x: T, scale: U, offset: U, mean: U, variance: U -> y: T, batch_mean: U, batch_variance: U, "
    "reserve_space_1: U, reserve_space_2: U, reserve_space_3: U",
    U=FLOAT,
)
def _batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    old_mean: Value,
    old_variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: _NormFormat = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    axes, x = _other_axes(x, data_format), x.astype(scale.dtype, copy=False)
    mean, variance = running = old_mean, old_variance
    if is_training:
        mean, variance = np.mean(x, axes), np.var(x, axes)
        count = math.prod(known_shape(x)[axis] for axis in axes)
        running = mean, variance * (count / max(count - 1, 1))
        if (share := exponential_avg_factor) != 1:
            running = (
                (1 - share) * old_mean + share * running[0],
                (1 - share) * old_variance + share * running[1],
            )
    factor = np.expand_dims(scale / np.sqrt(variance + epsilon), axes)
    y = (x - np.expand_dims(mean, axes)) * factor + np.expand_dims(offset, axes)
    return [y, *running, mean, variance, 0]


@_layer(
    "FusedBatchNormGradV3",
    "y_backprop: T, x: T, scale: float32, reserve_space_1: U, reserve_space_2: U, "
    "reserve_space_3: U -> x_backprop: T, scale_backprop: U, offset_backprop: U, "
    "reserve_space_4: U, reserve_space_5: U",
    U=FLOAT,
)
def _batch_norm_grad(
    g: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    _: Value,
    *,
    epsilon: float = 1e-4,
    data_format: _NormFormat = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    axes, g = _other_axes(x, data_format), g.astype(scale.dtype, copy=False)
    factor = np.expand_dims(1 / np.sqrt(variance + epsilon), axes)
    standard = (x - np.expand_dims(mean, axes)) * factor
    for_scale, for_offset = np.sum(g * standard, axes), np.sum(g, axes)
    if is_training:  # the mean and the variance depend on x too
        count = math.prod(known_shape(x)[axis] for axis in axes)
        g = (
            g
            - (np.expand_dims(for_offset, axes) + standard * np.expand_dims(for_scale, axes))
            / count
        )
    return [g * factor * np.expand_dims(scale, axes), for_scale, for_offset, (), ()]
