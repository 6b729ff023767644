"""What a kernel is given, and how it is listed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import CATALOGUE, Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.cluster import tasks
from teletensor_server.backends.cluster.chunking import Chunking, is_array
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.resident import DeclinedError

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass
class ClusterCall:
    op: Op
    attrs: Attrs
    outputs: list[Spec]
    chunking: Chunking
    gather_bytes: int
    read: Callable[[DaskArray], Array]  # it declines a large array
    # An op that its inputs' values can make fail names a result that shows whether they have. The
    # server waits for that, so the failure is the op's own and an update keeps its old value.
    awaited_result: int | None = None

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


class ClusterKernel(NamedTuple):
    build: Callable[..., Any]
    scope: str = ""  # completes "it distributes this op only ..."
    reads: bool = False  # it uses `ClusterCall.read`
    takes_empty: bool = False


KERNELS: dict[Op, ClusterKernel] = {}


def kernel(
    names: str, *, scope: str = "", reads: bool = False, takes_empty: bool = False
) -> Callable[[F], F]:
    def register(build: F) -> F:
        entry = ClusterKernel(build, scope, reads, takes_empty)
        KERNELS.update({CATALOGUE[name]: entry for name in names.split()})
        return build

    return register


def require(condition: object) -> None:
    if not condition:
        raise DeclinedError


def require_arrays(*operands: Any) -> None:
    require(all(map(is_array, operands)))
