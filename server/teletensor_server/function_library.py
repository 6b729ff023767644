"""A context's registered functions."""

import collections
import threading
from typing import Any

from teletensor_protocol import ops
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, NotFoundError, quote
from teletensor_protocol.functions import Function
from teletensor_protocol.v1.data_pb2 import FunctionDef
from teletensor_server import programs


class FunctionLibrary:
    """Registration is counted. Attachments share a library, each from its own thread."""

    def __init__(self) -> None:
        self._functions: dict[str, Function] = {}
        self._counts: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        # Changes when a name is given up, after which it may come to mean another body.
        self.revision = 0

    def find(self, name: Any) -> Function:
        if not isinstance(name, str):
            raise InvalidTypeError(f"expected the name of a function, not {quote(name)}")
        function = self._functions.get(name)
        if function is None:
            raise NotFoundError(f"no registered function is named {quote(name)}")
        return function

    def register(self, definition: FunctionDef) -> None:
        function = Function(definition, self.find)
        parameters = list(function.parameters.values())
        if all(spec.is_known for spec in parameters):
            programs.prepare(ops.control.call, (("function", function),), parameters)
        with self._lock:
            if self._functions.setdefault(function.name, function).digest != function.digest:
                raise InvalidValueError(
                    f"a different function named {quote(function.name)} is already registered; "
                    "remove it first, or choose another name"
                )
            self._counts[function.name] += 1

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self._functions:
                raise InvalidValueError(f"no registered function is named {quote(name)}")
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name], self._functions[name]
                self.revision += 1
