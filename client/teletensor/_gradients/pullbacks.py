"""The gradient of a function, as a function.

It works out again whatever it needs of the forward pass, so a call has to save nothing.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor._core import dispatch
from teletensor._core.values import Value
from teletensor._gradients import registry
from teletensor._gradients.tape import PrivateTape
from teletensor._handles.apply import as_whole, find_target, read
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import program
from teletensor._tracing.graph import Graph
from teletensor._tracing.program import Program
from teletensor._tracing.python import MAX_STEM_LENGTH
from teletensor_protocol import functions, ops, specs
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.specs import Spec

_MAX_CACHED = 64


class Pullback(NamedTuple):
    function: Program
    reads: list[int]  # the inputs whose values it needs
    seeds: list[int]  # the results whose gradients it needs
    sums: list[int]  # the inputs whose gradients it adds to
    gives: list[int]  # the inputs that get a gradient
    captures: list[TensorHandle]

    def run(
        self,
        inputs: Mapping[int, Any] | Sequence[Any],
        gradients: Mapping[int, Any] | Sequence[Any],
        sums: Mapping[int, Any] | Sequence[Any] = (),
    ) -> dict[int, TensorHandle]:
        arguments = [
            *(inputs[i] for i in self.reads),
            *(gradients[i] for i in self.seeds),
            *(sums[i] for i in self.sums),
            *self.captures,
        ]
        if not self.gives:
            return {}
        outputs = program.call(find_target(arguments), self.function, arguments)
        return dict(zip(self.gives, outputs, strict=True))


_cache: weakref.WeakKeyDictionary[Function, dict[object, Pullback]] = weakref.WeakKeyDictionary()


def pullback(
    function: Function,
    inputs: Sequence[Spec],
    needed: Sequence[int],
    present: Sequence[int],
    summed: Sequence[int] = (),
) -> Pullback:
    """From the gradients of the results at `present`, to those of the inputs at `needed`."""
    cache = _cache.setdefault(function, {})
    key = tuple(x.describe() for x in inputs), tuple(needed), tuple(present), tuple(summed)
    if key not in cache:
        if len(cache) >= _MAX_CACHED:
            cache.clear()
        cache[key] = _trace(function, inputs, needed, present, summed)
    return cache[key]


def _trace(
    function: Function,
    inputs: Sequence[Spec],
    needed: Sequence[int],
    present: Sequence[int],
    summed: Sequence[int],
) -> Pullback:
    name = f"gradient of {functions.stem_of(function.name)}"[:MAX_STEM_LENGTH]
    with Graph(name) as graph, graph.tracing():

        def parameter(spec: Spec) -> TensorHandle:
            return as_whole(graph.add_parameter(specs.dense(*spec[:2])))

        xs = list(map(parameter, inputs))
        sources = [xs[i] for i in needed]
        # Each node brings the errstate that it was recorded under.
        with PrivateTape() as tape, np.errstate(all="ignore"):
            tape.watch(sources)
            ys = _replay(function, [x._cell.value for x in xs], graph)
        targets = [*(as_whole(ys[i]) for i in present), *(xs[i] for i in summed)]
        found = tape.gradient(targets, sources, [parameter(y._spec) for y in targets])
        values = [read(g, graph) for g in found if g is not None]
        kept = graph.prune(values)
        captures, compiled = list(map(TensorHandle, graph.captured())), graph.compile(values)
    groups = [(0, i) for i in range(len(xs))] + [(1, i) for i in present] + [(2, i) for i in summed]
    reads, seeds, sums = (
        [groups[k][1] for k in kept if groups[k][0] == group] for group in range(3)
    )
    gives = [i for i, g in zip(needed, found, strict=True) if g is not None]
    return Pullback(compiled, reads, seeds, sums, gives, captures)


def _replay(function: Function, inputs: Sequence[Value], graph: Graph) -> list[Value]:
    """Issues the function's ops again. Calls are inlined, unless they have a rule of their own."""
    values = {Ref(name, 0): x for name, x in zip(function.parameters, inputs, strict=True)}
    for node in function.nodes:
        operands: list[Any] = [values[x] if isinstance(x, Ref) else x for x in node.inputs]
        callees = functions.named_in(node.attrs)
        if node.op is ops.control.call and registry.rule_of_function(callees[0]) is None:
            outputs = _replay(callees[0], operands, graph)
        else:
            outputs = dispatch.dispatch(graph, node.op, node.attrs, operands)
        values.update((Ref(node.name, index), y) for index, y in enumerate(outputs))
    return [values[ref] for ref in function.results]


def dependents(function: Function, inputs: Sequence[int]) -> list[int]:
    """The results that may depend on the inputs at these positions."""
    names = list(function.parameters)
    reached = {names[i] for i in inputs}
    for node in function.nodes:
        if any(isinstance(x, Ref) and x.name in reached for x in node.inputs):
            reached.add(node.name)
    return [index for index, ref in enumerate(function.results) if ref.name in reached]
