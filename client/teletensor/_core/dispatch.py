"""The one point that every op passes, and the trace and tapes that are active there."""

import contextvars
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from teletensor._core import errstate
from teletensor._core.device_target import DeviceTarget
from teletensor._core.operands import Input, NotAnOperandError, Window, is_at_hand
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, Operand, Target, Value, View
from teletensor_protocol import layout, ops
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec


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
_get_tapes, _get_trace, _get_device = active_tapes.get, active_trace.get, active_device.get

ASSIGNING: Attrs = (("combine", ""),)


def dispatch(
    target: Any,
    op: Op,
    attrs: Attrs,
    inputs: Sequence[Input],
    cell: Cell | None = None,
    view: View | None = None,
) -> list[Value]:
    """The target runs the op's rule, so a shape or dtype error is raised from here.

    With a `cell`, the op updates that `view` of it, and `inputs` are the rest: a list, which is
    emptied. The cell gets the result.
    """
    operands: Any = inputs
    tapes = _get_tapes()
    if tapes or not target.takes_windows:
        if cell is not None:
            return _update_whole(target, op, attrs, operands, cell, view)
        operands = _without_windows(target, op, inputs)
    if conditions := errstate.current():
        _check_operands(target, op, operands)
        ahead: Any = () if cell is None else (Window(cell, view), 0)
        attrs = errstate.added_to(op, attrs, [*ahead, *operands], conditions)
    if cell is not None:
        return target.submit(op, attrs, operands, cell, view)  # type: ignore[no-any-return]
    outputs: list[Value] = target.submit(op, attrs, operands)
    for tape in tapes:
        tape.observe(op, ops.without_errstate(attrs), operands, outputs)
    return outputs


def is_observed() -> bool:
    """Whether a tape, a trace or a scope has a say in ops, so that none may pass it by."""
    return _get_tapes() or _get_trace() or _get_device()  # type: ignore[return-value]


def unobserved(target: Target, op: Op, attrs: Attrs, inputs: Sequence[Input]) -> list[Value]:
    """For an op that stands for no step of the user's, and so is kept from tapes."""
    token = active_tapes.set(())
    try:
        return dispatch(target, op, attrs, inputs)
    finally:
        active_tapes.reset(token)


def cell_in(target: Target, cell: Cell) -> Cell:
    """The cell or, in a function that captures it, what stands for it there."""
    return cell if cell.value.owner is target else target.adopt(cell)


# ---- Tapes, graphs and custom devices know only whole values, so there a window is attributes


def _check_operands(target: Target, op: Op, inputs: Sequence[Any]) -> None:
    for x in inputs:
        if not (
            is_at_hand(x, target)
            if isinstance(x, Window)
            else isinstance(x, Value) or (type(x) in SCALAR_SPECS and op.probe is not None)
        ):
            raise NotAnOperandError(f"{op.name}: takes tensors, not {type(x).__name__}")


def _without_windows(target: Target, op: Op, inputs: Sequence[Any]) -> list[Operand]:
    _check_operands(target, op, inputs)
    return [cut_out(target, x._cell.value, x._view) if isinstance(x, Window) else x for x in inputs]


def cut_out(target: Target, value: Value, view: Any) -> Value:
    """A placed view of the value as a value of its own, which on a server is a view too."""
    if view is None:
        return value
    base, window = ((x.shape, x.strides) for x in (value.spec, view.spec))
    axes = None if view.offset else layout.transposition(base, window)
    if axes is not None:  # that op is the cheaper one
        return dispatch(target, ops.manipulation.permute_dims, (("axes", axes),), (value,))[0]
    attrs = _window_attrs(value.spec, view)
    return dispatch(target, ops.strided.strided_view, attrs, (value, view.offset))[0]


def update_of(
    target: Target, op: Op, attrs: Attrs, old: Value, view: View | None, inputs: Sequence[Input]
) -> list[Value]:
    """The old value with that window changed."""
    view = view or View(0, old.spec)
    attrs = _window_attrs(old.spec, view) + attrs if view.spec.is_known else attrs
    return dispatch(target, op, attrs, [old, view.offset, *inputs])


def _update_whole(
    target: Target, op: Op, attrs: Attrs, inputs: list[Any], cell: Cell, view: View | None
) -> list[Value]:
    def work() -> None:
        [new] = update_of(target, op, attrs, cell.value, view, inputs)
        inputs.clear()  # so that temporaries are freed in the same step as the old value
        target.rebind(cell, new)

    target.in_place(work)
    return [cell.value]


def _window_attrs(base: Spec, view: View) -> Attrs:
    return ("order", base.order), ("shape", view.spec.shape), ("strides", view.spec.strides)
