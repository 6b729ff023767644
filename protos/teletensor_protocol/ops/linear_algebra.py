"""Matrix products."""

import numpy as np

from teletensor_protocol import layout, shapes, specs
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops._op import op
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec


def _transposed(shape: Dims, transpose: bool) -> Dims:
    if len(shape) < 1 + transpose:
        raise InvalidValueError(f"an input of shape {shape} does not have enough dimensions")
    return (*shape[:-2], shape[-1], shape[-2]) if transpose else shape


@op()
def matmul(x1: Spec, x2: Spec, *, transpose_a: bool = False, transpose_b: bool = False) -> Spec:
    dtype = np.result_type(x1.dtype, x2.dtype)
    if x1.shape is None or x2.shape is None:
        return specs.dense(None, dtype)
    left, right = _transposed(x1.shape, transpose_a), _transposed(x2.shape, transpose_b)
    if not shapes.agree(left[-1], right[-2:][0]):
        raise InvalidValueError(f"shapes {left} and {right} do not match in their core dimension")
    batch = shapes.broadcast(left[:-2], right[:-2]) or ()
    shape = (*batch, *left[-2:-1], *right[1:][-1:])
    if x1.strides is None or x2.strides is None:
        return specs.computed(shape, dtype)
    stacks = [(x.shape[:-2], x.strides[:-2]) for x in (x1, x2)]
    order = (*layout.iteration_order(len(batch), stacks), *range(len(batch), len(shape)))
    return specs.computed(shape, dtype, order)
