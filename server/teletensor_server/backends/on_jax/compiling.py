"""Has XLA compile as much of a function as it can.

A function is pure. So when a compiled part finds that a condition has failed, the same nodes run
again op by op, and give NumPy's answer or its error.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.errors import CancelledError, OutOfMemoryError
from teletensor_protocol.functions import Function, Node
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_jax import tracing
from teletensor_server.backends.on_jax.executable import Executable
from teletensor_server.backends.on_jax.tracing import Trace
from teletensor_server.engine import frames
from teletensor_server.engine.frames import Body, Instruction
from teletensor_server.engine.steps import Runner, Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

if TYPE_CHECKING:
    from teletensor_server.backends.on_jax.device import JaxDevice

_KEY = specs.SCALAR_SPECS[int]
_MAPS_AND_SUMS = {*ops.elementwise.BY_UFUNC.values(), ops.CATALOGUE["sum"]}
# A compiled loop knows its job by a number.
_running: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()


def _is_cancelled(key: Any, work: Any) -> Any:
    """`work` is only there to keep XLA from asking once for all turns."""
    return np.bool_(_running[int(key)].cancelled)


class _Compiled:
    def __init__(
        self,
        device: "JaxDevice",
        trace: Callable[[Trace, Sequence[Any]], list[Any]],
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        stepwise: Runner,
        may_broadcast: bool = True,
    ) -> None:
        self._may_broadcast = may_broadcast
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
                self._device.place,
                self._traced,
                [*self._inputs, _KEY],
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
    device: "JaxDevice",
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
        device, lambda t, xs: t.op(op, attrs, inputs, xs), inputs, outputs, stepwise
    ).run


def merge(device: "JaxDevice", function: Function, body: Body) -> Body:
    nodes = {node.name: node for node in function.nodes}
    stretches = list(_stretches(body, nodes))
    merged = []
    for stretch, kept in zip(stretches, frames.live_after(stretches, body.results), strict=True):
        merged += stretch if len(stretch) == 1 else [_compile(device, nodes, body, stretch, kept)]
    return body._replace(instructions=merged)


def _stretches(body: Body, nodes: dict[str, Node]) -> Iterator[list[Instruction]]:
    """One of several instructions can be traced."""

    def can_trace(x: Instruction) -> bool:
        node, inputs = nodes[x.name], [body.specs[slot] for slot in x.inputs]
        scalars = {i: body.scalars[slot] for i, slot in enumerate(x.inputs) if slot in body.scalars}
        return tracing.can_trace(node.op, node.attrs, inputs, scalars)

    for are_traceable, group in itertools.groupby(body.instructions, can_trace):
        stretch, size = list[Instruction](), 0
        for x in group:
            cost = tracing.size_of(nodes[x.name].op, nodes[x.name].attrs)
            if stretch and (size + cost > tracing.MAX_NODES or not are_traceable):
                yield stretch
                stretch, size = [], 0
            stretch.append(x)
            size += cost
        yield stretch


def _may_broadcast(body: Body, stretch: list[Instruction]) -> bool:
    """False for ufuncs of Python scalars and of arrays of one shape, and sums of those."""
    shapes = {body.specs[s].shape for x in stretch for s in x.inputs if s not in body.scalars}
    return len(shapes) > 1 or not all(x.step.op in _MAPS_AND_SUMS for x in stretch)


def _compile(
    device: "JaxDevice",
    nodes: dict[str, Node],
    body: Body,
    stretch: list[Instruction],
    kept: list[int],
) -> Instruction:
    made = {slot for x in stretch for slot in x.outputs} | body.scalars.keys()
    given = list(dict.fromkeys(slot for x in stretch for slot in x.inputs if slot not in made))

    def trace(t: Trace, operands: Sequence[Any]) -> list[Any]:
        frame = {**body.scalars, **dict(zip(given, operands, strict=True))}
        for x in stretch:
            node, inputs = nodes[x.name], [body.specs[slot] for slot in x.inputs]
            results = t.op(node.op, node.attrs, inputs, [frame[slot] for slot in x.inputs])
            frame.update(zip(x.outputs, results, strict=True))
        return [frame[slot] for slot in kept]

    inputs, outputs = ([body.specs[slot] for slot in slots] for slots in (given, kept))
    stepwise = frames.runner(frames.part(body, stretch, given, kept))
    run = _Compiled(device, trace, inputs, outputs, stepwise, _may_broadcast(body, stretch)).run
    return Instruction("", Step(ops.control.call, outputs, run), given, kept, [])
