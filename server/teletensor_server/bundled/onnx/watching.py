"""Stops and meters work whose time and memory depend on a client's model."""

import functools
import json
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import psutil

from teletensor_protocol.dtypes import Array
from teletensor_server.runtime import forking, halting
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.metering import Meter

T = TypeVar("T")

_POLL_SECONDS = 0.01
_FREE_BYTES = 16 << 20  # for threads' stacks, and a library's code as it is paged in


def in_child(job: Job, work: Callable[[], Any]) -> Any:
    """For work that may crash, or never end. Its result passes as JSON."""

    def encoded() -> list[Array]:
        return [np.frombuffer(json.dumps(work()).encode(), np.uint8)]

    with Meter(job.account) as meter:
        [text] = forking.run(job, encoded, meter) or encoded()
    return json.loads(text.tobytes())


_process = functools.cache(psutil.Process)


def resident_bytes() -> int:
    info = _process(os.getpid()).memory_info()
    return int(info.rss - getattr(info, "shared", 0))


def on_a_thread(job: Job, work: Callable[[], T], stop: Callable[[], None]) -> tuple[T, int]:
    """Counts what the process gains meanwhile, beyond the arrays that other jobs make.

    Gives the work's result, and how much of that gain is left.
    `stop` is called if the job is cancelled or there is no room, and the work is then waited for.
    """
    results: list[T] = []
    failures: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            failures.append(error)

    user, covered = job.account.user, 0
    uncounted = resident_bytes() - user.used
    thread = threading.Thread(target=run, name="teletensor-model", daemon=True)
    with halting.resting(), Meter(job.account) as meter:
        thread.start()
        try:
            thread.join(_POLL_SECONDS)
            while thread.is_alive():
                stop_if_cancelled(job)
                covered += max(resident_bytes() - user.used - uncounted - _FREE_BYTES, 0)
                meter.cover(covered)
                thread.join(_POLL_SECONDS)
        except BaseException:
            stop()
            thread.join()
            results.clear()
            failures.clear()
            raise
    if failures:
        raise failures.pop()
    return results.pop(), max(resident_bytes() - user.used - uncounted, 0)
