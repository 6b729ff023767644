"""The link to Dask's scheduler. Every wait on it ends, and no error gives its address away."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import re
import threading
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import distributed

from teletensor_protocol import errors
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import CancelledError, Error, StateError
from teletensor_server.backends.sources import tasks
from teletensor_server.runtime import halting, jobs

_WATCH_SECONDS = 1.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_ADDRESS = re.compile(r"\w+://\S+|[\w.\]-]+:\d{2,5}\b")
_FROM_NUMPY = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError)
_NO_SCHEDULER = "the server has lost the cluster's scheduler, and the arrays that were there"
_LOST = (
    "the array is lost: the cluster's scheduler has gone, or a worker that held uploaded data, "
    "which cannot be computed again"
)

_log = logging.getLogger(__name__)


class Connection:
    """Its errors are no ConnectionErrors, which would tell a client to dial the server again."""

    def __init__(self, address: str, may_be_away: bool) -> None:
        """A ValueError is for the operator."""
        self._address = address
        setting = dask.config.get("distributed.comm.timeouts.connect")
        self._patience = float(dask.utils.parse_timedelta(setting))
        try:
            self._client = self._dial()
        except Exception as error:
            if not may_be_away:
                raise ValueError(
                    f"--cluster: cannot reach a scheduler at {address}: {error}"
                ) from None
            self._client = types.SimpleNamespace(status="closed", close=lambda: None)
        if not may_be_away:
            self._check_installation()
        self._answered_at = self._staffed_at = time.monotonic()
        threading.Thread(target=self._watch, name="teletensor-cluster", daemon=True).start()

    def _dial(self) -> Any:
        """Dask would wait for ever on something that accepts the connection and says nothing."""
        dialled: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def dial() -> None:
            try:
                client = distributed.Client(self._address, name="teletensor", set_as_default=False)
            except Exception as error:
                dialled.set_exception(error)
            else:
                dialled.set_result(client)

        threading.Thread(target=dial, name="teletensor-dial", daemon=True).start()
        if not concurrent.futures.wait([dialled], self._patience + _WATCH_SECONDS).done:
            dialled.add_done_callback(lambda late: late.exception() or late.result().close())
            raise TimeoutError(f"no answer in {self._patience:g} s")
        return dialled.result()

    def _check_installation(self) -> None:
        try:
            self._client.run_on_scheduler(tasks.same, None)
            self._client.run(tasks.same, None)
        except Exception as error:
            self._client.close()
            raise ValueError(
                f"--cluster: the scheduler and its workers need teletensor installed: {error!r}"
            ) from None

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            with contextlib.suppress(Exception):  # whoever waits will see that nothing has answered
                if self._client.status == "closed":  # Dask has given up dialling
                    self._client.close()
                    self._client = self._dial()
                    _log.info("the cluster's scheduler is back")
                workers = self._start(lambda client: client.scheduler.ncores()).result(
                    self._patience
                )
                self._answered_at = time.monotonic()
                if workers:
                    self._staffed_at = self._answered_at

    def _start(self, request: Callable[[Any], Any]) -> "concurrent.futures.Future[Any]":
        client = self.client

        async def call() -> Any:
            return await request(client)

        return asyncio.run_coroutine_threadsafe(call(), client.loop.asyncio_loop)

    @property
    def client(self) -> Any:
        if self._client.status != "running":
            raise StateError(_NO_SCHEDULER)
        return self._client

    def _pauses(self) -> Iterator[float]:
        """How long to sleep between polls. It raises once waiting has no point."""
        began, job = time.monotonic(), jobs.current.get()
        while True:
            now = time.monotonic()
            if job is not None and job.cancelled:
                raise CancelledError("the wait for the cluster was cancelled")
            if self._client.status != "running":
                raise StateError(_NO_SCHEDULER)
            if now - max(began, self._answered_at) > self._patience + _WATCH_SECONDS:
                raise StateError(
                    f"the cluster's scheduler has been silent for {self._patience:g} s"
                )
            if self._answered_at - max(began, self._staffed_at) > self._patience:
                raise StateError(f"the cluster has had no workers for {self._patience:g} s")
            yield min(max((now - began) / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def waiting_for(self, futures: Sequence[Any]) -> Iterator[float]:
        """Pauses, until all have finished or the next has failed."""
        pauses = self._pauses()
        for future in futures:
            while future.status in ("pending", "lost"):
                yield next(pauses)
            if future.status != "finished":
                return

    def _ask(self, request: Callable[[Any], Any]) -> Any:
        """A request that is given up is left to end: Dask shares one among those who gather."""
        answer, pauses = self._start(request), self._pauses()
        with halting.resting():
            while not concurrent.futures.wait([answer], next(pauses)).done:
                pass
        try:
            return answer.result()
        except (Exception, asyncio.CancelledError) as error:
            raise _for_client(error) from None

    def can_all_write(self, folder: str) -> bool:
        found = self._ask(lambda client: client.run(os.access, folder, os.W_OK))
        return bool(found) and all(found.values())

    def persist(self, arrays: list[Any]) -> list[Any]:
        try:
            return list(self.client.persist(arrays, fifo_timeout="100ms"))
        except Exception as error:
            raise _for_client(error) from None

    def gather(self, futures: list[Any]) -> list[Array]:
        return list(self._ask(lambda client: client.gather(futures, asynchronous=True)))

    def scatter(self, blocks: dict[Any, Array]) -> dict[Any, Any]:
        return dict(self._ask(lambda client: client.scatter(blocks, asynchronous=True)))

    def failure_among(self, futures: Sequence[Any]) -> Error | None:
        for future in futures:
            if future.status == "error" and future.client.status == "running":
                try:
                    return _for_client(future.exception(self._patience))
                except Exception as error:
                    return _for_client(error)
            if future.status in ("error", "cancelled"):
                return StateError(_LOST)
        return None


def _for_client(error: BaseException) -> Error:
    if isinstance(error, Error):
        return errors.translate(error)
    if isinstance(error, _FROM_NUMPY):
        translated = errors.translate(error)
        return type(translated)(_ADDRESS.sub("...", str(translated)))
    if isinstance(error, asyncio.CancelledError | concurrent.futures.CancelledError):
        return StateError(_LOST)
    _log.warning("the cluster failed: %r", error)
    if isinstance(error, distributed.KilledWorker):
        return StateError("the workers that ran one of its tasks died, perhaps for lack of memory")
    return StateError(f"the cluster failed with {type(error).__name__}: see the server's log")
