"""The backward pass: from the gradients of results to those of what they were computed from."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from teletensor._array.creation import as_handle
from teletensor._core.values import Operand, TapeKey, Value
from teletensor._gradients import assignments, registry, shaping
from teletensor._gradients.registry import JointRule, Use
from teletensor._gradients.totals import Accumulator, GatherGradient, WindowGradient
from teletensor._handles.apply import as_whole, move
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError, NoGradientError
from teletensor_protocol.ops import Attrs, Op


class TapeEntry(NamedTuple):
    """An op on a tape. Values that cannot carry a gradient have no key here."""

    op: Op
    attrs: Attrs
    operands: Sequence[Operand]
    outputs: Sequence[Value]
    operand_keys: Sequence[TapeKey | None]
    output_keys: Sequence[TapeKey | None]
    rule: JointRule | None = None  # in place of the op's


def backpropagate(
    entries: list[TapeEntry], totals: dict[TapeKey, Accumulator], sources: set[TapeKey]
) -> None:
    """Carries `totals` back to the sources. It empties `entries`, to free arrays as it goes."""
    rules, live = registry.RULES, set(sources)
    path: list[tuple[TapeEntry, JointRule]] = []
    for entry in entries:
        name = entry.op.name
        rule = entry.rule or rules.get(name, functools.partial(registry.missing_rule, name))
        if rule is not None and not live.isdisjoint(entry.operand_keys):
            live.update(filter(None, entry.output_keys))
            path.append((entry, rule))
    entries.clear()
    if any(assignments.is_assignment(entry.op, entry.attrs) for entry, _ in path):
        carrying = assignments.carrying([entry for entry, _ in path], sources)
    else:
        carrying = set()
    while path:
        if carrying and any(x in carrying and x in totals for x in path[-1][0].output_keys):
            raise NoGradientError(
                "the result uses a variable that was assigned a value that needs a gradient, and "
                "none passes through an assignment to a variable: keep that value in a plain "
                "handle, such as tt.zeros gives, or assign tt.stop_gradient of it"
            )
        _step_back(*path.pop(), totals, sources, live)


def _step_back(
    entry: TapeEntry,
    rule: JointRule,
    totals: dict[TapeKey, Accumulator],
    sources: Collection[TapeKey],
    live: Collection[TapeKey],
) -> None:
    if not any(key in totals for key in entry.output_keys):
        return
    gradients = [
        (totals[key] if key in sources else totals.pop(key)).whole()
        if key and key in totals
        else None
        for key in entry.output_keys
    ]
    inputs: list[Any] = [as_whole(x) if isinstance(x, Value) else x for x in entry.operands]
    outputs = [as_whole(y) for y in entry.outputs]
    needed = [key in live for key in entry.operand_keys]
    results = rule(Use(entry.op, entry.attrs, inputs, outputs, gradients, needed))
    # Input 0 comes last, so that an update's rule can write into the gradient that it was given.
    for index in reversed(range(len(inputs))):
        key = entry.operand_keys[index]
        if key and needed[index]:
            g = results[index]() if callable(results[index]) else results[index]
            if g is not None:
                g = _fitted(g, inputs[index], entry.op)
                totals.setdefault(key, Accumulator(inputs[index])).add(g)


def _fitted(g: Any, x: Any, op: Op) -> Any:
    if isinstance(g, WindowGradient | GatherGradient):
        return g._replace(g=move(g.g, x._cell.value.owner))
    g = as_handle(g, x)
    try:
        shapes.broadcast(g._spec.shape, x._spec.shape)
    except InvalidValueError:
        raise InvalidValueError(
            f"the gradient rule of {op.name} gave shape {g._spec.shape} for an input of shape "
            f"{x._spec.shape}"
        ) from None
    return move(shaping.sum_like(g, x), x._cell.value.owner)
