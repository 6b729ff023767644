"""Validates a `FunctionDef` and works out what it returns."""

import contextlib
import contextvars
import functools
import hashlib
import heapq
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import failing, literals, ops, shapes, specs, tensors
from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.dtypes import Scalar
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    quote,
    translating,
)
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import data_pb2

FORMAT_VERSION = 1
# A definition's attributes that name its first parameters and results, for the RPC `Call`.
PARAMETER_NAMES, RESULT_NAMES = "parameter_names", "result_names"
_MAX_NAME_LENGTH = 256
MAX_CALL_DEPTH = 64
_MAX_CACHED_SIGNATURES = 64
# What one check may cost: these, and so much more for each node of the functions that it meets.
_BASE_SIGNATURES = 4096
_BASE_OUTPUTS = 1 << 20
_PER_NODE = 16
_BASE_HELPER_BYTES = 256 << 20


class Ref(NamedTuple):
    """One output of a node, or a parameter."""

    name: str
    output: int

    def __str__(self) -> str:
        return f"{self.name}:{self.output}" if self.output else self.name


class Node(NamedTuple):
    name: str
    op: ops.Op
    attrs: ops.Attrs
    inputs: tuple[Ref | Scalar, ...]


def check_version(definition: data_pb2.FunctionDef) -> None:
    if definition.version == 0:
        raise InvalidValueError(
            f"the function is cut short, or was written without `version: {FORMAT_VERSION}`"
        )
    if definition.version > FORMAT_VERSION:
        raise InvalidValueError(
            f"the function has format version {definition.version}, and this teletensor reads "
            f"up to {FORMAT_VERSION}: upgrade it"
        )


def stem_of(name: str) -> str:
    """Without the digest that a private function's name ends with."""
    return name.partition("@")[0]


def check_name(name: str) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= _MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidValueError(
            f"a name is 1 to {_MAX_NAME_LENGTH} printable characters, not {quote(name)}"
        )


class _Effort:
    """Bounds one check, with those of the callees, by the size of their definitions.

    Sixty short functions, each calling the next with two new shapes, would take 2**60 steps.
    """

    def __init__(self) -> None:
        self._met: set[Function] = set()
        self._signatures, self._outputs = _BASE_SIGNATURES, _BASE_OUTPUTS
        self._bytes: int | None = None

    def spend_on_definition(self, nbytes: int) -> None:
        """A helper's bytes are kept once more for each function that it lies in."""
        self._bytes = (
            _BASE_HELPER_BYTES + 4 * nbytes if self._bytes is None else self._bytes - nbytes
        )
        if self._bytes < 0:
            raise LimitError("its helpers are too large to nest so deep")

    def spend_on_signature(self, function: "Function") -> None:
        if function not in self._met:
            self._met.add(function)
            self._signatures += _PER_NODE * len(function.nodes) + 1
            self._outputs += _PER_NODE * len(function.nodes)
        self._signatures -= 1
        if self._signatures < 0:
            raise LimitError("functions call each other with too many different shapes")

    def spend_on_node(self, outputs: Sequence[Spec]) -> None:
        self._outputs -= len(outputs) or 1
        if self._outputs < 0:
            raise LimitError("the nodes, with those of all their calls, have too many outputs")


_effort: contextvars.ContextVar[_Effort] = contextvars.ContextVar("effort")


@contextlib.contextmanager
def _checking() -> Iterator[_Effort]:
    """The effort of the outermost check. It passes through the rules of the ops that call."""
    effort = _effort.get(None) or _Effort()
    token = _effort.set(effort)
    try:
        yield effort
    finally:
        _effort.reset(token)


class Function(literals.Callee):
    """A checked definition. It keeps the callees that it was checked against."""

    def __init__(
        self,
        definition: data_pb2.FunctionDef,
        lookup: Callable[[Any], "Function"],
        *,
        is_private: bool = False,
    ) -> None:
        self._name = definition.name
        self.is_private = is_private  # no user has registered it, so it goes with its caller
        self.registered_callees: dict[str, Function] = {}  # its helpers' too
        self.serialized: bytes = definition.SerializeToString(deterministic=True)
        self._inferred: dict[tuple[Spec, ...], list[Spec]] = {}
        check_version(definition)
        check_name(self.name)
        with _checking() as effort:
            effort.spend_on_definition(len(self.serialized))
            self._read(definition, lookup)
            self.infer(list(self.parameters.values()))

    def _read(self, definition: data_pb2.FunctionDef, lookup: Callable[[Any], "Function"]) -> None:
        with translating(f"function {quote(self.name)}"):
            _check_names([*definition.parameters, *definition.nodes])
            literals.decode_attrs(definition.attrs)
            self.parameters = {p.name: tensors.decode_spec(p.spec) for p in definition.parameters}
            find = self._with_helpers(definition.helpers, lookup)
            self.nodes = _sort([_read_node(node, find) for node in definition.nodes])
            self.results = [_read_ref(text) for text in definition.results]
            callees = [callee for node in self.nodes for callee in named_in(node.attrs)]
            self.depth: int = 1 + max((callee.depth for callee in callees), default=0)
            if self.depth > MAX_CALL_DEPTH:
                raise LimitError(f"calls nest more than {MAX_CALL_DEPTH} deep")
        # Two definitions are equal only if what they call is equal too.
        parts = [self.serialized, *(callee.digest for callee in callees)]
        self.digest: bytes = hashlib.sha256(b"".join(parts)).digest()

    def _with_helpers(
        self, definitions: Sequence[data_pb2.FunctionDef], lookup: Callable[[Any], "Function"]
    ) -> Callable[[Any], "Function"]:
        def registered(name: Any) -> Function:
            callee = self.registered_callees[name] = lookup(name)
            return callee

        _check_names(definitions, forbidden="")
        helpers = {x.name: Function(x, registered, is_private=True) for x in definitions}
        return lambda name: (isinstance(name, str) and helpers.get(name)) or registered(name)

    @property
    def name(self) -> str:
        return self._name

    def with_callees(self) -> list["Function"]:
        """The registered functions that it depends on, each after its own, and last itself."""
        found: dict[Function, None] = {}

        def add(function: Function) -> None:
            if function not in found:
                for callee in function.registered_callees.values():
                    add(callee)
                found[function] = None

        add(self)
        return list(found)

    def infer(self, inputs: Sequence[Spec]) -> list[Spec]:
        key = tuple(inputs)
        results = self._inferred.get(key)
        if results is None:
            with translating(f"function {quote(self.name)}"), _checking() as effort:
                results = self._infer(key, effort)
            if len(self._inferred) >= _MAX_CACHED_SIGNATURES:
                self._inferred.clear()
            self._inferred[key] = results
        return results

    def _infer(self, inputs: Sequence[Spec], effort: _Effort) -> list[Spec]:
        effort.spend_on_signature(self)
        self._check_arguments(inputs)
        known = {Ref(name, 0): x for name, x in zip(self.parameters, inputs, strict=True)}
        for node in self.nodes:
            with translating(f"node {quote(node.name)}"):
                outputs = node.op.infer(input_specs(node, known), node.attrs)
                if any(type(x) is int for x in node.inputs):
                    operands = [known[x] if isinstance(x, Ref) else x for x in node.inputs]
                    node.op.check_scalars(operands, node.attrs)
            effort.spend_on_node(outputs)
            known.update((Ref(node.name, i), spec) for i, spec in enumerate(outputs))
        return [specs.compacted(_find(ref, known)) for ref in self.results]

    @functools.cached_property
    def errors(self) -> failing.Errors:
        """Those that its nodes can meet in their inputs' values."""
        known = {Ref(name, 0): spec for name, spec in self.parameters.items()}
        found: failing.Errors = ()
        for node in self.nodes:
            operands = [known[x] if isinstance(x, Ref) else x for x in node.inputs]
            errors = failing.errors_of(node.op, node.attrs, operands)
            found += tuple(error for error in errors if error not in found)
            outputs = node.op.infer(input_specs(node, known), node.attrs)
            known.update((Ref(node.name, index), spec) for index, spec in enumerate(outputs))
        return found

    def _check_arguments(self, inputs: Sequence[Spec]) -> None:
        if len(inputs) != len(self.parameters):
            raise InvalidValueError(f"takes {len(self.parameters)} inputs, not {len(inputs)}")
        for index, (given, wanted) in enumerate(zip(inputs, self.parameters.values(), strict=True)):
            if given.dtype is not None and wanted.dtype is not None and given.dtype != wanted.dtype:
                raise InvalidTypeError(f"input {index} must be {wanted.dtype}, not {given.dtype}")
            if not shapes.compatible(given.shape, wanted.shape):
                raise InvalidValueError(
                    f"input {index} must have shape {wanted.shape}, not {given.shape}"
                )


def named_in(attrs: ops.Attrs) -> list[Function]:
    return [value for _, value in attrs if isinstance(value, Function)]


def input_specs(node: Node, known: dict[Ref, Spec]) -> list[Spec]:
    return [
        _find(x, known) if isinstance(x, Ref) else specs.SCALAR_SPECS[type(x)] for x in node.inputs
    ]


def _find(ref: Ref, known: dict[Ref, Spec]) -> Spec:
    if ref not in known:
        raise InvalidValueError(f"dangling reference {quote(str(ref))}: nothing produces it")
    return known[ref]


def _check_names(named: Sequence[Any], forbidden: str = ":") -> None:
    seen = set()
    for name in (item.name for item in named):
        check_name(name)
        if forbidden and forbidden in name:
            raise InvalidValueError(f"the name {quote(name)} contains {forbidden!r}")
        if name in seen:
            raise InvalidValueError(f"duplicate name {quote(name)}")
        seen.add(name)


def _read_ref(text: str) -> Ref:
    name, colon, output = text.partition(":")
    if colon and not (output.isascii() and output.isdigit() and len(output) < 10):
        raise InvalidValueError(f"malformed reference {quote(text)}")
    return Ref(name, int(output or 0))


def _read_node(node: data_pb2.Node, lookup: Callable[[Any], Function]) -> Node:
    with translating(f"node {quote(node.name)}"):
        op, attrs = ops.resolve(node.op, literals.decode_attrs(node.attrs), lookup)
        inputs = tuple(
            literals.decode_scalar(x.scalar) if x.HasField("scalar") else _read_ref(x.ref)
            for x in node.inputs
        )
    return Node(node.name, op, attrs, inputs)


def _sort(nodes: Sequence[Node]) -> list[Node]:
    """Puts producers before consumers, and otherwise keeps the author's order."""
    position = {node.name: index for index, node in enumerate(nodes)}

    def producers(node: Node) -> Iterator[int]:
        return (position[x.name] for x in node.inputs if isinstance(x, Ref) and x.name in position)

    waiting = [0] * len(nodes)
    consumers: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        for producer in producers(node):
            waiting[index] += 1
            consumers[producer].append(index)
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for consumer in consumers[index]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(ordered) < len(nodes):
        stuck = [node.name for node, count in zip(nodes, waiting, strict=True) if count]
        raise InvalidValueError(f"there is a cycle among the nodes {quote(stuck)}")
    return ordered


def write_nodes(definition: data_pb2.FunctionDef, nodes: Sequence[Node]) -> None:
    """Adds the nodes, and as helpers the private functions that they name."""
    helpers: dict[bytes, str] = {}

    def name_of(callee: Function) -> str:
        if callee.is_private and callee.digest not in helpers:
            helper = definition.helpers.add()
            helper.ParseFromString(callee.serialized)
            if "@" not in helper.name:  # two functions' helpers may have met here
                helper.name = f"{helper.name[:200]}@{callee.digest.hex()[:16]}"
            helpers[callee.digest] = helper.name
        return helpers[callee.digest] if callee.is_private else callee.name

    for node in nodes:
        message = definition.nodes.add(name=node.name, op=node.op.name)
        for x in node.inputs:
            if isinstance(x, Ref):
                message.inputs.add(ref=str(x))
            else:
                message.inputs.add(scalar=literals.encode(x))
        for name, value in node.attrs:
            named = FunctionName(name_of(value)) if isinstance(value, Function) else value
            message.attrs[name].CopyFrom(literals.encode(named))
