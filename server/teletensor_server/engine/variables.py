"""Runs an op that has shared variables among its inputs."""

from collections.abc import Callable, Sequence
from typing import Any

from teletensor_server.contexts import shared_slots
from teletensor_server.contexts.shared_slots import SharedSlot
from teletensor_server.contexts.table import Entry, Failed
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


def box_in(operand: Any) -> SharedSlot | None:
    """A failed update of a variable still stands for it."""
    held = operand.last_good if isinstance(operand, Failed) else operand
    return held if isinstance(held, SharedSlot) else None


def _opened(operand: Any) -> Any:
    box = box_in(operand)
    if box is None:
        return operand
    return box.read() if operand is box else Failed(operand.failure, box.read())


def run_on_values(
    run: Callable[[], None],
    operands: list[Any],
    written: Sequence[int],
    entries: dict[int, Entry],
    output: int,
    job: Job,
) -> None:
    """`run` takes `operands` and fills `entries`; output i succeeds the operand `written[i]`."""
    targets = {i: box for i, at in enumerate(written) if (box := box_in(operands[at]))}
    has_turns = set(targets.values()) <= set(job.turns)
    if not has_turns:
        shared_slots.take_turns(job, targets.values())
    try:
        lender = targets.get(0) if written and written[0] == 0 else None
        lender = lender if lender is not None and operands[0] is lender else None
        operands[:] = map(_opened, operands)
        with shared_slots.accessing(targets.values()):
            for snapshot in job.account.server.snapshots.copy():
                snapshot.before_update(targets.values())
            _run_in_place(run, operands, lender)
            for index, box in targets.items():
                if result := entries.get(output + index):
                    entries[output + index] = _stored(result, box)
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


def _stored(result: Entry, box: SharedSlot) -> Entry:
    if isinstance(result, Failed):
        return Failed(result.failure, box)
    if isinstance(result, Value) and result.spec[:2] == box.value.spec[:2]:
        box.value = result
        box.version += 1
    return box
