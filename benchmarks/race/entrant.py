"""One system's client, with its server and its slow link as children.

It takes requests from contest.py on standard input and answers on standard output, a line of JSON
each. When its input ends, it and its children do.
"""

import contextlib
import gc
import json
import os
import queue
import signal
import sys
import threading
import traceback
from typing import Any

import harness

# isort: split
import numpy as np

from race.peers import PEERS
from race.systems import LIMITS, OURS, Numpy, System, Teletensor
from race.workloads import WORKLOADS, Job

SYSTEMS: dict[str, type[System]] = {**OURS, **LIMITS, **PEERS}
LIFE_SECONDS = 7200
LONG_SECONDS = 0.3  # work that takes this long is not repeated within a turn
WARM_UP_SCALE = 0.01


def check(results: list[Any], expected: list[Any], tolerance: float) -> None:
    for result, array in zip(results, expected, strict=True):
        if (result.dtype, result.shape) != (array.dtype, array.shape):
            raise AssertionError(f"{result.dtype}{result.shape} is not NumPy's dtype and shape")
        if not (np.array_equal(result, array) or np.allclose(result, array, tolerance, tolerance)):
            raise AssertionError(f"the result is off NumPy's by {np.abs(result - array).max():.3g}")


def fitting_count(job: Job, seconds: float) -> int:
    """Two counts give the cost of one more, apart from that of the last round trip."""

    def time_of(count: int) -> float:
        return harness.timed(lambda: job.run(count))[0]

    if (first := min(time_of(1), time_of(1))) > LONG_SECONDS:  # the very first may compile
        return 1
    count, enough = 2, first + seconds / 8
    # A stall must not pass for a long run, so a run that is long enough is made again.
    while (taken := time_of(count)) < enough or (taken := min(taken, time_of(count))) < enough:
        count *= 2
    return max(1, round((count - 1) * seconds / (taken - first)))


class Entrant:
    """Its public methods are the requests."""

    def __init__(self, children: contextlib.ExitStack) -> None:
        self.children = children
        self.jobs: dict[str, tuple[Job, int, list[Any] | None]] = {}
        self.idle_mib: float | None = None

    def start(self, name: str, delay_ms: int, server_flags: list[str]) -> None:
        kind, address, self.pid = SYSTEMS[name], "", os.getpid()
        command = None
        if kind is Teletensor:
            command = *harness.SERVE, "--no-auth", *server_flags
        elif kind.serve:
            command = "-m", "race.entrant", name, "serve"
        if command:
            self.pid, address = self.children.enter_context(harness.process(*command))
            if not address:
                raise RuntimeError(f"its server did not start: python {' '.join(command)}")
        if delay_ms:
            link = harness.slow_link(address, delay_ms, LIFE_SECONDS)
            _, address = self.children.enter_context(link)
        self.system = kind(address, is_far=bool(delay_ms))
        self.system.settle()

    def watch_memory(self, workload: str) -> None:
        """From now on runs give their peak, above what the process that computes holds now."""
        WORKLOADS[workload](self.system, WARM_UP_SCALE).run(1)  # loads what it needs
        self.system.settle()
        self.idle_mib = harness.mebibytes(self.pid, "VmRSS")

    def prepare(self, workload: str, scale: float, brevity: float) -> None:
        job = WORKLOADS[workload](self.system, scale)
        count = fitting_count(job, job.seconds * brevity) if job.seconds else 1
        expected = None
        if not isinstance(self.system, Numpy):
            local = WORKLOADS[workload](Numpy(""), scale)
            local.before()
            expected = local.run(count)
        self.jobs[workload] = job, count, expected

    def run(self, workload: str) -> dict[str, float]:
        job, count, expected = self.jobs[workload]
        job.before()
        self.system.settle()
        if self.idle_mib is not None:
            harness.reset_peak(self.pid)
        trips = self.system.round_trips()
        seconds, results = harness.timed(lambda: job.run(count))
        reading = {
            "seconds": seconds / count,
            "turn_seconds": seconds,
            "round_trips": self.system.round_trips() - trips,
            "input_bytes": job.input_bytes,
        }
        if self.idle_mib is not None:
            reading["peak_mib"] = harness.mebibytes(self.pid, "VmHWM") - self.idle_mib
        if expected is not None:
            check(results, expected, job.tolerance)
        self.system.settle()  # or the next system's turn would pay for this one's frees
        return reading

    def clear(self) -> None:
        self.jobs.clear()
        gc.collect()
        self.system.settle()


def read_requests(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)  # several peers hang when asked to exit


def answer_requests(name: str) -> None:
    os.setpgid(0, 0)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints
    SYSTEMS[name].set_up()
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=read_requests, args=(requests,), daemon=True).start()
    with contextlib.ExitStack() as children:
        entrant = Entrant(children)
        while True:
            request, *arguments = json.loads(requests.get())
            try:
                answer = {"value": getattr(entrant, request)(*arguments)}
            except Exception as error:
                answer = {"error": "".join(traceback.format_exception_only(error))}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    if sys.argv[2:] == ["serve"]:
        SYSTEMS[sys.argv[1]].serve()
    else:
        answer_requests(sys.argv[1])
