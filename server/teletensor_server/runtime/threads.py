"""The threads that run a user's work. Their number does not grow with the clients'."""

import collections
import logging
import queue
import threading
import time
from collections.abc import Callable

import numpy as np

from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.pacer import Pacer

_log = logging.getLogger(__name__)


class Lane(collections.deque[tuple[Job, Callable[[], None]]]):
    """Tasks that run in order. The first is the one that is running, or next to."""


class Threads:
    """Daemon threads, unlike `concurrent.futures`: a long kernel must not delay a shutdown."""

    def __init__(self, limit: int) -> None:
        self.started = self.busy = 0
        self.busy_seconds = 0.0
        self._limit = limit
        self._waiting: collections.deque[Lane] = collections.deque()
        self._ready: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._pacer = Pacer()

    def submit(self, lane: Lane, job: Job, task: Callable[[], None]) -> None:
        """Runs the task after the lane's earlier ones."""
        with self._lock:
            lane.append((job, task))
            if len(lane) == 1:
                self._waiting.append(lane)
                self._start_next()

    def has_stuck_op(self, seconds: float) -> bool:
        """Whether one has run on for so long since it was cancelled."""
        latest = time.monotonic() - seconds
        return any(
            x.task and x.cancelled and x.cancelled_at < latest and x.task[1] < latest
            for x in self._pacer.jobs()
        )

    def _start_next(self) -> None:
        if not self._waiting or self.busy >= self._limit:
            return
        self.busy += 1
        self._ready.put(self._waiting.popleft())
        if self.started < self.busy:  # the fewer there are, the warmer their caches
            self.started += 1
            threading.Thread(target=self._work, name="teletensor-job", daemon=True).start()

    def _work(self) -> None:
        np.seterr(all="ignore")  # for this thread: floating-point warnings do not travel
        while True:
            self._run_next(self._ready.get())

    def _run_next(self, lane: Lane) -> None:
        job, task = lane[0]
        job.began = time.monotonic()
        self._pacer.enter(job)
        halting.begin(job)
        try:
            task()
        except Exception:
            _log.exception("a task failed")
        halting.end()
        self._pacer.leave(job)
        with self._lock:
            self.busy_seconds += time.monotonic() - job.began
            lane.popleft()
            self.busy -= 1
            if lane:
                self._waiting.append(lane)
            self._start_next()
