"""Plans a program: what is left out, what is merged, and when each value is let go.

A value is let go just before its last reader runs, which can then have its buffer.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from teletensor_protocol import specs
from teletensor_server.backends.device import Device
from teletensor_server.ir.program import Instruction, Program
from teletensor_server.ir.steps import Runner
from teletensor_server.ir.windows import Window


class Task(NamedTuple):
    """An instruction, with all that the executor needs of it worked out."""

    instruction: Instruction
    run: Runner
    reads: list[int]  # slots
    frees: list[int]
    windows: list[tuple[int, Window]]  # by input, the last first, as their offsets are popped
    stores: list[tuple[int, int]]  # the outputs that are needed: their positions and slots
    parts: list["Task"]


def plan(program: Program, device: Device, oversized: Collection[int] = ()) -> list[Task]:
    """An op whose result is `oversized` is not left out: it has to fail."""
    program = device.merge(_without_dead_code(program, oversized))
    scalars = [slot for slot, x in enumerate(program.specs) if x.form == specs.PYTHON_SCALAR]
    return _tasks(program.instructions, {*program.results, *scalars})


def _without_dead_code(program: Program, oversized: Collection[int]) -> Program:
    results, live, needed = list(program.results), set(program.results), []
    for x in reversed(program.instructions):
        if not x.can_fail and x.outputs[0] not in live:
            if x.outputs[0] not in oversized:
                continue
            results += x.outputs
        live.update(x.reads)
        needed.append(x)
    return program._replace(instructions=needed[::-1], results=results)


def _tasks(instructions: Sequence[Instruction], live: set[int]) -> list[Task]:
    """`live` has the slots that are needed afterwards, and gains those that are read."""
    tasks = []
    for x in reversed(instructions):
        reads, touched = x.reads, {s for part in x.parts for s in (*part.reads, *part.outputs)}
        parts = _tasks(x.parts, live & touched)
        stores = [(index, slot) for index, slot in enumerate(x.outputs) if slot in live]
        frees = [slot for slot in dict.fromkeys(reads) if slot not in live]
        live.update(reads)
        windows = [(index, window) for index, window, _ in reversed(x.windows)]
        tasks.append(Task(x, x.step.run, reads, frees, windows, stores, parts))
    return tasks[::-1]
