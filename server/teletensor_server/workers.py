"""The threads that run kernels. Their number does not grow with the clients'."""

import collections
import logging
import queue
import threading
from collections.abc import Callable

import numpy as np

_log = logging.getLogger(__name__)


class Workers:
    """Daemon threads, unlike `concurrent.futures`: a long kernel must not delay a shutdown."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._started = 0
        self._wanted = 0
        self._ready: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        self._lock = threading.Lock()

    def submit(self, lane: "Lane", task: Callable[[], None]) -> None:
        """Runs the task after the lane's earlier ones."""
        with self._lock:
            lane.append(task)
            if len(lane) > 1:
                return
            self._wanted += 1
            # Threads take turns, so the fewer there are, the warmer their caches.
            if self._started < min(self._wanted, self._limit):
                self._started += 1
                threading.Thread(target=self._work, name="teletensor-worker", daemon=True).start()
        self._ready.put(lane)

    def _work(self) -> None:
        np.seterr(all="ignore")  # for this thread: floating-point warnings do not travel
        while True:
            self._run_next(self._ready.get())

    def _run_next(self, lane: "Lane") -> None:
        try:
            lane[0]()
        except Exception:
            _log.exception("a task failed")
        with self._lock:
            lane.popleft()
            if lane:
                self._ready.put(lane)  # behind the other lanes
            else:
                self._wanted -= 1


class Lane(collections.deque[Callable[[], None]]):
    """Tasks that run in order. The first is the one that is running, or next to."""
