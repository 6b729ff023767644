"""Runs independent ops at once, on more of the user's threads.

The job's own thread takes every op that no helper has begun. So it waits only for ops that are
running, and all of them end even if no other thread is ever free.
"""

import collections
import functools
import queue
import time
from collections.abc import Sequence
from typing import Any

from teletensor_protocol.errors import CancelledError
from teletensor_protocol.ops import Effect
from teletensor_server.engine.failures import BatchFailures
from teletensor_server.engine.numbered import NumberedOp
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import DeferredOutput, TensorTable
from teletensor_server.ir.steps import Step, describe_failure
from teletensor_server.runtime import halting, jobs
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, fetch
from teletensor_server.runtime.threads import Lane, Threads

# Operands are gathered ahead and results stored afterwards, so a group has to be bounded.
MAX_OPS = 64
_MAX_HELPERS = 15
# An op that is quicker than this has ended before a helper wakes.
_MIN_SECONDS = 0.0003
_MIN_BYTES = 1 << 18


class Member:
    """An op of a group, and then its outputs or its error."""

    outcome: list[Value] | Exception

    def __init__(self, numbered: NumberedOp, step: Step, operands: list[Any]) -> None:
        self.numbered = numbered
        self.step = step
        self.operands = operands

    def is_slow(self) -> bool:
        """As it was the last time. The first time, its kind and size have to tell."""
        if self.numbered.seconds is not None:
            return self.numbered.seconds >= _MIN_SECONDS
        specs = [*self.step.outputs, *(x.spec for x in self.operands if type(x) is Value)]
        is_large = any(x.is_known and x.nbytes >= _MIN_BYTES for x in specs)
        return is_large or self.step.op.effect is Effect.CALL

    def run(self, job: Job) -> None:
        try:
            if job.is_alerted and job.check_cancelled():
                raise CancelledError("the op was cancelled")
            began = time.monotonic()
            self.outcome = self.step.run(job, self.operands)
            self.numbered.seconds = time.monotonic() - began
        except Exception as error:
            # A new error: this one's frames would hold their arrays in a cycle.
            self.outcome = describe_failure(error, self.step.op)


class Helpers:
    """One attachment's claim on more threads."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        self._lanes: list[Lane] = []

    def run(self, members: Sequence[Member], job: Job) -> None:
        waiting = collections.deque(members)
        ended: queue.SimpleQueue[None] = queue.SimpleQueue()
        wanted = min(sum(member.is_slow() for member in members) - 1, _MAX_HELPERS)
        self._lanes += [Lane() for _ in range(wanted - len(self._lanes))]
        for lane in self._lanes[: max(wanted, 0)]:
            if len(lane) < 2:  # else helpers that found no thread would pile up
                helper = job.add_helper()
                self._threads.submit(lane, helper, functools.partial(_help, waiting, ended, helper))
        _work(waiting, ended, job)
        with halting.resting():
            for _ in members:
                ended.get()
        job.helpers = ()


class ParallelGroup:
    """The ops after a `Together`. The client is not believed: the group ends at the first record
    that depends on it, or is out of the ordinary in any way.
    """

    passes = ("define", "register_function")  # the commands that touch no tensor

    def __init__(
        self,
        count: int,
        helpers: Helpers,
        table: TensorTable,
        job: Job,
        failures: BatchFailures,
        stopwatch: Stopwatch | None,
    ) -> None:
        self._count, self._helpers, self._table = min(count, MAX_OPS), helpers, table
        self._job, self._failures, self._stopwatch = job, failures, stopwatch
        self._members: list[Member] = []
        self._outputs: list[tuple[int, list[DeferredOutput]]] = []  # of each, with their first id

    def take(self, op: NumberedOp, output: int, words: list[Any]) -> bool:
        if len(self._members) == self._count:
            return False
        operands = words.copy()
        try:
            self._table.check_free(range(output, output + op.output_count))
            self._table.check_count(op.output_count)
            windows = op.take_windows(operands)
            if (step := op.step_for(operands, windows)) is None:
                return False
            fetch(operands)
            op.cut_windows(self._job, operands, windows)
        except Exception:  # it meets the same error in its turn
            return False
        self._members.append(Member(op, step, operands))
        # Without specs, so that no step is found for an op that reads them.
        ids = range(output, output + op.output_count)
        self._outputs.append((output, [self._table.defer(tensor_id, None) for tensor_id in ids]))
        return True

    def run(self, wanted: list[Any]) -> None:
        if self._stopwatch:
            self._stopwatch.start_on([member.numbered for member in self._members])
        with self._job.doing(self._members[0].numbered.label if self._members else ""):
            self._helpers.run(self._members, self._job)
        for member, (first, outputs) in zip(self._members, self._outputs, strict=True):
            entries: Any = member.outcome
            if isinstance(entries, Exception):
                entries = self._failures.outputs_of(
                    member.numbered, first, member.operands, entries
                )
            for deferred, entry in zip(outputs, entries, strict=True):
                self._table.fulfil(deferred, entry)


def _help(waiting: collections.deque[Member], ended: "queue.SimpleQueue[None]", job: Job) -> None:
    jobs.current.set(job)
    _work(waiting, ended, job)
    jobs.current.set(None)


def _work(waiting: collections.deque[Member], ended: "queue.SimpleQueue[None]", job: Job) -> None:
    while True:
        try:
            member = waiting.popleft()
        except IndexError:
            return
        try:
            member.run(job)
        finally:
            del member  # first, so that the job's thread finds its arrays with no other holder
            ended.put(None)
