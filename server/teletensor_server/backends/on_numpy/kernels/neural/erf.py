"""The error function, which NumPy lacks.

Each value is a short Taylor series about the nearest point of a fine grid. The series' constant
terms come from `math`, and the rest from the Hermite polynomials, which give the derivatives.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.kernels.neural.precision import float_dtype
from teletensor_server.backends.on_numpy.kernels.table import kernel

_POINTS_PER_UNIT = 512
# Beyond these, erf and erfc are constant in float64.
_LOWEST, _HIGHEST = -6, 28
# By the result's item size, the terms that erfc needs in its tail, where it is steepest.
_TERMS = {4: 4, 8: 9}
_BLOCK = 8192  # so that the temporaries stay in cache


@functools.cache
def _coefficients(function: Callable[[float], float]) -> Array:
    """A row for each power, lowest first, and a column for each point."""
    points = np.arange(_LOWEST * _POINTS_PER_UNIT, _HIGHEST * _POINTS_PER_UNIT + 1)
    grid = points / _POINTS_PER_UNIT
    rows = [np.array([function(x) for x in grid.tolist()])]
    slope = (2 if function is math.erf else -2) / math.sqrt(math.pi) * np.exp(-grid * grid)
    previous, hermite = np.zeros_like(grid), np.ones_like(grid)
    for n in range(max(_TERMS.values()) - 1):
        rows.append(slope * ((-1) ** n * hermite / math.factorial(n + 1)))
        previous, hermite = hermite, 2 * grid * hermite - 2 * n * previous
    return np.array(rows)


def _evaluate(function: Callable[[float], float], x: Array) -> Array:
    result = np.empty(x.shape, float_dtype(x))
    *lower, highest = _coefficients(function)[: _TERMS[result.itemsize]]
    source, target = x.reshape(-1), result.reshape(-1)
    for start in range(0, x.size, _BLOCK):
        block = source[start : start + _BLOCK].astype(np.float64).clip(_LOWEST, _HIGHEST)
        nearest = np.rint(block * _POINTS_PER_UNIT)
        step = block - nearest / _POINTS_PER_UNIT
        # A NaN's column is arbitrary, hence "clip". Its step makes the result NaN.
        columns = (nearest - _LOWEST * _POINTS_PER_UNIT).astype(np.intp)
        total = highest.take(columns, mode="clip")
        for row in reversed(lower):
            total *= step
            total += row.take(columns, mode="clip")
        target[start : start + _BLOCK] = total
    return result


@kernel("nn_erf")
def erf(x: Array) -> Any:
    result = _evaluate(math.erf, x)
    return np.copysign(result, x, out=result)  # for -0.0


@kernel("nn_erfc")
def erfc(x: Array) -> Array:
    return _evaluate(math.erfc, x)
