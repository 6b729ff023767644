"""What a context's attachments share: named values and registered functions."""

import contextlib
import itertools
import secrets
import threading
import time
import weakref
from collections.abc import Iterable

from teletensor_protocol import functions
from teletensor_protocol.errors import InvalidKeyError, StorageError, quote
from teletensor_server.backends.backend import Backend
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.runtime.memory import Account, Value
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User

_NAMES_IN_AN_ERROR = 100
_SPARE_CHANGES = 1000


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
        self._writable: dict[str, SharedSlot] = {}  # those of them that can change in place
        self._changed: dict[str, None] | None = None  # since `take_changes`, if that is known
        self._revision = 0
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
            self._note_change(name)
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
            self._writable[name] = new
        if old is not new:
            self._note_drop(old)
        return new

    def _note_change(self, name: str) -> None:
        """The caller holds the lock."""
        self._revision += 1
        kept = self._names.get(name)
        if isinstance(kept, SharedSlot) and kept.is_writable:
            self._writable[name] = kept
        else:
            self._writable.pop(name, None)
        if self._changed is not None:
            self._changed[name] = None
            if len(self._changed) > len(self._names) + _SPARE_CHANGES:
                self._changed = None

    def take_changes(self) -> list[str] | None:
        """The names that may have changed since the last call. None stands for all."""
        with self._lock:
            changed, self._changed = self._changed, {}
            return None if changed is None else [*changed, *self._writable]

    def stamp(self) -> object:
        """It stays equal for as long as a checkpoint would."""
        with self._lock:
            revision, slots = self._revision, list(self._writable.values())
        functions = []
        for name, x in self.functions.lasting().items():
            if isinstance(x, Registration):
                functions.append((name, x.function.digest, x.lasting))
                slots += x.captures
            else:
                functions.append((name, b"", 0))
        return revision, functions, [(x.serial, x.version, x.variable is None) for x in slots]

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
            self._note_change(name)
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
            self._writable, self._changed = {}, None
            self._published.clear()
            count = len(names)
            self.user.handles -= count
        names.clear()

    def names(self) -> dict[str, SharedSlot | Unloaded]:
        with self._lock:
            return dict(self._names)

    def among(self, names: Iterable[str]) -> dict[str, SharedSlot | Unloaded | None]:
        with self._lock:
            return {name: self._names.get(name) for name in names}

    @property
    def name_count(self) -> int:
        return len(self._names)

    def publish(self, name: str) -> None:
        with self._lock:
            if name in self._names:
                self._published.add(name)
                self._revision += 1
                return
        raise self._missing(name)

    def withdraw(self, name: str) -> None:
        with self._lock:
            if name not in self._published:
                raise InvalidKeyError(f"this context has not published {quote(name)}")
            self._published.remove(name)
            self._revision += 1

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
        with self._lock:
            some = [*itertools.islice(self._names, _NAMES_IN_AN_ERROR)]
        return InvalidKeyError(f"nothing is named {quote(name)}; there are {quote(some)}")
