"""What a context's attachments share: named values and registered functions."""

import threading
import weakref

from teletensor_protocol import functions
from teletensor_protocol.errors import InvalidKeyError, StorageError, quote
from teletensor_server.boxes import Box, Unloaded
from teletensor_server.function_library import FunctionLibrary
from teletensor_server.memory import Value


class Context:
    """Attachments use it from their own threads."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.functions = FunctionLibrary()
        self.is_deleted = False
        self._names: dict[str, Box | Unloaded] = {}
        self._by_value: weakref.WeakValueDictionary[int, Box] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def box_for(self, value: Value) -> Box:
        """One for each value, so that naming an array again does not have it written again."""
        with self._lock:
            return self._by_value.setdefault(id(value), Box(value))

    def set(self, name: str, kept: Box | Unloaded) -> None:
        functions.check_name(name)
        with self._lock:
            self._names[name] = kept

    def get(self, name: str) -> Box:
        kept = self._names.get(name)
        if kept is None:
            raise self._missing(name)
        if isinstance(kept, Unloaded):
            raise StorageError(f"{quote(name)} was not restored: {kept.reason}")
        return kept

    def delete(self, name: str) -> None:
        with self._lock:
            kept = self._names.pop(name, None)
        if kept is None:
            raise self._missing(name)

    def clear(self) -> None:
        """Frees the values now. A cycle of references could keep the context itself for long."""
        self.functions.clear()
        with self._lock:
            names, self._names = self._names, {}
        names.clear()

    def names(self) -> dict[str, Box | Unloaded]:
        with self._lock:
            return dict(self._names)

    def _missing(self, name: str) -> InvalidKeyError:
        if name in self.functions.lasting():
            return InvalidKeyError(f"{quote(name)} is a registered function: use ctx.execute")
        return InvalidKeyError(
            f"nothing is named {quote(name)}; there are {quote([*self.names()])}"
        )
