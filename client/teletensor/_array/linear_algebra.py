"""Products of matrices and tensors."""

from typing import Any

import numpy as np

from teletensor._array.creation import Input
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.attributes import as_int
from teletensor_protocol.ops import linear_algebra as ops


def matmul(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 @ x2`."""
    return apply(ops.matmul, x1, x2)


def tensordot(a: Input, b: Input, axes: Any = 2) -> TensorHandle:
    """Sums products over a's last `axes` axes and b's first, or over two lists of axes."""
    if not isinstance(axes, tuple | list) and not np.ndim(axes):
        axes = range(-as_int(axes), 0), range(as_int(axes))
    first, second = axes
    return apply(ops.tensordot, a, b, axes1=first, axes2=second)


def vecdot(x1: Input, x2: Input, /, *, axis: int = -1) -> TensorHandle:
    """The dot products of the vectors along an axis. x1 is conjugated."""
    return apply(ops.vecdot, x1, x2, axis=axis)
