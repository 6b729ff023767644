"""Runs what a window on a batch has taken."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from teletensor_server.engine.frames import Instruction
from teletensor_server.engine.numbered import NumberedOp
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import Entry, missing
from teletensor_server.fusion import passes
from teletensor_server.fusion.loop import Loop
from teletensor_server.fusion.window import Window
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


class Execution(NamedTuple):
    window: Window
    entries: dict[int, Entry]
    job: Job
    run_op: Callable[[NumberedOp, int, list[Any]], None]  # it fills `entries`, as `fail` does
    fail: Callable[[NumberedOp, int, Exception], None]
    stopwatch: Stopwatch | None

    def run(self) -> None:
        self._run_all(self.window.schedule(), self.window.freed)

    def _run_all(self, work: Sequence[Instruction | Loop], freed: Collection[int]) -> None:
        """Each id is freed as its last user starts, which can then have its buffer."""
        frees: list[list[int]] = [[] for _ in work]
        last_user = {slot: i for i, x in enumerate(work) for slot in x.inputs + x.outputs}
        for slot in freed:
            if slot in last_user:
                frees[last_user[slot]].append(slot)
            else:
                self.entries.pop(slot, None)
        for x, its_frees in zip(work, frees, strict=True):
            if self.stopwatch:
                parts = x.instructions if isinstance(x, Loop) else [x]
                self.stopwatch.start_on([self.window.ops[y.outputs[0]] for y in parts])
            if not isinstance(x, Loop):
                [output] = x.outputs
                self.run_op(self.window.ops[output], output, self._take(x.inputs, its_frees))
            elif not self._run_loop(x, its_frees):
                inner = {y.outputs[0] for y in x.instructions}.difference(x.outputs)
                self._run_all(x.instructions, {*its_frees, *inner})
            self._free(its_frees)

    def _free(self, ids: list[int]) -> None:
        for tensor_id in ids:
            self.entries.pop(tensor_id, None)

    def _take(self, slots: list[int], frees: list[int]) -> list[Any]:
        scalars, entries = self.window.scalars, self.entries
        operands = [scalars[s] if s < 0 else entries.get(s) or missing(s) for s in slots]
        self._free(frees)
        return operands

    def _run_loop(self, loop: Loop, frees: list[int]) -> bool:
        """False leaves everything as it was."""
        tensors = [slot for slot in loop.inputs if slot > 0]
        if self.job.cancelled or any(type(self.entries.get(s)) is not Value for s in tensors):
            return False
        operands = self._take(loop.inputs, frees)
        try:
            values = passes.run(loop, self.job, operands, self.window.options)
        except passes.LoopError as error:
            for output in loop.outputs:
                self.fail(self.window.ops[output], output, error.cause)
            return True
        if values is None:
            self.entries.update(x for x in zip(loop.inputs, operands, strict=True) if x[0] > 0)
        else:
            self.entries.update(zip(loop.outputs, values, strict=True))
        return values is not None
