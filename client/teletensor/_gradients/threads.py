"""Shows open tapes the ops of threads that have no tape of their own, such as a pool's workers."""

import threading
from collections.abc import Sequence
from typing import Any

from teletensor._core import dispatch
from teletensor._core.values import Operand, Value
from teletensor._gradients.assignments import is_assignment
from teletensor_protocol.ops import Attrs, Op


class _OpenTapes:
    hides_outer_tapes = False

    def __init__(self) -> None:
        self._tapes: tuple[dispatch.Observer, ...] = ()
        self._lock = threading.Lock()

    def set(self, tape: dispatch.Observer, *, is_open: bool) -> None:
        with self._lock:
            self._tapes = (*[x for x in self._tapes if x is not tape], *[tape] * is_open)
            dispatch.other_threads[:] = [self] * bool(self._tapes)

    def tracks(self, x: Operand) -> bool:
        """A thread that has no part in a tape, such as one that plots, is refused nothing."""
        return False

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Operand],
        outputs: Sequence[Value],
        rule: Any = None,
    ) -> None:
        if not is_assignment(op, attrs):  # as another worker's step of training is
            for tape in self._tapes:
                tape.observe(op, attrs, operands, outputs, rule)


open_tapes = _OpenTapes()
