"""How much memory each NumPy kernel takes at its peak, with a module for each family of ops.

An estimate is written with `model`. It is asked once when a step is prepared, and assumes the worst
layout and values. Only if that comes to much is it asked again, with the arrays, before each run.
benchmarks/scratch.py measures the kernels against their estimates.
"""

from collections.abc import Sequence
from typing import Any

from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.scratch import (
    decompositions,  # noqa: F401 (each adds its estimates)
    elementwise,
    fourier,  # noqa: F401 (each adds its estimates)
    histograms,  # noqa: F401 (each adds its estimates)
    linear_algebra,  # noqa: F401 (each adds its estimates)
    neural,  # noqa: F401 (each adds its estimates)
    random,  # noqa: F401 (each adds its estimates)
    rearranging,  # noqa: F401 (each adds its estimates)
    selection,  # noqa: F401 (each adds its estimates)
    signal,  # noqa: F401 (each adds its estimates)
    sorting,  # noqa: F401 (each adds its estimates)
    statistical,  # noqa: F401 (each adds its estimates)
)
from teletensor_server.backends.on_numpy.scratch.model import (
    ESTIMATES,
    Estimate,
    Operand,
    SizedCall,
    only_results,
)
from teletensor_server.runtime.memory import Account

# Less scratch space than this is not counted, so that small ops pay nothing.
NEGLIGIBLE_BYTES = 1 << 20


def estimate_of(op: Op) -> Estimate:
    if op.is_elementwise and op.name not in ESTIMATES:
        return elementwise.from_traits(op)
    return ESTIMATES[op.name]


class Peak:
    """Of one op, on inputs of known specs."""

    def __init__(self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> None:
        self._op, self._attrs, self._inputs, self._outputs = op, attrs, inputs, outputs
        self._estimator = estimate_of(op)
        known = [x for x in outputs if x.is_known and op.effect is Effect.NEW]
        self.result_bytes = sum(x.nbytes for x in known)
        self._last: tuple[list[Any], int] | None = None  # strides, and what they came to

    def may_be_large(self) -> bool:
        return self.worst_bytes() - self.result_bytes >= NEGLIGIBLE_BYTES

    def worst_bytes(self) -> int:
        if self._estimator is only_results:
            return self.result_bytes
        return self._estimate(None, [None] * len(self._inputs))[0]

    def nbytes(self, account: Account, arrays: Sequence[Any]) -> int:
        """With the results. Memory that it needs to read the values comes from the account."""
        layouts = [(x.strides, x.flags.num) for x in arrays if hasattr(x, "flags")]
        if (last := self._last) and last[0] == layouts:
            return last[1]
        nbytes, has_read_values = self._estimate(account, arrays)
        self._last = None if has_read_values else (layouts, nbytes)
        return nbytes

    def _estimate(self, account: Account | None, arrays: Sequence[Any]) -> tuple[int, bool]:
        operands = list(map(Operand, self._inputs, arrays))
        positional, keywords = self._op.arguments(operands, self._attrs)
        call = SizedCall(self._op.name, self._outputs, self.result_bytes, account)
        nbytes = int(self._estimator(call, *positional, **keywords))
        return max(nbytes, self.result_bytes), any(x.was_read for x in operands)
