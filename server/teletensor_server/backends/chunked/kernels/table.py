"""What a kernel is given, and how it is listed."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from teletensor_protocol.ops import CATALOGUE, Op
from teletensor_server.backends.chunked.chunking import Chunking
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.sources.kernels.table import Call
from teletensor_server.backends.sources.tasks import same

F = TypeVar("F", bound=Callable[..., Any])


@dataclasses.dataclass(kw_only=True)
class ChunkedCall(Call):
    chunking: Chunking
    # For a partial result that is used together with its own input. Where blocks are let go as
    # soon as they are used, this computes it first, and the input is read again.
    settle: Callable[[DaskArray], DaskArray] = same


class ChunkedKernel(NamedTuple):
    build: Callable[..., Any]
    scope: str = ""  # completes "it distributes this op only ..."
    reads: bool = False  # it uses `Call.read`


KERNELS: dict[Op, ChunkedKernel] = {}


def kernel(names: str, *, scope: str = "", reads: bool = False) -> Callable[[F], F]:
    def register(build: F) -> F:
        entry = ChunkedKernel(build, scope, reads)
        KERNELS.update({CATALOGUE[name]: entry for name in names.split()})
        return build

    return register
