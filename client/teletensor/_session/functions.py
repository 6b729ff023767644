"""What the client knows of its context's registered functions."""

import collections
import os
import threading
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from teletensor._core import dispatch
from teletensor._core.values import Value
from teletensor._remote.attachment import Attachment
from teletensor._session.names import Names
from teletensor._tracing.definition import FunctionDef, Provenance, TensorSpec
from teletensor._tracing.program import Program
from teletensor_protocol import MAX_CAPTURES, functions, ops, specs, tensors
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, NotFoundError, quote
from teletensor_protocol.functions import Function
from teletensor_protocol.v1 import data_pb2
from teletensor_protocol.v1 import service_pb2 as pb


def _renamed(fdef: FunctionDef, name: str) -> FunctionDef:
    functions.check_name(name)
    message = data_pb2.FunctionDef()
    message.CopyFrom(fdef._message)
    message.name = name
    return FunctionDef(message, fdef._provenance)


def _still_has(
    registered: "RegisteredFunctions | None", name: str, function: Program | None
) -> bool:
    """Another client's function can change at any time."""
    return registered is not None and registered.own.get(name, False) is function


class RegisteredFunctions:
    def __init__(self, attachment: Attachment, names: Names, *, is_shared: bool) -> None:
        self._names = names
        self._attachment = attachment
        self._is_shared = is_shared
        self.own: dict[str, Program] = {}  # those that this client has registered
        self._counts: collections.Counter[str] = collections.Counter()
        self._lock = threading.RLock()

    def find(self, function: Any) -> Program:
        name = function.name if isinstance(function, FunctionDef | Function) else function
        if not isinstance(name, str):
            raise InvalidTypeError(f"expected a function's name or FunctionDef, not {quote(name)}")
        registered = self.own.get(name)
        if (trace := dispatch.active_trace.get()) is not None:
            known = weakref.ref(self)  # a trace must not keep its context alive
            trace.checks.append(lambda: _still_has(known(), name, registered))
        if registered:
            return registered
        if not self._is_shared:
            raise NotFoundError(f"no registered function is named {quote(name)}")
        # Another client's function can change at any time, so it is not kept.
        return self._fetch(name)

    def _fetch(self, name: str) -> Program:
        attachment = self._attachment
        request = pb.NameRequest(name=name, output=attachment.reserve_ids(MAX_CAPTURES))
        bound = attachment.request(bind_function=request).bound
        values = [Value(attachment, kept.id, specs.UNKNOWN) for kept in bound.captures]
        captures = list(map(self._names.handle_on, values, bound.captures))
        updated = [captures[index] for index in bound.updated]
        callees: dict[str, Program] = {}
        for message in bound.callees:
            callees[message.name] = Program(FunctionDef(message), callees.__getitem__)
        fdef = FunctionDef(bound.function, Provenance(captures, updated, {}, {}))
        return Program(fdef, callees.__getitem__)

    def register(self, fdef: FunctionDef, name: str | None) -> None:
        if not isinstance(fdef, FunctionDef):
            raise InvalidTypeError(
                f"expected a FunctionDef, not {type(fdef).__name__}: make one with "
                "tt.function(f).trace(*specs) or a FunctionBuilder"
            )
        self._attachment.check_usable()
        fdef = _renamed(fdef, fdef.name if name is None else name)
        with self._lock:
            function = Program(fdef, self.find)
            known = self.own.get(fdef.name, function)
            if [x._cell for x in known.captures] != [x._cell for x in function.captures]:
                raise InvalidValueError(
                    f"a different function named {quote(fdef.name)} is already registered: "
                    "it captures other handles"
                )
            request = pb.RegisterFunctionRequest(function=fdef._message)
            shared = function.captures if self._is_shared else ()
            updated = {x._cell for x in function.updated}
            kept = [self._names.to_keep(x, is_updated=x._cell in updated) for x in shared]
            request.captures.extend(value.id for value in kept)
            if shared:
                cells = [x._cell for x in shared]
                request.updated.extend(cells.index(x._cell) for x in function.updated)
            self._attachment.request(register_function=request)
            self.own[fdef.name] = function
            self._counts[fdef.name] += 1
        if fdef.name in ops.CATALOGUE:
            warnings.warn(
                f"the op {fdef.name!r} hides the function of that name: give it another name, "
                f"or run it with execute('call', ..., function={fdef.name!r})",
                stacklevel=3,
            )

    def stablehlo(self, function: Any, given: Sequence[Any]) -> str:
        if hasattr(function, "trace"):
            function, given = function.trace(*given), ()
        if not isinstance(function, FunctionDef):
            return self._lower(self.find(function), given)
        program = Program(_renamed(function, f"lowered@{os.urandom(8).hex()}"), self.find)
        request = pb.RegisterFunctionRequest(ends_with_attachment=True)
        request.function.ParseFromString(program.serialized)
        self._attachment.request(register_function=request)
        try:
            return self._lower(program, given)
        finally:
            removal = pb.FunctionRequest(name=program.name)
            self._attachment.post(lasting=True, remove_function=removal)

    def _lower(self, function: Function, given: Sequence[Any]) -> str:
        if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in given):
            raise InvalidTypeError("give a TensorSpec or an array for each parameter")
        inputs = [TensorSpec(x.shape, x.dtype) for x in given]
        known = [specs.dense(x.shape, x.dtype) for x in inputs]
        known += list(function.parameters.values())[len(known) :]
        request = pb.LowerRequest(name=function.name, inputs=map(tensors.encode_spec, known))
        return self._attachment.request(lower=request).lowered.stablehlo

    def remove(self, name: str) -> None:
        functions.check_name(name)
        self._attachment.check_usable()
        request = pb.FunctionRequest(name=name)
        with self._lock:
            if name not in self.own:
                self._attachment.request(remove_function=request)  # the server says if it knows it
                return
            self._attachment.post(lasting=True, remove_function=request)
            self._counts[name] -= 1
            if not self._counts[name]:
                del self._counts[name], self.own[name]
