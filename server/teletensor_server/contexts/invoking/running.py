"""Runs one call. A body is pure, so nothing changes until its updates are stored, at the end."""

import math
import time
import weakref
from collections.abc import Sequence
from threading import Lock
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.errors import quote, translating
from teletensor_protocol.functions import Function
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.calling_pb2 import CallRequest, CallResponse
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.invoking import arrays, callees, inline
from teletensor_server.engine import programs
from teletensor_server.ir.steps import Runner, specs_of
from teletensor_server.runtime import halting, shared_slots
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, fetch, reserving
from teletensor_server.runtime.shared_slots import Registration, SharedSlot

_MAX_PLANS = 256  # of one function
_MAX_INLINE_BYTES = 1 << 17  # of a request, or of its answer
_LIGHT_BYTES = 16 << 10


class _Plan(NamedTuple):
    """How to repeat a call that is short. It holds neither the function nor its captures."""

    inputs: list[tuple[int, arrays.Input]]  # by parameter, with its position in the request
    captured: list[Spec]
    run: Runner
    results: list[str]
    form: int
    nbytes: int


# None is for a call that may be long.
_plans: weakref.WeakKeyDictionary[Function, dict[object, _Plan | None]]
_plans = weakref.WeakKeyDictionary()


def _key(request: CallRequest, updates: int) -> object:
    return request.form, updates, *map(arrays.header, request.inputs)


def run(context: Context, request: CallRequest, job: Job) -> bytes:
    """On a thread. Gives the serialized response."""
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
                operands.append(x.read(request.inputs[position], job.account))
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
        plans = _plans.setdefault(callee.function, {})
        key, captured = _key(request, len(updates)), given[len(inputs) :]
        if key not in plans or (plans.get(key) and device is context.backend.first):
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plan = _Plan(inputs, captured, step.run, callee.results, form, 0)
            plans[key] = _if_short(plan, callee.function, step.outputs, device)
        with shared_slots.accessing(callee.updated):
            for snapshot in job.account.server.snapshots.copy():
                snapshot.before_update(callee.updated)
            stop_if_cancelled(job)
            _store(callee.updated, updates)
        return response
    finally:
        shared_slots.take_turns(job, ())


def _form(request: CallRequest, inputs: list[arrays.Input]) -> int:
    if request.form not in CallRequest.Form.values():
        raise ValueError(f"the form is one of {', '.join(CallRequest.Form.keys())}")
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
        return _response(names, local, form)


def _response(names: list[str], results: list[Value], form: int) -> bytes:
    response = CallResponse()
    for name, value in zip(names, results, strict=False):
        arrays.write(response.results.add(name=name), value.array, value.spec.dtype, form)
    return response.SerializeToString()


def _check_updates(slots: Sequence[SharedSlot], values: list[Value]) -> None:
    for slot, value in zip(slots, values, strict=True):
        old, new = slot.read().spec, value.spec
        ops.control.check_same(new, old, f"{new.describe()} cannot replace {old.describe()}")


def _store(slots: Sequence[SharedSlot], values: list[Value]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.value, slot.version = value, slot.version + 1


def _if_short(plan: _Plan, function: Function, outputs: list[Spec], device: Device) -> _Plan | None:
    if not all(x.is_known and x.device is None for x in outputs):
        return None
    given, results = [x.spec for _, x in plan.inputs], outputs[: len(plan.results)]
    listed = [x.spec for _, x in plan.inputs if x.form != arrays.DATA]
    listed += results if plan.form != arrays.DATA else []
    count = sum(math.prod(x.shape) for x in listed)
    nbytes = inline.memory_needed(function, given + plan.captured, count, device.fusion.min_size)
    if nbytes is None or sum(x.nbytes for x in results) > _MAX_INLINE_BYTES:
        return None
    return plan._replace(nbytes=nbytes + sum(x.nbytes for x in given))


def run_inline(context: Context, request: CallRequest, nbytes: int) -> bytes | None:
    """On the event loop, for a short call like one that a thread has run. It never waits.

    None leaves the call to a thread, which does the work or says what is wrong.
    """
    locks: list[Lock] = []
    try:
        entry = context.functions.registration(request.function)
        count = len(entry.function.parameters) - len(entry.captures)
        if nbytes > _MAX_INLINE_BYTES or len(request.inputs) != count or not entry.lasting:
            return None
        plan = _plans[entry.function][_key(request, len(entry.updated))]
        if plan and _try_to_lock(entry, locks):
            return _repeat(plan, entry, request, Job(context.call_account, cancelled=False))
    except Exception:
        pass
    finally:
        for lock in locks:
            lock.release()
    return None


def _try_to_lock(entry: Registration, held: list[Lock]) -> bool:
    slots = entry.captures
    wanted = {slots[i].turn for i in entry.updated} | {x.access for x in slots if x.is_writable}
    for lock in wanted:
        if not lock.acquire(False):
            return False
        held.append(lock)
    return True


@np.errstate(all="ignore")  # as on the jobs' threads
def _repeat(plan: _Plan, entry: Registration, request: CallRequest, job: Job) -> bytes | None:
    account, messages = job.account, request.inputs
    updated = [entry.captures[i] for i in entry.updated]
    # Either could wait for the disk. A thread that waits for its turn goes first.
    if not account.has_room(plan.nbytes) or (updated and account.server.snapshots):
        return None
    if updated and any(x.is_turn_wanted for x in updated):
        return None
    operands: list[Any] = [x.read(messages[position], account) for position, x in plan.inputs]
    for slot, spec in zip(entry.captures, plan.captured, strict=True):
        operands.append(value := slot.value)
        if value.spec != spec or not hasattr(value, "array"):
            return None
        value.used_at = value.used_at and job.queued_at
    if not halting.try_to_begin(job):
        return None
    try:
        outputs = plan.run(job, operands)
    finally:
        halting.end()
    response = _response(plan.results, outputs, plan.form)
    if updated:
        _store(updated, outputs[len(plan.results) :])
    return response
