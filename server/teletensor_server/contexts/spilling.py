"""Finds memory for an allocation: from neighbours who can spare it, and by spilling arrays."""

import contextlib
import enum
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from teletensor_protocol import errors
from teletensor_protocol.dtypes import Array
from teletensor_server.backends.sources.source import Source
from teletensor_server.contexts.holdings import Holding
from teletensor_server.runtime import halting, jobs, pages
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.memory import Account, Value, is_held_only_by
from teletensor_server.storage import spill
from teletensor_server.storage.spill import SpillFile, SpillFolder

_LATELY_SECONDS = 5
_POLL_SECONDS = 0.1
_CLOSING_SECONDS, _RESTORING_SECONDS = 2, 120
_PASSING_SECONDS, _STILL_SECONDS = 3, 0.5  # of waiting for others' ops, unless nothing changes
_FEW = 2
_ATTEMPTS = 4  # the user's other threads may take the room that was made
_CONTEST_SECONDS, _CONTEST_POLL_SECONDS = 10, 0.005  # of waiting for another's demand to be met


class Urgency(enum.IntEnum):
    """What may be given up. Each level is tried for all users before the next."""

    SLACK = 0  # memory that is claimed and not used
    ABANDONED = 1  # the arrays of clients that are away
    IDLE = 2  # arrays that nothing has used lately
    ANY = 3  # that no op is using now


class _Absence:
    """Of a value's array."""

    def __init__(self) -> None:
        self.file: SpillFile | None = None
        self.moving = threading.Lock()


class Spiller:
    """It is made on the event loop, which it never keeps waiting for room.

    `ask_neighbours` takes how much this process needs to hold in all.
    """

    def __init__(
        self,
        folder: SpillFolder | None,
        find_holdings: Callable[[], list[Holding]],
        is_closing: Callable[[], bool],
        ask_neighbours: Callable[[int, Urgency], None],
    ) -> None:
        self.excuse = ""
        self.is_restoring, self._refused_at = False, -math.inf
        self._folder, self._is_closing = folder, is_closing
        self._find_holdings, self._ask_neighbours = find_holdings, ask_neighbours
        self._absent: weakref.WeakKeyDictionary[Value, _Absence] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()  # over taking an array away, and looking whether it was
        self._spilling = threading.Lock()
        self._loop_thread = threading.get_ident()

    def make_room(self, account: Account, nbytes: int) -> bool:
        if threading.get_ident() == self._loop_thread:
            return False
        server, self.excuse = account.server, ""
        start = changed_at = time.monotonic()
        with halting.resting():
            self._await_closing(account, nbytes)
            usage = None
            while not self._try_each_level(account, nbytes):
                now, before, usage = time.monotonic(), usage, (server.used, server.free_bytes())
                changed_at = changed_at if usage == before else now
                if now - start >= self._patience(account, nbytes, now - changed_at):
                    self.is_restoring &= now - start < _RESTORING_SECONDS  # that long only once
                    self._refused_at = now
                    return account.has_room(nbytes)
                time.sleep(_CONTEST_POLL_SECONDS)
        return True

    def _patience(self, account: Account, nbytes: int, still_seconds: float) -> float:
        """Nobody can give up the arrays that they are reading or working on just now."""
        server, job = account.server, jobs.current.get()
        fits_alone = account.user.claim(nbytes) and server.used + nbytes <= server.most
        fits_alone &= self._folder is not None
        if self.is_restoring and fits_alone:
            return _RESTORING_SECONDS
        if server.is_contested():
            return _CONTEST_SECONDS
        is_hopeless = time.monotonic() - self._refused_at < _STILL_SECONDS  # as for the last op
        may_come = fits_alone or bool(self._folder and job and job.has_company)
        return _PASSING_SECONDS * (may_come and not is_hopeless and still_seconds < _STILL_SECONDS)

    def _await_closing(self, account: Account, nbytes: int) -> None:
        """The arrays of a client that has left are freed a moment later."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self._is_closing() and not account.has_room(nbytes) and time.monotonic() < deadline:
            stop_if_cancelled(jobs.current.get())
            time.sleep(_CONTEST_POLL_SECONDS)

    def _try_each_level(self, account: Account, nbytes: int) -> bool:
        server, user = account.server, account.user
        if user.claim(nbytes):
            self._ask_neighbours(server.used + nbytes, Urgency.SLACK)
        if account.has_room(nbytes) or self._folder is None:
            return account.has_room(nbytes)
        with server.demanding(nbytes):
            for urgency in (Urgency.ABANDONED, Urgency.IDLE, *[Urgency.ANY] * _ATTEMPTS):
                stop_if_cancelled(jobs.current.get())
                self.spill(nbytes - account.free_bytes, urgency)
                if not account.has_room(nbytes) and user.claim(nbytes):
                    self._ask_neighbours(server.used + nbytes, urgency)
                if account.has_room(nbytes):
                    return True
                for snapshot in server.snapshots.copy() if urgency is Urgency.ANY else ():
                    snapshot.free_memory(of_all=True)  # it holds what it has still to write
        return False

    def spill(self, nbytes: int, urgency: Urgency) -> None:
        """Frees that much if it can, the longest unused first."""
        if self._folder is None or nbytes <= 0 or urgency is Urgency.SLACK:
            return
        with _holding(self._spilling):
            latest = time.monotonic() - _LATELY_SECONDS * (urgency is not Urgency.ANY)
            wanted, holdings = nbytes, self._find_holdings()
            for x in sorted(holdings, key=lambda x: (not x.is_abandoned, x.used_at)):
                is_due = x.is_abandoned or (urgency > Urgency.ABANDONED and x.used_at <= latest)
                if nbytes > 0 and is_due:
                    nbytes -= self._spill(x, self._folder)
            if nbytes < wanted:
                pages.trim_heap()

    def _spill(self, holding: Holding, folder: SpillFolder) -> int:
        with self._taking(holding) as taken:
            if not taken:
                return 0
            try:
                self._absent[taken[0]].file = folder.write(taken[1])
            except OSError as error:
                self.excuse = f". No more arrays can go to disk: {errors.translate(error)}"
                return 0
            taken[1] = None
            taken[0].charge(-holding.nbytes)
            return holding.nbytes

    def move(self, value: "weakref.ref[Value]", mover: Callable[[Array], Array]) -> bool:
        """If nothing is using its array, `mover` may destroy that in making another."""
        holding = next((x for x in self._find_holdings() if x.value() is value()), None)
        if holding is None:
            return False
        with self._taking(holding) as taken:
            if taken:
                taken[1] = mover(taken[1])
            return bool(taken)

    @contextlib.contextmanager
    def _taking(self, holding: Holding) -> Iterator[list[Any]]:
        """Gives a value and its array, or else nothing. What is left of the array is put back."""
        taken: list[Any] = [holding.value()]
        absence = _Absence()
        with absence.moving:
            with self._lock:
                if _is_at_rest(taken, holding) and _can_leave(taken[0]):
                    taken.append(taken[0].array)
                    del taken[0].array
                    # A quick runner takes no lock, and may have had the array meanwhile.
                    if _is_at_rest(taken, holding):
                        self._absent[taken[0]] = absence
                    else:
                        taken[0].array = taken.pop()
            try:
                yield taken if len(taken) == 2 else []
            finally:
                if len(taken) == 2 and taken[1] is not None:
                    taken[0].array = taken[1]
                    del self._absent[taken[0]]
                taken.clear()  # or whoever waits for the value could not update it in place

    def fetch(self, value: Value) -> None:
        value.used_at = time.monotonic()
        if not self.is_absent(value):
            return
        with self._absence_of(value) as file:
            nbytes = file.nbytes if file else 0
        # With no lock, since a checkpoint that is asked for room may want to read this very value.
        room = Value(value.account, value.spec, nbytes)
        with self._absence_of(value) as file:
            if file:
                with errors.translating("reading an array back from disk"):
                    value.array = file.read()
                value.nbytes, room.nbytes = room.nbytes, 0
                self._absent.pop(value).file = None

    def on_disk(self, value: Value) -> Source | None:
        with self._absence_of(value) as file:
            if file is None and self._folder and _has_no_gaps(value):
                with contextlib.suppress(OSError):
                    return self._folder.write(value.array).source()
            return file.source() if file else None

    def is_crowded(self, operands: list[Any]) -> bool:
        """Whether a loop would hold many arrays while it waits for room, and so stall others."""
        if self._folder is None or len(operands) <= _FEW:
            return False
        large = {x for x in operands if type(x) is Value and x.used_at}
        return len(large) > _FEW and any(
            self.is_absent(x) or not x.account.has_room(x.nbytes) for x in large
        )

    def peek(self, value: Value) -> Any:
        """No job's cancellation stops it, since a job may be writing for a checkpoint."""
        with self._absence_of(value, is_stoppable=False) as file:
            return file.map() if file else value.array

    def is_absent(self, value: Value) -> bool:
        with self._lock:
            return value in self._absent

    @contextlib.contextmanager
    def _absence_of(self, value: Value, is_stoppable: bool = True) -> Iterator[SpillFile | None]:
        with self._lock:
            absence = self._absent.get(value)
        if absence is None:
            yield None
            return
        with halting.resting(), _holding(absence.moving) if is_stoppable else absence.moving:
            yield absence.file


def _is_at_rest(box: list[Any], holding: Holding) -> bool:
    """Whether nothing holds it but the places that are known."""
    if box[0] is None or not is_held_only_by(box, len(holding.places)):
        return False
    return all(look() is box[0] for look in holding.places)


def _can_leave(value: Value) -> bool:
    return _has_no_gaps(value) and not value.is_viewed()


def _has_no_gaps(value: Value) -> bool:
    is_numpy = value.spec.device is None or value.spec.device.is_numpy
    if not (is_numpy and hasattr(value, "array")):
        return False
    return bool(spill.in_memory_order(value.array).flags.c_contiguous)


@contextlib.contextmanager
def _holding(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=_POLL_SECONDS):
        stop_if_cancelled(jobs.current.get())
    try:
        yield
    finally:
        lock.release()
