"""Runs a call on a thread. A body is pure, so nothing changes until its updates are stored."""

import time
from collections.abc import Sequence

from teletensor_protocol import ops
from teletensor_protocol.errors import InvalidValueError, quote, translating
from teletensor_protocol.v1.calling_pb2 import CallRequest
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.invoking import arrays, callees, inline
from teletensor_server.contexts.invoking.outlines import Outline
from teletensor_server.engine import programs
from teletensor_server.ir.steps import specs_of
from teletensor_server.runtime import halting, shared_slots
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, fetch, reserving
from teletensor_server.runtime.shared_slots import SharedSlot

_LIGHT_BYTES = 16 << 10


def run(context: Context, request: CallRequest, outline: Outline | None, job: Job) -> bytes:
    """Gives the serialized response."""
    callee = callees.find(context, request.function)
    subject, limits = f"{callee.kind} {quote(request.function)}", context.user.limits
    job.task = f"{request.function}()", time.monotonic()
    with translating(subject):
        inputs, operands = [], []
        for position, (name, spec) in zip(
            callee.order(request.inputs), callee.inputs.items(), strict=True
        ):
            with translating(f"input {quote(name)}"):
                inputs.append((position, x := arrays.check(request.inputs[position], spec)))
                limits.check("max_rank", len(x.spec.shape), "dimensions")
                operands.append(x.read(arrays.elements(request.inputs[position]), job.account))
        form = _form(request, [x for _, x in inputs])
    try:
        shared_slots.take_turns(job, callee.updated)
        stop_if_cancelled(job)
        # As one, so that the weights of a job that is training are all of the same step.
        with shared_slots.accessing(x for x in callee.captures if x.is_writable):
            operands += [x.value for x in callee.captures]
        fetch(operands)
        given = specs_of(operands)
        device = _device(context.backend, callee, operands[len(inputs) :])
        step = programs.prepare(ops.control.call, (("function", callee.function),), given, device)
        outputs = step.run(job, operands)
        job.end()
        results, updates = outputs[: len(callee.results)], outputs[len(callee.results) :]
        with translating(subject):
            response = _within_limits(context, job, callee.results, results, form)
            _check_updates(callee.updated, updates)
        if outline:
            example = inline.Example(callee, inputs, given[len(inputs) :], step, form)
            inline.learn(outline, example, device.fusion.min_size)
        with shared_slots.accessing(callee.updated):
            for snapshot in job.account.server.snapshots.copy():
                snapshot.before_update(callee.updated)
            stop_if_cancelled(job)
            inline.store(callee.updated, updates)
        return response
    finally:
        shared_slots.take_turns(job, ())


def _form(request: CallRequest, inputs: list[arrays.Input]) -> int:
    if request.form not in CallRequest.Form.values():
        raise InvalidValueError(f"the form is one of {', '.join(CallRequest.Form.keys())}")
    return request.form or max((x.form for x in inputs), default=arrays.VALUES)


def _device(backend: Backend, callee: callees.Callee, captured: list[Value]) -> Device:
    """That of what it updates, or else of its weights, as for a client's call with local arrays."""
    if callee.updated:
        return backend.holding(captured[callee.captures.index(callee.updated[0])])
    devices = list(map(backend.holding, captured)) or [backend.first]
    return next((x for x in devices if not x.is_counted), devices[0])


def _within_limits(
    context: Context, job: Job, names: list[str], results: list[Value], form: int
) -> bytes:
    user, nbytes = context.user, sum(arrays.encoded_bytes(x.spec, form) for x in results)
    user.limits.check("max_message_size", nbytes, "bytes for its results")
    for x in results:
        user.limits.check("max_rank", len(x.spec.shape), "dimensions")
    user.check_replies(nbytes if nbytes > _LIGHT_BYTES else 0)
    fetch(results)
    local = [moving.on_host(x, job.account) for x in results]
    with reserving(job.account, 2 * nbytes), halting.resting():  # the message, and its bytes
        pairs = zip(names, local, strict=True)
        return b"".join([arrays.serialized(name, x.array, x.spec.dtype, form) for name, x in pairs])


def _check_updates(slots: Sequence[SharedSlot], values: list[Value]) -> None:
    for slot, value in zip(slots, values, strict=True):
        old, new = slot.read().spec, value.spec
        ops.control.check_same(new, old, f"{new.describe()} cannot replace {old.describe()}")
