"""Gradients of Fourier transforms: each is the opposite transform, with the same scale."""

from typing import Any

from teletensor._array.elementwise import where
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._lengths import length, positions, resized
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import fourier as ops

_OPPOSITE_NORM = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


def _pull_back(
    op: Op, opposite: Op, g: TensorHandle, x: Any, s: Ints | None, axes: Ints, /, **attrs: Any
) -> TensorHandle:
    if not axes:
        return g
    last = axes[-1]
    if op.gives_half_spectrum:  # the half that was left out has no gradient
        g = resized(g, last, length(x, last) if s is None or s[-1] == -1 else s[-1])
    result = apply(opposite, g, **attrs)
    if op.takes_half_spectrum:  # a frequency stood for its negative too, unless they are the same
        k = positions(result, last)
        result = where((k == 0) | (2 * k == length(g, last)), result, 2 * result)
    for axis in () if s is None else axes:
        result = resized(result, axis, length(x, axis))
    return result


def _along_one_axis(op: Op, opposite: Op) -> None:
    @gradient(op)
    def rule(
        g: TensorHandle, y: Any, x: Any, *, n: int | None = None, axis: int = -1, norm: Any = None
    ) -> TensorHandle:
        s = None if n is None else (n,)
        return _pull_back(op, opposite, g, x, s, (axis,), axis=axis, norm=_OPPOSITE_NORM[norm])


def _along_many_axes(op: Op, opposite: Op) -> None:
    @gradient(op)
    def rule(
        g: TensorHandle, y: Any, x: Any, *, s: Ints | None = None, axes: Ints, norm: Any = None
    ) -> TensorHandle:
        is_repeated = len({shapes.axis_index(axis, x.ndim) for axis in axes}) < len(axes)
        if is_repeated and (s is not None or op.gives_half_spectrum or op.takes_half_spectrum):
            raise UnsupportedError(
                f"{op.name} has no gradient for an axis that it both repeats and resizes: "
                "take the transforms one after another"
            )
        return _pull_back(op, opposite, g, x, s, axes, axes=axes, norm=_OPPOSITE_NORM[norm])


_along_one_axis(ops.fft, ops.ifft)
_along_one_axis(ops.ifft, ops.fft)
_along_one_axis(ops.rfft, ops.ifft)
_along_one_axis(ops.ihfft, ops.fft)
_along_one_axis(ops.irfft, ops.rfft)
_along_one_axis(ops.hfft, ops.ihfft)
_along_many_axes(ops.fftn, ops.ifftn)
_along_many_axes(ops.ifftn, ops.fftn)
_along_many_axes(ops.rfftn, ops.ifftn)
_along_many_axes(ops.irfftn, ops.rfftn)
