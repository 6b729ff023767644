"""Named arrays that their owners let every user read."""

import threading
import weakref

from teletensor_protocol.errors import AlreadyExistsError, InvalidKeyError, quote
from teletensor_server.backends import moving
from teletensor_server.contexts.context import Context
from teletensor_server.runtime.memory import Account, Budget, Value
from teletensor_server.runtime.users import User


class Publications:
    """Attachments use it from their own threads."""

    def __init__(self) -> None:
        self._contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        self._loans: weakref.WeakKeyDictionary[Value, _Loan] = weakref.WeakKeyDictionary()
        self._lock = threading.Lock()

    def include(self, context: Context) -> None:
        with self._lock:
            self._contexts.add(context)

    def publish(self, context: Context, name: str) -> None:
        with self._lock:
            other = self._find(context.user.name, name)
            if other not in (None, context):
                where = f"your context {quote(other.name)}" if other.name else "another context"
                raise AlreadyExistsError(f"{where} has already published {quote(name)}")
            context.publish(name)
            self._contexts.add(context)

    def names(self) -> list[str]:
        with self._lock:
            contexts = list(self._contexts)
        return sorted(f"{x.user.name}/{name}" for x in contexts for name in x.published())

    def borrow(self, full_name: str, reader: User) -> Value:
        """The name's present value, without a copy. The result is only to be a view's base."""
        owner, _, name = full_name.partition("/")
        with self._lock:
            context = self._find(owner, name)
        slot = None if context is None else context.published_slot(name)
        if slot is None:
            raise InvalidKeyError(
                f"nothing is published as {quote(full_name)}; there are {quote(self.names())}"
            )
        value = slot.read()
        with self._lock:
            if value not in self._loans:
                self._loans[value] = _Loan(value)
            return self._loans[value].lend(reader)

    def _find(self, owner: str, name: str) -> Context | None:
        found = (x for x in self._contexts if x.user.name == owner and x.is_published(name))
        return next(found, None)


class _Loan:
    """Readers hold the array and not its Value, or they could keep its owner's memory in use.

    When the owner lets go, it counts for each user who still reads it, and once for the server.
    """

    def __init__(self, value: Value) -> None:
        moving.device_of(value).freeze(value)  # no update may take the buffer over now
        self._on_server = Value(Account(value.account.server, Budget()), value.spec, 0)
        self._on_server.array = value.array
        self._by_reader: weakref.WeakValueDictionary[User, Value] = weakref.WeakValueDictionary()
        weakref.finalize(value, self._pass_to_readers, value.nbytes)

    def lend(self, reader: User) -> Value:
        shared = self._on_server
        held = Value(Account(Budget(), reader.memory), shared.spec, 0, shared)
        held.array = shared.array
        return self._by_reader.setdefault(reader, held)

    def _pass_to_readers(self, nbytes: int) -> None:
        if held := list(self._by_reader.values()):
            for value in (self._on_server, *held):
                value.charge(nbytes)
