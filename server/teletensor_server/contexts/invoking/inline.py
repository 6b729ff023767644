"""Repeats a short call on the event loop, where it takes less time than two thread switches."""

import contextvars
import math
import weakref
from collections.abc import Mapping, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np

from teletensor_protocol.functions import Function
from teletensor_protocol.specs import Spec
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.invoking import arrays, estimate, outlines
from teletensor_server.contexts.invoking.callees import Callee
from teletensor_server.contexts.invoking.outlines import Outline
from teletensor_server.ir.steps import Runner, Step
from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.shared_slots import Registration, SharedSlot

_MAX_PLANS = 256  # of one function
_MAX_RESULT_BYTES = 128 << 10
# Floating-point warnings are off in it, as on the jobs' threads.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class Example(NamedTuple):
    """A call that a thread has run."""

    callee: Callee
    inputs: list[tuple[int, arrays.Input]]  # by parameter, with its position in the request
    captured: list[Spec]
    step: Step
    form: int


class _Plan(NamedTuple):
    """It holds neither the function nor its captures."""

    inputs: list[tuple[arrays.Input, slice]]
    captured: list[Spec]
    run: Runner
    outputs: list[arrays.Output]
    updated: Sequence[int]
    nbytes: int


# None is for a call that may be long.
_plans: weakref.WeakKeyDictionary[Function, dict[Outline, _Plan | None]]
_plans = weakref.WeakKeyDictionary()


def learn(outline: Outline, example: Example, max_size: int) -> None:
    """On its thread."""
    plans = _plans.setdefault(example.callee.function, {})
    plan, now = plans.get(outline), (example.captured, example.callee.entry.updated)
    if outline not in plans or (plan and (plan.captured, plan.updated) != now):
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        plan = plans[outline] = _plan(outline, example, max_size)
    if plan:
        outlines.remember(outline)


def _plan(outline: Outline, example: Example, max_size: int) -> _Plan | None:
    callee, inputs, captured, step, form = example
    if not all(x.is_known and x.device is None for x in step.outputs):
        return None
    given, results = [x.spec for _, x in inputs], step.outputs[: len(callee.results)]
    listed = [x.spec for _, x in inputs if x.form != arrays.DATA]
    listed += results if form != arrays.DATA else []
    count = sum(math.prod(x.shape) for x in listed)
    nbytes = estimate.memory_needed(callee.function, given + captured, count, max_size)
    if nbytes is None or sum(x.nbytes for x in results) > _MAX_RESULT_BYTES:
        return None
    return _Plan(
        [(x, slice(*outline.spans[position])) for position, x in inputs],
        captured,
        step.run,
        [arrays.Output.of(*x, form) for x in zip(callee.results, results, strict=True)],
        callee.entry.updated,
        nbytes + sum(x.nbytes for x in given),
    )


def run(contexts: Mapping[str, Context], serialized: bytes) -> bytes | None:
    """It never waits. None leaves the call to a thread, which does it or says what is wrong."""
    if (outline := outlines.find(serialized)) is None:
        return None
    locks: list[Lock] = []
    try:
        context = contexts[outline.context]
        entry, account = context.functions.registration(outline.function), context.call_account
        plan = _plans[entry.function][outline]
        if not (plan and entry.lasting and plan.updated == entry.updated):
            return None
        if not account.has_room(plan.nbytes) or (plan.updated and not _take_turns(entry, locks)):
            return None
        job, captured = Job(account, cancelled=False), []
        for slot, spec in zip(entry.captures, plan.captured, strict=True):
            if slot.is_writable and slot.access not in locks:
                if not slot.access.acquire(False):
                    return None
                locks.append(slot.access)
            captured.append(value := slot.value)
            if value.spec != spec or not hasattr(value, "array"):
                return None
            value.used_at = value.used_at and job.queued_at
        # A checkpoint would first have to write the old values.
        if (plan.updated and account.server.snapshots) or not halting.try_to_begin(job):
            return None
        try:
            outputs = _QUIET.run(_repeat, plan, serialized, captured, job)
        finally:
            halting.end()
        response = b"".join(map(arrays.Output.write, plan.outputs, outputs))
        if plan.updated:
            store([entry.captures[i] for i in entry.updated], outputs[len(plan.outputs) :])
    except Exception:
        return None
    finally:
        for lock in locks:
            lock.release()
    context.last_called = job.queued_at
    context.user.ops += 1
    return response


def _take_turns(entry: Registration, held: list[Lock]) -> bool:
    """A thread that is waiting for one goes first."""
    for slot in {entry.captures[i] for i in entry.updated}:
        if slot.is_turn_wanted or not slot.turn.acquire(False):
            return False
        held.append(slot.turn)
    return True


def _repeat(plan: _Plan, serialized: bytes, captured: list[Value], job: Job) -> list[Value]:
    operands = []
    for x, span in plan.inputs:  # before Python 3.12, a comprehension costs a call
        operands.append(x.read(serialized[span], job.account))
    return plan.run(job, operands + captured)


def store(slots: Sequence[SharedSlot], values: list[Value]) -> None:
    """The caller has their turns, and access to them."""
    for slot, value in zip(slots, values, strict=True):
        slot.value, slot.version = value, slot.version + 1
