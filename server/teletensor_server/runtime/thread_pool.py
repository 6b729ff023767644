"""The threads that help with fused loops, and the scratch space that they work in.

A user's clients share them, so the loops never have more helpers than there are cores. They
sleep between loops, and call no BLAS.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.runtime import halting

_MAX_KEPT_BYTES = 4 << 20


class ThreadPool:
    """`size` counts the caller's own thread. The others start when they are first needed."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._spare: list[Array] = []
        self._process = 0

    def _start(self) -> None:
        quieten = functools.partial(np.seterr, all="ignore")
        self._helpers = ThreadPoolExecutor(max(self._size - 1, 1), "teletensor-fusion", quieten)
        self._process = os.getpid()

    def share(self, work: Callable[[bool], None], threads: int) -> None:
        """Calls `work(False)` here, and `work(True)` on the helpers that become free meanwhile."""
        helpers: list[Future[None]] = []
        if threads > 1 and self._process != os.getpid():  # a forked child has no threads yet
            self._start()
        with contextlib.suppress(RuntimeError):  # the system has no more threads to give
            for _ in range(threads - 1):
                helpers.append(Future())  # a call that `submit` has refused may still be made
                self._helpers.submit(_help, work, helpers[-1])
        work(False)
        for helper in helpers:
            if not helper.cancel():
                with halting.resting():
                    helper.result()

    @contextlib.contextmanager
    def scratch(self, nbytes: int) -> Iterator[Array]:
        """Bytes that may hold anything. They are kept: new pages cost more than a short loop."""
        try:
            space = self._spare.pop()
        except IndexError:
            space = None
        if space is None or len(space) < nbytes:
            space = np.empty(nbytes, np.uint8)
        yield space
        if len(space) <= _MAX_KEPT_BYTES and len(self._spare) < self._size:
            self._spare.append(space)


def _help(work: Callable[[bool], None], done: "Future[None]") -> None:
    if done.set_running_or_notify_cancel():
        try:
            work(True)
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)
