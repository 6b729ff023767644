"""What a context's attachments share: named values and registered functions."""

import contextlib
import secrets
import threading
import time
import weakref

from teletensor_protocol import functions
from teletensor_protocol.errors import InvalidKeyError, StorageError, quote
from teletensor_server.backends.backend import Backend
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.runtime.memory import Account, Value
from teletensor_server.runtime.shared_slots import SharedSlot, Unloaded
from teletensor_server.runtime.users import User


class Context:
    """Attachments use it from their own threads."""

    def __init__(self, user: User, backend: Backend, name: str = "") -> None:
        self.id = secrets.token_hex(4)  # for people to read and type; it gives no access
        self.user = user
        self.backend = backend
        self.name = name
        self.key = user.name, name
        self.log_fields = {"user": user.name, "context": name, "context_id": self.id}
        self.functions = FunctionLibrary(user, backend)
        self.accounts: weakref.WeakSet[Account] = weakref.WeakSet()  # values outlive attachments
        self.last_used = time.monotonic()
        self.is_deleted = False
        self._published: set[str] = set()
        self._names: dict[str, SharedSlot | Unloaded] = {}
        self._by_value: weakref.WeakValueDictionary[int, SharedSlot] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def new_account(self) -> Account:
        self.accounts.add(account := self.user.new_account())
        return account

    def slot_for(self, value: Value) -> SharedSlot:
        """One for each value, so that naming an array again does not have it written again."""
        with self._lock:
            return self._by_value.setdefault(id(value), SharedSlot(value))

    def set(self, name: str, kept: SharedSlot | Unloaded) -> None:
        functions.check_name(name)
        with self._lock:
            old = self._names.get(name)
            self._names[name] = kept
            self.user.handles += old is None
        if old is not kept:
            self._note_drop(old)

    def make_writable(self, name: str, serial: int) -> SharedSlot | None:
        """The named array, unless the name has let go of it."""
        with self._lock:
            old = self._names.get(name)
            if not (isinstance(old, SharedSlot) and old.serial == serial):
                return None
            new = self._names[name] = old.writable()
        if old is not new:
            self._note_drop(old)
        return new

    def _note_drop(self, kept: SharedSlot | Unloaded | None) -> None:
        """It can wait for the disk, so the caller holds no lock."""
        if isinstance(kept, SharedSlot):
            for snapshot in self.user.account.server.snapshots.copy():
                snapshot.after_drop(kept)

    def frozen(self) -> contextlib.AbstractContextManager[object]:
        """No name changes inside this block."""
        return self._lock

    def has(self, name: str) -> bool:
        return name in self._names

    def get(self, name: str) -> SharedSlot:
        kept = self._names.get(name)
        if kept is None:
            raise self._missing(name)
        if isinstance(kept, Unloaded):
            raise StorageError(f"{quote(name)} was not restored: {kept.reason}")
        return kept

    def delete(self, name: str) -> None:
        with self._lock:
            kept = self._names.pop(name, None)
            self._published.discard(name)
            self.user.handles -= kept is not None
        if kept is None:
            raise self._missing(name)
        self._note_drop(kept)

    def clear(self) -> None:
        """Frees the values now. A cycle of references could keep the context itself for long."""
        self.functions.clear()
        with self._lock:
            names, self._names = self._names, {}
            self._published.clear()
            count = len(names)
            self.user.handles -= count
        names.clear()

    def names(self) -> dict[str, SharedSlot | Unloaded]:
        with self._lock:
            return dict(self._names)

    @property
    def name_count(self) -> int:
        return len(self._names)

    def publish(self, name: str) -> None:
        with self._lock:
            if name in self._names:
                self._published.add(name)
                return
        raise self._missing(name)

    def withdraw(self, name: str) -> None:
        with self._lock:
            if name not in self._published:
                raise InvalidKeyError(f"this context has not published {quote(name)}")
            self._published.remove(name)

    def is_published(self, name: str) -> bool:
        return name in self._published

    def published(self) -> list[str]:
        with self._lock:
            return sorted(self._published)

    def published_slot(self, name: str) -> SharedSlot | None:
        """Unlike `get`, it has no error that could tell another user about this context."""
        with self._lock:
            kept = self._names[name] if name in self._published else None
        return kept if isinstance(kept, SharedSlot) else None

    def _missing(self, name: str) -> InvalidKeyError:
        if name in self.functions.lasting():
            return InvalidKeyError(f"{quote(name)} is a registered function: use ctx.execute")
        return InvalidKeyError(
            f"nothing is named {quote(name)}; there are {quote([*self.names()])}"
        )
