"""One client's queue, tensors and stream in a context. Its methods run on the event loop."""

import asyncio
import collections
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from google.protobuf.message import Message

from teletensor_protocol import PROTOCOL_VERSION, errors
from teletensor_protocol.errors import AbortedError, StateError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts.background import Scheduler
from teletensor_server.contexts.calls import Calls
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.publications import Publications
from teletensor_server.contexts.replay_window import ReplayWindow, weight
from teletensor_server.engine.interpreter import BatchRun, Interpreter
from teletensor_server.engine.table import FailedValueError, TensorTable, failure_of
from teletensor_server.runtime import halting, jobs
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.threads import Lane
from teletensor_server.runtime.users import Grant
from teletensor_server.storage.files.roots import Roots

T = TypeVar("T")

_JOB_BYTES = 1024  # what a queued job takes, beside its request
_LIGHT_BYTES = 16 << 10


def _resting_unless(computes: bool) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if computes else halting.resting()


class Attachment:
    def __init__(
        self,
        attachment_id: str,
        caller: Grant,
        protocol_version: int,
        context: Context,
        scheduler: Scheduler,
        roots: Roots,
        publications: Publications,
    ) -> None:
        self.id = attachment_id
        self.caller = caller
        self.context = context
        self.table = TensorTable(context.user, context.new_account(), context.backend)
        self.calls = Calls(self.table, context, roots, publications, scheduler)
        self.replay_window = ReplayWindow(context.user.credit)
        self.last_used = time.monotonic()
        self.queued_ops = 0
        # The open stream's messages. An error ends the stream with it, and None ends it well.
        self.outgoing: asyncio.Queue[bytes | Exception | None] | None = None
        self.peek_lock = asyncio.Lock()  # so that peeks take one thread between them
        self._protocol_version = protocol_version
        self._user = context.user
        self._threads = scheduler.threads
        self._interpreter = Interpreter(self.table, context.functions, self.calls, self._threads)
        self._lane = Lane()
        self._jobs: collections.deque[Job] = collections.deque()
        self._callers = 0  # of plain RPCs
        self._last_worked = 0.0
        self._cancelled_through = 0
        self._progress = asyncio.Event()
        self._ending: Exception | None = None
        self._peer = ""  # the connection of the last stream
        self._transfers: dict[asyncio.Task[Any], str] = {}  # with their connections
        self._loop = asyncio.get_running_loop()

    @property
    def is_closed(self) -> bool:
        return self._ending is not None

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def is_awaited(self) -> bool:
        """Whether a call is open, which shows that its client is there."""
        return bool(self._callers or (self._transfers and self._jobs))

    @property
    def busy_since(self) -> float | None:
        return self._jobs[0].queued_at if self._jobs else None

    @property
    def running(self) -> Job | None:
        return self._jobs[0] if self._jobs and self._jobs[0].began else None

    def has_worked_since(self, moment: float) -> bool:
        return bool(self._jobs or self._transfers) or self._last_worked > moment

    def _check_room(self, ops: int, nbytes: int) -> None:
        """An idle client can always make a small request, however busy the user's others are."""
        if self._jobs or nbytes > _LIGHT_BYTES:
            self._user.check_queue(ops, nbytes)
        if self.replay_window.replies:
            self._user.check_replies(0)

    def _queue(
        self, job: Job, nbytes: int, work: Callable[[Job], T], done: Callable[[T], None]
    ) -> None:
        """Runs `work` on a thread after all earlier work, then `done` here."""
        user = self._user

        def count(sign: int) -> None:
            self.queued_ops += sign * job.ops
            user.queued_ops += sign * job.ops
            user.count_buffers(queued=sign * (nbytes + _JOB_BYTES))

        def finish(outcome: T) -> None:
            self._jobs.popleft()
            count(-1)
            user.ops += job.ops
            self.last_used = self._last_worked = time.monotonic()
            done(outcome)

        def task() -> None:
            jobs.current.set(job)
            outcome = work(job)
            job.end()
            jobs.current.set(None)
            self.table.recount()
            with contextlib.suppress(RuntimeError):  # the server has stopped, and its loop with it
                self._loop.call_soon_threadsafe(finish, outcome)

        job.has_company = user.clients + user.running_jobs > 1
        self._jobs.append(job)
        count(+1)
        self._threads.submit(self._lane, job, task)

    async def call(
        self,
        handler: Callable[[Any, Job], Message],
        request: Any,
        nbytes: int,
        send: Callable[[bytes], Awaitable[None]],
    ) -> None:
        """A plain RPC."""
        answer: asyncio.Future[bytes | pb.Failure] = self._loop.create_future()
        user = self._user

        def work(job: Job) -> bytes | pb.Failure:
            try:
                with job.doing(handler.__name__), _resting_unless(handler == self.calls.execute):
                    response = handler(request, job).SerializeToString()
                user.check_replies(len(response) if len(response) > _LIGHT_BYTES else 0)
            except Exception as error:
                user.failed_ops += 1
                return failure_of(error)
            return response

        def done(outcome: bytes | pb.Failure) -> None:
            if not answer.done():
                answer.set_result(outcome)

        self._check_room(1, nbytes)
        self._queue(Job(self.table.account, cancelled=False), nbytes, work, done)
        self._callers += 1
        try:
            outcome = await answer
        finally:
            self._callers -= 1
            self.last_used = time.monotonic()
        if isinstance(outcome, pb.Failure):
            raise FailedValueError(outcome)
        user.count_buffers(replies=len(outcome))
        try:
            await send(outcome)
        finally:
            user.count_buffers(replies=-len(outcome))

    def _check_version(self) -> None:
        if self._protocol_version != PROTOCOL_VERSION:
            raise StateError(
                f"the client's protocol version {self._protocol_version} is too old for the "
                f"stream, which needs {PROTOCOL_VERSION}. Upgrade teletensor on the client, or use "
                "the plain RPCs"
            )

    def receive(self, batch: pb.Batch, nbytes: int) -> bytes | None:
        """Gives the reply, for the caller to send, if the batch could run at once."""
        self._check_version()
        sequence, ops = batch.sequence, batch.op_count
        if sequence > self.replay_window.received:
            self._check_room(ops, nbytes)
        if not self.replay_window.admit(sequence, ops, nbytes) or self._ending:
            return None
        job = Job(self.table.account, sequence <= self._cancelled_through, sequence, ops or 1)
        run = BatchRun(self._interpreter, batch, job)
        if not self._jobs and (reply := run.run_inline()):
            self._record(reply)
            self._user.ops += ops
            self._last_worked = self.last_used
            return reply
        self._queue(job, nbytes, lambda _: run.run(), self._reply)
        return None

    def _record(self, reply: bytes) -> None:
        self.replay_window.record(reply)
        self._user.count_buffers(replies=weight(reply))
        self._progress.set()

    def _reply(self, message: bytes) -> None:
        if self._ending is None:
            self._record(message)
            self.send(message)

    def send(self, reply: bytes | None) -> None:
        if reply and self.outgoing is not None:
            self.outgoing.put_nowait(reply)

    def acknowledge(self, sequence: int) -> None:
        if forgotten := self.replay_window.acknowledge(sequence):
            self._user.count_buffers(replies=-forgotten)

    async def wait_for_batch(self, sequence: int) -> None:
        while self.replay_window.executed < sequence:
            self.check_open()
            self._progress.clear()
            await self._progress.wait()

    def check_open(self) -> None:
        if self._ending is not None:
            raise errors.translate(self._ending)

    @contextlib.contextmanager
    def transferring(self, peer: str) -> Iterator[None]:
        """Lets this task be ended if its connection is given up, since it holds arrays."""
        task = asyncio.current_task()
        assert task
        self._transfers[task] = peer
        try:
            yield
        except asyncio.CancelledError:
            self.check_open()
            raise
        finally:
            del self._transfers[task]
            self.last_used = self._last_worked = time.monotonic()

    def connect(self, peer: str) -> "asyncio.Queue[bytes | Exception | None]":
        """Replaces the stream. The new one gets the replies that the old one may have lost."""
        self._check_version()
        self._hang_up(AbortedError("another stream has taken over this attachment"))
        for task, its_peer in self._transfers.items():
            if its_peer == self._peer != peer:  # a silent connection would never end it
                task.cancel()
        self._peer, self.outgoing = peer, asyncio.Queue()
        greeting = pb.ServerMessage(credit=self.replay_window.credit).SerializeToString()
        for message in (greeting, *self.replay_window.replies):
            self.outgoing.put_nowait(message)
        return self.outgoing

    def _hang_up(self, reason: Exception) -> None:
        if self.outgoing is not None:
            self.outgoing.put_nowait(reason)
            self.outgoing = None

    def cancel(self, through_sequence: int = 0) -> None:
        self._cancelled_through = max(self._cancelled_through, through_sequence)
        for job in self._jobs:
            if not through_sequence or 0 < job.sequence <= through_sequence:
                job.cancel()

    def close(self, reason: Exception, then: Callable[[], None]) -> None:
        self._ending = errors.translate(reason)
        self.cancel()
        for task in self._transfers:
            task.cancel()
        self._hang_up(reason)
        self._progress.set()
        self.acknowledge(self.replay_window.executed)
        self.context.last_used = self.last_used
        for work in self._free, then:
            self._threads.submit(self._lane, Job(self.table.account, cancelled=True), work)

    def _free(self) -> None:
        self._interpreter.numbered.clear()
        self.calls.close()
