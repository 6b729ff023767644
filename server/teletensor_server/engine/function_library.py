"""A context's registered functions."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from teletensor_protocol import ops
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    NotFoundError,
    StorageError,
    quote,
    translate,
)
from teletensor_protocol.functions import Function
from teletensor_protocol.v1.data_pb2 import FunctionDef
from teletensor_server.backends.backend import Backend
from teletensor_server.engine import programs
from teletensor_server.runtime.shared_slots import Registration, SharedSlot, Unloaded
from teletensor_server.runtime.users import User

_MAX_REFUSALS = 64
_SHORT_NODES = 100


class FunctionLibrary:
    """Registration is counted. Attachments share a library, each from its own thread."""

    def __init__(self, user: User, backend: Backend) -> None:
        self._user = user
        self._backend = backend
        self._entries: dict[str, Registration | Unloaded] = {}
        self._refusals: dict[str, Error] = {}
        self._lock = threading.Lock()
        # Changes when a name is given up, after which it may come to mean another body.
        self.revision = 0

    def registration(self, name: Any) -> Registration:
        if not isinstance(name, str):
            raise InvalidTypeError(f"expected the name of a function, not {quote(name)}")
        entry = self._entries.get(name)
        if entry is None and name in self._refusals:
            raise translate(self._refusals[name], f"the function {quote(name)} was not registered")
        if entry is None:
            raise NotFoundError(f"no registered function is named {quote(name)}")
        if isinstance(entry, Unloaded):
            raise StorageError(f"the function {quote(name)} was not restored: {entry.reason}")
        return entry

    def find(self, name: Any) -> Function:
        return self.registration(name).function

    def register(
        self,
        definition: FunctionDef,
        captures: Sequence[SharedSlot] = (),
        updated: Sequence[int] = (),
        *,
        is_temporary: bool = False,
    ) -> None:
        """The latest captures that were given are the ones kept."""
        is_known = isinstance(self._entries.get(definition.name), Registration)
        function = self.check(definition, is_known=is_known)
        if len(captures) > len(function.parameters) or len(updated) > len(function.results):
            raise InvalidValueError(f"the captures do not fit the function {quote(function.name)}")
        with self._lock:
            entry = self._entries.get(function.name)
            entry = entry if isinstance(entry, Registration) else Registration(function)
            if entry.function.digest != function.digest:
                raise InvalidValueError(
                    f"a different function named {quote(function.name)} is already registered; "
                    "remove it first, or choose another name"
                )
            if captures:
                entry = entry._replace(captures=captures, updated=updated)
            self._entries[function.name] = _counted(entry, 1, is_temporary)
            self._refusals.pop(function.name, None)

    def check(self, definition: FunctionDef, *, is_known: bool = False) -> Function:
        nodes = _count_nodes(definition)
        with self._user.checking_function if nodes > _SHORT_NODES else contextlib.nullcontext():
            return self._checked(definition, nodes, is_known)

    def _checked(self, definition: FunctionDef, nodes: int, is_known: bool) -> Function:
        user, reservation = self._user, None
        if is_known:  # nothing new is kept
            user.limits.check("max_function_nodes", nodes, "nodes in functions")
        else:
            user.check_function(nodes)
            reservation = user.reserve_definition(definition.ByteSize())
        function = Function(definition, self.find)
        user.count_function(function, nodes, reservation)
        user.limits.check("max_call_depth", function.depth, "levels of calls")
        parameters = list(function.parameters.values())
        if all(spec.is_known for spec in parameters):
            device = self._backend.first
            placed = list(map(device.placed, parameters))
            programs.prepare(ops.control.call, (("function", function),), placed, device)
        return function

    def note_refusal(self, name: str, error: Exception) -> None:
        """Nobody waits for a traced function's registration, so its calls report the cause."""
        with self._lock:
            self._refusals[name] = translate(error)
            if len(self._refusals) > _MAX_REFUSALS:
                del self._refusals[next(iter(self._refusals))]

    def remove(self, name: str, *, is_temporary: bool = False) -> None:
        with self._lock:
            entry = self._entries.get(name)
            if entry is None:
                raise InvalidValueError(f"no registered function is named {quote(name)}")
            if isinstance(entry, Registration) and entry.lasting + entry.temporary > 1:
                is_temporary = bool(entry.temporary) and (is_temporary or not entry.lasting)
                self._entries[name] = _counted(entry, -1, is_temporary)
            else:
                del self._entries[name]
                self.revision += 1

    def clear(self) -> None:
        with self._lock:
            self._entries = {}
            self.revision += 1

    def lasting(self) -> dict[str, Registration | Unloaded]:
        """What a checkpoint holds."""
        with self._lock:
            entries = dict(self._entries)
        return {name: x for name, x in entries.items() if isinstance(x, Unloaded) or x.lasting}

    def restore(self, name: str, entry: Registration | Unloaded) -> None:
        with self._lock:
            self._entries[name] = entry


def _count_nodes(definition: FunctionDef) -> int:
    """Parameters and helpers take memory as nodes do."""
    helpers = sum(1 + _count_nodes(helper) for helper in definition.helpers)
    return len(definition.nodes) + len(definition.parameters) + helpers


def _counted(entry: Registration, change: int, is_temporary: bool) -> Registration:
    if is_temporary:
        return entry._replace(temporary=entry.temporary + change)
    return entry._replace(lasting=entry.lasting + change)
