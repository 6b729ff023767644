"""Steps that run functions: calls, branches and loops."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import errors, functions, ops
from teletensor_protocol.errors import CancelledError, quote
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device, unplaced
from teletensor_server.backends.on_numpy import steps
from teletensor_server.backends.on_numpy.fusion.traits import is_fusable
from teletensor_server.backends.out_of_core.device import LazyArray, is_lazy
from teletensor_server.backends.out_of_core.overflow import Overflow
from teletensor_server.engine import errstate, executor, planner
from teletensor_server.ir import bodies
from teletensor_server.ir.program import InstructionError
from teletensor_server.ir.steps import Runner, Step, specs_of
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, counted_bytes

_MAX_PREPARED_SIGNATURES = 64

_linked: weakref.WeakKeyDictionary[Function, dict[tuple[Any, ...], Runner]]
_linked = weakref.WeakKeyDictionary()


def prepare(op: Op, attrs: Attrs, inputs: Sequence[Spec], device: Device) -> Step:
    """The step runs on the device, and first copies there the inputs that are elsewhere."""
    placed = [device.placed(x) for x in inputs]
    step = _prepare(op, attrs, placed, device)
    if any(isinstance(x.device, Overflow) for x in inputs):
        return Step(op, step.outputs, _taking_lazy(step, device), attrs=attrs)
    strays = [i for i, x in enumerate(inputs) if x.device is not placed[i].device]
    if not strays:
        return step

    def run(job: Job, operands: list[Any]) -> list[Value]:
        for i in strays:
            operands[i] = _moved(op, job, operands[i], device)
        return step.run(job, operands)

    return Step(op, step.outputs, run, attrs=attrs)


def _taking_lazy(step: Step, device: Device) -> Runner:
    """For inputs that were out of core when it was prepared, and may have moved since."""
    op, attrs, overflow = step.op, step.attrs, device.overflow
    late = _preparing_late(op, attrs, device)

    def run(job: Job, operands: list[Any]) -> list[Value]:
        if not any(map(is_lazy, operands)):
            return late(job, operands)
        for i in range(len(operands)):
            operands[i] = _moved(op, job, operands[i], device)
        if overflow is None or op.effect is Effect.FORWARD:
            return step.run(job, operands)
        if op.effect is not Effect.CALL:
            return overflow.run_on_lazy(op, attrs, step.outputs, late, job, operands)  # type: ignore[no-any-return]
        overflow.admit(op, step.outputs, job, operands)
        job.has_lazy_values = True
        return step.run(job, operands)

    return run


def _moved(op: Op, job: Job, operand: Any, device: Device) -> Any:
    """To the device, or to its overflow."""
    if type(operand) is not Value:
        return operand
    spec, source = operand.spec, operand.spec.device
    if device.placed(spec) is spec or (source is device.overflow and source):
        return operand
    if type(lazy := operand.array) is LazyArray:
        target: Any = device.overflow or device
        moved = Value(job.account, target.placed(spec), 0)
        moved.array = lazy if device.overflow else target.load(lazy.source)
        return moved
    if op is not ops.control.identity and source:  # `to_device` is an identity
        source.check_leaving(spec)
    return moving.copy_to(device, operand, job)


def _prepare(op: Op, attrs: Attrs, inputs: Sequence[Spec], device: Device) -> Step:
    step = _choose_step(op, attrs, inputs, device)
    step.attrs = attrs
    if device.overflow and op.effect not in (Effect.FORWARD, Effect.CALL):
        step.run = device.overflow.guarding(
            step, inputs, lambda: _preparing_late(op, attrs, device)
        )
    return step


def _choose_step(op: Op, attrs: Attrs, inputs: Sequence[Spec], device: Device) -> Step:
    outputs = [device.placed(x) for x in op.infer(list(map(unplaced, inputs)), attrs)]
    if not all(x.is_known for x in inputs):  # in a function, after a shape that depends on data
        return Step(op, outputs, _preparing_late(op, attrs, device))
    if ops.ERRSTATE in dict(attrs):
        return errstate.prepare(op, attrs, inputs, outputs, device)
    if op.effect is Effect.FORWARD:
        return Step(op, outputs, lambda job, operands: operands[: len(outputs)])
    if op.effect is not Effect.CALL:
        return device.prepare(op, attrs, inputs, outputs)
    callees = functions.named_in(attrs)
    if op is ops.control.if_else:
        then, otherwise = (_calling(body, inputs[1:], device) for body in callees)
        run = _branching(then, otherwise, device)
    elif op is ops.control.while_loop:
        turn = (*outputs[1:], *inputs[len(outputs) :])
        call = _prepare(ops.control.call, (("function", callees[0]),), turn, device)
        stepwise = _looping(call.run, outputs, device)
        run = _unless_lazy(device.speed_up(op, attrs, inputs, outputs, stepwise), stepwise)
    else:
        run = _calling(callees[0], inputs, device)
    return Step(op, outputs, run)


def _preparing_late(op: Op, attrs: Attrs, device: Device) -> Runner:
    @functools.lru_cache(_MAX_PREPARED_SIGNATURES)
    def step_for(*inputs: Spec) -> Step:
        return prepare(op, attrs, inputs, device)

    return lambda job, operands: step_for(*specs_of(operands)).run(job, operands)


def _unless_lazy(quick: Runner, stepwise: Runner) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        return (stepwise if any(map(is_lazy, operands)) else quick)(job, operands)

    return stepwise if quick is stepwise else run


def _branching(then: Runner, otherwise: Runner, device: Device) -> Runner:
    def run(job: Job, operands: list[Any]) -> list[Value]:
        return (then if device.is_true(operands.pop(0).array) else otherwise)(job, operands)

    return run


def _looping(body: Runner, outputs: list[Spec], device: Device) -> Runner:
    def run(job: Job, state: list[Any]) -> list[Value]:
        constants, turns, is_true = state[len(outputs) :], 0, device.is_true
        del state[len(outputs) :]
        while is_true(state.pop(0).array):
            state += constants
            state = body(job, state)
            turns += 1
        count = Value(job.account, outputs[0], counted_bytes(outputs[0]))
        count.array = device.from_numpy(np.array(turns, outputs[0].dtype))
        return [count, *_without_views(job, state)]

    return run


def _calling(function: Function, inputs: Sequence[Spec], device: Device) -> Runner:
    cache = _linked.setdefault(function, {})
    # A fused loop goes through its inputs in the order that it was made for.
    signature = (device, *[x[:3] if is_fusable(x, device.fusion) else x[:2] for x in inputs])
    runner = cache.get(signature)
    if runner is None:
        if len(cache) >= _MAX_PREPARED_SIGNATURES:
            cache.clear()
        runner = cache[signature] = _link(function, inputs, device)
    return runner


def _link(function: Function, inputs: Sequence[Spec], device: Device) -> Runner:
    program = bodies.decode(function, inputs, functools.partial(_prepare, device=device))
    tasks, results, name = planner.plan(program, device), program.results, function.name
    rest_of_frame = [program.scalars.get(slot) for slot in range(len(inputs), len(program.specs))]

    def run(job: Job, arguments: list[Any]) -> list[Value]:
        frame = arguments + rest_of_frame
        arguments.clear()  # so that a loop's updates are made in place
        try:
            executor.run(tasks, frame, job, None)
        except InstructionError as error:
            if not job.cancelled:
                raise errors.in_node(error.cause, name, error.culprit.origin) from None
        job.rest_if_due()
        if job.is_alerted and job.check_cancelled():
            raise CancelledError(f"function {quote(name)} was cancelled")
        values = []
        for slot in results:  # as `_without_views`, with no call
            value = frame[slot]
            values.append(value if value.base is None else steps.copy(job, value))
        return values

    return run


def _without_views(job: Job, values: list[Value]) -> list[Value]:
    """A view would keep its whole base alive, behind a handle that is no view."""
    return [x if x.base is None else steps.copy(job, x) for x in values]
