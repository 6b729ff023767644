"""Keeps from NumPy the values on which it would crash, or never return."""

from typing import Any

import numpy as np

from teletensor_protocol.errors import LinearAlgebraError, NumberOverflowError


def check_decomposable(matrices: Any) -> None:
    """LAPACK's singular value decomposition can loop for ever on an infinity or a NaN."""
    if not np.isfinite(matrices).all():
        raise LinearAlgebraError("SVD did not converge: the matrix is not finite")


def check_length(length: float) -> None:
    """NumPy lets the length of some results wrap round, and then writes past their end."""
    if length >= 2**62:
        raise NumberOverflowError("the result would be too long")
