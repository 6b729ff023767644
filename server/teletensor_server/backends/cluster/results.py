"""The cluster's arrays, and when their graphs are handed to Dask.

An op only extends a graph. When its job ends, when something is read, or after a few ops, the
results that still have a holder are persisted together. So Dask fuses away the temporaries, and
the next graph starts from chunks and not from their history.
"""

import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import dask.core
import distributed
import numpy as np

from teletensor_protocol import errors
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.chunking import Chunking
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.cluster.connection import Connection
from teletensor_server.runtime import halting, jobs
from teletensor_server.runtime.memory import Account

MAX_OPS_IN_GRAPH = 32
_MAX_BACKLOG = 256  # dependent ops, after which a producer waits for the workers


class Chunked:
    """Its elements never change. Dropping it lets go of its chunks."""

    def __init__(self, array: DaskArray, local: Array | None = None) -> None:
        self.array = array
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype
        self.local = local  # a tiny upload stays on the server, and travels inside graphs
        self.futures: list[Any] = []  # of its blocks in row-major order, once it is persisted
        self.failure: Error | None = None
        self.backlog = 0
        self.work: _Work | None = None


class _Work:
    """One attachment's. Others reach it through named values and downloads, hence the lock."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.lazy: weakref.WeakKeyDictionary[Chunked, None] = weakref.WeakKeyDictionary()
        self.unseen: weakref.WeakKeyDictionary[Chunked, None] = weakref.WeakKeyDictionary()
        self.ops = 0


class Results:
    def __init__(self, connection: Connection, chunking: Chunking) -> None:
        self._connection, self._chunking = connection, chunking
        self._works: weakref.WeakKeyDictionary[Account, _Work] = weakref.WeakKeyDictionary()

    def _own_work(self) -> _Work | None:
        job = jobs.current.get()
        return None if job is None else self._works.get(job.account)

    def inputs(self, operands: Sequence[Chunked], *, persisted: bool = False) -> list[DaskArray]:
        """What to build an op's graph on."""
        own = self._own_work()
        if own is not None and own.ops >= MAX_OPS_IN_GRAPH:
            self._submit(own)
        for x in operands:
            if x.backlog > _MAX_BACKLOG:
                self.wait(x)
            elif not x.futures and (persisted or x.work is not own):
                self._submit(x.work)
            if x.failure or (x.futures and x.futures[0].status == "cancelled"):
                self._raise_failure(x)
        return [x.array if x.local is None else graphs.embedded(x.local) for x in operands]

    def add(self, arrays: Sequence[DaskArray], operands: Sequence[Chunked] = ()) -> list[Chunked]:
        """Takes an op's results."""
        _ = self._connection.client  # the op fails now, if it is bound to
        job = jobs.current.get()
        work = _Work() if job is None else self._works.setdefault(job.account, _Work())
        results = list(map(Chunked, arrays))
        with work.lock:
            for x in results:
                x.work, x.backlog = work, max((x.backlog for x in operands), default=0) + 1
                work.lazy[x] = work.unseen[x] = None
            work.ops += 1
        if job is None:
            self._submit(work)
        else:
            job.at_end[self] = lambda: self._submit(work)
        return results

    def _submit(self, work: _Work | None) -> None:
        """It never raises: a failure stays with the results."""
        if work is None:
            return
        with work.lock:
            results, work.ops = list(work.lazy), 0
            work.lazy.clear()
            try:
                arrays = [self._named(x.array) for x in results]
                persisted = self._connection.persist(arrays) if arrays else []
                for x, array in zip(results, persisted, strict=True):
                    x.array, x.futures = array, _futures_of(array)
            except Exception as error:
                for x in results:
                    x.array, x.failure = None, errors.translate(error)

    def _named(self, x: DaskArray) -> DaskArray:
        """Results with one name would share futures, and a release could overtake a request."""
        return x if graphs.has_own_name(x) else self._chunking.each(np.asarray, [x], x.dtype)

    def waiting_for(self, x: Chunked) -> Iterator[float]:
        """How long to pause, again and again until it is computed or has failed."""
        self._submit(None if x.futures else x.work)
        return self._connection.waiting_for(x.futures)

    def wait(self, x: Chunked) -> None:
        for pause in self.waiting_for(x):
            _sleep(pause)
        x.backlog = 0
        self._raise_failure(x)

    def run(self, collections: list[Any]) -> None:
        """Computes them for their effects. What has not begun is dropped if this fails."""
        persisted = self._connection.persist(collections)
        futures = distributed.futures_of(persisted)
        for pause in self._connection.waiting_for(futures):
            _sleep(pause)
        if failure := self._connection.failure_among(futures):
            raise errors.translate(failure)

    def _failure_of(self, x: Chunked) -> Error | None:
        x.failure = x.failure or self._connection.failure_among(x.futures)
        return x.failure

    def _raise_failure(self, x: Chunked) -> None:
        """It then counts as seen, in the other results that it has reached too."""
        if (failure := self._failure_of(x)) is None:
            return
        if x.work is not None:
            with x.work.lock:
                for other in list(x.work.unseen):
                    if str(self._failure_of(other)) == str(failure):
                        del x.work.unseen[other]
        raise errors.translate(failure)

    def wait_for_own(self) -> None:
        """For all that the caller has made and still holds. Raises the first unseen failure."""
        if (work := self._own_work()) is None:
            return
        with work.lock:
            results = list(work.unseen)
        for x in results:
            for pause in self.waiting_for(x):
                _sleep(pause)
        for x in results:
            self._raise_failure(x)
            with work.lock:
                work.unseen.pop(x, None)


def _futures_of(persisted: DaskArray) -> list[Any]:
    by_key = {future.key: future for future in distributed.futures_of(persisted)}
    return [by_key[key] for key in dask.core.flatten(persisted.__dask_keys__())]


def _sleep(seconds: float) -> None:
    with halting.resting():
        time.sleep(seconds)
