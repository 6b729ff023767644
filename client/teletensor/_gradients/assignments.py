"""Finds where a gradient would be lost in an assignment to a variable.

A variable's gradient is the sum over its reads, so what it is assigned from itself needs none.
What it is assigned from another source would get none either, and that is an error.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from teletensor._core.values import TapeKey
from teletensor._gradients import registry
from teletensor_protocol import functions, ops
from teletensor_protocol.functions import Function, Ref
from teletensor_protocol.ops import Attrs, Op

_NONE: frozenset[TapeKey] = frozenset()
_Sources = frozenset[TapeKey]


def is_assignment(op: Op, attrs: Attrs) -> bool:
    return op is ops.control.replace and bool(dict(attrs).get("is_variable"))


def carrying(entries: Iterable[Any], sources: Collection[TapeKey]) -> set[TapeKey]:
    """The keys of the assigned values that depend on a source other than their variable."""
    reached: dict[TapeKey | None, _Sources] = {key: frozenset([key]) for key in sources}
    # By the key of a value that one was assigned.
    variables: dict[TapeKey | None, TapeKey | None] = {}
    found = set()
    for entry in entries:
        inputs = [reached.get(key, _NONE) for key in entry.operand_keys]
        outputs = _through(entry.op, entry.attrs, inputs, len(entry.outputs))
        for index, key in enumerate(entry.output_keys):
            if key is None:
                continue
            reached[key] = reached.get(key, _NONE) | outputs[index]
            if is_assignment(entry.op, entry.attrs):
                old = entry.operand_keys[len(entry.outputs) + index]
                variables[key] = variables.get(old, old)
                if inputs[index] - {variables[key]}:
                    found.add(key)
    return found


def _through(op: Op, attrs: Attrs, inputs: Sequence[_Sources], count: int) -> list[_Sources]:
    """The sources that each of the op's `count` outputs may depend on."""
    if op is ops.control.replace:
        return [new | old for new, old in zip(inputs[:count], inputs[count:], strict=True)]
    if op is ops.control.call:
        [function] = functions.named_in(attrs)
        if registry.rule_of_function(function) is None:
            return _through_body(function, inputs)
    if op is ops.control.if_else:
        then, otherwise = (_through_body(f, inputs[1:]) for f in functions.named_in(attrs))
        return list(map(frozenset.union, then, otherwise))
    if op is ops.control.while_loop:
        [body], state, before = functions.named_in(attrs), list(inputs[1:]), None
        while state != before:
            before, after = state, _through_body(body, state)[1:]
            state = [*map(frozenset.union, before, after), *before[len(after) :]]
        return [_NONE, *state]
    is_flat = registry.RULES.get(op.name, True) is None
    return [_NONE if is_flat else _NONE.union(*inputs)] * count


def _through_body(function: Function, inputs: Sequence[_Sources]) -> list[_Sources]:
    reached = {name: [x] for name, x in zip(function.parameters, inputs, strict=True)}

    def of(ref: Any) -> _Sources:
        if not isinstance(ref, Ref):
            return _NONE
        outputs = reached[ref.name]
        return outputs[min(ref.output, len(outputs) - 1)]  # most ops give one for all their outputs

    for node in function.nodes:
        count = len(node.inputs) // 2 if node.op is ops.control.replace else 1
        reached[node.name] = _through(node.op, node.attrs, list(map(of, node.inputs)), count)
    return list(map(of, function.results))
