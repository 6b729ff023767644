"""How a kernel is listed, and what it is given."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import BOOL, INT64, DType, working
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.standard.library import ArrayLibrary

F = TypeVar("F", bound=Callable[..., Any])

# By op. Each takes a `LibraryCall` and the rule's arguments.
# Its results are cast to the rule's dtypes.
KERNELS: dict[str, Callable[..., Any]] = {}
# These get Python scalars as they are, and empty arrays too.
TAKING_ANYTHING: set[str] = set()


def kernel(names: str, *, takes_anything: bool = False) -> Callable[[F], F]:
    def add(function: F) -> F:
        KERNELS.update(dict.fromkeys(names.split(), function))
        TAKING_ANYTHING.update(names.split() if takes_anything else ())
        return function

    return add


def decline_if(condition: object) -> None:
    if condition:
        raise DeclinedError


class LibraryCall:
    """One run, or one trace, of a kernel."""

    __slots__ = ("conditions", "inputs", "library", "name", "outputs", "weak", "xp")

    def __init__(
        self, library: ArrayLibrary, name: str, inputs: Sequence[Spec], outputs: Sequence[Spec]
    ) -> None:
        self.library, self.xp, self.name = library, library.xp, name
        self.inputs, self.outputs = inputs, outputs
        self.conditions: list[Any] | None = None  # a list while XLA traces
        self.weak: Sequence[Any] = ()  # the traced arrays that stand for Python scalars

    @property
    def dtype(self) -> DType:
        dtype: DType = self.outputs[0].dtype
        return dtype

    @property
    def shape(self) -> Ints:
        shape: Ints = self.outputs[0].shape
        return shape

    def expect(self, condition: Any) -> None:
        """Unless it holds everywhere, NumPy is to run the op, and may raise.

        A traced kernel goes on regardless, so it must not crash or hang for that.
        """
        if isinstance(condition, bool):
            decline_if(not condition)
        elif self.conditions is None:
            decline_if(not self.xp.all(condition))
        else:
            self.conditions.append(self.xp.all(condition))

    def dtype_of(self, x: Any) -> DType:
        known = specs.SCALAR_SPECS.get(type(x))
        return known.dtype if known else self.library.dtype_of(x)

    def cast(self, x: Any, dtype: DType) -> Any:
        """As NumPy's `astype`, or as it converts a Python scalar."""
        if type(x) in specs.SCALAR_SPECS:
            return self.library.scalar(_converted(x, dtype), dtype)
        have = self.library.dtype_of(x)
        if have == dtype:
            return x
        if dtype == BOOL:
            return x != 0
        if have.kind == "c" and dtype.kind != "c":
            return self.cast(self.xp.real(x), dtype)
        if dtype.kind in "iu" and have.kind == "f":
            # Beyond these, each processor and library has an answer of its own.
            limits, wide = np.iinfo(dtype), self.cast(x, working(have))
            self.expect((wide >= float(limits.min)) & (wide < float(limits.max + 1)))
        elif dtype.kind in "iu" and any(x is y for y in self.weak) and have == INT64:
            limits = np.iinfo(dtype)
            self.expect((x >= limits.min) & (x <= min(limits.max, 2**63 - 1)))
        return self.xp.astype(x, self.library.native(dtype))

    def floats(self, x: Any) -> Any:
        """In at least float32."""
        return self.cast(x, np.promote_types(self.dtype_of(x), np.float32))

    def arange(self, count: int) -> Any:
        return self.xp.arange(count, dtype=self.library.native(INT64), device=self.library.device)

    def full(self, shape: Ints, value: Any, dtype: DType) -> Any:
        return self.xp.full(
            shape, value, dtype=self.library.native(dtype), device=self.library.device
        )

    def broadcast(self, x: Any, shape: Ints) -> Any:
        """As in an assignment, which also drops leading axes of length 1."""
        if x.ndim > len(shape):
            x = self.xp.reshape(x, x.shape[x.ndim - len(shape) :])
        return x if x.shape == shape else self.xp.broadcast_to(x, shape)

    def divide(self, x: Any, y: Any) -> Any:
        """Of arrays of one dtype. Unlike `/`, it is rounded correctly on every device."""
        return self.library.function("divide")(x, y)

    def sqrt(self, x: Any) -> Any:
        return self.library.function("sqrt")(x)

    def conjugate(self, x: Any) -> Any:
        return self.xp.conj(x) if self.dtype_of(x).kind == "c" else x

    def checked_index(self, index: Any, length: int) -> Any:
        """With none negative."""
        if type(index) is int:
            self.expect(-length <= index < length)
            return self.library.scalar(index % length, INT64)
        decline_if(self.dtype_of(index) == np.uint64 or not length)
        index = self.cast(index, INT64)
        self.expect((index >= -length) & (index < length))
        return self.xp.where(index < 0, index + length, index)


def _converted(value: Any, dtype: DType) -> Any:
    if type(value) is float and dtype.char == "d":
        return value
    try:
        with np.errstate(all="ignore"):
            return np.array(value, dtype).item()
    except (OverflowError, TypeError, ValueError):
        raise DeclinedError from None


@functools.lru_cache(maxsize=4096)
def axes_of(axis: Ints | int | None, rank: int) -> Ints:
    if axis is None or not rank:
        return tuple(range(rank))
    return tuple(sorted(a % rank for a in (axis if isinstance(axis, tuple) else (axis,))))


def count_along(shape: Ints, axes: Ints) -> int:
    return math.prod(shape[a] for a in axes)
