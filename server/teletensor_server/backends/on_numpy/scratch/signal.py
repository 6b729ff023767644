"""Sampled functions and polynomials."""

import math
from typing import Any

from teletensor_protocol.dtypes import COMPLEX128, FLOAT64
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.scratch.decompositions import eigenvalues, least_squares
from teletensor_server.backends.on_numpy.scratch.model import (
    Operand,
    SizedCall,
    broadcast_size,
    double,
    estimates,
    inexact,
)


@estimates("gradient")
def _gradient(call: SizedCall, x: Operand, *spacing: Operand, **_: Any) -> float:
    coordinates = [step for step in spacing if step.shape]
    dtype = inexact(x, *coordinates)
    terms = (3 if coordinates else 2) * x.copy_as(dtype)
    return (
        call.out + x.cast(inexact(x)) + terms + sum(8 * c.copy_as(double(c)) for c in coordinates)
    )


@estimates("trapezoid")
def _trapezoid(
    call: SizedCall,
    y: Operand,
    *,
    x: Operand | None = None,
    dx: Operand | None = None,
    axis: int = -1,
) -> float:
    steps = [step for step in (x, dx) if step and step.shape]
    size = y.size if x and len(x.shape) == 1 else broadcast_size(y, *steps)
    width = max(inexact(y, *steps).itemsize, call.dtype.itemsize)
    size = max(size, call.size * (x.size if x and len(x.shape) == 1 else 0))
    return call.out + 2 * size * width + (x.nbytes if x else 0)


@estimates("interp")
def _interp(
    call: SizedCall,
    x: Operand,
    xp: Operand,
    fp: Operand,
    *,
    period: Operand | None = None,
    **_: Any,
) -> float:
    if period:
        return (
            call.out + 2 * x.copy_as(FLOAT64) + 3 * xp.copy_as(FLOAT64) + 4 * fp.copy_as(call.dtype)
        )
    slopes = fp.copy_as(call.dtype) * (fp.size <= x.size)
    return call.out + x.for_c(FLOAT64) + xp.for_c(FLOAT64) + fp.for_c(call.dtype) + slopes


@estimates("unwrap")
def _unwrap(call: SizedCall, x: Operand, **options: Any) -> float:
    size = broadcast_size(x, options.get("discont"), options.get("period"))
    return size * (6 * max(call.dtype.itemsize, inexact(x).itemsize) + 2)


@estimates("convolve correlate")
def _sliding(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    """Convolving reverses the shorter one, and correlating conjugates the second."""
    turned = (
        min(x1.size, x2.size) if call.name == "convolve" else x2.size * (call.dtype.kind == "c")
    )
    return call.out + x1.for_c(call.dtype) + x2.for_c(call.dtype) + turned * call.dtype.itemsize


@estimates("polyval")
def _polyval(call: SizedCall, coefficients: Operand, x: Operand) -> float:
    return 3 * call.out


@estimates("polyfit")
def _polyfit(call: SizedCall, x: Operand, y: Operand, *, deg: int, **options: Any) -> float:
    count, width = deg + 1, double(x, y, options.get("w", x)).itemsize
    held = (2 * x.size * count + 2 * x.size + 2 * y.size) * width
    covariance = 5 * count * count * width if "cov" in options else 0
    solving = least_squares(x.size, count, math.prod(y.shape[1:]), width)
    return call.out + held + max(solving, covariance)


@estimates("roots")
def _roots(call: SizedCall, coefficients: Operand) -> float:
    """They are the eigenvalues of the companion matrix."""
    companion = Operand(Spec((coefficients.size,) * 2, inexact(coefficients), None))
    return companion.nbytes + eigenvalues(companion)


@estimates("poly_from_roots")
def _poly_from_roots(call: SizedCall, zeros: Operand) -> float:
    matrix = eigenvalues(zeros) if len(zeros.shape) == 2 else 0
    return matrix + 5 * zeros.length(0) * COMPLEX128.itemsize


@estimates("polymul polydiv")
def _of_polynomials(call: SizedCall, x1: Operand, x2: Operand) -> float:
    return 4 * (x1.size + x2.size) * max(call.dtype.itemsize, 4)


@estimates("vander")
def _vander(call: SizedCall, x: Operand, **_: Any) -> float:
    return 2 * call.out
