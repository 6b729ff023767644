"""Values that a context keeps for all of its clients, and how they take turns to update them."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from teletensor_protocol.functions import Function
from teletensor_protocol.v1.service_pb2 import VariableInfo
from teletensor_server.runtime import halting
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

_POLL_SECONDS = 0.1
# No user's name has a tab, so these keys are free for members of nests, and for jobs.
SEPARATOR = "\t"
_serials = itertools.count(1)


class SharedSlot:
    """Holds a named or captured value. Only a writable one can change, or be a table's entry."""

    spec = None  # so that no fast path takes it for a Value
    value: Value

    def __init__(self, value: Value, variable: VariableInfo | None = None) -> None:
        self.value = value
        self.variable = variable
        self.is_writable = variable is not None  # any other may stand for several equal arrays
        self.serial = next(_serials)
        self.version = 0
        self.saved: tuple[int, Any] | None = None  # a version, and the checkpoint's file of it
        # An updater has the turn from its read to its write, however long it computes between.
        self.turn = threading.Lock()
        self.is_turn_wanted = False
        # `value` is missing while a kernel writes into it, and a reader waits only for that.
        self.access = threading.Lock()

    def writable(self) -> "SharedSlot":
        """Itself, or a slot for the same array that nothing else holds."""
        if self.is_writable:
            return self
        twin = SharedSlot(self.value)
        twin.is_writable, twin.serial, twin.saved = True, self.serial, self.saved
        return twin

    def read(self) -> Value:
        _acquire(self.access)
        try:
            return self.value
        finally:
            self.access.release()

    def read_unless_busy(self) -> Value | None:
        value: Value | None = vars(self).get("value")
        return None if self.access.locked() else value


class Registration(NamedTuple):
    """A registered function, with the values that the context keeps for it."""

    function: Function
    lasting: int = 0  # how many times it was registered to stay
    temporary: int = 0  # and how many times to end with an attachment
    captures: Sequence[SharedSlot] = ()  # for its last parameters
    updated: Sequence[int] = ()  # indices into those
    job: dict[str, Any] | None = None  # if it stands for one in a checkpoint, what else that has


class Unloaded(NamedTuple):
    """Stands for what a checkpoint could not give back. Later checkpoints carry its record on."""

    reason: str
    record: Any


@contextlib.contextmanager
def accessing(slots: Iterable[SharedSlot]) -> Iterator[None]:
    """Locks are always taken in this order, so two clients cannot wait for each other."""
    with contextlib.ExitStack() as stack:
        for slot in sorted(set(slots), key=id):
            _acquire(slot.access)
            stack.callback(slot.access.release)
        yield


def _acquire(lock: threading.Lock) -> None:
    if not lock.acquire(False):
        with halting.resting():
            lock.acquire()


def take_turns(job: Job, slots: Iterable[SharedSlot]) -> None:
    """Gives up the job's turns, and waits for these. A cancelled job may get only some."""
    wanted = sorted(set(slots), key=id)
    if wanted == job.turns:  # one hold within another
        return
    while job.turns:
        job.turns.pop().turn.release()
    for slot in wanted:
        has_turn = not job.cancelled and slot.turn.acquire(False)
        while not (has_turn or job.cancelled):
            slot.is_turn_wanted = True
            with halting.resting():
                has_turn = slot.turn.acquire(timeout=_POLL_SECONDS)
            slot.is_turn_wanted = False
        if has_turn:
            job.turns.append(slot)
