"""The one point that every op passes, and the trace and tapes that are active there."""

import contextvars
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from teletensor._core import errstate
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, Operand, Target, Value, View
from teletensor_protocol import ops
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec


class Observer(Protocol):
    """A tape. It sees each op after the target has, and runs nothing."""

    # Whether it stands for a custom gradient, which answers for all that happens under it.
    hides_outer_tapes: bool

    def tracks(self, x: Operand) -> bool: ...

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Operand],
        outputs: Sequence[Value],
        rule: Any = None,
    ) -> None:
        """A `rule` takes the place of the op's gradient rule."""


class Trace(Target, Protocol):
    """The target that takes all of a thread's ops while a function is traced."""

    is_open: bool
    device_target: DeviceTarget | None  # where the function will be called
    checks: list[Callable[[], bool]]  # that what it took from its context still holds

    def note_read(self, cell: Cell) -> None: ...

    def note_volatile(self, cell: Cell) -> None: ...

    def note_state(self, state: Any) -> None: ...

    def note_tape(self) -> None: ...

    def private_updates(self) -> AbstractContextManager[None]: ...


active_trace: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)
# What a thread with no tape of its own finds. It is empty unless another thread has one open.
other_threads: list[Observer] = []
active_tapes: contextvars.ContextVar[Sequence[Observer]]
active_tapes = contextvars.ContextVar("tapes", default=other_threads)


def dispatch(target: Target, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]:
    """The target runs the op's rule, so a shape or dtype error is raised from here."""
    if conditions := errstate.current():
        attrs = errstate.added_to(op, attrs, operands, conditions)
    outputs = target.submit(op, attrs, operands)
    for tape in active_tapes.get():
        tape.observe(op, ops.without_errstate(attrs), operands, outputs)
    return outputs


def cell_in(target: Target, cell: Cell) -> Cell:
    """The cell or, in a function that captures it, what stands for it there."""
    return cell if cell.value.owner is target else target.adopt(cell)


def window_attrs(base: Spec, view: View) -> Attrs:
    return ("order", base.order), ("shape", view.spec.shape), ("strides", view.spec.strides)
