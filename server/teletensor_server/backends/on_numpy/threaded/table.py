"""How a threaded kernel is listed, and what it is given."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.ops import CATALOGUE, Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import scratch
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded.team import Team


class Call(NamedTuple):
    team: Team
    op: Op
    attrs: Attrs
    arrays: list[Any]  # with Python scalars, where the op takes those
    outputs: list[Spec]

    def peak_bytes(self) -> int:
        """Of NumPy's kernel, with its results."""
        inputs = [
            specs.spec_of(x, x.dtype) if isinstance(x, np.ndarray) else specs.SCALAR_SPECS[type(x)]
            for x in self.arrays
        ]
        peak = scratch.Peak(self.op, self.attrs, inputs, self.outputs)
        return peak.nbytes(self.team.job.account, self.arrays)


# Takes a `Call` and the rule's arguments, and gives all the results.
Kernel: TypeAlias = Callable[..., list[Any]]
K = TypeVar("K", bound=Kernel)
# From the specs of the inputs and results: how many elements' worth of work threads could share.
Measure: TypeAlias = Callable[[Sequence[Spec], list[Spec], Options], int]

KERNELS: dict[Op, tuple[Kernel, Measure]] = {}


def size_of(x: Spec) -> int:
    return int(math.prod(x.shape)) if x.is_known else 0


def first_input(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    return size_of(inputs[0]) if options.threads > 1 else 0


def first_result(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    return size_of(outputs[0]) if options.threads > 1 else 0


def weighted(measure: Measure, weight: float) -> Measure:
    """For an op that takes so many times as long for an element as most do."""
    return lambda *arguments: int(measure(*arguments) * weight)


def kernel(names: str, measure: Measure = first_input) -> Callable[[K], K]:
    def add(function: K) -> K:
        KERNELS.update((CATALOGUE[name], (function, measure)) for name in names.split())
        return function

    return add
