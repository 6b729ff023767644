"""Fourier transforms: an array for each axis in turn, and pocketfft's tables and buffers."""

import math

import numpy as np

from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import CATALOGUE
from teletensor_server.backends.on_numpy.scratch.model import Operand, SizedCall, estimates

_LARGEST_FACTOR_TRIED = 500
_LANES_AT_ONCE = 2  # as many doubles as fit a vector register


def _is_smooth(n: int) -> bool:
    """Otherwise pocketfft may use Bluestein's method, on over twice as many points."""
    rest = n
    for factor in range(2, min(math.isqrt(n), _LARGEST_FACTOR_TRIED) + 1):
        while rest % factor == 0:
            rest //= factor
        if rest == 1:
            break
    return rest == 1


def _work(n: int, lanes: int, *, is_real: bool) -> float:
    """In complex numbers."""
    at_once = min(lanes, _LANES_AT_ONCE)
    if _is_smooth(n):
        return n * (1 + 2 * at_once) / (2 if is_real else 1)
    return n * (5 + 6 * at_once)


@estimates("fft ifft rfft irfft hfft ihfft")
def _along_one_axis(
    call: SizedCall, x: Operand, *, n: int | None = None, axis: int = -1, norm: str | None = None
) -> float:
    conjugate = x.nbytes if call.name == "hfft" else 0
    return conjugate + _along_axes(call, x, s=None if n is None else (n,), axes=(axis,), norm=norm)


@estimates("fftn ifftn rfftn irfftn")
def _along_axes(
    call: SizedCall, x: Operand, *, s: Ints | None = None, axes: Ints, norm: str | None = None
) -> float:
    last = len(axes) - 1
    op = CATALOGUE[call.name]
    is_to_half, is_from_half = op.gives_half_spectrum, op.takes_half_spectrum
    # Where nothing is scaled, NumPy's factor of 1 selects the loop for doubles.
    is_scaled = norm == "ortho" or (norm == "forward") != call.name.startswith("i")
    is_single = x.dtype.char in "efF"
    width = 8 if is_single and is_scaled else 16  # of a complex number, in the loop
    turns = list(range(last, -1, -1))
    orders = [turns[::-1]] if is_from_half else [turns, [last, *range(last)]][: 1 + is_to_half]
    peak = 0.0
    for order in orders if axes else ():  # versions of NumPy differ
        shape, dtype, held = list(x.shape), x.dtype, 0
        for turn in order:
            axis, is_real = axes[turn], turn == last and (is_to_half or is_from_half)
            n = x.shape[axis] if s is None or s[turn] == -1 else s[turn]
            if s is None and is_real and is_from_half:
                n = 2 * (n - 1)
            taken = np.dtype(f"f{width // 2}" if is_real and is_to_half else f"c{width}")
            cast = 0 if dtype == taken else math.prod(shape) * taken.itemsize
            shape[axis] = n // 2 + 1 if is_real and is_to_half else n
            computed = math.prod(shape) * width // (2 if is_real and is_from_half else 1)
            narrowed = computed // 2 if is_single and not is_scaled else 0
            work = 16 * _work(n, max(math.prod(shape) // shape[axis], 1), is_real=is_real)
            peak = max(peak, held + cast + computed + narrowed + work)
            dtype, held = np.dtype(np.complex64 if is_single else complex), narrowed or computed
    return peak
