"""Runs a function's body, whose values are in the numbered slots of a frame."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import errors
from teletensor_protocol.errors import CancelledError, quote
from teletensor_protocol.specs import Spec
from teletensor_server.engine import steps
from teletensor_server.engine.steps import Runner, Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


class Instruction(NamedTuple):
    name: str  # of its node; one that stands for several has none
    step: Step
    inputs: list[int]  # these three are slots
    outputs: list[int]
    last_uses: list[int]


class Body(NamedTuple):
    name: str
    instructions: list[Instruction]
    parameter_count: int  # they are the first slots
    specs: Sequence[Spec]  # by slot
    scalars: Mapping[int, Any]
    results: list[int]


def live_after(stretches: Sequence[list[Instruction]], results: Collection[int]) -> list[list[int]]:
    """For each stretch of instructions, the slots that it fills and that are needed later."""
    last_reader = {s: i for i, stretch in enumerate(stretches) for x in stretch for s in x.inputs}
    last_reader.update(dict.fromkeys(results, len(stretches)))
    return [
        [s for x in stretch for s in x.outputs if last_reader.get(s, 0) > position]
        for position, stretch in enumerate(stretches)
    ]


def part(body: Body, stretch: list[Instruction], inputs: list[int], outputs: list[int]) -> Body:
    """Some of the instructions, as a body of their own."""
    slots = dict.fromkeys([*inputs, *(s for x in stretch for s in x.inputs + x.outputs)])
    new = {slot: index for index, slot in enumerate(slots)}

    def renumbered(old: list[int]) -> list[int]:
        return [new[slot] for slot in old]

    instructions = [
        Instruction(x.name, x.step, renumbered(x.inputs), renumbered(x.outputs), [])
        for x in stretch
    ]
    scalars = {new[slot]: body.scalars[slot] for slot in slots if slot in body.scalars}
    specs = [body.specs[slot] for slot in slots]
    return Body(body.name, instructions, len(inputs), specs, scalars, renumbered(outputs))


def runner(body: Body) -> Runner:
    """It frees each value after its last use."""
    program, results = body.instructions, body.results
    is_one_run = len(program) == 1 and not program[0].name and program[0].outputs == results
    if is_one_run and body.scalars.keys().isdisjoint(program[0].inputs):
        return functools.partial(_run_alone, body.name, program[0])
    last_user = {slot: x for x in program for slot in x.inputs + x.outputs}
    for slot in last_user.keys() - set(results):
        last_user[slot].last_uses.append(slot)
    rest = [body.scalars.get(slot) for slot in range(body.parameter_count, len(body.specs))]
    return functools.partial(_run_body, body.name, program, rest, results)


def _run_body(
    function_name: str,
    program: list[Instruction],
    rest_of_frame: list[Any],
    results: list[int],
    job: Job,
    arguments: list[Any],
) -> list[Value]:
    frame = arguments + rest_of_frame
    arguments.clear()  # so that a loop's updates are made in place
    for name, step, inputs, outputs, last_uses in program:
        if job.is_alerted and job.check_cancelled():
            break
        operands = []
        for slot in inputs:  # before Python 3.12, a comprehension costs a call
            operands.append(frame[slot])
        for slot in last_uses:
            frame[slot] = None
        try:
            values = step.run(job, operands)
        except Exception as error:
            if not name:  # a run has named its node already
                raise
            cause = steps.describe_failure(error, step.op)
            raise errors.in_node(cause, function_name, name) from None
        for index, slot in enumerate(outputs):
            if slot not in last_uses:
                frame[slot] = values[index]
        del operands, values
    if job.is_alerted and job.check_cancelled():
        raise CancelledError(f"function {quote(function_name)} was cancelled")
    return without_views(job, [frame[slot] for slot in results])


def _run_alone(function_name: str, run: Instruction, job: Job, arguments: list[Any]) -> list[Value]:
    """A body that is one run needs no frame."""
    if job.is_alerted and job.check_cancelled():
        raise CancelledError(f"function {quote(function_name)} was cancelled")
    operands = list(map(arguments.__getitem__, run.inputs))
    arguments.clear()
    values = run.step.run(job, operands)
    for value in values:
        if value.base is not None:
            return without_views(job, values)
    return values


def without_views(job: Job, values: list[Value]) -> list[Value]:
    """A view would keep its whole base alive, behind a handle that is no view."""
    return [x if x.base is None else steps.copy(job, x) for x in values]
