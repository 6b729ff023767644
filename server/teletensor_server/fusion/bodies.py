"""Fusion in the body of a function."""

from typing import Any

from teletensor_protocol import errors, ops
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.engine import frames
from teletensor_server.engine.frames import Body, Instruction
from teletensor_server.engine.steps import Step
from teletensor_server.fusion import passes
from teletensor_server.fusion.loop import Loop
from teletensor_server.fusion.schedule import Program
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


def merge(body: Body, options: Options) -> Body:
    """The same body, with each loop as one instruction."""
    if not any(x.step.role and x.step.role.is_large for x in body.instructions):
        return body
    program = Program(
        body.instructions, dict(enumerate(body.specs)), body.scalars, body.results, options
    )
    merged = [_fused(body, x, options) if isinstance(x, Loop) else x for x in program.schedule()]
    return body._replace(instructions=merged)


def _fused(body: Body, loop: Loop, options: Options) -> Instruction:
    one_by_one = frames.runner(frames.part(body, loop.instructions, loop.inputs, loop.outputs))
    name = body.name

    def run(job: Job, operands: list[Any]) -> list[Value]:
        try:
            values = passes.run(loop, job, operands, options)
        except passes.LoopError as error:
            raise errors.in_node(error.cause, name, error.culprit.name) from None
        return one_by_one(job, operands) if values is None else values

    step = Step(ops.control.call, loop.output_specs, run)
    return Instruction("", step, loop.inputs, loop.outputs, [])
