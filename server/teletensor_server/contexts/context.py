"""What a context's attachments share: named values, registered functions and jobs."""

import contextlib
import functools
import itertools
import math
import secrets
import threading
import time
import weakref
from collections.abc import Iterable, Iterator

from teletensor_protocol import functions
from teletensor_protocol.errors import InvalidKeyError, InvalidTypeError, StorageError, quote
from teletensor_server.backends.backend import Backend
from teletensor_server.contexts.background import BackgroundJob, JobTable
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.runtime.memory import Account, Value
from teletensor_server.runtime.shared_slots import SEPARATOR, Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User

_NAMES_IN_AN_ERROR = 100
_SPARE_CHANGES = 1000
_JOB = f"job{SEPARATOR}"


class Context:
    """Attachments use it from their own threads.

    A nest's name holds its structure. So does its member 0, which marks it as a nest, and its
    arrays are the members from 1. Each member is a name that clients do not see.
    """

    def __init__(self, user: User, backend: Backend, name: str = "") -> None:
        self.id = secrets.token_hex(4)  # for people to read and type; it gives no access
        self.user = user
        self.backend = backend
        self.name = name
        self.key = user.name, name
        self.log_fields = {"user": user.name, "context": name, "context_id": self.id}
        self.functions = FunctionLibrary(user, backend)
        self.jobs = JobTable()
        self.accounts: weakref.WeakSet[Account] = weakref.WeakSet()  # values outlive attachments
        self.last_used = time.monotonic()
        self.last_called = -math.inf  # by the RPC `Call`
        self.is_deleted = False
        self._published: set[str] = set()
        self._names: dict[str, SharedSlot | Unloaded] = {}
        self._member_count = 0
        self._writable: dict[str, SharedSlot] = {}  # those of them that can change in place
        self._changed: dict[str, None] | None = None  # since `take_changes`, if that is known
        self._revision = 0
        self._by_value: weakref.WeakValueDictionary[int, SharedSlot] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()

    def new_account(self) -> Account:
        self.accounts.add(account := self.user.new_account())
        return account

    @functools.cached_property
    def call_account(self) -> Account:
        """For the RPC `Call`, whose callers have no attachment."""
        return self.new_account()

    def slot_for(self, value: Value) -> SharedSlot:
        """One for each value, so that naming an array again does not have it written again."""
        with self._lock:
            return self._by_value.setdefault(id(value), SharedSlot(value))

    def set(self, name: str, kept: SharedSlot, members: list[SharedSlot] | None = None) -> None:
        """With `members`, it is a nest."""
        new = {
            _member(name, i): x for i, x in enumerate([] if members is None else [kept, *members])
        }
        with self._lock:
            changes = {name: kept, **dict.fromkeys(self._members_of(name)), **new}
            dropped = [self._change(*x) for x in changes.items()]
        self._note_drops(dropped)

    def restore_name(self, name: str, kept: SharedSlot | Unloaded) -> None:
        functions.check_name(name.partition(SEPARATOR)[0])
        with self._lock:
            self._change(name, kept)

    def _change(self, name: str, kept: SharedSlot | Unloaded | None) -> object:
        """Gives what the name has let go of. The caller holds the lock."""
        old = self._names.get(name)
        if kept is not None:
            self._names[name] = kept
        elif old is not None:
            del self._names[name]
        self._note_change(name)
        growth = (kept is not None) - (old is not None)
        self.user.handles += growth
        self._member_count += growth * (SEPARATOR in name)
        return None if old is kept else old

    def _members_of(self, name: str) -> list[str]:
        keys = (_member(name, i) for i in itertools.count())
        return list(itertools.takewhile(self._names.__contains__, keys))

    def is_nest(self, name: str) -> bool:
        return _member(name, 0) in self._names

    def make_writable(self, name: str, serial: int) -> SharedSlot | None:
        """The named array, unless the name has let go of it."""
        with self._lock:
            old = self._names.get(name)
            if not (isinstance(old, SharedSlot) and old.serial == serial):
                return None
            new = self._names[name] = old.writable()
            self._writable[name] = new
        if old is not new:
            self._note_drops([old])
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
        for name, x in self.registrations().items():
            if isinstance(x, Registration):
                functions.append((name, x.function.digest, x.lasting, x.job))
                slots += x.captures
            else:
                functions.append((name, b"", 0, None))
        return revision, functions, [(x.serial, x.version, x.variable is None) for x in slots]

    def registrations(self) -> dict[str, Registration | Unloaded]:
        """The functions and the jobs that a checkpoint holds."""
        jobs = {_JOB + name: x for name, x in self.jobs.entries().items()}
        return self.functions.lasting() | jobs

    def restore_registration(self, key: str, entry: Registration | Unloaded) -> None:
        if not key.startswith(_JOB):
            self.functions.restore(key, entry)
        elif isinstance(entry, Unloaded):
            self.jobs.add(key.removeprefix(_JOB), entry)
        else:
            job = BackgroundJob(key.removeprefix(_JOB), entry, self.new_account(), self.backend)
            self.jobs.add(job.name, job)

    def slots(self) -> Iterator[SharedSlot]:
        yield from (x for x in self.names().values() if isinstance(x, SharedSlot))
        for entry in self.registrations().values():
            yield from entry.captures if isinstance(entry, Registration) else ()

    def _note_drops(self, dropped: list[object]) -> None:
        """It can wait for the disk, so the caller holds no lock."""
        for snapshot in self.user.account.server.snapshots.copy():
            for kept in dropped:
                if isinstance(kept, SharedSlot):
                    snapshot.after_drop(kept)

    def frozen(self) -> contextlib.AbstractContextManager[object]:
        """No name changes inside this block."""
        return self._lock

    def has(self, name: str) -> bool:
        return name in self._names and SEPARATOR not in name

    def get(self, name: str) -> tuple[SharedSlot, list[SharedSlot] | None]:
        """With its members, if it is a nest."""
        with self._lock:
            if not self.has(name):
                raise self._missing(name)
            found = [self._names[key] for key in (name, *self._members_of(name))]
        slots = [x for x in found if isinstance(x, SharedSlot)]
        for kept in found:
            if isinstance(kept, Unloaded):
                raise StorageError(f"{quote(name)} was not restored: {kept.reason}")
        return slots[0], slots[2:] if len(slots) > 1 else None

    def delete(self, name: str) -> None:
        with self._lock:
            if not self.has(name):
                raise self._missing(name)
            dropped = [self._change(key, None) for key in (name, *self._members_of(name))]
            self._published.discard(name)
        self._note_drops(dropped)

    def clear(self) -> None:
        """Frees the values now. A cycle of references could keep the context itself for long."""
        self.functions.clear()
        self.jobs.clear()
        with self._lock:
            names, self._names = self._names, {}
            self._writable, self._changed, self._member_count = {}, None, 0
            self._published.clear()
            count = len(names)
            self.user.handles -= count
        names.clear()

    def names(self) -> dict[str, SharedSlot | Unloaded]:
        with self._lock:
            return dict(self._names)

    def visible(self) -> dict[str, SharedSlot | Unloaded]:
        return {name: x for name, x in self.names().items() if SEPARATOR not in name}

    def among(self, names: Iterable[str]) -> dict[str, SharedSlot | Unloaded | None]:
        with self._lock:
            return {name: self._names.get(name) for name in names}

    @property
    def name_count(self) -> int:
        return len(self._names) - self._member_count

    def publish(self, name: str) -> None:
        with self._lock:
            if self.is_nest(name):
                raise InvalidTypeError(f"{quote(name)} is a nest: only an array can be published")
            if self.has(name):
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
            is_array = not self.is_nest(name)
        return kept if is_array and isinstance(kept, SharedSlot) else None

    def _missing(self, name: str) -> InvalidKeyError:
        if name in self.functions.lasting():
            return InvalidKeyError(f"{quote(name)} is a registered function: use ctx.execute")
        with self._lock:
            some = [*itertools.islice(filter(self.has, self._names), _NAMES_IN_AN_ERROR)]
        return InvalidKeyError(f"nothing is named {quote(name)}; there are {quote(some)}")


def _member(name: str, index: int) -> str:
    return f"{name}{SEPARATOR}{index}"
