"""Gives calls their threads, and stops them. It is used on the event loop only."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from teletensor_protocol.errors import CancelledError, Error
from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.contexts.context import Context
from teletensor_server.engine.table import FailedValueError, failure_of
from teletensor_server.runtime import jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.threads import Lane, Threads
from teletensor_server.runtime.users import User

Send: TypeAlias = Callable[[bytes], Awaitable[None]]

_CALL_BYTES = 4096  # what a waiting call takes, beside its request


class _Invocation:
    def __init__(self, context: Context, work: Callable[[Job], bytes], nbytes: int) -> None:
        self.context, self.work, self.nbytes = context, work, nbytes + _CALL_BYTES
        self.job = Job(context.call_account, cancelled=False)
        self.job.has_company = True
        self.outcome: asyncio.Future[bytes | Failure] = asyncio.get_running_loop().create_future()
        self.cause: Failure | None = None  # of its cancellation


class Dispatcher:
    """Calls get half of the threads that jobs leave, so that clients can always have one."""

    def __init__(self, threads: Threads, user: User) -> None:
        self._threads, self._user = threads, user
        self._waiting: dict[_Invocation, None] = {}
        self._running: set[_Invocation] = set()
        self._last_worked = 0.0

    def jobs_in(self, context: Context) -> list[Job]:
        return [x.job for x in (*self._running, *self._waiting) if x.context is context]

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiting) or not all(x.job.cancelled for x in self._running)

    def has_worked_since(self, moment: float) -> bool:
        return bool(self._running) or self._last_worked > moment

    async def run(
        self, context: Context, work: Callable[[Job], bytes], nbytes: int, send: Send
    ) -> None:
        """If the caller's task is cancelled, so is the work."""
        user, context.last_called = self._user, time.monotonic()
        user.check_queue(1, nbytes)
        call = _Invocation(context, work, nbytes)
        self._count(call, +1)
        self._waiting[call] = None
        self._advance()
        try:
            outcome = await call.outcome
        except asyncio.CancelledError:
            self._cancel(call, CancelledError("the caller has left"))
            raise
        if isinstance(outcome, Failure):
            raise FailedValueError(outcome)
        user.count_buffers(replies=len(outcome))
        try:
            await send(outcome)
        finally:
            user.count_buffers(replies=-len(outcome))

    def cancel(self, context: Context | None, reason: Error) -> None:
        """With None, those of every context."""
        for call in (*self._waiting, *self._running):
            if context in (None, call.context):
                self._cancel(call, reason)

    def _cancel(self, call: _Invocation, reason: Error) -> None:
        """One that is running still answers for itself, since it may have stored its updates."""
        call.job.cancel()
        call.cause = call.cause or failure_of(reason)
        if call in self._waiting:
            del self._waiting[call]
            self._end(call, call.cause)

    def _count(self, call: _Invocation, sign: int) -> None:
        self._user.queued_ops += sign
        self._user.count_buffers(queued=sign * call.nbytes)

    def _advance(self) -> None:
        limit = max((self._user.limits.max_threads - self._user.running_jobs) // 2, 1)
        while self._waiting and len(self._running) < limit:
            del self._waiting[call := next(iter(self._waiting))]
            self._running.add(call)
            self._threads.submit(Lane(), call.job, functools.partial(self._work, call))

    def _work(self, call: _Invocation) -> None:
        """On its thread."""
        jobs.current.set(job := call.job)
        outcome: bytes | Failure
        try:
            stop_if_cancelled(job)
            outcome = call.work(job)
        except Exception as error:
            outcome = failure_of(error)
        job.end()
        jobs.current.set(None)
        with contextlib.suppress(RuntimeError):  # the server has stopped, and its loop with it
            call.outcome.get_loop().call_soon_threadsafe(self._finish, call, outcome)

    def _finish(self, call: _Invocation, outcome: bytes | Failure) -> None:
        self._running.remove(call)
        self._end(call, (call.cause or outcome) if isinstance(outcome, Failure) else outcome)
        self._advance()

    def _end(self, call: _Invocation, outcome: bytes | Failure) -> None:
        self._count(call, -1)
        self._user.ops += 1
        self._user.failed_ops += isinstance(outcome, Failure)
        self._last_worked = call.context.last_called = time.monotonic()
        if not call.outcome.done():
            call.outcome.set_result(outcome)
