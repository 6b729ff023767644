"""Gradients of running totals."""

from typing import Any

from teletensor._array import creation, manipulation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import along, cast_like, masked
from teletensor._gradients.rules._composite import through
from teletensor._gradients.shaping import reshape_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.ops import Op

_LONGEST_AXIS = 1 << 40  # stands in for a length that a function's definition leaves open


@gradient(ops.statistical.cumsum)
def _cumsum(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, *, axis: int | None = None, **_: Any
) -> TensorHandle:
    totals = manipulation.flip(manipulation.flip(g, axis).cumsum(axis), axis)
    return totals if totals.ndim == x.ndim else reshape_like(totals, x)


@gradient(ops.statistical.cumprod)
def _cumprod(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, *, axis: int | None = None, **_: Any
) -> TensorHandle:
    if y.ndim == x.ndim:
        return _running(ops.elementwise.multiply, g, y, x, axis or 0)
    return reshape_like(_running(ops.elementwise.multiply, g, y, manipulation.flat(x), 0), x)


@gradient(ops.statistical.nancumsum)
def _nancumsum(g: TensorHandle, y: TensorHandle, x: TensorHandle, **attrs: Any) -> TensorHandle:
    return masked(_cumsum(g, y, x, **attrs), x == x)


@gradient(ops.statistical.nancumprod)
def _nancumprod(g: TensorHandle, y: TensorHandle, x: TensorHandle, **attrs: Any) -> TensorHandle:
    is_number = x == x
    return masked(_cumprod(g, y, xp.where(is_number, x, 1), **attrs), is_number)


@gradient(ops.ufunc_methods.accumulate)
def _accumulate(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, *, combine: str, axis: int = 0, **_: Any
) -> TensorHandle:
    if combine == "add":
        return _cumsum(g, y, x, axis=axis)
    return _running(ops.CATALOGUE[combine], g, y, x, axis)


def _running(op: Op, g: TensorHandle, y: TensorHandle, x: TensorHandle, axis: int) -> TensorHandle:
    """For `y[i] = op(y[i - 1], x[i])`. Nothing is divided, so a zero factor is no special case."""
    earlier, later = along(y, axis, slice(-1)), cast_like(along(x, axis, slice(1, None)), y)
    slopes = through(lambda a, b: apply(op, a, b), 1, earlier, later)
    of_earlier, of_later = (
        creation.zeros_like(later) if (slope := find()) is None else slope for find in slopes
    )
    first = creation.ones_like(along(y, axis, slice(1)))
    return xp.multiply(_carried(g, of_earlier, axis), manipulation.concat([first, of_later], axis))


def _carried(g: TensorHandle, links: TensorHandle, axis: int) -> TensorHandle:
    """Solves `s[i] = g[i] + links[i] * s[i + 1]`. Each pass doubles how far ahead it has looked."""
    length, step = g.shape[axis], 1
    while step < (_LONGEST_AXIS if length is None else length):
        near, far = slice(-step), slice(step, None)
        reached = along(g, axis, near) + links * along(g, axis, far)
        g = manipulation.concat([reached, along(g, axis, slice(-step, None))], axis)
        links = along(links, axis, near) * along(links, axis, far)
        step *= 2
    return g
