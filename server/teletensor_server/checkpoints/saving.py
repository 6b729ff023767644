"""Writes a context's checkpoint, while its clients go on."""

import contextlib
import hashlib
from typing import Any

import numpy as np

from teletensor_protocol.errors import DiskFullError, Error, StateError, quote, translate
from teletensor_protocol.functions import Function
from teletensor_server.access.users import User
from teletensor_server.backends import moving
from teletensor_server.backends.spread import Slab, SpreadDevice, Streamed
from teletensor_server.checkpoints import disk
from teletensor_server.checkpoints.folder import Folder
from teletensor_server.contexts import boxes
from teletensor_server.contexts.boxes import Box, Unloaded
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.function_library import Registration
from teletensor_server.executor.jobs import Job
from teletensor_server.executor.memory import Account, Budget, Value
from teletensor_server.files.syncing import sync
from teletensor_server.formats import npy


def empty_contents(context: Context) -> dict[str, Any]:
    empty: dict[str, Any] = {"names": {}, "functions": {}, "published": [], "damaged": []}
    return {"owner": context.user.name, "context": context.name, **empty}


def count_space(context: Context, folder: Folder, nbytes: int) -> None:
    context.user.checkpoint_bytes += nbytes - folder.nbytes
    folder.nbytes = nbytes


def space_needed(context: Context, folder: Folder) -> int:
    return _Snapshot(context, folder).nbytes


def _check_space(user: User, growth: int) -> None:
    need, limit = user.checkpoint_bytes + growth, user.limits.checkpoint_limit
    if growth > 0 and need > limit:
        raise DiskFullError(
            f"your checkpoints would take {need:,} bytes, and the limit is {limit:,} "
            "(--checkpoint-limit)"
        )


async def wait_for_values(context: Context) -> None:
    """Until a cluster has computed them. `save` reports those that it cannot."""
    kept = [x for x in context.names().values() if isinstance(x, Box)]
    lasting = context.functions.lasting().values()
    kept += [box for x in lasting if isinstance(x, Registration) for box in x.captures]
    for box in kept:
        value = getattr(box, "value", None)  # it is missing during an update
        if value is not None and isinstance(value.spec.device, SpreadDevice):
            with contextlib.suppress(Error):
                await value.spec.device.finish(value.array)


def save(context: Context, folder: Folder) -> None:
    """If it fails, the folder is as it was. But what a cluster has lost holds up nothing else."""
    try:
        snapshot = _Snapshot(context, folder)
        _check_space(context.user, snapshot.nbytes - folder.nbytes)
        contents = snapshot.write()
        if contents != folder.contents or not (folder.manifest and folder.manifest.is_untouched()):
            folder.manifest = disk.write_manifest(folder.path, contents)
            folder.contents = contents
    except BaseException:
        folder.sweep()
        raise
    count_space(context, folder, snapshot.nbytes)
    sync(folder.path)  # only then can the last checkpoint's files go
    folder.sweep()
    if snapshot.left_out:
        raise snapshot.left_out


class _Snapshot:
    """It holds the values of one moment, so an update that comes later writes into a copy."""

    def __init__(self, context: Context, folder: Folder) -> None:
        self._context, self._folder = context, folder
        published = context.published()
        self._names, self._functions = context.names(), context.functions.lasting()
        self._published = [name for name in published if name in self._names]
        registrations = [x for x in self._functions.values() if isinstance(x, Registration)]
        kept = [x for x in self._names.values() if isinstance(x, Box)]
        kept += [box for x in registrations for box in x.captures]
        with boxes.accessing(kept):
            self._values = {box: (box.version, box.value) for box in kept}
        self.left_out: Error | None = None
        self._records: dict[Box, dict[str, Any]] = {}
        definitions = {f.serialized for x in registrations for f in x.function.with_callees()}
        self.nbytes = sum(map(len, definitions))
        self.nbytes += sum(value.spec.nbytes for _, value in self._values.values())

    def write(self) -> dict[str, Any]:
        contents = empty_contents(self._context)
        for name, x in self._names.items():
            if record := x.record if isinstance(x, Unloaded) else self._named_array(x, name):
                contents["names"][name] = record
        contents["published"] = [name for name in self._published if name in contents["names"]]
        for name, entry in self._functions.items():
            record = entry.record if isinstance(entry, Unloaded) else self._registration(entry)
            contents["functions"][name] = record
        folder = self._folder
        contents["damaged"] = sorted(x for x in folder.spared if (folder.path / x).exists())
        return contents

    def _named_array(self, box: Box, name: str) -> dict[str, Any] | None:
        """As when a failed value is named, what was there stays."""
        held = self._values.get(box)
        try:
            return self._array(box, name)
        except Error as error:
            if not (held and isinstance(held[1].spec.device, SpreadDevice)):
                raise
            self._values[box] = held  # it may have another name
            self.left_out = translate(error, f"all was saved but {quote(name)}")
        earlier: dict[str, Any] | None = self._folder.contents.get("names", {}).get(name)
        return earlier

    def _array(self, box: Box, name: str) -> dict[str, Any]:
        if box not in self._records:
            version, value = self._values.pop(box)
            if not (box.saved and box.saved[0] == version and box.saved[1].is_untouched()):
                path = disk.new_path(self._folder.path, name, "npy")
                stored = disk.write(path, lambda file: _write_array(file, value))
                box.saved = version, stored
            record = self._records[box] = box.saved[1].record
            if isinstance(value.spec.device, SpreadDevice):
                record["device"] = value.spec.device.name
            if (info := box.variable) is not None:
                record["variable"] = {"key": info.key.hex(), "trainable": info.trainable}
        return self._records[box]

    def _registration(self, entry: Registration) -> dict[str, Any]:
        """A function keeps its callees even if they are removed, so they are listed before it."""
        positions = {function: i for i, function in enumerate(entry.function.with_callees())}
        definitions = []
        for function in positions:
            callees = {name: positions[x] for name, x in function.registered_callees.items()}
            definitions.append({**self._definition(function).record, "callees": callees})
        return {
            "count": entry.lasting,
            "definitions": definitions,
            "captures": [self._array(box, entry.function.name) for box in entry.captures],
            "updated": list(entry.updated),
        }

    def _definition(self, function: Function) -> disk.StoredFile:
        known, checksum = self._folder.definitions, hashlib.sha256(function.serialized).hexdigest()
        if checksum not in known or not known[checksum].is_untouched():
            path = disk.new_path(self._folder.path, function.name, "pb")
            known[checksum] = disk.write(path, lambda file: file.write(function.serialized))
        return known[checksum]


def _write_array(file: Any, value: Value) -> None:
    device = value.spec.device
    if isinstance(device, SpreadDevice) and not device.is_finished(value.array):
        raise StateError("it is still being computed")  # one thread writes for all users
    # Not counted, or a user whose memory is full could not be saved.
    account = Account(Budget(), Budget())
    if Streamed.suits(value):
        streamed: Any = Streamed(value, Slab(account))
        npy.write_array(file, streamed, Job(account, cancelled=False))
    else:
        copy = moving.on_host(value, account)
        np.lib.format.write_array(file, copy.array, allow_pickle=False)
