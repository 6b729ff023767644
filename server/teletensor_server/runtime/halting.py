"""Halts the process's other computing threads between two ops, so that one of them can fork.

OpenBLAS ends its threads at a fork, and hangs if another caller is using them. A thread counts as
computing from `begin` to `end`, except while it is `resting`. The GIL orders these flags.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from threading import get_ident
from typing import Protocol

_POLL_SECONDS = 0.001
_MAX_WAIT_SECONDS = 5


class Alertable(Protocol):
    cancelled: bool
    is_alerted: bool  # has it call `give_way` soon


is_wanted = False
_computing: dict[int, Alertable] = {}  # by thread
_halter = threading.Lock()


def try_to_begin(job: Alertable) -> bool:
    _computing[get_ident()] = job
    if is_wanted:
        end()
        return False
    return True


def begin(job: Alertable) -> None:
    while not try_to_begin(job):
        time.sleep(_POLL_SECONDS)


def end() -> None:
    del _computing[get_ident()]


@contextlib.contextmanager
def computing(job: Alertable) -> Iterator[None]:
    begin(job)
    try:
        yield
    finally:
        end()


@contextlib.contextmanager
def resting() -> Iterator[None]:
    """For a wait, or for long work that calls no BLAS."""
    job = _computing.pop(get_ident(), None)
    try:
        yield
    finally:
        if job is not None:
            begin(job)


def give_way() -> None:
    with resting():
        pass


@contextlib.contextmanager
def others_halted(job: Alertable) -> Iterator[bool]:
    """The caller is resting. Gives False if it was cancelled, or if some kernel would not end."""
    global is_wanted
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    with _halter:
        is_wanted = True
        try:
            while others := list(_computing.values()):
                if job.cancelled or time.monotonic() > deadline:
                    break
                for other in others:
                    other.is_alerted = True
                time.sleep(_POLL_SECONDS)
            yield not others
        finally:
            is_wanted = False
