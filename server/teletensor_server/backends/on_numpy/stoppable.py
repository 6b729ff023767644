"""Has an op that may take long run in a process of its own, so that it can be stopped."""

import gc
from collections.abc import Sequence
from typing import Any

from teletensor_protocol.dtypes import Array
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import durations, scratch, steps
from teletensor_server.ir.steps import Step
from teletensor_server.runtime import forking
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

LONG_SECONDS = 1.2
# From here on, a product or a decomposition is long if its numbers are tiny.
DOUBTFUL_SECONDS = LONG_SECONDS / durations.UNDERFLOW_SLOWNESS
# For a kernel that keeps the GIL, while the user's other clients or jobs would wait for it.
NOTICEABLE_SECONDS = 0.1
# Up to this, a threaded kernel's pieces are short enough to stop between.
_IN_PIECES_SECONDS = 10
# Up to this, an op that fits only in its input's buffer runs there.
_IN_PLACE_SECONDS = 20
# Up to this, torch or JAX keeps a product or a decomposition.
_LIBRARY_SECONDS = 2
_WORTH_DROPPING_BYTES = 64 << 20


def needs_process(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> bool:
    """Whether another library's kernel could outlast a stop. Only NumPy survives a fork."""
    if op.effect is not Effect.NEW or not inputs:
        return False
    seconds, is_linear, _ = durations.estimate(op, attrs, inputs, outputs)
    return seconds >= (_IN_PIECES_SECONDS if is_linear else _LIBRARY_SECONDS)


def prepare(plain: Step, threaded: Step, attrs: Attrs, inputs: Sequence[Spec]) -> Step:
    """`threaded` tries the op's threaded kernel first, or else is `plain`."""
    op, outputs = plain.op, plain.outputs
    if op.effect not in (Effect.NEW, Effect.UPDATE):
        return threaded
    seconds, is_linear, holds_gil = durations.estimate(op, attrs, inputs, outputs)
    are_known = all(x.is_known for x in outputs)
    may_underflow = not is_linear and any(x.dtype.char in "fdFD" for x in inputs if x.shape)
    is_doubtful = may_underflow and seconds >= DOUBTFUL_SECONDS
    if (
        are_known
        and not is_doubtful
        and seconds < (NOTICEABLE_SECONDS if holds_gil else LONG_SECONDS)
    ):
        return threaded
    peak = scratch.Peak(op, attrs, inputs, outputs)
    # An update is made on a copy, and is not worth that if it takes no longer.
    copied = inputs[0].nbytes if op.effect is Effect.UPDATE else 0
    seconds -= 2 * copied * durations.PER_BYTE / 1e9
    try_threads = threaded.try_threads if is_linear and seconds < _IN_PIECES_SECONDS else None
    whole = plain if try_threads else threaded

    def is_long(job: Job, nbytes: int = 0, slowness: float = 1) -> bool:
        limit = NOTICEABLE_SECONDS if holds_gil and job.has_company else LONG_SECONDS
        filling = (not are_known) * 2 * nbytes * durations.PER_BYTE / 1e9
        return seconds * slowness + filling >= limit

    def run(job: Job, operands: list[Any]) -> list[Value]:
        if try_threads and (values := try_threads(job, operands)) is not None:
            return values
        arrays = [x.array if type(x) is Value else x for x in operands]
        nbytes = peak.nbytes(job.account, arrays) + copied
        slowness = durations.slowness_of(arrays) if is_doubtful else 1
        del arrays
        if not is_long(job, nbytes, slowness):
            return whole.run(job, operands)
        may_be_in_place = (copied or op.is_elementwise) and seconds < _IN_PLACE_SECONDS
        if may_be_in_place and not job.account.make_room(nbytes):
            return whole.run(job, operands)
        reserved = steps.reserve(job, nbytes, is_for_results=nbytes == peak.result_bytes)
        try:
            with job.doing(op.label):
                results = forking.run(job, lambda: _in_child(whole, job, operands, reserved))
        finally:
            reserved.charge(-nbytes)
        return whole.run(job, operands) if results is None else steps.counted(job, outputs, results)

    return Step(op, outputs, run, is_long=is_long)


def drop_other_arrays(job: Job, operands: list[Any], reserved_bytes: int) -> None:
    """In a child, which would else keep the pages of what its parent frees or updates meanwhile."""
    inputs = [x for x in operands if type(x) is Value]
    other_bytes = job.account.server.used - reserved_bytes - sum(x.nbytes for x in inputs)
    if other_bytes > _WORTH_DROPPING_BYTES:
        needed = {*map(id, inputs), *(id(x.base) for x in inputs)}
        for x in gc.get_objects():
            if type(x) is Value and x.spec.device is None and id(x) not in needed:
                x.array = None


def _in_child(step: Step, job: Job, operands: list[Any], reserved: Value) -> list[Array]:
    drop_other_arrays(job, operands, reserved.nbytes)
    alone = Job(job.account.detached(reserved.nbytes), cancelled=False)
    return [x.array for x in step.run(alone, operands)]
