"""Runs a record whose inputs are windows or elements, as the ops that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import ops, specs
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.device import Device
from teletensor_server.engine import programs, steps
from teletensor_server.engine.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value


class Cut(NamedTuple):
    order: Ints
    offset: int
    shape: Ints
    strides: Ints
    is_element: bool

    def attrs(self) -> dict[str, Any]:
        return {"order": self.order, "shape": self.shape, "strides": self.strides}


def prepare(
    op: Op,
    attrs: Attrs,
    inputs: Sequence[Spec],
    cuts: Mapping[int, Cut],
    device: Device,
    plain: Device,
) -> Step:
    """`plain` holds the inputs whose specs name no device."""
    given, reads, offset = list(inputs), {}, None
    for i, cut in cuts.items():
        if i == 0 and op.effect is Effect.UPDATE and not cut.is_element:
            if len(inputs) < 2:
                raise InvalidValueError(f"{op.name}: it has no offset")
            attrs, offset = op.bind({**dict(attrs), **cut.attrs()}), cut.offset
            continue
        view, home = ops.strided.strided_view, inputs[i].device or plain
        both = [inputs[i], specs.SCALAR_SPECS[int]]
        reads[i] = programs.prepare(view, view.bind(cut.attrs()), both, home)
        [given[i]] = reads[i].outputs
        if cut.is_element:
            given[i] = given[i]._replace(form=specs.NUMPY_SCALAR)
    step = programs.prepare(op, attrs, given, device)

    def run(job: Job, operands: list[Any]) -> list[Value]:
        for i, read in reads.items():
            [operands[i]] = read.run(job, [operands[i], cuts[i].offset])
            if cuts[i].is_element:
                operands[i] = steps.copy(job, operands[i])
                operands[i].spec = given[i]
        if offset is not None:
            operands[1] = offset
        return step.run(job, operands)

    return Step(op, step.outputs, run)
