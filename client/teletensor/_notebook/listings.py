"""A function's display: its signature, and its ops as lines of Python."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from teletensor._notebook import cards
from teletensor_protocol import literals, tensors
from teletensor_protocol.errors import Error, quote
from teletensor_protocol.functions import stem_of
from teletensor_protocol.v1 import data_pb2

_MAX_LINES = 60
_MAX_TRACES = 3
_MAX_WIDTH = 120


def of_definition(definition: data_pb2.FunctionDef) -> cards.Card:
    facts = [cards.count(len(definition.nodes), "op")]
    return cards.Card(f"FunctionDef {definition.name!r}", facts, parts=[_listing(definition)])


def of_traced(name: str, body: Callable[..., Any], traces: Sequence[bytes]) -> cards.Card:
    """It shows what calls have traced, since tracing would run the user's code."""
    try:
        signature = str(inspect.signature(body))
    except ValueError:  # some builtins have none
        signature = "(...)"
    shown = cards.Card(f"function {name}{signature}", [cards.count(len(traces), "trace")])
    shown.parts += [_listing(data_pb2.FunctionDef.FromString(x)) for x in traces[-_MAX_TRACES:]]
    if not traces:
        shown.parts.append(cards.Note("Its ops show once it has been called, or on .trace(...)."))
    return shown


def _listing(definition: data_pb2.FunctionDef) -> cards.Part:
    lines = _lines(definition)
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1 : -1] = [f"    ... {len(lines) - _MAX_LINES:,} more lines"]
    return cards.Listing(lines)


def _lines(definition: data_pb2.FunctionDef) -> list[str]:
    parameters = [f"{x.name}: {_spec(x.spec)}" for x in definition.parameters]
    head = [f"def {stem_of(definition.name)}({', '.join(parameters)}):"]
    if len(head[0]) > _MAX_WIDTH:
        head = [f"def {stem_of(definition.name)}(", *(f"    {x}," for x in parameters), "):"]
    body = [line for helper in definition.helpers for line in _lines(helper)]
    body += [*map(_call, definition.nodes), f"return {', '.join(definition.results)}"]
    return [
        *head,
        *(f"    {x}" if len(x) <= _MAX_WIDTH else f"    {x[:_MAX_WIDTH]}..." for x in body),
    ]


def _spec(message: data_pb2.TensorSpec) -> str:
    try:
        return tensors.decode_spec(message).describe()
    except Error:  # a definition is only checked when it is registered
        return "?"


def _call(node: data_pb2.Node) -> str:
    inputs = [x.ref or _literal(x.scalar) for x in node.inputs]
    attrs = [f"{name}={_literal(node.attrs[name])}" for name in sorted(node.attrs)]
    return f"{node.name} = {stem_of(node.op)}({', '.join(inputs + attrs)})"


def _literal(literal: data_pb2.Literal) -> str:
    if literal.HasField("tensor_value"):
        return f"<{literal.tensor_value.dtype}{literal.tensor_value.shape}>"
    if literal.HasField("function_value") or literal.HasField("dtype_value"):
        return stem_of(literal.function_value) or literal.dtype_value
    try:
        return quote(literals.decode(literal))
    except Error:
        return "?"
