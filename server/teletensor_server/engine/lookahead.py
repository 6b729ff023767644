"""Holds back a sizeable op and those after it, so that they can be fused or left out."""

import time
from typing import Any

from teletensor_protocol.errors import StateError
from teletensor_protocol.ops import Effect
from teletensor_server.engine import executor, patterns
from teletensor_server.engine.failures import BatchFailures
from teletensor_server.engine.numbered import NumberedOp, NumberedOps
from teletensor_server.engine.patterns import Pattern, Plan
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import DeferredOutput, Entry, Failed
from teletensor_server.ir.program import Instruction, InstructionError
from teletensor_server.ir.steps import specs_of
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, fetch

_COST_OF_PLANNING = 8  # one record, in units of what it costs to hold one
_UNSEEN: Any = object()
_SEEN_ONCE: Any = object()


class Lookahead:
    """A formula and its store, as a program. A result whose id is freed meanwhile is not needed."""

    passes = ("define", "put")  # the commands that may go first

    def __init__(
        self, numbered: NumberedOps, job: Job, failures: BatchFailures, stopwatch: Stopwatch | None
    ) -> None:
        self._numbered, self._table = numbered, numbered.table
        self._job, self._failures, self._stopwatch = job, failures, stopwatch
        self._capacity = numbered.table.capacity
        self._next: dict[tuple[Any, ...], Any] | None = numbered.patterns  # None once it is full
        self._path: list[Pattern] = []  # by an instruction's origin, like the next
        self._outputs: list[DeferredOutput] = []
        self._frame: list[Any] = []
        self._slots: dict[Entry, int] = {}
        self._kept: dict[int, DeferredOutput] = {}  # by slot
        self._has_failed = False

    def take(self, op: NumberedOp, output: int, words: list[Any]) -> bool:
        """After a refusal it takes no more. This sets the pace on arrays of medium size."""
        known, entries = self._next, self._table.entries
        if known is None or len(entries) >= self._capacity:
            return False
        frame, slots, key = self._frame, self._slots, [*words, op]
        start = len(frame)
        for at in op.tensors:
            if (x := words[at]) in slots:
                key[at] = slots[x]
            else:
                slots[x], key[at] = len(frame), x.spec
                frame.append(x)
        for at in op.offsets:
            frame.append(words[at])
            key[at] = None
        for at in op.numbers:
            frame.append(x := words[at])
            key[at] = type(x) if type(x) is not int or 0 <= x < 128 else _range_of(x)
        pattern = known.get((*key,), _UNSEEN)
        if type(pattern) is not Pattern:
            pattern = self._learn(known, (*key,), pattern, words, start)
        if pattern:
            for at, offsets in pattern.bounds:
                if words[at] not in offsets:
                    break
            else:
                deferred = entries[output] = DeferredOutput(output, pattern.specs[-1])
                slots[deferred] = len(frame)
                frame.append(None)
                self._outputs.append(deferred)
                self._path.append(pattern)
                self._next = None if pattern.is_full else pattern.children
                return True
        del frame[start:]
        if not self._path:
            self._numbered.reward(op, -1)
        return False

    def _learn(
        self, known: dict[Any, Any], key: tuple[Any, ...], mark: Any, words: list[Any], start: int
    ) -> Pattern | None:
        """A first record is only noted the first time, since its lengths may never come again."""
        if mark is None:
            return None
        op = key[-1]
        self._numbered.make_room(1)
        if mark is _UNSEEN and not self._path and op.limit < self._table.backend.fusion.min_size:
            known[key] = _SEEN_ONCE
            return None
        slots = {at: self._slots[words[at]] for at in op.tensors}
        others = [*op.offsets, *op.numbers]
        slots.update({at: len(self._frame) + i for i, at in enumerate(others, -len(others))})
        specs = specs_of(self._frame[start:])
        try:
            if None not in specs:  # else an input has failed, or is a variable
                known[key] = patterns.extend(self._path, op, words, slots, specs)
                return known[key]  # type: ignore[no-any-return]
        except Exception:
            pass  # it meets the same error in its turn
        return None

    def run(self, wanted: list[Any]) -> None:
        """`wanted` are the next record's operands, whose ids may have been freed already."""
        entries, slots, kept = self._table.entries, self._slots, self._kept
        for x in self._outputs:
            if x.id in entries and entries[x.id] is x:
                kept[slots[x]] = x
        if DeferredOutput in map(type, wanted):
            kept.update({slots[x]: x for x in wanted if type(x) is DeferredOutput})
        slots.clear()  # only the frame may hold an input, or its buffer could not be reused
        tasks, unread, _ = self._plan()
        for slot in unread:
            self._frame[slot] = None
        self._table.held = self._frame, self._outputs
        try:
            executor.run(tasks, self._frame, self._job, self)
        finally:
            self._table.held = (), ()

    def _plan(self) -> Plan:
        path, free_bytes, oversized = self._path, self._table.account.free_bytes, []
        if path[-1].max_bytes > free_bytes:
            new = (x for x in path if x.instruction.step.op.effect is not Effect.UPDATE)
            oversized = [x.instruction.outputs[0] for x in new if x.specs[-1].nbytes > free_bytes]
        key = (*self._kept, None, *oversized)
        plan, cost = path[-1].plans.get(key), 0
        if plan is None:
            plan = patterns.plan(path, [*self._kept], oversized, self._table.backend.first)
            self._numbered.make_room(len(path))
            path[-1].plans[key], cost = plan, _COST_OF_PLANNING * len(path)
        self._numbered.reward(path[0].op, plan.gain - cost)
        return plan

    # ---- What the executor tells it

    def start(self, x: Instruction, operands: list[Any]) -> bool:
        if self._stopwatch:
            self._stopwatch.start_on([self._path[y.origin].op for y in x.leaves])
        is_spoilt = self._has_failed and any(isinstance(y, Failed) for y in operands)
        if is_spoilt and not x.parts:
            raise StateError("an input has failed")
        self._job.task = self._path[x.leaves[-1].origin].op.label, time.monotonic()
        if x.parts and (relief := self._job.account.server.relief) and relief.is_crowded(operands):
            return False
        try:
            if x.parts:
                fetch(operands)
            else:
                self._table.backend.fetch(x.step, self._job, operands)
        except Exception:
            if not x.parts:
                raise
            return False  # one by one they need less
        return not is_spoilt

    def fail(self, x: Instruction, operands: list[Any], error: Exception) -> list[Any]:
        self._has_failed = True
        cause = (error if isinstance(error, InstructionError) else InstructionError(x, error)).cause
        origins = {y.outputs[0]: y.origin for y in x.leaves}
        given = [None] if x.parts else operands  # a loop's are not those of its ops
        return [
            self._failures.outputs_of(self._path[i].op, self._outputs[i].id, given, cause)[0]
            for i in map(origins.__getitem__, x.outputs)
        ]

    def store(self, slot: int, value: Value | Failed) -> None:
        if slot in self._kept:
            self._table.fulfil(self._kept[slot], value)


def _range_of(number: int) -> tuple[bool, int]:
    """Whether an op can fail on an integer depends only on its sign, and on what can hold it."""
    return number < 0, (~number if number < 0 else number).bit_length()
