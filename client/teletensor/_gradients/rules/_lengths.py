"""Cropping and padding by lengths that, in a trace, only the server may know."""

from typing import Any, TypeAlias

from teletensor._array import creation, elementwise
from teletensor._array.joining import repeat
from teletensor._array.selection import take
from teletensor._gradients.rules._arithmetic import along, masked
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops

Length: TypeAlias = Any  # an int, or else a handle that holds one


def length(x: TensorHandle, axis: int) -> Length:
    n = x.shape[axis]
    return creation.ones_along(x, axis).sum() if n is None else n


def are_known(*lengths: Length) -> bool:
    return not any(isinstance(n, TensorHandle) for n in lengths)


def shorter(m: Length, n: Length) -> Length:
    return min(m, n) if are_known(m, n) else elementwise.minimum(m, n)


def positions(x: TensorHandle, axis: int, n: Length = None) -> TensorHandle:
    """0 up to x's length or n, shaped to broadcast along that axis of x."""
    n = length(x, axis) if n is None else n
    if are_known(n):
        counted = creation.arange(n, device=x.device)
    else:
        counted = repeat(creation.ones(1, int, device=x.device), n).cumsum() - 1
    return counted[(slice(None), *[None] * (x.ndim - 1 - axis % x.ndim))]


def resized(x: TensorHandle, axis: int, n: Length, shift: Length = 0) -> TensorHandle:
    """n elements along an axis, of which x's first is at `shift`. Those outside x are zero."""
    axis, held = axis % x.ndim, length(x, axis)
    if not are_known(n, shift, held):
        sources = positions(x, axis, n) - shift
        picked = take(x, sources[(slice(None), *[0] * (sources.ndim - 1))], axis, mode="clip")
        return masked(picked, (sources >= 0) & (sources < held))
    if shift < 0 or shift + held > n:
        x = along(x, axis, slice(max(-shift, 0), max(n - shift, 0)))
    before = min(max(shift, 0), n)
    after = n - before - x.shape[axis]
    if not before and not after:
        return x
    widths = [w for i in range(x.ndim) for w in ((before, after) if i == axis else (0, 0))]
    return apply(ops.rearranging.pad, x, widths=widths)
