"""Writes a context's checkpoint, while its clients go on."""

import contextlib
import hashlib
import threading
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
from teletensor_server.backends.spread import SpreadDevice
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints.arrays import PendingArray
from teletensor_server.storage.checkpoints.contents import SavedContext
from teletensor_server.storage.checkpoints.folder import Folder
from teletensor_server.storage.files.syncing import sync

_POLL_SECONDS = 0.1


def empty_contents(context: SavedContext) -> dict[str, Any]:
    empty: dict[str, Any] = {"names": {}, "functions": {}, "published": [], "damaged": []}
    return {"owner": context.user.name, "context": context.name, **empty}


def count_space(context: SavedContext, folder: Folder, nbytes: int) -> None:
    context.user.checkpoint_bytes += nbytes - folder.nbytes
    folder.nbytes = nbytes


def space_needed(context: SavedContext, folder: Folder) -> int:
    with contextlib.closing(_Snapshot(context, folder)) as snapshot:
        return snapshot.nbytes


def _check_space(user: User, growth: int) -> None:
    need, limit = user.checkpoint_bytes + growth, user.limits.checkpoint_limit
    if growth > 0 and need > limit:
        raise DiskFullError(
            f"your checkpoints would take {need:,} bytes, and the limit is {limit:,} "
            "(--checkpoint-limit)"
        )


async def wait_for_values(context: SavedContext) -> None:
    """Until a cluster has computed them. `save` reports those that it cannot."""
    kept = [x for x in context.names().values() if isinstance(x, SharedSlot)]
    lasting = context.functions.lasting().values()
    kept += [slot for x in lasting if isinstance(x, Registration) for slot in x.captures]
    for slot in kept:
        value = getattr(slot, "value", None)  # it is missing during an update
        if value is not None and isinstance(value.spec.device, SpreadDevice):
            with contextlib.suppress(Error):
                await value.spec.device.finish(value.array)


def save(context: SavedContext, folder: Folder, out_of_time: threading.Event) -> None:
    """If it fails, the folder is as it was. But what a cluster has lost holds up nothing else."""
    counted = folder.nbytes
    try:
        with contextlib.closing(_Snapshot(context, folder)) as snapshot:
            snapshot.wait_for_updates(out_of_time)
            nbytes = snapshot.nbytes
            _check_space(context.user, nbytes - counted)
            count_space(context, folder, max(nbytes, counted))  # the user's others may be saving
            contents = snapshot.write()
        if contents != folder.contents or not (folder.manifest and folder.manifest.is_untouched()):
            folder.manifest = disk.write_manifest(folder.path, contents)
            folder.contents = contents
    except BaseException:
        count_space(context, folder, counted)
        folder.sweep()
        raise
    count_space(context, folder, nbytes)
    sync(folder.path)  # only then can the last checkpoint's files go
    folder.sweep()
    if snapshot.left_out:
        raise snapshot.left_out


class _Snapshot:
    """The context as it is when this joins the server's list, which every update looks at."""

    def __init__(self, context: SavedContext, folder: Folder) -> None:
        self._context, self._folder = context, folder
        self._account = context.user.account
        self._by_slot: weakref.WeakKeyDictionary[SharedSlot, PendingArray] = (
            weakref.WeakKeyDictionary()
        )
        self._arrays: dict[PendingArray, str] = {}  # each with a name, for people
        self.left_out: Error | None = None
        self._records: dict[PendingArray, dict[str, Any]] = {}
        with context.frozen():
            self._published = context.published()
            self._names = {
                name: x if isinstance(x, Unloaded) else self._pending(x, name)
                for name, x in context.names().items()
            }
            # No slot is kept here, or its value would outlast its name.
            self._functions = context.functions.lasting()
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

    def free_memory(self) -> None:
        for array in self._arrays:
            array.free_memory()

    # ---- For the checkpoint's thread

    @property
    def nbytes(self) -> int:
        registrations = [x for x in self._functions.values() if isinstance(x, Registration)]
        definitions = {f.serialized for x in registrations for f in x.function.with_callees()}
        return sum(map(len, definitions)) + sum(x.nbytes for x in self._arrays)

    def wait_for_updates(self, out_of_time: threading.Event) -> None:
        while self._busy:
            self._check_wanted()
            self._busy = [x for x in self._busy if not x.try_to_read(_POLL_SECONDS)]
            if out_of_time.is_set():
                return

    def _check_wanted(self) -> None:
        if self._context.is_deleted:
            raise NotFoundError("the context was deleted")

    def write(self) -> dict[str, Any]:
        contents = empty_contents(self._context)
        names, functions = contents["names"], contents["functions"]
        if self._busy:
            # Mixing new values with the busy variable's old one would give a state that never was.
            names |= self._folder.contents.get("names", {})
            functions |= self._folder.contents.get("functions", {})
            self.left_out = StateError(
                f"{quote(self._arrays[self._busy[0]])} is still being updated, so the last "
                "checkpoint stays, and only new names were added to it (--drain-time)"
            )
        for name, x in self._names.items():
            if name in names or x in self._busy:
                continue
            if record := x.record if isinstance(x, Unloaded) else self._named_array(x, name):
                names[name] = record
        for name, entry in self._functions.items():
            if name in functions or any(x in self._busy for x in self._captures.get(name, ())):
                continue
            functions[name] = (
                entry.record if isinstance(entry, Unloaded) else self._registration(entry, name)
            )
        contents["published"] = [name for name in self._published if name in names]
        folder = self._folder
        contents["damaged"] = sorted(x for x in folder.spared if (folder.path / x).exists())
        return contents

    def _named_array(self, array: PendingArray, name: str) -> dict[str, Any] | None:
        """As when a failed value is named, what was there stays."""
        try:
            return self._array(array)
        except Error as error:
            if not array.is_unavailable:
                raise
            self.left_out = translate(error, f"all was saved but {quote(name)}")
        earlier: dict[str, Any] | None = self._folder.contents.get("names", {}).get(name)
        return earlier

    def _array(self, array: PendingArray) -> dict[str, Any]:
        if array not in self._records:
            self._check_wanted()
            record = self._records[array] = array.store().record
            if array.cluster:
                record["device"] = array.cluster.name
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
        }

    def _definition(self, function: Function) -> disk.StoredFile:
        known, checksum = self._folder.definitions, hashlib.sha256(function.serialized).hexdigest()
        if checksum not in known or not known[checksum].is_untouched():
            path = disk.new_path(self._folder.path, function.name, "pb")
            known[checksum] = disk.write(path, lambda file: file.write(function.serialized))
        return known[checksum]
