"""The loop that runs plans."""

from collections.abc import Sequence
from typing import Any, Protocol

from teletensor_protocol.errors import CancelledError
from teletensor_server.backends.on_numpy.steps import cut
from teletensor_server.backends.out_of_core.device import is_lazy
from teletensor_server.engine.planner import Task
from teletensor_server.ir.program import DECLINED, Instruction, InstructionError
from teletensor_server.runtime.jobs import Job


class PlanObserver(Protocol):
    """Lets a plan go on after a failure, and hands out its results as they come."""

    def start(self, x: Instruction, operands: list[Any]) -> bool:
        """Raises if it is to fail. False has its parts run in its place."""

    def fail(self, x: Instruction, operands: list[Any], error: Exception) -> list[Any]:
        """What stands for its outputs."""

    def store(self, slot: int, value: Any) -> None: ...


def run(tasks: Sequence[Task], frame: list[Any], job: Job, observer: PlanObserver | None) -> None:
    """No local outlives a task holding a Value: that would force a copy."""
    for x, step, reads, frees, windows, stores, parts in tasks:
        operands = []
        for slot in reads:  # before Python 3.12, a comprehension costs a call
            operands.append(frame[slot])
        for slot in frees:
            frame[slot] = None
        try:
            is_lazy_loop = parts and job.has_lazy_values and any(map(is_lazy, operands))
            if is_lazy_loop or (observer and not observer.start(x, operands)):
                values = DECLINED
            elif job.is_alerted and job.check_cancelled():
                if not parts:
                    raise CancelledError("the op was cancelled")
                values = DECLINED  # so that an update among them keeps its old value
            else:
                for index, window in windows:
                    operands[index] = cut(job, operands[index], window, operands.pop())
                values = step(job, operands)
        except Exception as error:
            if observer:
                values = observer.fail(x, operands, error)
            elif type(error) is InstructionError:
                raise
            else:
                raise InstructionError(x, error) from None
        if values is DECLINED:
            for slot in reads:
                frame[slot] = operands.pop(0)
            run(parts, frame, job, observer)
            continue
        for index, slot in stores:
            frame[slot] = values[index]
            if observer:
                observer.store(slot, values[index])
        del operands, values
