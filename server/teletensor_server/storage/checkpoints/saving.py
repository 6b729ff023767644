"""Writes a context's checkpoint, while its clients go on."""

import contextlib
import hashlib
import threading
import time
import weakref
from collections.abc import Iterable
from typing import Any

from teletensor_protocol.errors import (
    DiskFullError,
    Error,
    NotFoundError,
    StateError,
    quote,
    translate,
)
from teletensor_protocol.functions import Function
from teletensor_server.backends.out_of_core.device import OutOfCoreDevice
from teletensor_server.backends.spread import SpreadDevice
from teletensor_server.runtime.shared_slots import SEPARATOR, Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints.arrays import PendingArray
from teletensor_server.storage.checkpoints.contents import SavedContext
from teletensor_server.storage.checkpoints.folder import Folder, Records
from teletensor_server.storage.checkpoints.pace import Pace
from teletensor_server.storage.files.syncing import sync

_POLL_SECONDS = 0.1


def empty_contents(context: SavedContext) -> dict[str, Any]:
    empty: dict[str, Any] = {"names": {}, "functions": {}, "published": [], "damaged": []}
    return {"owner": context.user.name, "context": context.name, **empty}


def count_space(context: SavedContext, folder: Folder, nbytes: int) -> None:
    context.user.checkpoint_bytes += nbytes - folder.nbytes
    folder.nbytes = nbytes


def _lack_of_space(user: User, growth: int) -> Error | None:
    need, limit = user.checkpoint_bytes + growth, user.limits.checkpoint_limit
    if growth > 0 and need > limit:
        return DiskFullError(
            f"your checkpoints would take {need:,} bytes, and the limit is {limit:,} "
            "(--checkpoint-limit)"
        )
    return None


async def wait_for_values(context: SavedContext) -> None:
    """Until a cluster has computed them. `save` reports those that it cannot."""
    backend = context.backend
    if not any(isinstance(x, SpreadDevice) for x in map(backend.find, backend.names)):
        return
    for slot in list(context.slots()):
        value = getattr(slot, "value", None)  # it is missing during an update
        if value is not None and isinstance(value.spec.device, SpreadDevice):
            with contextlib.suppress(Error):
                await value.spec.device.finish(value.array)


def save(
    context: SavedContext, folder: Folder, pace: Pace, out_of_time: threading.Event, is_whole: bool
) -> None:
    """If it fails, the folder is as it was. But a spread array that fails holds up nothing else.

    One that need not be whole leaves out what keeps changing, if that is safe.
    """
    counted, stamp, began = folder.nbytes, context.stamp(), time.monotonic()
    try:
        with contextlib.closing(_Snapshot(context, folder, pace, is_whole)) as snapshot:
            folder.is_in_step = False
            snapshot.wait_for_updates(out_of_time)
            began = time.monotonic()
            while refusal := _lack_of_space(
                context.user, (nbytes := snapshot.bytes_after()) - counted
            ):
                if not snapshot.leave_out_largest(refusal):
                    raise refusal
            count_space(context, folder, max(nbytes, counted))  # the user's others may be saving
            names, rest = snapshot.write()
        rewritten, share = snapshot.rewritten(names, rest["functions"])
        counted += folder.commit(names, rest, snapshot.sizes)
    except BaseException:
        folder.is_in_step = False
        pace.note_failure(time.monotonic() - began)
        folder.sweep()
        raise
    finally:
        count_space(context, folder, counted)
    sync(folder.path)  # only then can the last checkpoint's files go
    folder.is_in_step = not (snapshot.left_out or snapshot.has_all_names)
    folder.sweep()
    if snapshot.left_out:
        pace.note_failure(share * (time.monotonic() - began))
        raise snapshot.left_out
    folder.is_in_step = True
    if snapshot.is_whole:
        pace.registered = snapshot.registered
        pace.note_whole(stamp, rewritten, share * (time.monotonic() - began))


def _what_can_wait(names: dict[str, Any], folder: Folder, rewritten: set[str]) -> list[str] | None:
    """Those that keep changing, with all other variables, so that they stay of one moment.

    None if that would hold up a single update, or an array that has moved to another name.
    """
    waiting = []
    for name, slot in names.items():
        if isinstance(slot, SharedSlot) and (slot.is_writable or name in rewritten):
            if slot.saved is None:
                can_wait = not slot.is_writable
            else:
                version, file = slot.saved
                is_its_own = file.path.name == folder.names.get(name, {}).get("file")
                can_wait = is_its_own and (name in rewritten or version == slot.version)
            if not can_wait:
                return None
            waiting.append(name)
    # A nest is written whole, or not at all.
    heads = {name.partition(SEPARATOR)[0] for name in waiting}
    for head in heads.difference(waiting).intersection(names):
        slot, file = names[head], folder.names.get(head, {}).get("file")
        if not (isinstance(slot, SharedSlot) and slot.saved and slot.saved[1].path.name == file):
            return None
    return [name for name in names if name.partition(SEPARATOR)[0] in heads]


class _Snapshot:
    """The context as it is when this joins the server's list, which every update looks at."""

    def __init__(self, context: SavedContext, folder: Folder, pace: Pace, is_whole: bool) -> None:
        self._context, self._folder = context, folder
        self._account = context.user.account
        self._by_slot: weakref.WeakKeyDictionary[SharedSlot, PendingArray] = (
            weakref.WeakKeyDictionary()
        )
        self._arrays: dict[PendingArray, str] = {}  # each with a name, for people
        self.left_out: Error | None = None
        self.sizes: dict[str, int] = {}  # by file
        self._records: dict[PendingArray, dict[str, Any]] = {}
        # Few names cost little to look at, and a file that has gone is then written again.
        self.has_all_names = not (folder.is_in_step and folder.has_index)
        with context.frozen():
            self._published, changed = context.published(), context.take_changes()
            if changed is None or self.has_all_names:
                self.has_all_names, changed = True, [*context.names(), *folder.names]
            names = dict(context.among([*changed, *pace.postponed]))
            self._functions = context.registrations()
            self.registered = {
                name: (x.function.digest, x.lasting, [slot.serial for slot in x.captures], x.job)
                for name, x in self._functions.items()
                if isinstance(x, Registration)
            }
            is_same = not is_whole and self.registered == pace.registered
            waiting = _what_can_wait(names, folder, pace.rewritten) if is_same else None
            self.is_whole, pace.postponed = waiting is None, waiting or []
            self._same_functions = [] if self.is_whole else list(self.registered)
            for name in pace.postponed:
                del names[name]
            for name in self._same_functions:
                del self._functions[name]
            # No slot is kept here, or its value would outlast its name.
            self._names = {
                name: self._pending(x, name) if isinstance(x, SharedSlot) else x
                for name, x in names.items()
            }
            del names
            self._captures: dict[str, list[PendingArray]] = {}
            for name, x in self._functions.items():
                if isinstance(x, Registration):
                    self._captures[name] = [self._pending(slot, name) for slot in x.captures]
                    self._functions[name] = x._replace(captures=())
            self._account.server.snapshots.append(self)
        self._busy = [x for x in self._arrays if not x.try_to_read()]

    def _pending(self, slot: SharedSlot, name: str) -> PendingArray:
        if slot not in self._by_slot:
            self._by_slot[slot] = PendingArray(slot, disk.new_path(self._folder.path, name, "npy"))
            self._arrays[self._by_slot[slot]] = name
        return self._by_slot[slot]

    def close(self) -> None:
        for array in self._arrays:
            array.close()
        self._account.server.snapshots.remove(self)

    # ---- For clients' threads

    def before_update(self, slots: Iterable[SharedSlot]) -> None:
        for array in filter(None, map(self._by_slot.get, slots)):
            array.read()
            array.release_value(self._account)

    def after_drop(self, slot: SharedSlot) -> None:
        if (array := self._by_slot.get(slot)) and array.try_to_read():
            array.release_value(self._account)

    def free_memory(self, *, of_all: bool = False) -> None:
        for array in self._arrays:
            array.free_memory(even_if_shared=of_all)

    # ---- For the checkpoint's thread

    def bytes_after(self) -> int:
        needed = {x.file: x.nbytes for x in self._arrays}
        for entry in (x for x in self._functions.values() if isinstance(x, Registration)):
            for function in entry.function.with_callees():
                checksum = hashlib.sha256(function.serialized).hexdigest()
                known = self._folder.definitions.get(checksum)
                needed[known.path.name if known else checksum] = len(function.serialized)
        replaced = self._folder.rest["functions"].keys() - self._same_functions
        return self._folder.bytes_after(self._names, replaced, needed)

    def leave_out_largest(self, error: Error) -> bool:
        """An array that is larger than the memory is not to keep the others from being saved."""
        arrays = sorted((x for x in self._arrays if x.nbytes), key=lambda x: -x.nbytes)
        return any(x.leave_out(error) for x in arrays)

    def wait_for_updates(self, out_of_time: threading.Event) -> None:
        while self._busy:
            self._check_wanted()
            self._busy = [x for x in self._busy if not x.try_to_read(_POLL_SECONDS)]
            if out_of_time.is_set():
                return

    def _check_wanted(self) -> None:
        if self._context.is_deleted:
            raise NotFoundError("the context was deleted")

    def write(self) -> tuple[Records, dict[str, Any]]:
        """The names that may have changed, and the manifest's other contents."""
        folder, names = self._folder, {}
        earlier = folder.rest["functions"]
        functions = {name: earlier[name] for name in self._same_functions if name in earlier}
        if self._busy:
            # Mixing new values with the busy variable's old one would give a state that never was.
            functions |= earlier
            self.left_out = StateError(
                f"{quote(self._arrays[self._busy[0]])} is still being updated, so the last "
                "checkpoint stays, and only new names were added to it (--drain-time)"
            )
        busy = [name for name, x in self._names.items() if x in self._busy] if self._busy else []
        busy_heads = {name.partition(SEPARATOR)[0] for name in busy}
        for name, x in self._names.items():
            head = name.partition(SEPARATOR)[0]
            if self._busy and (head in folder.names or head in busy_heads):
                continue
            if isinstance(x, PendingArray):
                names[name] = self._named_array(x, name)
            else:
                names[name] = None if x is None else x.record
        # A nest is written whole, or not at all.
        lacking = (k for k, x in self._names.items() if getattr(x, "is_unavailable", False))
        if heads := {name.partition(SEPARATOR)[0] for name in lacking}:
            names |= {k: folder.names.get(k) for k in names if k.partition(SEPARATOR)[0] in heads}
        for name, entry in self._functions.items():
            if name in functions or any(x in self._busy for x in self._captures.get(name, ())):
                continue
            functions[name] = (
                entry.record if isinstance(entry, Unloaded) else self._registration(entry, name)
            )
        rest = empty_contents(self._context)
        del rest["names"]
        rest["functions"] = functions
        rest["published"] = [x for x in self._published if names.get(x, folder.names.get(x))]
        rest["damaged"] = sorted(x for x in folder.spared if (folder.path / x).exists())
        return names, rest

    def rewritten(self, names: Records, functions: Records) -> tuple[set[str], float]:
        """Before the commit: the names that get another file, and their share of what is new."""
        folder = self._folder
        changed = {k for k, x in names.items() if x and x != folder.names.get(k, x)}
        again = {names[name]["file"] for name in changed}
        for name in functions.keys() & folder.rest["functions"].keys():
            again.update(x["file"] for x in functions[name].get("captures", ()))
        new = {file: n for file, n in self.sizes.items() if file not in folder.sizes}
        return changed, sum(new.get(file, 0) for file in again) / (sum(new.values()) or 1)

    def _named_array(self, array: PendingArray, name: str) -> dict[str, Any] | None:
        """As when a failed value is named, what was there stays."""
        try:
            return self._array(array)
        except Error as error:
            if not array.is_unavailable:
                raise
            self.left_out = translate(error, f"all was saved but {quote(name)}")
        earlier: dict[str, Any] | None = self._folder.names.get(name)
        return earlier

    def _array(self, array: PendingArray) -> dict[str, Any]:
        if array not in self._records:
            self._check_wanted()
            record = self._records[array] = array.store().record
            self.sizes[array.file] = array.nbytes
            if array.spread and not isinstance(array.spread, OutOfCoreDevice):
                record["device"] = array.spread.name
            if (info := array.variable) is not None:
                record["variable"] = {"key": info.key.hex(), "trainable": info.trainable}
        return self._records[array]

    def _registration(self, entry: Registration, name: str) -> dict[str, Any]:
        """A function keeps its callees even if they are removed, so they are listed before it."""
        positions = {function: i for i, function in enumerate(entry.function.with_callees())}
        definitions = []
        for function in positions:
            callees = {name: positions[x] for name, x in function.registered_callees.items()}
            definitions.append({**self._definition(function).record, "callees": callees})
        return {
            "count": entry.lasting,
            "definitions": definitions,
            "captures": list(map(self._array, self._captures[name])),
            "updated": list(entry.updated),
            **({"job": entry.job} if entry.job else {}),
        }

    def _definition(self, function: Function) -> disk.StoredFile:
        known, checksum = self._folder.definitions, hashlib.sha256(function.serialized).hexdigest()
        if checksum not in known or not known[checksum].is_untouched():
            path = disk.new_path(self._folder.path, function.name, "pb")
            known[checksum] = disk.write(path, lambda file: file.write(function.serialized))
        self.sizes[known[checksum].path.name] = len(function.serialized)
        return known[checksum]
