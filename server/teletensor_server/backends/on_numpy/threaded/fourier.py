"""Fourier transforms of many lanes. A single one stays whole: in parts it rounds otherwise."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded import slices
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import (
    Call,
    first_input,
    first_result,
    kernel,
)
from teletensor_server.backends.on_numpy.threaded.team import require

_LANES_AT_ONCE = 4  # NumPy transforms up to so many in one vector
_LANES_PER_PLAN = 32  # each call makes its tables again, which takes as long as a few lanes


def _larger(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    given = first_input(inputs, outputs, options)
    return given and max(given, first_result(inputs, outputs, options))


@kernel("fft ifft rfft irfft hfft ihfft", _larger)
def _along_one_axis(call: Call, x: Array, *, axis: int = -1, **_: Any) -> list[Any]:
    axes = [Axis([other], other) for other in slices.other_axes(x, [axis])]
    least_size = _LANES_PER_PLAN * call.outputs[0].shape[axis]
    require(_are_lanes_independent())
    assert call.op.reference
    # Some versions of NumPy ignore the `out` of the Hermitian transforms.
    into = (
        None if "hfft" in call.op.name else functools.partial(call.op.reference, **dict(call.attrs))
    )
    [result] = slices.run(call, axes, least_size=least_size, unit=_LANES_AT_ONCE, into=into)
    lengths = [x.shape[a] for a in call.outputs[0].order or () if a != axis % x.ndim]
    if len(lengths) > 1 and lengths[0] < _LANES_AT_ONCE * call.team.threads:
        # Cut along an inner axis, other lanes are left over, whose NaNs may get other signs.
        require(np.isfinite(np.moveaxis(result, axis, 0)[0]).all())
    return [result]


@functools.cache
def _are_lanes_independent() -> bool:
    """Lanes that go together have code of their own, which a compiler might round otherwise."""
    lanes = np.sin(np.arange(_LANES_AT_ONCE * 840.0)).reshape(_LANES_AT_ONCE, -1)
    cases = [(np.fft.rfft, lanes), (np.fft.fft, lanes + 1j), (np.fft.ifft, lanes.astype("F"))]
    return all(np.array_equal(f(x), [f(lane) for lane in x]) for f, x in cases)


@kernel("fftn ifftn rfftn irfftn", _larger)
def _along_axes(
    call: Call, x: Array, *, s: Ints | None = None, axes: Ints, norm: str | None = None
) -> list[Any]:
    """One axis after another, as NumPy does."""
    require(axes and len({axis % x.ndim for axis in axes}) == len(axes))
    held = call.team.fork()
    try:
        for op, turn in _turns(call.op, len(axes)):
            axis = axes[turn]
            n = None if s is None else x.shape[axis] if s[turn] == -1 else s[turn]
            attrs = op.bind({"n": n, "axis": axis, "norm": norm})
            outputs = op.infer([specs.spec_of(x, x.dtype)], attrs)
            before, held = held, call.team.fork()
            with before:  # it counts the input
                [x] = _along_one_axis(Call(held, op, attrs, [x], outputs), x, axis=axis)
    finally:
        held.release()
    return [x]


def _turns(op: Op, count: int) -> list[tuple[Op, int]]:
    """Each transform, and which of the axes it takes."""
    fourier, last = ops.fourier, count - 1
    if op.takes_half_spectrum:
        return [*((fourier.ifft, turn) for turn in range(last)), (fourier.irfft, last)]
    if op.gives_half_spectrum:
        rest = range(last) if _rfftn_goes_forwards() else reversed(range(last))
        return [(fourier.rfft, last), *((fourier.fft, turn) for turn in rest)]
    return [(fourier.fft if op is fourier.fftn else fourier.ifft, i) for i in range(last, -1, -1)]


@functools.cache
def _rfftn_goes_forwards() -> bool:
    """Versions of NumPy differ. Of two lengths for one axis, the later transform's wins."""
    return len(np.fft.rfftn(np.ones((1, 1)), (2, 3, 1), (0, 0, 1))) == 3
