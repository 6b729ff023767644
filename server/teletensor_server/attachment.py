"""One client's place in a context. Its methods run on the event loop."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from teletensor_protocol import errors
from teletensor_protocol.errors import AbortedError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server import brief
from teletensor_server.calls import Calls
from teletensor_server.context import Context
from teletensor_server.files.roots import Roots
from teletensor_server.interpreter import Interpreter
from teletensor_server.jobs import Job
from teletensor_server.ledger import Ledger
from teletensor_server.memory import Account, Memory
from teletensor_server.table import FailedValueError, TensorTable, failure_of
from teletensor_server.workers import Lane, Workers

T = TypeVar("T")

# Enough to keep a fast client busy across a round trip of about 200 ms.
CREDIT = pb.Credit(ops=32768, bytes=64 << 20)


class Attachment:
    def __init__(
        self, attachment_id: str, context: Context, memory: Memory, workers: Workers, roots: Roots
    ) -> None:
        self.id = attachment_id
        self.context = context
        self.table = TensorTable(Account(memory))
        self.calls = Calls(self.table, context, roots)
        self.ledger = Ledger(CREDIT)
        self.last_used = time.monotonic()
        # The open stream's messages. An error ends the stream with it, and None ends it well.
        self.outgoing: asyncio.Queue[bytes | Exception | None] | None = None
        self._interpreter = Interpreter(self.table, context.functions, self.calls)
        self._workers = workers
        self._lane = Lane()
        self._jobs: set[Job] = set()
        self._cancelled_through = 0
        self._progress = asyncio.Event()
        self._ending: Exception | None = None
        self._peer = ""  # the connection of the last stream
        self._transfers: dict[asyncio.Task[Any], str] = {}  # with their connections
        self._loop = asyncio.get_running_loop()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def _queue(
        self, work: Callable[[Job], T], done: Callable[[T], None], sequence: int = 0
    ) -> None:
        """Runs `work` on a worker thread after all earlier work, then `done` here."""
        job = Job(self.table.account, 0 < sequence <= self._cancelled_through, sequence)

        def finish(outcome: T) -> None:
            self._jobs.discard(job)
            self.last_used = time.monotonic()
            done(outcome)

        def task() -> None:
            self._loop.call_soon_threadsafe(finish, work(job))

        self._jobs.add(job)
        self._workers.submit(self._lane, task)

    async def call(self, handler: Callable[[Any, Job], T], request: Any) -> T:
        answer: asyncio.Future[T | pb.Failure] = self._loop.create_future()

        def work(job: Job) -> T | pb.Failure:
            try:
                return handler(request, job)
            except Exception as error:
                return failure_of(error)

        self._queue(work, lambda outcome: None if answer.done() else answer.set_result(outcome))
        outcome = await answer
        if isinstance(outcome, pb.Failure):
            raise FailedValueError(outcome)
        return outcome

    def receive(self, batch: pb.Batch, nbytes: int) -> None:
        sequence = batch.sequence
        if not self.ledger.admit(sequence, batch.op_count, nbytes) or self._ending:
            return
        is_next = not self._jobs and sequence > self._cancelled_through
        if is_next and (reply := brief.run(batch, self.table, self._interpreter.numbered)):
            self._reply(reply)
        else:
            work = functools.partial(self._interpreter.run, batch)
            self._queue(work, self._reply, sequence)

    def _reply(self, message: bytes) -> None:
        self.ledger.record(message)
        if self.outgoing is not None:
            self.outgoing.put_nowait(message)
        self._progress.set()

    async def wait_for_batch(self, sequence: int) -> None:
        while self.ledger.executed < sequence:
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
            self.last_used = time.monotonic()

    def connect(self, peer: str) -> "asyncio.Queue[bytes | Exception | None]":
        """Replaces the stream. The new one gets the replies that the old one may have lost."""
        self._hang_up(AbortedError("another stream has taken over this attachment"))
        for task, its_peer in self._transfers.items():
            if its_peer == self._peer != peer:  # a silent connection would never end it
                task.cancel()
        self._peer, self.outgoing = peer, asyncio.Queue()
        for message in (pb.ServerMessage(credit=CREDIT).SerializeToString(), *self.ledger.replies):
            self.outgoing.put_nowait(message)
        return self.outgoing

    def _hang_up(self, reason: Exception) -> None:
        if self.outgoing is not None:
            self.outgoing.put_nowait(reason)
            self.outgoing = None

    def cancel(self, through_sequence: int = 0) -> None:
        self._cancelled_through = max(self._cancelled_through, through_sequence)
        for job in self._jobs:
            job.cancelled |= not through_sequence or 0 < job.sequence <= through_sequence

    def close(self, reason: Exception) -> None:
        self._ending = errors.translate(reason)
        self.cancel()
        for task in self._transfers:
            task.cancel()
        self._hang_up(reason)
        self._progress.set()
        self._workers.submit(self._lane, self.calls.close)
