"""Cuts a function at its `all_reduce` nodes, into pieces that each component can run alone.

So no op on a server ever waits for another, and nothing can deadlock.
"""

import collections
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from teletensor._tracing import program
from teletensor._tracing.definition import FunctionDef, Provenance
from teletensor_protocol import functions, ops, tensors
from teletensor_protocol.functions import Function, Node, Ref
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import data_pb2


class Stage(NamedTuple):
    op: Op
    attrs: Attrs
    inputs: Sequence[Ref]
    outputs: Sequence[Ref]


_reduces: weakref.WeakKeyDictionary[Function, bool] = weakref.WeakKeyDictionary()
_stages: weakref.WeakKeyDictionary[Function, list[Stage]] = weakref.WeakKeyDictionary()
_whole: weakref.WeakKeyDictionary[Function, Function] = weakref.WeakKeyDictionary()


def is_collective(op: Op, attrs: Attrs) -> bool:
    """Whether the op is `all_reduce`, or can come to run it."""
    if op.effect is not ops.Effect.CALL:
        return op is ops.control.all_reduce
    for function in functions.named_in(attrs):
        if function not in _reduces:
            _reduces[function] = any(is_collective(x.op, x.attrs) for x in function.nodes)
        if _reduces[function]:
            return True
    return False


def self_contained(attrs: Attrs) -> Attrs:
    """With private copies of registered functions, which another context would not know."""
    return tuple((key, _private(x) if isinstance(x, Function) else x) for key, x in attrs)


def _private(function: Function) -> Function:
    if function.is_private and not function.registered_callees:
        return function
    if function not in _whole:
        parameters = {Ref(name, 0): spec for name, spec in function.parameters.items()}
        _whole[function] = _piece(function, parameters, function.nodes, function.results)
    return _whole[function]


def stages(function: Function) -> list[Stage]:
    if function not in _stages:
        _stages[function] = _cut(function)
    return _stages[function]


def _refs(nodes: Iterable[Node]) -> list[Ref]:
    return [x for node in nodes for x in node.inputs if isinstance(x, Ref)]


def _cut(function: Function) -> list[Stage]:
    """Each node runs as early as it can, so that independent reductions share one cut."""
    known = {Ref(name, 0): spec for name, spec in function.parameters.items()}
    ready = dict.fromkeys(function.parameters, 0)  # the first round that can use a node's outputs
    made: dict[str, list[Ref]] = {}
    alone, jointly = (collections.defaultdict[int, list[Node]](list) for _ in range(2))
    last_use: dict[Ref, int] = {}  # pieces are at even moments, and collectives at odd ones
    for node in function.nodes:
        turn = max((ready[x.name] for x in _refs([node])), default=0)
        is_joint = is_collective(node.op, node.attrs)
        (jointly if is_joint else alone)[turn].append(node)
        ready[node.name] = turn + is_joint
        for x in _refs([node]):
            last_use[x] = max(last_use.get(x, 0), 2 * turn + is_joint)
        outputs = node.op.infer(functions.input_specs(node, known), node.attrs)
        made[node.name] = [Ref(node.name, index) for index in range(len(outputs))]
        known.update(zip(made[node.name], outputs, strict=True))
    last = max(ready.values())
    last_use.update(dict.fromkeys(function.results, 2 * last + 1))

    found, live = [], [Ref(name, 0) for name in function.parameters]
    for turn in range(last + 1):
        # All that is live passes through each piece, so that a failure in one reaches the rest.
        if alone[turn] or turn == last:
            fresh = [x for node in alone[turn] for x in made[node.name]]
            kept = [x for x in (*live, *fresh) if last_use.get(x, -1) > 2 * turn]
            results = function.results if turn == last else kept
            piece = _piece(function, {x: known[x] for x in live}, alone[turn], results)
            found.append(Stage(ops.control.call, (("function", piece),), live, results))
            live = kept
        for node in jointly[turn]:
            found.append(Stage(node.op, node.attrs, _refs([node]), made[node.name]))
            live = [*live, *made[node.name]]
    return found


def _piece(
    function: Function, inputs: Mapping[Ref, Spec], nodes: Sequence[Node], results: Sequence[Ref]
) -> Function:
    """Its nodes keep their names and lines, for the sake of errors."""
    name = functions.stem_of(function.name) or "function"
    message = data_pb2.FunctionDef(name=name, version=functions.FORMAT_VERSION)
    renamed = {x: Ref(f"input@{index}", 0) for index, x in enumerate(inputs)}
    for x, spec in inputs.items():
        message.parameters.add(name=renamed[x].name, spec=tensors.encode_spec(spec))
    copies = [
        node._replace(
            attrs=self_contained(node.attrs),
            inputs=tuple(renamed.get(x, x) if isinstance(x, Ref) else x for x in node.inputs),
        )
        for node in nodes
    ]
    functions.write_nodes(message, copies)
    message.results.extend(str(renamed.get(x, x)) for x in results)
    sites = dict(getattr(function, "sites", {}))
    own = sites.get(function.name, {})
    for callee in (x for node in copies for x in functions.named_in(node.attrs)):
        sites |= getattr(callee, "sites", {})
    origin = Provenance((), (), {x.name: own[x.name] for x in nodes if x.name in own}, sites)
    return program.private(FunctionDef(message, origin), {})
