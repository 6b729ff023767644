"""Named arrays that their owners let every user read."""

import threading
import weakref
from typing import Protocol

from teletensor_protocol.errors import AlreadyExistsError, InvalidKeyError, quote
from teletensor_server.contexts.context import Context
from teletensor_server.runtime.memory import Value, fetch
from teletensor_server.runtime.shared_slots import SharedSlot


class OtherUsers(Protocol):
    def published(self) -> list[str]: ...

    def borrow(self, owner: str, name: str) -> Value | None: ...


class Publications:
    """Attachments use it from their own threads."""

    def __init__(self, user: str, others: OtherUsers | None) -> None:
        self._user, self._others = user, others
        self._contexts: weakref.WeakSet[Context] = weakref.WeakSet()
        self._lock = threading.Lock()

    def include(self, context: Context) -> None:
        with self._lock:
            self._contexts.add(context)

    def publish(self, context: Context, name: str) -> None:
        with self._lock:
            other = self._find(name)
            if other not in (None, context):
                where = f"your context {quote(other.name)}" if other.name else "another context"
                raise AlreadyExistsError(f"{where} has already published {quote(name)}")
            context.publish(name)
            self._contexts.add(context)

    def own_names(self) -> list[str]:
        with self._lock:
            contexts = list(self._contexts)
        return [f"{self._user}/{name}" for x in contexts for name in x.published()]

    def names(self) -> list[str]:
        return sorted(self.own_names() + (self._others.published() if self._others else []))

    def own_slot(self, name: str) -> SharedSlot | None:
        with self._lock:
            context = self._find(name)
        return None if context is None else context.published_slot(name)

    def borrow(self, full_name: str) -> Value:
        """The name's present value, without a copy. The result is only to be a view's base."""
        owner, _, name = full_name.partition("/")
        if owner != self._user:
            value = self._others.borrow(owner, name) if self._others else None
        else:
            value = slot.read() if (slot := self.own_slot(name)) else None
        if value is None:
            raise InvalidKeyError(
                f"nothing is published as {quote(full_name)}; there are {quote(self.names())}"
            )
        fetch([value])
        return value

    def _find(self, name: str) -> Context | None:
        return next((x for x in self._contexts if x.is_published(name)), None)
