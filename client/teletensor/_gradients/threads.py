"""Shows open tapes the ops of threads that have no tape of their own, such as a pool's workers."""

import threading
from collections.abc import Sequence
from typing import Any

from teletensor._core import dispatch
from teletensor._core.values import Operand, TapeKey, Value
from teletensor._gradients.assignments import is_assignment
from teletensor_protocol.ops import Attrs, Op


class Tracker:
    def __init__(self) -> None:
        self.tracked: set[TapeKey] = set()
        # Those of them that a thread could have without taking any part in the tape's work.
        self.public: set[TapeKey | None] = set()


class _OpenTapes:
    hides_outer_tapes = False

    def __init__(self) -> None:
        self._tapes: tuple[dispatch.Observer, ...] = ()
        self.hiders: set[dispatch.Observer] = set()  # for the custom gradients that are running
        self._lock = threading.Lock()

    def set(self, tape: dispatch.Observer, *, is_open: bool) -> None:
        with self._lock:
            self._tapes = (*[x for x in self._tapes if x is not tape], *[tape] * is_open)
            dispatch.other_threads[:] = [self] * bool(self._tapes)

    def tracks(self, x: Operand) -> bool:
        """Only what a tape's own thread can have handed over. One that plots is refused nothing."""
        return not self.hiders and any(_is_private(x, tape) for tape in self._tapes)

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
                if isinstance(tape, Tracker) and not any(_is_private(x, tape) for x in operands):
                    tape.public.update(y.tape_key for y in outputs if y.tape_key in tape.tracked)


def _is_private(x: Operand, tape: dispatch.Observer) -> bool:
    if not isinstance(x, Value) or not isinstance(tape, Tracker):
        return False
    return x.tape_key in tape.tracked and x.tape_key not in tape.public


open_tapes = _OpenTapes()
