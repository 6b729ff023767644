"""Matrix products."""

from teletensor._array.creation import Input, as_handle
from teletensor._dispatch import apply
from teletensor._handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import UnsupportedError


def matmul(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 @ x2`."""
    return apply(ops.linear_algebra.matmul, x1, x2)


def dot(a: Input, b: Input) -> TensorHandle:
    a, b = as_handle(a, b), as_handle(b, a)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim > 2:
        raise UnsupportedError("dot: the second array has over 2 dimensions; use matmul")
    return matmul(a, b)
