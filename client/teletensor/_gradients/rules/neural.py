"""Gradients of the ops of neural networks."""

import math
from typing import Any

import numpy as np

from teletensor import nn
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import count_of, divided, masked, with_axes
from teletensor._gradients.shaping import conj
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import neural as ops
from teletensor_protocol.ops.neural import GELU_CUBIC, GELU_LIMIT, GELU_LINEAR

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def _wide(x: TensorHandle) -> TensorHandle:
    """For what is about to be summed: float16 would overflow, or stop growing."""
    return x.astype(np.float32) if x._spec.dtype == np.float16 else x


# ---- Element by element

no_gradient(ops.one_hot)
gradient(ops.relu, lambda g, y, x: masked(g, y > 0))
gradient(ops.sigmoid, lambda g, y, x: g * y * nn.sigmoid(-x))  # 1 - y would cancel


def _bounded(x: TensorHandle) -> TensorHandle:
    """The slopes of erf and GELU are constant far from 0, where their formulas give inf * 0."""
    return xp.clip(x, -GELU_LIMIT, GELU_LIMIT)


def _bell(x: TensorHandle) -> TensorHandle:
    return xp.exp(-xp.square(_bounded(x)))


gradient(ops.erf, lambda g, y, x: g * (_ERF_SLOPE * _bell(x)))
gradient(ops.erfc, lambda g, y, x: g * (-_ERF_SLOPE * _bell(x)))


@gradient(ops.gelu)
def _gelu(g: TensorHandle, y: TensorHandle, x: TensorHandle, *, approximate: bool = False) -> Any:
    x = _bounded(x)
    square = xp.square(x)
    if approximate:
        inner = x * (GELU_LINEAR + GELU_CUBIC * square)
        inner_slope = GELU_LINEAR + 3 * GELU_CUBIC * square
        return g * (nn.sigmoid(inner) * (1 + nn.sigmoid(-inner) * x * inner_slope))
    density = xp.exp(square * -0.5) / math.sqrt(2 * math.pi)
    return g * (nn.erfc(x * -math.sqrt(0.5)) / 2 + x * density)


@gradient(ops.divide_no_nan)
def _divide_no_nan(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    of_a = nn.divide_no_nan(g, conj(b))
    return of_a, lambda: -of_a * conj(y)


@gradient(ops.check_numerics)
def _check_numerics(g: TensorHandle, y: TensorHandle, x: TensorHandle, *, message: str = "") -> Any:
    return nn.check_numerics(g, f"{message} (its gradient)" if message else "the gradient")


# ---- Along an axis


def _through_softmax(g: TensorHandle, probabilities: TensorHandle, axis: int) -> TensorHandle:
    weighted = _wide(g) * probabilities
    return weighted - probabilities * weighted.sum(axis, keepdims=True)


gradient(ops.softmax, lambda g, y, x, *, axis=-1: _through_softmax(g, y, axis))


@gradient(ops.log_softmax)
def _log_softmax(g: TensorHandle, y: TensorHandle, x: TensorHandle, *, axis: int = -1) -> Any:
    return g - nn.softmax(_wide(x), axis) * _wide(g).sum(axis, keepdims=True)


@gradient(ops.softmax_cross_entropy)
def _cross_entropy(
    g: TensorHandle, y: TensorHandle, logits: TensorHandle, labels: TensorHandle, *, axis: int = -1
) -> Any:
    g, logits = with_axes(g, (axis,), keepdims=False), _wide(logits)

    def of_logits() -> TensorHandle:
        total = _wide(labels).sum(axis, keepdims=True)
        return g * (nn.softmax(logits, axis) * total - labels)

    def of_labels() -> TensorHandle:
        """A masked class is left out, or labels that come from a softmax would give inf * 0."""
        logs = nn.log_softmax(logits, axis)
        return -g * masked(logs, (logs != -math.inf) | (labels != 0))

    return of_logits, of_labels


@gradient(ops.sparse_softmax_cross_entropy)
def _sparse(g: TensorHandle, y: TensorHandle, logits: TensorHandle, labels: TensorHandle) -> Any:
    residual = apply(ops.sparse_softmax_residual, logits, labels)
    return with_axes(g, (-1,), keepdims=False) * residual, None


@gradient(ops.sparse_softmax_residual)
def _residual(g: TensorHandle, y: TensorHandle, logits: TensorHandle, labels: TensorHandle) -> Any:
    return _through_softmax(g, nn.softmax(logits), -1), None


@gradient(ops.standardize)
def _standardize(
    gs: list[TensorHandle | None], ys: list[TensorHandle], x: TensorHandle, *, axis: Ints, **_: Any
) -> Any:
    (g, of_factor), (y, factor) = gs, ys
    total: Any = 0
    if g is not None:
        g = _wide(g)
        total = g - g.mean(axis, keepdims=True) - y * (g * y).mean(axis, keepdims=True)
    if of_factor is not None:
        total = total - y * divided(of_factor * factor, count_of(x, axis))
    return total * factor


# ---- Convolution is linear in each of images, filters and gradient, and each op here gives the
# derivative of `sum(conv2d(x, w) * h)` by one of the three. So they are each other's gradients.


@gradient(ops.conv2d)
def _conv2d(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, w: TensorHandle, **attrs: Any
) -> Any:
    return (
        lambda: apply(ops.conv2d_input_gradient, x, w, g, **attrs),
        lambda: apply(ops.conv2d_filter_gradient, x, w, g, **attrs),
    )


@gradient(ops.conv2d_input_gradient)
def _conv2d_input_gradient(
    g: TensorHandle, y: Any, x: Any, w: TensorHandle, h: TensorHandle, **attrs: Any
) -> Any:
    return (
        None,
        lambda: apply(ops.conv2d_filter_gradient, g, w, h, **attrs),
        lambda: apply(ops.conv2d, g, w, **attrs),
    )


@gradient(ops.conv2d_filter_gradient)
def _conv2d_filter_gradient(
    g: TensorHandle, y: Any, x: TensorHandle, w: Any, h: TensorHandle, **attrs: Any
) -> Any:
    return (
        lambda: apply(ops.conv2d_input_gradient, x, g, h, **attrs),
        None,
        lambda: apply(ops.conv2d, x, g, **attrs),
    )


# ---- Pooling

gradient(ops.max_pool, lambda g, y, x, **attrs: apply(ops.max_pool_gradient, x, g, **attrs))
gradient(ops.avg_pool, lambda g, y, x, **attrs: apply(ops.avg_pool_gradient, x, g, **attrs))


@gradient(ops.max_pool_gradient)
def _max_pool_gradient(g: TensorHandle, y: Any, x: TensorHandle, h: Any, **attrs: Any) -> Any:
    return None, lambda: apply(ops.max_pool_select, x, g, **attrs)


@gradient(ops.max_pool_select)
def _max_pool_select(g: TensorHandle, y: Any, x: TensorHandle, values: Any, **attrs: Any) -> Any:
    return None, lambda: apply(ops.max_pool_gradient, x, g, **attrs)


@gradient(ops.avg_pool_gradient)
def _avg_pool_gradient(g: TensorHandle, y: Any, x: Any, h: Any, **attrs: Any) -> Any:
    return None, lambda: apply(ops.avg_pool, g, **attrs)
