"""Checks a file's functions, and makes bodies of them. Nothing runs here."""

import dataclasses
import graphlib
import heapq
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from teletensor._tensorflow import attributes, overrides
from teletensor._tensorflow.attributes import Count, TypeNames
from teletensor._tensorflow.body import Body, Step
from teletensor._tensorflow.data_types import ARRAY, TypeName, type_name
from teletensor._tensorflow.decoding import Decoder, FunctionRef, enum_name
from teletensor._tensorflow.ops import OPS, BoundOp
from teletensor._tensorflow.overrides import Run
from teletensor._tensorflow.parsing import Contents
from teletensor._tensorflow.signatures import Arg, check_types
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.v1 import tensorflow_pb2 as pb

_MAX_CALL_DEPTH = 40
_MAX_INLINED_NODES = 2_000_000
_REFERENCE = re.compile(r"([^:]+)(?::([^:\d-][^:]*))?(?::(\d{1,9}))?", re.ASCII)
# What some versions of TensorFlow call the ordinary gradient of a call.
_OWN_GRADIENT = re.compile(r"(Stateful)?PartitionedCall(Unused|-\d+)?")


class FunctionLibrary:
    def __init__(self, contents: Contents, *, ignores_gradients: bool = False) -> None:
        self.functions, self._function_gradients, self.node_gradients = contents
        self.ignores_gradients = ignores_gradients
        self.decoder = Decoder()
        self._bodies: dict[tuple[str, str], Body] = {}
        self._callers: list[str] = []

    def find(self, function: Any) -> Body:
        """The body of the function that a `FunctionRef` names, with those attributes."""
        if not isinstance(function, FunctionRef):
            raise InvalidTypeError(f"expected a function, not {quote(function)}")
        name = function.name
        if name not in self.functions:
            raise NotFoundError(
                f"the file has no function {quote(name)}: it is truncated, or is one FunctionDef "
                "where the whole FunctionDefLibrary is needed"
            )
        if name in self._callers:
            cycle = " -> ".join([*self._callers[self._callers.index(name) :], name])
            raise InvalidValueError(f"recursion is not supported: the calls {cycle} form a cycle")
        _check_depth(len(self._callers) + 1)
        with translating(f"function {quote(name)}"):
            attrs = self._bind(self.functions[name].signature, function.attrs)
            key = name, _fingerprint(attrs)
            if key not in self._bodies:
                self._callers.append(name)
                try:
                    body = _Builder(self, self.functions[name], attrs).build()
                    self._bodies[key] = self._with_own_gradient(body, attrs)
                finally:
                    self._callers.pop()
        return self._bodies[key]

    def _with_own_gradient(self, body: Body, attrs: Mapping[str, Any]) -> Body:
        if self.ignores_gradients or body.name not in self._function_gradients:
            return body
        name, count = self._function_gradients[body.name], len(body.input_types)
        try:
            takes = [*body.input_types, *body.output_types]
            gradient = self.gradient_function(name, attrs, takes)
            if len(gradient.output_types) != count:
                raise InvalidValueError(f"it does not have {count} results")
            run = overrides.applying(body, lambda xs, gs: dict(enumerate(gradient(*xs, *gs))))
        except Error as error:
            problem = f"the gradient function of {quote(body.name)} cannot be used: {error}"
            run = overrides.refusing(body, problem)
        results = range(count, count + len(body.results))
        step = Step(f"function {quote(body.name)}", run, range(count), results, body.is_stateful)
        return dataclasses.replace(
            body, steps=[step], results=results, slot_count=results.stop, unchanged=frozenset()
        )

    def gradient_function(self, name: str, attrs: Mapping[str, Any], takes: Sequence[str]) -> Body:
        gradient = self.find(FunctionRef(name, attrs))
        if len(gradient.input_types) > len(takes):
            raise UnsupportedError("it captures tensors, and the file does not say which")
        check_types("input", takes, gradient.input_types)
        if not set(takes) <= set(ARRAY):
            raise UnsupportedError("it takes something other than arrays")
        return gradient

    def _bind(self, signature: pb.OpDef, given: Mapping[str, Any]) -> dict[str, Any]:
        """Values for the attributes that the function declares. Others are ignored."""
        attrs = {}
        for attr in signature.attr:
            if attr.name in given:
                attrs[attr.name] = given[attr.name]
            elif attr.HasField("default_value"):
                attrs[attr.name] = self.decoder.value(attr.default_value, {})
            else:
                raise NotFoundError(f"the attribute {quote(attr.name)} is not set")
        return attrs


def _fingerprint(value: Any) -> str:
    """Equal only for equal attributes. Tensors count by identity: their text is abridged."""
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_fingerprint, value))}]"
    return f"@{id(value)}" if hasattr(value, "__array__") else repr(value)


def _check_depth(depth: int) -> None:
    if depth > _MAX_CALL_DEPTH:
        raise LimitError(f"calls nest more than {_MAX_CALL_DEPTH} deep")


class _Node(NamedTuple):
    name: str
    op: str
    data: list[str]
    after: list[int]  # the positions of the nodes that it reads or waits for


class _Builder:
    def __init__(
        self, library: FunctionLibrary, function: pb.FunctionDef, attrs: Mapping[str, Any]
    ):
        self._library = library
        self._function = function
        self._attrs = attrs
        self._types: list[str] = []  # by slot
        self._slots: dict[tuple[str, str | None], range] = {}  # by a node's name and an output's
        self._origins: dict[int, int] = {}  # for a slot that only passes another on
        self._callees: list[Any] = []

    def build(self) -> Body:
        function, signature = self._function, self._function.signature
        input_names = []
        for arg in signature.input_arg:
            types = self._types_of(arg)
            self._slots[arg.name, None] = self._allocate(types)
            input_names += [arg.name] * len(types)
        input_types = list(self._types)
        positions = _positions(function)
        nodes = [self._read_node(node, positions) for node in function.node_def]
        steps = {i: self._step(nodes[i], function.node_def[i]) for i in _sorted(nodes)}
        outputs = [(arg.name, self._types_of(arg)) for arg in signature.output_arg]
        results = [slot for name, types in outputs for slot in self._result(name, types)]

        returned = (function.ret[name].partition(":")[0] for name, _ in outputs)
        roots = [positions[name] for name in returned if name in positions]
        roots += self._control_results(positions)
        roots += [i for i, step in steps.items() if step.is_stateful]
        needed = _reachable(nodes, roots)

        size = len(nodes) + sum(callee.size for callee in self._callees)
        if size > _MAX_INLINED_NODES:
            raise LimitError(f"with its calls inlined it has over {_MAX_INLINED_NODES:,} nodes")
        depth = 1 + max((callee.depth for callee in self._callees), default=0)
        _check_depth(depth)
        origins = (self._origins.get(slot, slot) for slot in results[: len(input_types)])
        return Body(
            name=signature.name,
            input_names=input_names,
            input_types=input_types,
            output_types=[self._types[slot] for slot in results],
            outputs=outputs,
            steps=[step for i, step in steps.items() if i in needed],
            results=results,
            slot_count=len(self._types),
            unchanged=frozenset(i for i, origin in enumerate(origins) if origin == i),
            is_stateful=any(step.is_stateful for step in steps.values()),
            size=size,
            depth=depth,
        )

    def _types_of(self, message: pb.OpDef.ArgDef) -> Sequence[str]:
        with translating(f"argument {quote(message.name)}"):
            if message.is_ref:
                raise UnsupportedError("reference types are not supported")
            named = message.type_attr, message.number_attr, message.type_list_attr
            has_fixed_type = not (message.type_attr or message.type_list_attr)
            fixed = type_name(enum_name(message.type)) if has_fixed_type else ""
            attrs = {
                name: attributes.convert(kind, self._attrs[name], self._library.find)
                for name, kind in zip(named, (TypeName, Count, TypeNames), strict=True)
                if name in self._attrs
            }
            return Arg(message.name, fixed, *named).types(attrs)

    def _allocate(self, types: Sequence[str]) -> range:
        self._types += types
        return range(len(self._types) - len(types), len(self._types))

    def _read_node(self, node: pb.NodeDef, positions: Mapping[str, int]) -> _Node:
        data, after = [], []
        for text in node.input:
            name = text[1:] if text.startswith("^") else text.partition(":")[0]
            if name in positions:
                after.append(positions[name])
            elif (name, None) not in self._slots:
                raise InvalidValueError(f"node {quote(node.name)}: {_dangling(text)}")
            if not text.startswith("^"):
                data.append(text)
        return _Node(node.name, node.op, data, after)

    def _resolve(self, text: str) -> range:
        match = _REFERENCE.fullmatch(text)
        if match is None:
            raise InvalidValueError(f"malformed reference {quote(text)}")
        name, output, index = match.groups()
        slots = self._slots.get((name, output))
        if slots is None or (index and int(index) >= len(slots)):
            raise InvalidValueError(_dangling(text))
        return slots[int(index) : int(index) + 1] if index else slots

    def _step(self, node: _Node, message: pb.NodeDef) -> Step:
        library = self._library
        is_call = node.op in library.functions
        if not is_call and node.op not in OPS:
            raise UnsupportedError(f"node {quote(node.name)}: {self._unsupported(node.op)}")
        label = f"node {quote(node.name)} ({node.op})"
        with translating(label):
            inputs = [slot for text in node.data for slot in self._resolve(text)]
            types = [self._types[slot] for slot in inputs]
            attrs = library.decoder.attrs(message.attr, self._attrs)
            run: Body | BoundOp
            if is_call:
                run = library.find(FunctionRef(node.op, attrs))
                check_types("input", types, run.input_types)
                outputs = run.outputs
                self._callees.append(run)
            else:
                run = BoundOp(OPS[node.op], OPS[node.op].convert(attrs, library.find), types)
                outputs = run.outputs()
                self._callees += run.callees
        start = len(self._types)
        for name, output_types in outputs:
            self._slots[node.name, name] = self._allocate(output_types)
        slots = range(start, len(self._types))
        override = message.attr.get("_gradient_op_type")
        kind = node.op if override is None else override.s.decode(errors="replace")
        is_ordinary = kind == node.op or (self._callees and _OWN_GRADIENT.fullmatch(kind))
        if not (is_ordinary or library.ignores_gradients):
            overridden = self._overridden(run, node, kind, types, self._types[start:])
            return Step(label, overridden, inputs, slots, run.is_stateful)
        if node.op in ("Identity", "IdentityN") and not is_call:
            self._origins |= {i: self._origins.get(x, x) for i, x in enumerate(inputs, start)}
        return Step(label, run, inputs, slots, run.is_stateful)

    def _overridden(
        self, run: Run, node: _Node, kind: str, takes: Sequence[str], gives: Sequence[str]
    ) -> Run:
        """The node, with the gradient that TensorFlow has registered as `kind`."""
        are_arrays = {*takes, *gives} <= set(ARRAY)
        if kind in ("Identity", "IdentityN") and len(takes) == len(gives) and are_arrays:
            return overrides.applying(run, overrides.straight_through)
        if kind == "StopGradient" and are_arrays:
            return overrides.applying(run, overrides.stopped)
        problem = (
            f"the node {quote(node.name)} of {quote(self._function.signature.name)} has a gradient "
            f"of its own in TensorFlow, {quote(kind)}, which "
        )
        name = self._library.node_gradients.get(kind)
        if name is None:
            return overrides.refusing(run, problem + "is not in the file")
        if node.op != "IdentityN":
            return overrides.refusing(run, problem + "is applied only for tf.custom_gradient")
        try:
            gradient = self._library.gradient_function(name, {}, gives)
        except Error as error:
            return overrides.refusing(run, problem + f"cannot be used: {error}")
        # The node takes the results and then the arguments, and passes only the results on. The
        # function leaves out the gradients that are None, so it fits only if none is.
        first = self._outputs_in_use(node.name, len(gives))
        positions = [
            i for i in range(first, len(takes)) if takes[i].startswith(("float", "complex"))
        ]
        if [takes[i] for i in positions] != list(gradient.output_types):
            return overrides.refusing(run, problem + "does not say which arguments it is for")
        self._callees.append(gradient)
        return overrides.applying(
            run, lambda _, gs: dict(zip(positions, gradient(*gs), strict=True))
        )

    def _outputs_in_use(self, name: str, count: int) -> int:
        """How many of a node's outputs there are, up to the last one that is read."""
        inputs = (text for node in self._function.node_def for text in node.input)
        found = map(_REFERENCE.fullmatch, (*inputs, *self._function.ret.values()))
        indices = (x[3] for x in found if x and x[1] == name)
        return max((int(index) + 1 if index else count for index in indices), default=0)

    def _unsupported(self, op: str) -> str:
        """Names the function's other unsupported ops too, so that one attempt finds them all."""
        used = {node.op for node in self._function.node_def}
        others = sorted(used - OPS.keys() - self._library.functions.keys() - {op})
        more = f" (nor are {', '.join(map(quote, others[:20]))})" if others else ""
        return f"the op {quote(op)} is not supported{more}, and no function has that name"

    def _result(self, name: str, types: Sequence[str]) -> range:
        with translating(f"output {quote(name)}"):
            if name not in self._function.ret:
                raise InvalidValueError("it has no `ret` entry: the file may be truncated")
            slots = self._resolve(self._function.ret[name])
            check_types("value", [self._types[slot] for slot in slots], types)
        return slots

    def _control_results(self, positions: Mapping[str, int]) -> list[int]:
        control_ret = self._function.control_ret
        for name in self._function.signature.control_output:
            if name not in control_ret:
                raise InvalidValueError(
                    f"control output {quote(name)} has no `control_ret` entry: "
                    "the file may be truncated"
                )
        for name in control_ret.values():
            if name not in positions:
                raise InvalidValueError(f"control_ret: {_dangling(name)}")
        return [positions[name] for name in control_ret.values()]


def _dangling(text: str) -> str:
    return f"dangling reference {quote(text)}: it is no argument and no `node:output:index`"


def _positions(function: pb.FunctionDef) -> dict[str, int]:
    names = [node.name for node in function.node_def]
    seen = set()
    for name in itertools.chain((arg.name for arg in function.signature.input_arg), names):
        if name in seen:
            raise InvalidValueError(f"duplicate name {quote(name)}")
        seen.add(name)
    return {name: position for position, name in enumerate(names)}


def _sorted(nodes: Sequence[_Node]) -> list[int]:
    """Puts each node after those that it needs, and otherwise keeps the file's order."""
    sorter = graphlib.TopologicalSorter({i: node.after for i, node in enumerate(nodes)})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = [nodes[i].name for i in error.args[1][:0:-1]]  # each needs the next
        raise InvalidValueError(f"there is a cycle among the nodes {quote(cycle)}") from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order


def _reachable(nodes: Sequence[_Node], roots: Iterable[int]) -> set[int]:
    found: set[int] = set()
    waiting = list(roots)
    while waiting:
        if (position := waiting.pop()) not in found:
            found.add(position)
            waiting += nodes[position].after
    return found
