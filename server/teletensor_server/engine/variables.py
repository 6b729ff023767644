"""Runs an op that has shared variables among its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from teletensor_server.engine.table import Entry, Failed
from teletensor_server.runtime import shared_slots
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.shared_slots import SharedSlot


def slot_in(operand: Any) -> SharedSlot | None:
    """A failed update of a variable still stands for it."""
    held = operand.last_good if isinstance(operand, Failed) else operand
    return held if isinstance(held, SharedSlot) else None


def _opened(operand: Any) -> Any:
    slot = slot_in(operand)
    if slot is None:
        return operand
    return slot.read() if operand is slot else Failed(operand.failure, slot.read())


def run_on_values(
    run: Callable[[], None],
    is_long: Callable[[], bool],
    operands: list[Any],
    written: Sequence[int],
    entries: dict[int, Entry],
    output: int,
    job: Job,
) -> None:
    """`run` takes `operands` and fills `entries`; output i succeeds the operand `written[i]`."""
    targets = {i: slot for i, at in enumerate(written) if (slot := slot_in(operands[at]))}
    has_turns = set(targets.values()) <= set(job.turns)
    if not has_turns:
        shared_slots.take_turns(job, targets.values())
    try:
        lender = targets.get(0) if written and written[0] == 0 else None
        lender = lender if lender is not None and operands[0] is lender else None
        operands[:] = map(_opened, operands)
        if is_done := is_long():  # nobody is to wait for it, so it gets no buffer
            run()
        with shared_slots.accessing(targets.values()):
            for snapshot in job.account.server.snapshots.copy():
                snapshot.before_update(targets.values())
            if not is_done:
                _run_in_place(run, operands, lender)
            for index, slot in targets.items():
                if result := entries.get(output + index):
                    entries[output + index] = _stored(result, slot)
    finally:
        if not has_turns:
            shared_slots.take_turns(job, ())


def _run_in_place(run: Callable[[], None], operands: list[Any], lender: SharedSlot | None) -> None:
    """An update can have the variable's buffer only if the variable lets go of it."""
    if lender is None or lender.value is not operands[0]:
        run()
        return
    del lender.value
    try:
        run()
    finally:
        lender.value = operands[0]


def _stored(result: Entry, slot: SharedSlot) -> Entry:
    if isinstance(result, Failed):
        return Failed(result.failure, slot)
    if isinstance(result, Value) and result.spec[:2] == slot.value.spec[:2]:
        slot.value = result
        slot.version += 1
    return slot
