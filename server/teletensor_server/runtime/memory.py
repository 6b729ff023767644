"""Values, and the one hook that every allocation passes."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from sys import getrefcount
from typing import Any, Protocol

from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.specs import UNKNOWN, Spec


class Snapshot(Protocol):
    """A checkpoint that is being written, as those who need its memory see it."""

    def before_update(self, slots: Iterable[Any]) -> None:
        """Lets go of these variables' values. The caller has access to them."""

    def after_drop(self, slot: Any) -> None:
        """Lets go of the value of a name that was deleted or set again."""

    def free_memory(self) -> None:
        """Finishes with all that nobody else holds."""


class Budget:
    """The memory of the whole server, or of one user."""

    __slots__ = ("limit", "snapshots", "used")

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.limit = limit
        self.used = 0
        self.snapshots: list[Snapshot] = []  # only the server's has any; go through a copy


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
        return min(self.server.limit - self.server.used, self.user.limit - self.user.used)

    def make_room(self, nbytes: int) -> bool:
        """Waits for checkpoints to give memory back, and says whether that much is free."""
        for snapshot in self.server.snapshots.copy():
            if self.free_bytes < nbytes <= min(self.server.limit, self.user.limit):
                snapshot.free_memory()
        return nbytes <= self.free_bytes

    def refusal(self, nbytes: int, purpose: str = "") -> OutOfMemoryError:
        user, server, need = self.user, self.server, f"cannot allocate {nbytes:,} bytes{purpose}"
        if user.limit < server.limit and nbytes > user.limit - user.used:
            state = f"a user's limit is {user.limit:,} (--user-memory-limit), and you hold"
            return OutOfMemoryError(f"{need}: {state} {user.used:,}")
        return OutOfMemoryError(
            f"{need}: the server's limit is {server.limit:,} "
            f"(--memory-limit), and {max(server.used, user.used):,} are in use"
        )


def counted_bytes(spec: Spec) -> int:
    return spec.nbytes if spec.device is None or spec.device.is_counted else 0


class Value:
    """An immutable array. Making one is the hook that reserves memory; `array` is set after it.

    Whoever uses the array must hold the Value, and a view holds its `base`. So a Value
    with one reference is one that nobody else can see. The array is of the library of
    `spec.device`, and NumPy's if that is None.
    """

    __slots__ = ("__weakref__", "account", "array", "base", "nbytes", "spec")
    array: Any

    def __init__(self, account: Account, spec: Spec, nbytes: int, base: "Value | None" = None):
        self.account = account
        if nbytes:
            server, user = account.server, account.user
            if server.used + nbytes > server.limit or user.used + nbytes > user.limit:
                self.nbytes = 0
                if not account.make_room(nbytes):
                    raise account.refusal(nbytes)
            server.used += nbytes
            user.used += nbytes
            account.used += nbytes
        self.nbytes = nbytes
        self.spec = spec
        self.base = base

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
