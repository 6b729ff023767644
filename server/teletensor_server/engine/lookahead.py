"""Holds back a large op and those after it, so that they can be fused or left out."""

from typing import Any

from teletensor_protocol.errors import StateError
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_server.engine import executor, planner
from teletensor_server.engine.failures import BatchFailures
from teletensor_server.engine.numbered import NumberedOp, NumberedOps
from teletensor_server.engine.planner import Task
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import DeferredOutput, Failed
from teletensor_server.ir.program import Instruction, InstructionError, Operand, Program
from teletensor_server.ir.records import Windows
from teletensor_server.ir.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

_MAX_OPS = 512
_MAX_SMALL_OPS_IN_A_ROW = 16  # they are quicker by themselves


class Lookahead:
    """Ops that have no effect, as a program. A result whose id is freed meanwhile is not needed."""

    passes = ("define", "put")  # the commands that may go first

    def __init__(
        self, numbered: NumberedOps, job: Job, failures: BatchFailures, stopwatch: Stopwatch | None
    ) -> None:
        self._numbered, self._table = numbered, numbered.table
        self._job, self._failures, self._stopwatch = job, failures, stopwatch
        self._instructions: list[Instruction] = []
        self._records: list[tuple[NumberedOp, DeferredOutput]] = []  # by an instruction's origin
        self._frame: list[Any] = []
        self._specs: list[Spec] = []
        self._slots: dict[int, int] = {}  # by the `id` of a Value or a DeferredOutput
        self._oversized: list[int] = []
        self._kept: dict[int, DeferredOutput] = {}  # by slot
        self._small_ops = 0  # in a row
        self._is_full = self._has_failed = False

    def take(
        self, op: NumberedOp, step: Step, output: int, operands: list[Any], windows: Windows
    ) -> bool:
        traits = step.traits
        if self._is_full or traits is None:
            return False
        if not all(x.lies_in(operands[i].spec, offset) for i, (x, offset) in windows.items()):
            return False
        inputs = [Operand(self._slot_of(x)) for x in operands]
        given = [x if type(x) in SCALAR_SPECS else x.spec for x in operands]
        for i, (window, offset) in windows.items():
            inputs[i] = Operand(inputs[i].slot, window, self._slot_of(offset))
        deferred = self._table.defer(output, traits.result)
        slot = self._slot_of(deferred)
        self._instructions.append(
            Instruction(len(self._records), step, (*inputs,), (slot,), not traits.is_sure(given))
        )
        self._records.append((op, deferred))
        if traits.result.nbytes > self._table.account.free_bytes:
            self._oversized.append(slot)
        self._small_ops = 0 if traits.is_large else self._small_ops + 1
        # It had better end with a formula than halfway through one.
        most = _MAX_OPS // 2 if traits.reduction else _MAX_OPS
        self._is_full = len(self._records) >= most or self._small_ops == _MAX_SMALL_OPS_IN_A_ROW
        return True

    def _slot_of(self, x: Any) -> int:
        slot, spec = len(self._frame), SCALAR_SPECS.get(type(x))
        if spec or self._slots.setdefault(id(x), slot) == slot:
            self._frame.append(x)
            self._specs.append(spec or x.spec)
            return slot
        return self._slots[id(x)]

    def run(self, wanted: list[Any]) -> None:
        """`wanted` are the next record's operands, whose ids may have been freed already."""
        entries = self._table.entries
        for x, (_, deferred) in zip(self._instructions, self._records, strict=True):
            if entries.get(deferred.id) is deferred or deferred in wanted:
                self._kept[x.outputs[0]] = deferred
        tasks = self._plan()
        read = {slot for task in tasks for slot in task.reads}
        frame = [x if slot in read else None for slot, x in enumerate(self._frame)]
        self._frame.clear()
        executor.run(tasks, frame, self._job, self)

    def _plan(self) -> list[Task]:
        instructions, specs, results = (*self._instructions,), (*self._specs,), (*self._kept,)
        pattern = instructions, specs, results, *self._oversized
        tasks = self._numbered.plans.get(pattern)
        if tasks is None:
            program = Program(instructions, specs, results, {}, fails_as_one=False)
            tasks = planner.plan(program, self._table.backend.first, self._oversized)
            self._numbered.make_room(len(instructions))
            self._numbered.plans[pattern] = tasks
        return tasks

    # ---- What the executor tells it

    def start(self, x: Instruction, operands: list[Any]) -> bool:
        if self._stopwatch:
            self._stopwatch.start_on([self._records[y.origin][0] for y in x.parts or [x]])
        is_spoilt = self._has_failed and any(isinstance(y, Failed) for y in operands)
        if is_spoilt and not x.parts:
            raise StateError("an input has failed")
        return not (is_spoilt or (x.parts and self._job.cancelled))

    def fail(self, x: Instruction, operands: list[Any], error: Exception) -> list[Any]:
        self._has_failed = True
        cause = (error if isinstance(error, InstructionError) else InstructionError(x, error)).cause
        records = {y.outputs[0]: self._records[y.origin] for y in x.parts or [x]}
        return [
            self._failures.outputs_of(op, deferred.id, operands, cause)[0]
            for op, deferred in map(records.__getitem__, x.outputs)
        ]

    def store(self, slot: int, value: Value | Failed) -> None:
        if slot in self._kept:
            self._table.fulfil(self._kept[slot], value)
