"""Has jobs that run small ops take turns.

Such jobs hold the GIL, so they gain nothing from running together, and each one more would delay
the event loop every time that it wakes. Large kernels let go of the GIL, and run side by side.
"""

import collections
import threading
import time

from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job

_SLICE_SECONDS = 0.01


class Pacer:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[Job] = set()
        self._holder: Job | None = None  # whose turn it is
        self._waiting: collections.deque[tuple[Job, threading.Lock]] = collections.deque()
        self._is_contended = threading.Event()
        threading.Thread(target=self._keep_time, name="teletensor-pacer", daemon=True).start()

    def jobs(self) -> list[Job]:
        with self._lock:
            return list(self._running)

    def enter(self, job: Job) -> None:
        with self._lock:
            self._running.add(job)
            if len(self._running) > 1:
                job.ask_to_give_way(self._wait_for_turn)
                self._is_contended.set()

    def leave(self, job: Job) -> None:
        with self._lock:
            self._running.remove(job)
            if self._holder is job:
                self._pass_on()

    def _wait_for_turn(self, job: Job) -> None:
        with self._lock:
            if self._holder in (None, job):
                self._holder = job
                return
            (turn := threading.Lock()).acquire()
            self._waiting.append((job, turn))
        with halting.resting():
            turn.acquire()

    def _pass_on(self) -> None:
        self._holder = None
        if self._waiting:
            self._holder, turn = self._waiting.popleft()
            turn.release()

    def _keep_time(self) -> None:
        while self._is_contended.wait():
            time.sleep(_SLICE_SECONDS)
            self._end_slice()

    def _end_slice(self) -> None:
        with self._lock:
            self._pass_on()
            if len(self._running) < 2:
                self._is_contended.clear()
                return
            for job in self._running:
                job.ask_to_give_way(self._wait_for_turn)
