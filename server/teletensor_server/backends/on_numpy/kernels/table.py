"""How a kernel is listed."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from teletensor_protocol.ops import CATALOGUE, Op
from teletensor_server.backends.on_numpy.kernels.references import from_reference

# Takes the rule's arguments, with an array or a Python scalar for each input.
Kernel: TypeAlias = Callable[..., Any]
K = TypeVar("K", bound=Kernel)

# Bound once from the catalogue, never from a name on the wire.
KERNELS: dict[Op, Kernel] = {}


def kernel(name: str) -> Callable[[K], K]:
    def add(function: K) -> K:
        KERNELS[CATALOGUE[name]] = function
        return function

    return add


def find(op: Op) -> Kernel:
    """For a call with no optional inputs."""
    return KERNELS.get(op) or op.kernel or from_reference(op)
