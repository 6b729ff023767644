"""Discrete Fourier transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._mirror import check_small, mirror, sized
from teletensor_protocol.ops._op import Op, Rule
from teletensor_protocol.specs import Spec

_TO_HALF = (np.fft.rfft, np.fft.ihfft, np.fft.rfftn)  # they give half of a spectrum
_FROM_HALF = (np.fft.irfft, np.fft.hfft, np.fft.irfftn)


def _shape(function: Callable[..., Any], x: Spec, lengths: Ints | None, axes: Ints) -> Ints:
    if lengths is not None and len(lengths) != len(axes):
        raise InvalidValueError("the shape and the axes have different lengths")
    indices = [shapes.axis_index(axis, len(x.shape)) for axis in axes]
    if lengths and function in _TO_HALF:  # versions of NumPy differ in which length wins
        resized = set(zip(indices[:-1], lengths, strict=False))
        if len(resized) > len(set(indices[:-1])):
            raise InvalidValueError("a repeated axis has two lengths")
    if len(axes) > shapes.MAX_RANK:
        raise InvalidValueError(f"takes at most {shapes.MAX_RANK} axes, not {len(axes):,}")
    shape = list(x.shape)
    transforms = list(enumerate(indices))
    for position, axis in transforms if function in _FROM_HALF else reversed(transforms):
        is_last = position == len(axes) - 1
        n = x.shape[axis]
        if lengths is not None:
            n = lengths[position]
        elif is_last and function in _FROM_HALF:
            n = 2 * (n - 1)
        if n < 1:
            raise InvalidValueError(f"invalid number of FFT data points ({n})")
        shape[axis] = n // 2 + 1 if is_last and function in _TO_HALF else n
    return tuple(shape)


def _transform(function: Callable[..., Any], rule: Rule) -> Op:
    return sized(
        function,
        function.__name__,
        computes_in_out=True,
        gives_half_spectrum=function in _TO_HALF,
        takes_half_spectrum=function in _FROM_HALF,
        pads_with_old_bytes=function in _FROM_HALF,
    )(rule)


def _along_one_axis(function: Callable[..., Any]) -> Op:
    def rule(
        x: Spec, *, n: int | None = None, axis: int = -1, norm: str | None = None
    ) -> list[Spec]:
        shape = _shape(function, x, None if n is None else (n,), (axis,))
        return mirror(function, x, 2, axis, norm, shapes=[shape], limit=2)

    return _transform(function, rule)


def _along_many_axes(function: Callable[..., Any]) -> Op:
    def rule(x: Spec, *, s: Ints | None = None, axes: Ints, norm: str | None = None) -> list[Spec]:
        """A length of -1 is the input's."""
        if s is not None and len(s) == len(axes):
            whole = (x.shape[shapes.axis_index(axis, len(x.shape))] for axis in axes)
            s = tuple(m if n == -1 else n for n, m in zip(s, whole, strict=True))
        shape = _shape(function, x, s, axes)
        lengths = [min(shape[axis], 2) for axis in axes]
        check_small(min(n, 2) for n in shape)
        return mirror(function, x, lengths, axes, norm, shapes=[shape], limit=2)

    return _transform(function, rule)


fft, ifft = _along_one_axis(np.fft.fft), _along_one_axis(np.fft.ifft)
rfft, irfft = _along_one_axis(np.fft.rfft), _along_one_axis(np.fft.irfft)
hfft, ihfft = _along_one_axis(np.fft.hfft), _along_one_axis(np.fft.ihfft)
fftn, ifftn = _along_many_axes(np.fft.fftn), _along_many_axes(np.fft.ifftn)
rfftn, irfftn = _along_many_axes(np.fft.rfftn), _along_many_axes(np.fft.irfftn)
TRANSFORMS = (fft, ifft, rfft, irfft, hfft, ihfft, fftn, ifftn, rfftn, irfftn)
