"""Elementwise kernels that are not simply NumPy's function of the same name.

NumPy can answer some of these with its input or a view of it, which an update could then reach.
"""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_server.backends.on_numpy.kernels.table import Kernel, kernel


@kernel("astype")
def _astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


@kernel("real")
def _real(x: Array) -> Array:
    return x.real.copy("K")


@kernel("imag")
def _imag(x: Array) -> Array:
    return x.imag.copy("K") if x.dtype.kind == "c" else np.zeros_like(x)


@kernel("round")
def _round(x: Array, *, decimals: int = 0) -> Any:
    return x.copy("K") if x.dtype.kind in "iu" and decimals >= 0 else np.round(x, decimals)


def _keeping_integers(ufunc: np.ufunc) -> Kernel:
    """NumPy 2.0 would go through floats, and lose digits."""
    return lambda x: np.array(x) if np.result_type(x).kind in "biu" else ufunc(x)


for _ufunc in (np.ceil, np.floor, np.trunc):
    kernel(_ufunc.__name__)(_keeping_integers(_ufunc))
