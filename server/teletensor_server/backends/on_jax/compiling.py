"""Has XLA compile as much of a function as it can.

A function is pure. So when a compiled part finds that a condition has failed, the same nodes run
again op by op, and give NumPy's answer or its error.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.errors import CancelledError, OutOfMemoryError
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_jax import tracing
from teletensor_server.backends.on_jax.executable import Executable
from teletensor_server.backends.on_jax.tracing import Trace
from teletensor_server.backends.resident import ResidentDevice
from teletensor_server.ir.program import (
    DECLINED,
    Instruction,
    Program,
    live_after,
    merged,
    read_before_written,
)
from teletensor_server.ir.steps import Runner
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

_INTEGER = specs.SCALAR_SPECS[int]
# A compiled loop knows its job by a number.
_running: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()


def _is_cancelled(key: Any, work: Any) -> Any:
    """`work` is only there to keep XLA from asking once for all turns."""
    return np.bool_(_running[int(key)].cancelled)


class _Compiled:
    def __init__(
        self,
        device: ResidentDevice,
        jax_device: Any,
        trace: Callable[[Trace, Sequence[Any]], list[Any]],
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        stepwise: Runner,
        may_broadcast: bool = True,
    ) -> None:
        self._jax_device, self._may_broadcast = jax_device, may_broadcast
        self._device, self._trace, self._stepwise = device, trace, stepwise
        self._inputs, self._outputs = inputs, outputs
        self._executable: Executable | None = None

    def _traced(self, operands: Sequence[Any], conditions: list[Any]) -> list[Any]:
        def poll(work: Any) -> Any:
            answer = jax.ShapeDtypeStruct((), bool)
            return jax.pure_callback(_is_cancelled, answer, operands[-1], work)

        return self._trace(Trace(conditions, poll), operands[:-1])

    def run(self, job: Job, operands: list[Any]) -> list[Value]:
        try:
            with self._device.allocating():
                return self._run(job, operands)
        except OutOfMemoryError:
            pass  # op by op, less may be needed at a time
        except Exception as error:
            self._device.excuse(error, "a compiled function")
        if job.cancelled:
            raise CancelledError("the function was cancelled")
        self._device.fallbacks["compiled function"] += 1
        return self._stepwise(job, operands)

    def _run(self, job: Job, operands: list[Any]) -> list[Value]:
        values = [Value(job.account, spec, spec.nbytes) for spec in self._outputs]
        if self._executable is None:
            self._executable = Executable(
                self._jax_device,
                self._traced,
                [*self._inputs, _INTEGER],
                may_broadcast=self._may_broadcast,
            )
        scratch = Value(job.account, specs.UNKNOWN, self._executable.scratch_bytes)
        _running[id(job)] = job
        results = self._executable(*[x.array for x in operands], np.array(id(job)))
        del scratch
        for value, result in zip(values, results, strict=True):
            value.array = result
        return values


def whole(
    device: ResidentDevice,
    jax_device: Any,
    op: Op,
    attrs: Attrs,
    inputs: Sequence[Spec],
    outputs: list[Spec],
    stepwise: Runner,
) -> Runner:
    """For a loop."""
    if not tracing.can_trace(op, attrs, inputs, {}):
        return stepwise
    return _Compiled(
        device, jax_device, lambda t, xs: t.op(op, attrs, inputs, xs), inputs, outputs, stepwise
    ).run


def merge(device: ResidentDevice, jax_device: Any, program: Program) -> Program:
    stretches, instructions = list(_stretches(program)), []
    for stretch, kept in zip(stretches, live_after(stretches, program.results), strict=True):
        is_one_op = len(stretch) == 1 and not (
            stretch[0].windows and _can_trace(stretch[0], program)
        )
        instructions += (
            stretch if is_one_op else [_compile(device, jax_device, program, stretch, kept)]
        )
    return program._replace(instructions=instructions)


def _can_trace(x: Instruction, program: Program) -> bool:
    scalars, view = program.scalars, ops.strided.strided_view
    for i, window, at in x.windows:
        base = program.specs[x.inputs[i].slot]
        if not tracing.can_trace(view, window.attrs, [base, _INTEGER], {1: scalars[at]}):
            return False
    constants = {i: scalars[y.slot] for i, y in enumerate(x.inputs) if y.slot in scalars}
    return tracing.can_trace(x.step.op, x.step.attrs, _input_specs(x, program), constants)


def _input_specs(x: Instruction, program: Program) -> list[Spec]:
    inputs = [program.specs[y.slot] for y in x.inputs]
    for i, window, _ in x.windows:
        inputs[i] = window.spec_in(inputs[i])
    return inputs


def _stretches(program: Program) -> Iterator[list[Instruction]]:
    """One of several instructions can be traced."""
    groups = itertools.groupby(program.instructions, lambda x: _can_trace(x, program))
    for are_traceable, group in groups:
        stretch, size = list[Instruction](), 0
        for x in group:
            cost = tracing.size_of(x.step.op, x.step.attrs) + len(x.windows)
            if stretch and (size + cost > tracing.MAX_NODES or not are_traceable):
                yield stretch
                stretch, size = [], 0
            stretch.append(x)
            size += cost
        yield stretch


def _may_broadcast(program: Program, stretch: list[Instruction]) -> bool:
    """False for ufuncs of Python scalars and of whole arrays of one shape, and sums of those."""
    shapes = {program.specs[s].shape for x in stretch for s in x.reads if s not in program.scalars}
    are_maps_and_sums = all(x.step.op.ufunc or x.step.op is ops.statistical.sum for x in stretch)
    return len(shapes) > 1 or not are_maps_and_sums or any(x.windows for x in stretch)


def _compile(
    device: ResidentDevice,
    jax_device: Any,
    program: Program,
    stretch: list[Instruction],
    kept: list[int],
) -> Instruction:
    given = [slot for slot in read_before_written(stretch) if slot not in program.scalars]

    def trace(t: Trace, operands: Sequence[Any]) -> list[Any]:
        frame = {**program.scalars, **dict(zip(given, operands, strict=True))}
        for x in stretch:
            arrays = [frame[y.slot] for y in x.inputs]
            for i, window, at in x.windows:
                both = [program.specs[x.inputs[i].slot], _INTEGER]
                [arrays[i]] = t.op(
                    ops.strided.strided_view, window.attrs, both, [arrays[i], frame[at]]
                )
            results = t.op(x.step.op, x.step.attrs, _input_specs(x, program), arrays)
            frame.update(zip(x.outputs, results, strict=True))
        return [frame[slot] for slot in kept]

    inputs, outputs = ([program.specs[slot] for slot in slots] for slots in (given, kept))
    may_broadcast = _may_broadcast(program, stretch)
    compiled = _Compiled(
        device, jax_device, trace, inputs, outputs, lambda *_: DECLINED, may_broadcast
    )
    return merged(stretch, compiled.run, given, kept, program)
