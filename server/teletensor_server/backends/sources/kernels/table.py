"""What a kernel is given, and how it is listed."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import CATALOGUE, Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources import tasks

SourceKernel: TypeAlias = Callable[..., Any]
K = TypeVar("K", bound=SourceKernel)

KERNELS: dict[Op, SourceKernel] = {}


@dataclasses.dataclass
class Call:
    op: Op
    attrs: Attrs
    outputs: list[Spec]
    small_bytes: int  # of the largest array that the server holds for it
    read: Callable[[Any], Array]  # it declines a larger one
    # An op that its inputs' values can make fail names a result that shows whether they have. The
    # server waits for that, so the failure is the op's own and an update keeps its old value.
    awaited_result: int | None = None
    kept_bytes: int = 0  # of the indices that its results hold

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.attrs)

    @property
    def shape(self) -> Ints:
        shape: Ints = self.outputs[0].shape
        return shape

    @property
    def dtype(self) -> DType:
        dtype: DType = self.outputs[0].dtype
        return dtype

    @property
    def numpy_kernel(self) -> tasks.OpKernel:
        return tasks.OpKernel(self.op.name, self.attrs)


def kernel(names: str) -> Callable[[K], K]:
    def register(build: K) -> K:
        KERNELS.update({CATALOGUE[name]: build for name in names.split()})
        return build

    return register


def require(condition: object) -> None:
    if not condition:
        raise DeclinedError


def is_array(operand: Any) -> bool:
    return hasattr(operand, "shape")


def require_arrays(*operands: Any) -> None:
    require(all(map(is_array, operands)))


def listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def try_scalars(function: Callable[..., Any], operands: Sequence[Any]) -> None:
    """Raises now what a Python scalar would make every block raise."""
    if not all(map(is_array, operands)):
        with np.errstate(all="ignore"):
            function(*(np.ones(1, x.dtype) if is_array(x) else x for x in operands))


def may_fail(op: Op, operands: Sequence[Any]) -> bool:
    """By its arrays' values."""
    inputs = [
        Spec(x.shape, x.dtype, None) if is_array(x) else SCALAR_SPECS[type(x)] for x in operands
    ]
    return bool(op.raises(inputs, {}))
