"""How an estimate is listed, and what it is given."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import INT64, Array, DType, as_numbers
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_server.runtime.memory import Account

INDEX = INT64.itemsize
UNBOUNDED = 1 << 62

# Takes a `SizedCall` and the rule's arguments, with an `Operand` for each input. Gives the most
# bytes that the kernel holds at once: its results count, and its inputs do not.
Estimate: TypeAlias = Callable[..., float]
E = TypeVar("E", bound=Estimate)

ESTIMATES: dict[str, Estimate] = {}  # by the op's name


def estimates(names: str) -> Callable[[E], E]:
    def add(estimate: E) -> E:
        ESTIMATES.update(dict.fromkeys(names.split(), estimate))
        return estimate

    return add


class SizedCall(NamedTuple):
    name: str
    outputs: list[Spec]
    out: int  # the bytes of the results whose size does not depend on data
    account: Account | None  # None while the step is being prepared

    @property
    def dtype(self) -> DType:
        dtype: DType = self.outputs[0].dtype
        return dtype

    @property
    def size(self) -> int:
        return int(math.prod(self.outputs[0].shape))


def only_results(call: SizedCall, *inputs: Any, **attrs: Any) -> float:
    """For the kernels that work through buffers of a fixed size."""
    return call.out


class Operand:
    """An input. Without its array, every answer is the worst that its spec allows.

    A spec's strides are the client's bookkeeping, so only the array tells the layout. Sizes
    count elements as a copy would have them, however few a broadcast view stores.
    """

    def __init__(self, spec: Spec, array: Any = None) -> None:
        self.shape: Ints = spec.shape
        self.dtype: DType = spec.dtype
        self.size: int = math.prod(self.shape)
        self.itemsize: int = self.dtype.itemsize
        self.nbytes: int = self.size * self.itemsize
        self.was_read = False
        self._array: Array | None = None if array is None else np.asarray(array)

    def transposed(self, axes: Sequence[int]) -> "Operand":
        spec = Spec(tuple(self.shape[axis] for axis in axes), self.dtype, None)
        return Operand(spec, None if self._array is None else self._array.transpose(axes))

    def with_last(self, axis: int) -> "Operand":
        axes = list(range(len(self.shape)))
        return self.transposed([*(a for a in axes if a != axes[axis]), axis]) if axes else self

    def length(self, axis: int | None) -> int:
        """With no axis, of the flattened array."""
        return self.shape[axis] if self.shape and axis is not None else self.size

    @property
    def strides(self) -> Ints | None:
        return None if self._array is None else self._array.strides

    @property
    def is_row_major(self) -> bool:
        return self._array is not None and self._array.flags.c_contiguous

    @property
    def is_gapless(self) -> bool:
        """In any order of its axes."""
        strides = self.strides
        return strides is not None and (
            self.transposed(layout.copy_order(self.shape, strides)).is_row_major
        )

    def copy_as(self, dtype: DType) -> int:
        return self.size * dtype.itemsize

    def cast(self, dtype: DType) -> int:
        """The copy that is made unless it has this dtype."""
        return 0 if dtype == self.dtype else self.copy_as(dtype)

    def packed(self, dtype: DType | None = None) -> int:
        """The copy that is made unless it is row-major, and of this dtype."""
        dtype = self.dtype if dtype is None else dtype
        return self.cast(dtype) if self.is_row_major else self.copy_as(dtype)

    def for_c(self, dtype: DType) -> int:
        """As `packed`, for the C functions that also copy an array that is read-only."""
        is_writable = self._array is not None and self._array.flags.writeable
        return self.packed(dtype) if is_writable else self.copy_as(dtype)

    def reshaped(self, shape: Ints) -> int:
        """The copy that is made unless a view can have this shape."""
        strides = self.strides
        if self.is_row_major or not self.size:
            return 0
        is_view = strides is not None and layout.reshaped_strides(self.shape, strides, shape)
        return 0 if is_view else self.nbytes

    def values(self) -> Array | None:
        self.was_read = True
        return self._array

    def _stored(self) -> tuple[Array | None, int]:
        """The values without the repeats that broadcasting makes, and how often each comes."""
        array = self.values()
        if array is None or not array.size:
            return array, 1
        stored = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
        return stored, array.size // stored.size

    def count_nonzero(self) -> int:
        stored, repeats = self._stored()
        return self.size if stored is None else int(np.count_nonzero(stored)) * repeats

    def total(self) -> float:
        stored, repeats = self._stored()
        return UNBOUNDED if stored is None else float(stored.sum(dtype=float)) * repeats

    def extremes(self) -> tuple[int, int]:
        """Of integers or bools."""
        stored, _ = self._stored()
        if stored is None:
            half = 1 << 8 * self.itemsize - 1
            return (-half, half - 1) if self.dtype.kind == "i" else (0, 2 * half - 1)
        return (int(stored.min()), int(stored.max())) if stored.size else (0, 0)


def inexact(*operands: Operand) -> DType:
    """The dtype of a mean: float64, unless they are all floats or complex."""
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else float for x in operands))


def double(*operands: Operand) -> DType:
    return np.result_type(float, *(as_numbers(x.dtype) for x in operands))


def broadcast_size(*operands: Operand | None) -> int:
    """An upper bound, if their shapes do not broadcast."""
    shapes = [x.shape[::-1] for x in operands if x is not None]
    rank = max(map(len, shapes), default=0)
    return math.prod(max(s[axis] for s in shapes if axis < len(s)) for axis in range(rank))
