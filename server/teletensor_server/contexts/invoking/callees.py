"""What a name stands for in a `Call`, and its signature."""

import contextlib
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from teletensor_protocol import errors, literals
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    NotFoundError,
    StorageError,
    quote,
)
from teletensor_protocol.functions import PARAMETER_NAMES, RESULT_NAMES, Function
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.calling_pb2 import InlineArray, Signature, Signatures
from teletensor_protocol.v1.data_pb2 import FunctionDef
from teletensor_server.backends import moving
from teletensor_server.contexts.context import Context
from teletensor_server.runtime.memory import Value, peek
from teletensor_server.runtime.shared_slots import Registration

_NAMES_IN_AN_ERROR = 100


class _Names(NamedTuple):
    parameters: list[str]
    results: list[str]


# These last only as long as what they describe. A model is known by its nest's structure.
_names: weakref.WeakKeyDictionary[Function, _Names] = weakref.WeakKeyDictionary()
_models: weakref.WeakKeyDictionary[Value, tuple[Function, list[int]] | None]
_models = weakref.WeakKeyDictionary()


class Callee:
    def __init__(self, entry: Registration, kind: str) -> None:
        self.entry, self.kind = entry, kind
        self.function, self.captures = entry.function, entry.captures
        self.updated = [entry.captures[index] for index in entry.updated]
        parameters, results = _names_of(entry.function)
        count = len(parameters) - len(entry.captures)
        self.inputs = dict(
            zip(parameters[:count], entry.function.parameters.values(), strict=False)
        )
        self.results = results[: len(results) - len(self.updated)]

    def order(self, inputs: Sequence[InlineArray]) -> list[int]:
        """For each parameter, the position of its input."""
        takes = f"it takes {quote(list(self.inputs))}"
        if len(inputs) > len(self.inputs):
            raise InvalidTypeError(f"{len(inputs):,} inputs are too many: {takes}")
        in_order, positions = iter(self.inputs), {}
        for position, message in enumerate(inputs):
            name = message.name or next(in_order)
            if name not in self.inputs:
                raise InvalidTypeError(f"it has no input {quote(name)}: {takes}")
            if name in positions:
                raise InvalidTypeError(f"the input {quote(name)} is given twice")
            positions[name] = position
        for name in self.inputs:
            if name not in positions:
                raise InvalidTypeError(f"the input {quote(name)} is missing: {takes}")
        return [positions[name] for name in self.inputs]

    def signature(self, name: str) -> Signature:
        outputs = self.function.infer(list(self.function.parameters.values()))
        return Signature(
            name=name,
            kind=self.kind,
            inputs=map(_described, self.inputs, self.inputs.values()),
            results=map(_described, self.results, outputs),
            has_updates=bool(self.updated),
        )


def _described(name: str, spec: Spec) -> Signature.Array:
    return Signature.Array(
        name=name,
        dtype="" if spec.dtype is None else str(spec.dtype),
        shape=[-1 if n is None else n for n in spec.shape or ()],
        any_shape=spec.shape is None,
    )


def _names_of(function: Function) -> _Names:
    if (names := _names.get(function)) is None:
        attrs = literals.decode_attrs(FunctionDef.FromString(function.serialized).attrs)
        own = list(function.parameters)
        parameters = _overlaid(attrs.get(PARAMETER_NAMES), own)
        are_usable = all(parameters) and len(set(parameters)) == len(own)
        results = _overlaid(attrs.get(RESULT_NAMES), [""] * len(function.results))
        names = _names[function] = _Names(parameters if are_usable else own, results)
    return names


def _overlaid(note: Any, names: list[str]) -> list[str]:
    """An attribute can hold anything."""
    if not (isinstance(note, list) and all(isinstance(x, str) for x in note)):
        return names
    return [*note, *names[len(note) :]][: len(names)]


def find(context: Context, name: str) -> Callee:
    """Like all that follows, it may wait."""
    with contextlib.suppress(NotFoundError):
        if (entry := context.functions.registration(name)).lasting:
            return Callee(entry, "function")
    if model := _model(context, name):
        return model
    if context.has(name):
        raise NotFoundError(f"{quote(name)} is a named value, and neither a function nor a model")
    some = _callable_names(context)[:_NAMES_IN_AN_ERROR]
    raise NotFoundError(f"no function or model is named {quote(name)}; there are {quote(some)}")


def _model(context: Context, name: str) -> Callee | None:
    with context.frozen():
        slot, members = context.get(name) if context.has(name) else (None, None)
    if slot is None or members is None:
        return None
    if (structure := slot.read()) not in _models:
        _models[structure] = _as_function(context, name, structure)
    if (found := _models[structure]) is None:
        return None
    function, weights = found
    if not all(0 < index <= len(members) for index in weights):
        raise InvalidValueError(f"the model {quote(name)} lacks its weights")
    captures = [members[index - 1] for index in weights]
    return Callee(Registration(function, captures=captures), "model")


def _as_function(
    context: Context, name: str, structure: Value
) -> tuple[Function, list[int]] | None:
    from teletensor_server.bundled.onnx import serving  # not as the server starts

    found = serving.as_function(moving.device_of(structure).to_numpy(peek(structure)).tobytes())
    if found is None:
        return None
    definition, weights, results = found
    definition.name = name
    definition.attrs[RESULT_NAMES].CopyFrom(literals.encode(results))
    return Function(definition, context.functions.find), weights


def _callable_names(context: Context) -> list[str]:
    def is_model(name: str) -> bool:
        try:
            return _model(context, name) is not None
        except errors.TRANSLATED as error:
            return not isinstance(error, StorageError)  # a lost nest may have been anything

    models = filter(is_model, filter(context.is_nest, context.visible()))
    return sorted({*context.functions.lasting(), *models})


def signatures(context: Context) -> Signatures:
    found = Signatures()
    for name in _callable_names(context):
        try:
            found.functions.append(find(context, name).signature(name))
        except NotFoundError:
            pass  # another client has just removed it
        except errors.TRANSLATED as error:
            kind = "model" if context.is_nest(name) else "function"
            found.functions.add(name=name, kind=kind, problem=errors.to_failure(error).message)
    return found
