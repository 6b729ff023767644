"""What is known of an array without its values."""

import math
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import dtypes, layout, shapes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

ARRAY = "array"
# A 0-d result for which NumPy would give an immutable scalar, such as `np.float64`.
NUMPY_SCALAR = "numpy scalar"
# An operand that takes its precision from the arrays beside it (NEP 50).
PYTHON_SCALAR = "python scalar"


class Spec(NamedTuple):
    """The shape or dtype is unknown if it depends on data, or on a function's arguments.

    The fields are typed loosely because mostly neither is.
    """

    shape: Any  # Dims, or None for an unknown rank
    dtype: Any  # DType, or None
    strides: Any  # Ints, or None unless the shape and dtype are known
    form: str = ARRAY
    device: Any = None  # only the server sets it, and no rule sees it

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.shape) * self.dtype.itemsize)

    @property
    def order(self) -> Ints | None:
        """The axis order of a copy."""
        return None if self.strides is None else layout.copy_order(self.shape, self.strides)

    @property
    def is_known(self) -> bool:
        return self.strides is not None and self.dtype is not None

    def of_any_dtype(self) -> "Spec":
        # Without strides too, or it would equal a spec of float64: NumPy's dtype equals None.
        return self._replace(dtype=None, strides=None)

    def stand_in(self, size: int = 0) -> Any:
        """Something cheap that NumPy promotes as it would the real operand."""
        ones = np.ones(1 if self.form == PYTHON_SCALAR else size, self.dtype)
        return ones.item() if self.form == PYTHON_SCALAR else ones

    def describe(self) -> str:
        dtype = "any dtype" if self.dtype is None else self.dtype
        return f"{dtype} of {'any shape' if self.shape is None else f'shape {self.shape}'}"


def dense(shape: Dims | None, dtype: DType | None, order: Ints | None = None) -> Spec:
    """The spec of a new array, row-major unless `order` lists its axes otherwise."""
    if shape is not None:
        shapes.check(shape, 1 if dtype is None else dtype.itemsize)
    whole = None if dtype is None else shapes.known(shape)
    return Spec(shape, dtype, None if whole is None else layout.dense_strides(whole, order))


def computed(shape: Dims | None, dtype: DType, order: Ints | None = None) -> Spec:
    """As `dense`, for the ops that give a scalar in NumPy when their result is 0-d."""
    return Spec((), dtype, (), NUMPY_SCALAR) if shape == () else dense(shape, dtype, order)


def compacted(spec: Spec) -> Spec:
    """The spec of a copy."""
    return dense(spec.shape, spec.dtype, spec.order)._replace(form=spec.form)


def iteration_order(shape: Dims | None, *operands: Spec) -> Ints | None:
    if shape is None or any(operand.strides is None for operand in operands):
        return None
    if len(shape) < 2:
        return tuple(range(len(shape)))
    return layout.iteration_order(len(shape), [(x.shape, x.strides) for x in operands])


UNKNOWN = Spec(None, None, None)
SCALAR_SPECS: dict[type, Spec] = {
    bool: Spec((), dtypes.BOOL, (), PYTHON_SCALAR),
    int: Spec((), dtypes.INT64, (), PYTHON_SCALAR),
    float: Spec((), dtypes.FLOAT64, (), PYTHON_SCALAR),
    complex: Spec((), dtypes.COMPLEX128, (), PYTHON_SCALAR),
}


def order_of(array: Array) -> Ints | None:
    """The axis order in which the array is cheapest to send. None is row-major."""
    return None if array.flags.c_contiguous else layout.copy_order(array.shape, array.strides)


def spec_of(array: Array, dtype: DType) -> Spec:
    return dense(array.shape, dtype, order_of(array))
