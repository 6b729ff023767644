"""Gradients of the ops that make arrays."""

from typing import Any

from teletensor._array import creation, manipulation
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import cast_like
from teletensor._gradients.shaping import conj
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import creation as ops

no_gradient(ops.arange, ops.constant, ops.eye, ops.ones, ops.zeros)
gradient(ops.full, lambda g, y, fill_value, **_: g)
gradient(ops.full_like, lambda g, y, x, fill_value, **_: (None, g))


@gradient(ops.linspace)
def _linspace(
    g: TensorHandle,
    y: TensorHandle,
    start: Any,
    stop: Any,
    *,
    num: int,
    endpoint: bool = True,
    axis: int = 0,
    **_: Any,
) -> Any:
    lanes = manipulation.moveaxis(g, axis, -1)
    progress = creation.linspace(0, 1, num, endpoint, dtype=g.dtype, device=g.device)
    return lambda: (lanes * (1 - progress)).sum(-1), lambda: (lanes * progress).sum(-1)


@gradient(ops.geomspace)
def _geomspace(g: TensorHandle, y: TensorHandle, start: Any, stop: Any, **attrs: Any) -> Any:
    """Its logarithm is evenly spaced."""
    of_start, of_stop = _linspace(g * conj(y), y, start, stop, **attrs)
    return (
        lambda: of_start() / conj(cast_like(start, y)),
        lambda: of_stop() / conj(cast_like(stop, y)),
    )
