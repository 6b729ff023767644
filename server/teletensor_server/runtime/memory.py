"""Values, and the one hook that every allocation passes."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from sys import getrefcount
from time import monotonic
from typing import Any, Protocol

from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.specs import UNKNOWN, Spec

_MIN_SPILLED_BYTES = 64 << 10


class Snapshot(Protocol):
    """A checkpoint that is being written, as those who need its memory see it."""

    def before_update(self, slots: Iterable[Any]) -> None:
        """Lets go of these variables' values. The caller has access to them."""

    def after_drop(self, slot: Any) -> None:
        """Lets go of the value of a name that was deleted or set again."""

    def free_memory(self, *, of_all: bool = False) -> None:
        """Finishes with all that nobody else holds, or else with everything."""


class Relief(Protocol):
    """What finds memory when none is free."""

    excuse: str  # why it last found too little, as the end of a message

    def make_room(self, account: "Account", nbytes: int) -> bool: ...

    def fetch(self, value: "Value") -> None: ...

    def on_disk(self, value: "Value") -> Any:
        """A source that has its elements in a file, or None."""

    def is_crowded(self, operands: list[Any]) -> bool: ...

    def peek(self, value: "Value") -> Any: ...


class Budget:
    """The memory of one user, or this process's share of the server's."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.limit = limit  # a share's can grow, up to `most`
        self.most = limit
        self.used = 0
        # Only the server's has these.
        self.snapshots: list[Snapshot] = []  # go through a copy
        self.relief: Relief | None = None

    def free_bytes(self) -> int:
        return self.limit - self.used

    def claim(self, nbytes: int) -> bool:
        """Whether so much more fits under `limit`, which a share raises if it can."""
        return self.used + nbytes <= self.limit

    def shrink(self) -> None:
        """Has a share give back what it does not use, now and as it frees more."""

    def demanding(self, nbytes: int) -> contextlib.AbstractContextManager[object]:
        """Keeps other shares from growing, so that what is freed for this one reaches it."""
        return contextlib.nullcontext()

    def is_contested(self) -> bool:
        """Whether another share is demanding memory."""
        return False


class Account:
    """What one attachment has taken from the server's budget and from its user's.

    A finalizer releases memory and may take no lock. The counters stay exact because
    the GIL is not handed over inside `+=` on an integer attribute.
    """

    __slots__ = ("__weakref__", "server", "used", "user")

    def __init__(self, server: Budget, user: Budget) -> None:
        self.server = server
        self.user = user
        self.used = 0

    @property
    def free_bytes(self) -> int:
        return min(self.server.free_bytes(), self.user.limit - self.user.used)

    def has_room(self, nbytes: int) -> bool:
        return self.user.claim(nbytes) and self.server.claim(nbytes)

    def make_room(self, nbytes: int) -> bool:
        """Says whether that much is free. It may wait for checkpoints, neighbours and the disk."""
        server = self.server
        if nbytes > min(server.most, self.user.limit):
            return False
        for snapshot in server.snapshots.copy():
            if not self.has_room(nbytes):
                snapshot.free_memory()
        return self.has_room(nbytes) or bool(
            server.relief and server.relief.make_room(self, nbytes)
        )

    def detached(self, reserved: int) -> "Account":
        """For a forked child, which can have what was reserved for it and what is free."""
        return Account(Budget(reserved + max(self.free_bytes, 0)), Budget())

    def refusal(self, nbytes: int, purpose: str = "") -> OutOfMemoryError:
        user, server, need = self.user, self.server, f"cannot allocate {nbytes:,} bytes{purpose}"
        could_fit = nbytes <= min(server.most, user.limit)
        excuse = server.relief.excuse if server.relief and could_fit else ""
        if user.limit < server.most and nbytes > user.limit - user.used:
            state = f"a user's limit is {user.limit:,} (--user-memory-limit), and you hold"
            return OutOfMemoryError(f"{need}: {state} {user.used:,}{excuse}")
        used = max(server.most - server.free_bytes(), user.used)
        return OutOfMemoryError(
            f"{need}: the server's limit is {server.most:,} "
            f"(--memory-limit), and {used:,} are in use{excuse}"
        )


def counted_bytes(spec: Spec) -> int:
    return spec.nbytes if spec.device is None or spec.device.is_counted else 0


class Value:
    """An immutable array. Making one is the hook that reserves memory; `array` is set after it.

    Whoever uses the array must hold the Value, and a view holds its `base`. So a Value
    with one reference is one that nobody else can see. The array is of the library of
    `spec.device`, and NumPy's if that is None.

    One that only tables and names hold can be spilled to disk, and then has no `array`. Whoever
    takes it from there calls `fetch` or `peek`, or else is ready for an AttributeError.
    """

    __slots__ = ("__weakref__", "account", "array", "base", "nbytes", "spec", "used_at")
    array: Any

    def __init__(self, account: Account, spec: Spec, nbytes: int, base: "Value | None" = None):
        self.account = account
        if nbytes:
            server, user = account.server, account.user
            while server.used + nbytes > server.limit or user.used + nbytes > user.limit:
                self.nbytes = 0
                if not account.make_room(nbytes):
                    raise account.refusal(nbytes)
            server.used += nbytes
            user.used += nbytes
            account.used += nbytes
        self.nbytes = nbytes
        self.spec = spec
        self.base = base
        self.used_at = monotonic() if nbytes >= _MIN_SPILLED_BYTES else 0.0  # if it can be spilled

    def is_viewed(self) -> bool:
        """Whether another NumPy array may be using its memory."""
        return self.base is not None or getrefcount(self.array) != _SOLE_REFERENCE

    def charge(self, nbytes: int) -> None:
        """Takes over memory that is already allocated, so no limit can refuse it."""
        self.nbytes += nbytes
        self.account.used += nbytes
        self.account.user.used += nbytes
        self.account.server.used += nbytes

    def __del__(self) -> None:
        if nbytes := self.nbytes:
            account = self.account
            account.used -= nbytes
            account.user.used -= nbytes
            account.server.used -= nbytes


def _count_sole_reference() -> int:
    """The reference count of `operands[0]` if nothing else holds it. Python does not promise it."""
    operands = [object()]
    return getrefcount(operands[0])


_SOLE_REFERENCE = _count_sole_reference()


def is_held_only_by(box: list[Any], others: int) -> bool:
    """Whether the list's first item has just so many references beside the list's own."""
    return getrefcount(box[0]) - others == _SOLE_REFERENCE


def can_reuse(operands: list[Any], index: int, copies: int = 0) -> bool:
    """Whether a result may be written into this operand's buffer, since nobody else can see it.

    The caller holds it through the list alone, which has it `copies` more times.
    """
    if getrefcount(operands[index]) - copies != _SOLE_REFERENCE:
        return False
    value = operands[index]
    if value.base is not None:
        return False
    device = value.spec.device
    return device.is_writable(value) if device else value.array.flags.writeable  # type: ignore[no-any-return]


@contextlib.contextmanager
def reserving(account: Account, nbytes: int) -> Iterator[None]:
    """Counts memory that is no array's, such as a kernel's scratch space."""
    reserved = Value(account, UNKNOWN, nbytes)
    try:
        yield
    finally:
        del reserved  # an error can keep this frame


def fetch(operands: Iterable[Any]) -> None:
    """Brings back the Values among them that were spilled. They stay while they are held."""
    for x in operands:
        if type(x) is Value and x.used_at and (relief := x.account.server.relief):
            relief.fetch(x)


def peek(value: Value) -> Any:
    """Its array, or else a map of its file: for reading a little, or a little at a time."""
    relief = value.account.server.relief
    return relief.peek(value) if relief and value.used_at else value.array
