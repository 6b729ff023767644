"""The matrix product. The other ops of this family have references."""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.kernels.table import kernel


@kernel("matmul")
def matmul(x1: Array, x2: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return np.matmul(x1.mT if transpose_a else x1, x2.mT if transpose_b else x2)
