"""Reads a context back. Whatever cannot be read is reported, and the rest loads."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import StateError
from teletensor_protocol.functions import Function
from teletensor_protocol.v1.data_pb2 import FunctionDef
from teletensor_protocol.v1.service_pb2 import VariableInfo
from teletensor_server.backends import moving
from teletensor_server.backends.out_of_core.device import OutOfCoreDevice
from teletensor_server.backends.sources.source import Source
from teletensor_server.runtime import jobs
from teletensor_server.runtime.memory import Account, Value
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.storage.checkpoints import disk
from teletensor_server.storage.checkpoints import folder as folders
from teletensor_server.storage.checkpoints.contents import ContextT, SavedContext
from teletensor_server.storage.checkpoints.disk import DamageError
from teletensor_server.storage.checkpoints.folder import Folder

T = TypeVar("T")

_log = logging.getLogger(__name__)


def restore(folder: Folder, new_context: Callable[[str], ContextT]) -> ContextT:
    """Raises a DamageError only for the manifest and its index."""
    manifest = folder.path / disk.MANIFEST
    try:
        folder.read()
        contents = folder.rest
        owner, name = contents["owner"], contents["context"]
        if folders.name_for(owner, name) != folder.path.name:
            raise DamageError(manifest, f"belongs in {folders.name_for(owner, name)!r}")
        context = new_context(name)
        reader = _Reader(folder, context.new_account(), context)
        for name, record in folder.names.items():
            context.restore_name(name, reader.attempt(reader.array, name, record))
        for name, record in contents["functions"].items():
            context.restore_registration(name, reader.attempt(reader.registration, name, record))
        for name in contents["published"]:
            context.publish(name)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DamageError(manifest, disk.NOT_A_MANIFEST) from None
    folder.sweep()
    context.take_changes()
    folder.is_in_step = True
    return context


class _Reader:
    def __init__(self, folder: Folder, account: Account, context: SavedContext) -> None:
        self._folder, self._account, self._context = folder, account, context
        self._slots: dict[str, SharedSlot] = {}  # by a variable's key, or else by file

    def attempt(self, read: Callable[[Any], T], name: str, record: Any) -> T | Unloaded:
        try:
            return read(record)
        except DamageError as damage:
            _log.error("%r was not restored: %s", name, damage, extra=self._context.log_fields)
            if not isinstance(damage.__cause__, MemoryError | StateError):  # no fault of the file
                self._folder.spared.add(damage.path.name)
            return Unloaded(str(damage), record)

    def array(self, record: dict[str, Any]) -> SharedSlot:
        identity = record["variable"]["key"] if "variable" in record else record["file"]
        if identity not in self._slots:
            stored = disk.check(self._folder.path, record)
            try:
                value = self._value(stored, record.get("device"))
            except Exception as error:
                raise DamageError(stored.path, f"cannot be loaded: {error}") from error
            if info := record.get("variable"):
                key = bytes.fromhex(info["key"])
                slot = SharedSlot(value, VariableInfo(key=key, trainable=info["trainable"]))
            else:
                slot = self._context.slot_for(value)
            slot.saved = slot.version, stored
            self._folder.sizes[stored.path.name] = value.spec.nbytes
            self._slots[identity] = slot
        return self._slots[identity]

    def _value(self, stored: disk.StoredFile, device_name: str | None) -> Value:
        """A cluster's array goes back there a chunk at a time, if the server still has one."""
        backend = self._context.backend
        is_spread = device_name in backend.names
        overflow = backend.first.overflow
        if not is_spread and overflow.is_automatic and stored.stamp[0] > overflow.memory_limit:
            return self._out_of_core(stored, overflow)
        if not is_spread:
            Value(self._account, specs.UNKNOWN, max(stored.stamp[0] - 4096, 0))  # would it fit?
        array = np.load(stored.path, "r" if is_spread else None, allow_pickle=False)
        spec = specs.spec_of(array, dtypes.canonical(array.dtype))
        value = Value(self._account, spec, 0 if is_spread else spec.nbytes)
        value.array = array.astype(spec.dtype, copy=False)
        return moving.to_device(value, backend.find((is_spread and device_name) or ""))

    def _out_of_core(self, stored: disk.StoredFile, device: OutOfCoreDevice) -> Value:
        from teletensor_server.storage.formats import parts, watching  # they would slow start-up

        array = np.load(stored.path, "r", allow_pickle=False)
        value = Value(self._account, specs.spec_of(array, dtypes.canonical(array.dtype)), 0)
        if device.scheduler is device.local:
            file = watching.Held(str(stored.path), stored.path.name)
            source: Source = parts.HeldNpy(file, jobs.unlimited())
        else:
            source = device.scheduler.adopt(array)
        moving.replace_array(value, device.load(source), device)
        return value

    def registration(self, record: dict[str, Any]) -> Registration:
        built: list[Function] = []
        for definition in record["definitions"]:
            stored = disk.check(self._folder.path, definition)
            callees = {name: built[index] for name, index in definition["callees"].items()}
            try:
                message = FunctionDef.FromString(stored.path.read_bytes())
                built.append(Function(message, callees.__getitem__))
                self._context.user.count_function(built[-1], len(built[-1].nodes), None)
            except Exception as error:
                raise DamageError(stored.path, f"cannot be loaded: {error}") from error
            self._folder.definitions[stored.sha256] = stored
            self._folder.sizes[stored.path.name] = stored.stamp[0]
        captures = list(map(self.array, record["captures"]))
        count, updated = int(record["count"]), record["updated"]
        return Registration(built[-1], count, 0, captures, updated, record.get("job"))
