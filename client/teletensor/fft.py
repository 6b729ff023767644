"""Discrete Fourier transforms: the Array API's extension, with the rest of `numpy.fft`.

`n` or `s` cuts the input short or pads it with zeros. `norm` is "backward", which is the default,
"ortho" or "forward".
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import table
from teletensor._array.creation import Input, arange, as_handle
from teletensor._array.elementwise import multiply
from teletensor._array.joining import roll
from teletensor._array.outputs import apply_into
from teletensor._core.scope import overrides_scope
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import attributes, shapes
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import fourier as ops

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def _published(function: Callable[..., Any], name: str, doc: str) -> Callable[..., TensorHandle]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    table.register(name, function, np.fft)
    return function


def _along_one_axis(op: Op, doc: str) -> Callable[..., TensorHandle]:
    def transform(
        a: Input, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> Any:
        return apply_into(out, op, a, n=n, axis=axis, norm=norm)

    return _published(transform, op.name, doc)


def _along_many_axes(op: Op, doc: str, axes: Any = None) -> Callable[..., TensorHandle]:
    def transform(
        a: Input, s: Any = None, axes: Any = axes, norm: Any = None, out: Any = None
    ) -> Any:
        x = as_handle(a)
        if axes is None:
            axes = range(-(x.ndim if s is None else len(s)), 0)
        return apply_into(out, op, x, s=s, axes=axes, norm=norm)

    return _published(transform, op.name if axes is None else f"{op.name[:-1]}2", doc)


fft = _along_one_axis(ops.fft, "The transform along an axis.")
ifft = _along_one_axis(ops.ifft, "The inverse of `fft`.")
rfft = _along_one_axis(ops.rfft, "The transform of real input, without the negative frequencies.")
irfft = _along_one_axis(ops.irfft, "The inverse of `rfft`. `n` is the output's length.")
hfft = _along_one_axis(ops.hfft, "The real spectrum of a signal with Hermitian symmetry.")
ihfft = _along_one_axis(ops.ihfft, "The inverse of `hfft`.")
fftn = _along_many_axes(ops.fftn, "The transform along several axes, by default all.")
ifftn = _along_many_axes(ops.ifftn, "The inverse of `fftn`.")
rfftn = _along_many_axes(ops.rfftn, "`fftn` of real input, halved along the last of the axes.")
irfftn = _along_many_axes(ops.irfftn, "The inverse of `rfftn`. `s` is the output's shape.")
fft2 = _along_many_axes(ops.fftn, "`fftn` along the last two axes.", (-2, -1))
ifft2 = _along_many_axes(ops.ifftn, "The inverse of `fft2`.", (-2, -1))
rfft2 = _along_many_axes(ops.rfftn, "`rfftn` along the last two axes.", (-2, -1))
irfft2 = _along_many_axes(ops.irfftn, "The inverse of `rfft2`.", (-2, -1))


def _shift(x: Input, axes: Any, sign: int) -> TensorHandle:
    x = as_handle(x)
    axes = range(x.ndim) if axes is None else attributes.as_ints(axes)
    halves = [sign * (x.shape[shapes.axis_index(axis, x.ndim)] // 2) for axis in axes]
    return roll(x, halves, axes)


def fftshift(x: Input, axes: Any = None) -> TensorHandle:
    """Moves the zero frequency to the middle."""
    return _shift(x, axes, 1)


def ifftshift(x: Input, axes: Any = None) -> TensorHandle:
    """The inverse of `fftshift`."""
    return _shift(x, axes, -1)


def _frequencies(cycles: TensorHandle, n: int, d: Any, dtype: Any) -> TensorHandle:
    return multiply(cycles, 1.0 / (n * d)).astype(float if dtype is None else dtype, copy=False)


@overrides_scope
def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> TensorHandle:
    """The frequencies of `fft`'s results, for n samples that are d apart."""
    n = attributes.as_int(n)
    return _frequencies(ifftshift(arange(-(n // 2), (n + 1) // 2, device=device)), n, d, dtype)


@overrides_scope
def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> TensorHandle:
    """The frequencies of `rfft`'s results, for n samples that are d apart."""
    n = attributes.as_int(n)
    return _frequencies(arange(n // 2 + 1, device=device), n, d, dtype)


table.register("fftshift", fftshift, np.fft)
table.register("ifftshift", ifftshift, np.fft)


def __dir__() -> list[str]:
    return __all__
