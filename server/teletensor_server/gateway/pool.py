"""Starts a worker for each user on demand, replaces one that dies, and ends one that is empty."""

import asyncio
import collections
import contextlib
import logging
import secrets
import signal
import time
from collections.abc import Awaitable, Coroutine
from pathlib import Path
from typing import Any

from teletensor_protocol import errors
from teletensor_protocol.errors import Error, LimitError, UnavailableError
from teletensor_protocol.v1.admin_pb2 import ServerStatus
from teletensor_server.contexts.registry import MAX_ENDINGS
from teletensor_server.engine.table import FailedValueError, failure_of
from teletensor_server.gateway import routing
from teletensor_server.gateway.nursery import Nursery
from teletensor_server.gateway.routing import Worker
from teletensor_server.gateway.sharing import Sharing
from teletensor_server.gateway.worker_process import WorkerProcess
from teletensor_server.runtime.ledger import MAX_ROWS
from teletensor_server.runtime.users import DEFAULT_USER, BusyError, Grant
from teletensor_server.storage import spill
from teletensor_server.worker import main
from teletensor_server.worker.express import MAX_REQUEST_BYTES
from teletensor_server.worker.hosting import Charter, every
from teletensor_server.worker.rpc import Call

_POLL_SECONDS = 1
_ANSWER_SECONDS = 0.8
# An empty worker stays for this long, and for so many times as long as it took to start.
_LINGER_SECONDS, _LINGER_FACTOR = 2, 20
_SHORT_LIFE_SECONDS = 60
_MAX_PAUSE_SECONDS = 60

_log = logging.getLogger(__name__)


class _Past:
    """What a user's earlier workers have left."""

    def __init__(self) -> None:
        self.endings: list[Any] = []
        self.totals: list[ServerStatus] = []  # one, once there has been a worker
        self.deaths = self.crashes = 0  # in a row, each soon after a start


class Pool:
    backend: str
    devices: list[str]

    def __init__(self, nursery: Nursery, charter: Charter, owners: list[str]) -> None:
        """`owners` are the users who have contexts on disk."""
        self.is_faulty = False  # the last worker could not start
        self._nursery, self._charter, self._owners = nursery, charter, owners
        self._workers: dict[str, WorkerProcess] = {}
        self._pasts: dict[str, _Past] = collections.defaultdict(_Past)
        self._leaving: dict[WorkerProcess, asyncio.Task[None]] = {}  # while they are asked to
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_stopping = False
        self._sharing = Sharing(self._workers, nursery.ledger, charter.limits["memory_limit"])

    def _in_background(self, work: Coroutine[Any, Any, Any]) -> "asyncio.Task[Any]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def start(self) -> None:
        """There is one worker at least, since only a worker may try the back end."""
        workers = [self._spawn(user) for user in self._owners or [DEFAULT_USER]]
        found = await asyncio.gather(*(x.started for x in workers), return_exceptions=True)
        self._charter = self._charter._replace(is_first=False)
        # One that dies of what it reads is no reason to shut the others out.
        first = next((x for x in found if not isinstance(x, BaseException)), None)
        for problem in found:
            if isinstance(problem, Exception) and (
                not first or isinstance(problem, FailedValueError)
            ):
                raise ValueError(failure_of(problem).message)
        assert first
        self.backend, self.devices = first["backend"], first["devices"]
        self._in_background(every(_POLL_SECONDS, self._retire_the_empty))

    def _spawn(self, user: str) -> WorkerProcess:
        if (row := self._nursery.ledger.open_row()) is None:
            raise LimitError(f"a server has workers for up to {MAX_ROWS - 1:,} users at once")
        past = self._pasts[user]
        charter = self._charter._replace(
            user=user,
            worker_id=secrets.token_hex(4),
            endings=tuple(past.endings),
            crashes=past.crashes,
        )
        worker = self._workers[user] = WorkerProcess(
            charter, row, self._nursery, self._sharing.answer
        )
        self._in_background(self._see_through(worker))
        return worker

    async def _see_through(self, worker: WorkerProcess) -> None:
        await asyncio.wait([worker.started])
        fields, past = {"user": worker.user}, self._pasts[worker.user]
        self.is_faulty = isinstance(problem := worker.started.exception(), FailedValueError)
        if isinstance(problem, FailedValueError) and not worker.charter.is_first:
            _log.critical("a worker cannot start: %s", problem.failure.message, extra=fields)
        await worker.ended
        del self._workers[worker.user]
        self._nursery.ledger.close_row(worker.row)
        past.totals = [_totals([*past.totals, worker.last_status], worker.user)]
        has_died = not (self._is_stopping or worker.is_retired)
        self._leaving.pop(worker, None)
        if has_died:
            obituary = worker.obituary()
            ending = worker.charter.worker_id, obituary.kind, str(obituary)
            past.endings = [*past.endings[-MAX_ENDINGS:], ending]
            is_soon = time.monotonic() - worker.began < _SHORT_LIFE_SECONDS
            is_crash = worker.exit_status not in (None, 0, main.STUCK, -signal.SIGKILL)
            past.deaths = past.deaths * is_soon + 1
            past.crashes = (past.crashes * is_soon + 1) * is_crash
        if has_died and not isinstance(problem, FailedValueError):
            _log.error("a worker %s", worker.fate, extra=fields)
        if folder := worker.charter.state_folder:
            await asyncio.to_thread(
                spill.clear, spill.folder_in(Path(folder)) / worker.charter.worker_id
            )
            if has_died and (worker.is_ready or not worker.charter.is_first):
                # Its jobs and published arrays come back without waiting for their owner.
                await asyncio.sleep(
                    min(0.1 * (2 ** min(past.deaths - 1, 10) - 1), _MAX_PAUSE_SECONDS)
                )
                if not (self._is_stopping or worker.user in self._workers):
                    self._spawn(worker.user)

    async def _retire_the_empty(self) -> None:
        for worker in self._workers.values():
            linger = _LINGER_SECONDS + _LINGER_FACTOR * worker.start_seconds
            is_idle = not worker.calls and time.monotonic() - worker.last_called > linger
            if is_idle and worker.is_ready and worker not in self._leaving:
                self._leaving[worker] = self._in_background(self._retire(worker))

    async def _retire(self, worker: WorkerProcess) -> None:
        """No call reaches it meanwhile."""
        endings = None
        with contextlib.suppress(Exception):
            await self._refresh(worker)
            endings = await asyncio.wait_for(routing.order(worker, "retire"), _ANSWER_SECONDS)
        if endings is None or self._is_stopping:
            worker.last_called = time.monotonic()
            self._leaving.pop(worker, None)
        else:
            self._pasts[worker.user].endings = endings
            worker.is_retired = True
            worker.kill()
            await asyncio.wait([worker.ended])

    async def serve(self, method: str, call: Call, patience: float | None) -> None:
        worker = await self._worker_of(call.caller.user)
        worker.calls += 1
        try:
            if not worker.started.done():
                await asyncio.wait([worker.started], timeout=patience)
            if not worker.started.done():
                raise BusyError("your worker is starting, and reading your named contexts")
            if isinstance(problem := worker.started.exception(), Exception):
                raise _refusal(problem)
            await worker.serve(method, call)
        finally:
            worker.calls -= 1
            worker.last_called = time.monotonic()

    def call_by_express(self, user: str, request: bytes) -> Awaitable[bytes] | None:
        worker = self._workers.get(user)
        is_open = worker and worker.express and worker.express.has_room
        if worker and is_open and len(request) <= MAX_REQUEST_BYTES and worker not in self._leaving:
            return worker.call_by_express(request)
        return None

    async def _worker_of(self, user: str) -> WorkerProcess:
        while worker := self._workers.get(user):
            if worker.exchange.hung_up.done():
                await asyncio.wait([worker.ended])
                await asyncio.sleep(0)  # for it to be struck off
            elif worker in self._leaving:
                await asyncio.wait([self._leaving[worker]])
            else:
                return worker
        if self._is_stopping:
            raise UnavailableError("the server is shutting down")
        return self._spawn(user)

    def running(self) -> dict[str, Worker]:
        return {user: x for user, x in self._workers.items() if x.is_ready}

    async def statuses(self) -> list[ServerStatus]:
        await asyncio.gather(*map(self._refresh, list(self._workers.values())))
        parts = [x.last_status for x in self._workers.values()]
        parts += [status for past in self._pasts.values() for status in past.totals]
        return [*parts, ServerStatus(memory_used=self._sharing.orphaned_bytes)]

    async def _refresh(self, worker: WorkerProcess) -> None:
        if worker.is_ready:
            with contextlib.suppress(Exception):
                worker.last_status = await asyncio.wait_for(
                    routing.status_of(worker), _ANSWER_SECONDS
                )
                return
        rows = worker.last_status.users
        (rows[0] if rows else rows.add(name=worker.user)).is_current = False

    def revoke(self, grant: Grant, reason: Error) -> None:
        async def tell(worker: WorkerProcess) -> None:
            with contextlib.suppress(Exception):  # then it has ended, and its work with it
                await asyncio.shield(worker.started)
                cause = {"kind": reason.kind, "text": str(reason)}
                await routing.order(worker, "revoke", sha256=grant.sha256, **cause)

        if worker := self._workers.get(grant.user):
            self._in_background(tell(worker))

    async def stop(self, drain_seconds: float) -> bool:
        self._is_stopping = True
        workers = [x for x in self._workers.values() if not x.exchange.hung_up.done()]
        await asyncio.gather(*(x.stop(drain_seconds) for x in workers))
        return all(x.exit_status == 0 or not x.is_ready for x in workers)


def _refusal(problem: Exception) -> Error:
    """The operator's paths and addresses are left to the log."""
    if isinstance(problem, FailedValueError):
        return errors.AbortedError("your worker on the server cannot start: its log says why")
    return errors.translate(problem)


def _totals(parts: list[ServerStatus], user: str) -> ServerStatus:
    """Only what is counted from the server's start."""
    total, rows = ServerStatus(), [row for part in parts for row in part.users]
    for part in parts:
        total.checkpoints += part.checkpoints
        total.failed_checkpoints += part.failed_checkpoints
        for op, count in part.numpy_fallbacks.items():
            total.numpy_fallbacks[op] += count
    counters = ("ops", "failed_ops", "busy_seconds")
    total.users.add(
        name=user, is_current=True, **{x: sum(getattr(row, x) for row in rows) for x in counters}
    )
    return total
