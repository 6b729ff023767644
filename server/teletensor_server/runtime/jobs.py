"""A batch or a plain call, on its way through an attachment's queue."""

import contextlib
import contextvars
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from teletensor_server.runtime import halting
from teletensor_server.runtime.memory import Account, Budget

# A job that gets through this many within one of the pacer's slices is running small ops.
_SMALL_OPS = 100
_WORK_SECONDS, _REST_SECONDS = 0.01, 0.00005


class Job:
    """Whoever runs it calls `check_cancelled` between ops, but only while `is_alerted` is set."""

    def __init__(self, account: Account, cancelled: bool, sequence: int = 0, ops: int = 1) -> None:
        self.account = account
        self.cancelled = self.is_alerted = cancelled
        self.sequence = sequence  # a batch's
        self.ops = ops
        self.queued_at = self.cancelled_at = time.monotonic()
        self.began = 0.0
        self.task: tuple[str, float] | None = None  # the op that is running, and since when
        self.has_company = False  # other clients or jobs share its process
        self.has_lazy_values = False  # then a plan's values may not be where their specs say
        self.turns: list[Any] = []  # the variables that only this job may update, for now
        self.at_end: dict[object, Callable[[], None]] = {}  # what devices have put off, by device
        self.helpers: tuple[Job, ...] = ()  # run some of its ops on other threads
        self._ops_left = 0
        self._rest_at = self.queued_at + _WORK_SECONDS
        self._give_way: Callable[[Job], None] | None = None

    def cancel(self) -> None:
        self.cancelled_at = self.cancelled_at if self.cancelled else time.monotonic()
        self.cancelled = self.is_alerted = True
        for helper in self.helpers:
            helper.cancel()

    def add_helper(self) -> "Job":
        """A job that is cancelled when this one is, and ends with it."""
        helper = Job(self.account, False, self.sequence)
        helper.at_end, helper.has_company = self.at_end, self.has_company
        self.helpers += (helper,)
        if self.cancelled:  # looked at last, so that a `cancel` on another thread is not missed
            helper.cancel()
        return helper

    def ask_to_give_way(self, give_way: Callable[["Job"], None]) -> None:
        self._give_way, self._ops_left, self.is_alerted = give_way, _SMALL_OPS, True

    def check_cancelled(self, ops: int = 1) -> bool:
        """May wait for other jobs. Returns whether this one is cancelled."""
        if halting.is_wanted:
            halting.give_way()
        self._ops_left -= ops
        if self._ops_left <= 0 and not self.cancelled:
            if self._give_way:
                self._give_way(self)
            self.is_alerted = False
            self.is_alerted |= self.cancelled
        return self.cancelled

    def rest_if_due(self) -> None:
        """For a long loop, which would starve the event loop on a busy machine.

        Python forces no switch on a thread that keeps letting go of the GIL, as random draws do,
        and it has the GIL back before a waiting thread has woken.
        """
        if time.monotonic() > self._rest_at:
            time.sleep(_REST_SECONDS)
            self._rest_at = time.monotonic() + _WORK_SECONDS

    @contextlib.contextmanager
    def doing(self, label: str) -> Iterator[None]:
        """For a part of the op that is running."""
        outer = self.task
        is_within = outer is not None and outer[0] != label
        self.task = f"{label} in {outer[0]}" if outer and is_within else label, time.monotonic()
        try:
            yield
        finally:
            self.task = outer

    def end(self) -> None:
        while self.at_end:
            self.at_end.popitem()[1]()


def unlimited(memory_limit: int = sys.maxsize) -> Job:
    """One that nobody cancels, and that no user's limit counts."""
    return Job(Account(Budget(memory_limit), Budget()), cancelled=False)


# The job that this thread is running, for a device that has to wait on its behalf.
current: contextvars.ContextVar[Job | None] = contextvars.ContextVar("job", default=None)
