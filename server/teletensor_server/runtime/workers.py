"""The threads that run kernels. Their number does not grow with the clients'."""

import collections
import logging
import queue
import threading
import time
from collections.abc import Callable

import numpy as np

from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.pacer import Pacer
from teletensor_server.runtime.users import User

_log = logging.getLogger(__name__)


class Lane(collections.deque[tuple[Job, Callable[[], None]]]):
    """Tasks that run in order. The first is the one that is running, or next to."""

    def __init__(self, user: User) -> None:
        super().__init__()
        self.user = user


class Workers:
    """Daemon threads, unlike `concurrent.futures`: a long kernel must not delay a shutdown.

    A task keeps its thread to the end, and it may have none. So a user gets at most a quarter
    of the threads, and half of them are kept for users who have nothing running.
    """

    def __init__(self, limit: int) -> None:
        self.started = self.busy = 0
        self._limit = limit
        self._waiting: dict[User, collections.deque[Lane]] = {}
        self._running: collections.defaultdict[User, int] = collections.defaultdict(int)
        self._ready: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._pacer = Pacer()

    def submit(self, lane: Lane, job: Job, task: Callable[[], None]) -> None:
        """Runs the task after the lane's earlier ones."""
        with self._lock:
            lane.append((job, task))
            if len(lane) == 1:
                self._offer(lane)

    def _offer(self, lane: Lane) -> None:
        if self._waiting or not self._has_room(lane.user):
            self._waiting.setdefault(lane.user, collections.deque()).append(lane)
            self._start_waiting()
        else:
            self._start(lane)

    def _has_room(self, user: User) -> bool:
        if running := self._running[user]:
            return running < self._limit // 4 and self.busy < self._limit // 2
        return self.busy < self._limit

    def _start_waiting(self) -> None:
        while self._waiting:
            user = min(self._waiting, key=self._running.__getitem__)  # the first among equals
            if not self._has_room(user):
                return
            lanes = self._waiting.pop(user)
            self._start(lanes.popleft())
            if lanes:
                self._waiting[user] = lanes

    def _start(self, lane: Lane) -> None:
        self.busy += 1
        self._running[lane.user] += 1
        self._ready.put(lane)
        if self.started < self.busy:  # the fewer there are, the warmer their caches
            self.started += 1
            threading.Thread(target=self._work, name="teletensor-worker", daemon=True).start()

    def _work(self) -> None:
        np.seterr(all="ignore")  # for this thread: floating-point warnings do not travel
        while True:
            self._run_next(self._ready.get())

    def _run_next(self, lane: Lane) -> None:
        (job, task), began = lane[0], time.monotonic()
        self._pacer.enter(job, lane.user)
        try:
            task()
        except Exception:
            _log.exception("a task failed", extra={"user": lane.user.name})
        self._pacer.leave(job)
        with self._lock:
            lane.user.busy_seconds += time.monotonic() - began
            lane.popleft()
            self.busy -= 1
            self._running[lane.user] -= 1
            if lane:
                self._offer(lane)
            else:
                self._start_waiting()
