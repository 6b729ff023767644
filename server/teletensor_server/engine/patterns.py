"""What a lookahead remembers of the records that it has held, so that a loop's next turn is cheap.

A pattern is a sequence of records without their ids, offsets and scalars. Patterns form a tree, in
which each one adds a record to its parent, so a known record costs one look-up.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_server.backends.device import Device
from teletensor_server.engine import planner
from teletensor_server.engine.numbered import NumberedOp
from teletensor_server.engine.planner import Task
from teletensor_server.ir.program import Instruction, Operand, Program

_MAX_OPS = 512
_MAX_MEDIUM_OPS = 64  # planning more would take longer than running them
_MAX_SMALL_OPS_IN_A_ROW = 16  # they are quicker by themselves
# What it costs to run a plan, and an op that it has not merged, beyond what quick runners would.
_COST_OF_A_PLAN, _COST_OF_A_LONE_OP = 2, 2


class Plan(NamedTuple):
    tasks: list[Task]
    unread: list[int]  # the slots of inputs that only dead code has
    gain: int  # in records: each one that is merged saves about what it costs to hold one


@dataclasses.dataclass(eq=False, slots=True)
class Pattern:
    op: NumberedOp  # of its last record, like the next three
    instruction: Instruction
    specs: list[Spec]  # of the slots that the record adds
    bounds: list[tuple[int, range]]  # the words that are offsets, and what they may be
    max_bytes: int = 0  # of any result that needs memory
    is_large: bool = False
    small_ops: int = 0  # in a row, at its end
    stores: tuple[NumberedOp, ...] = ()  # the updates of a tensor that was there before
    is_full: bool = False
    # By the next record's key. None if that record ends the program.
    children: dict[tuple[Any, ...], "Pattern | None"] = dataclasses.field(default_factory=dict)
    plans: dict[tuple[Any, ...], Plan] = dataclasses.field(default_factory=dict)


def extend(
    path: Sequence[Pattern],
    op: NumberedOp,
    words: list[Any],
    slots: dict[int, int],
    specs: list[Spec],
) -> Pattern | None:
    """The pattern with one more record, if it can be held. Raises if the record is sure to fail.

    `slots` has the slot of each word that has one, and `specs` are those of the new slots.
    """
    operands = words.copy()
    windows = op.take_windows(operands)
    step = op.step_for(operands, windows)
    if step is None or (traits := step.traits) is None:
        return None
    inputs = [Operand(slots[x.start]) for x in op.fields]
    given = [x if type(x) in SCALAR_SPECS else x.spec for x in operands]
    bounds = []
    for i, (window, _) in windows.items():
        at = op.fields[i].start + 1
        inputs[i] = Operand(inputs[i].slot, window, slots[at])
        bounds.append((at, window.offsets_in(given[i])))
    is_update = traits.op.effect is Effect.UPDATE
    if is_update:
        if op.writes_window != ("shape" in dict(traits.attrs)):
            return None  # nothing has checked the offset of a window that is in its attributes
        given[1] = 0
        if op.writes_window:
            inputs[1] = Operand(inputs[0].offset)
    output = sum(len(x.specs) for x in path) + len(specs)
    instruction = Instruction(len(path), step, (*inputs,), (output,), not traits.is_sure(given))
    new = Pattern(op, instruction, [*specs, traits.result], bounds)
    last = path[-1] if path else new
    new.is_large = last.is_large or traits.is_large
    new.max_bytes = max(last.max_bytes, 0 if is_update else traits.result.nbytes)
    is_sizeable = traits.is_large or (traits.form and not new.is_large)
    new.small_ops = 0 if is_sizeable else last.small_ops + 1
    if not (new.is_large or traits.form or (path and _is_scalar_work(traits.result, given))):
        return None

    # A program ends with a statement, or each turn of a loop would start at another record.
    base = inputs[0].slot if is_update else None
    if last.stores and (base != last.instruction.outputs[0] or op in last.stores):
        return None
    if is_update and (last.stores or all(x.instruction.outputs[0] != base for x in path)):
        new.stores = (*last.stores, op)
    # It had better end with a formula than halfway through one.
    most = (_MAX_OPS // 2 if traits.reduction else _MAX_OPS) if new.is_large else _MAX_MEDIUM_OPS
    is_long = len(path) + 1 >= most or new.small_ops == _MAX_SMALL_OPS_IN_A_ROW
    new.is_full = is_long or traits.is_partial
    return new


def _is_scalar_work(result: Spec, inputs: Sequence[Any]) -> bool:
    return not result.shape and not any(x.shape for x in inputs if type(x) is Spec)


def plan(
    path: Sequence[Pattern], results: Sequence[int], oversized: Sequence[int], device: Device
) -> Plan:
    specs = [spec for x in path for spec in x.specs]
    program = Program([x.instruction for x in path], specs, results, {}, fails_as_one=False)
    tasks = planner.plan(program, device, oversized)
    read = {slot for task in tasks for slot in task.reads}
    made = {x.instruction.outputs[0] for x in path}
    unread = [slot for slot in range(len(specs)) if slot not in read and slot not in made]
    alone = sum(not task.parts for task in tasks)
    return Plan(tasks, unread, len(path) - alone - _COST_OF_A_LONE_OP * alone - _COST_OF_A_PLAN)
