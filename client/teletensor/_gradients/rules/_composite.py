"""Rules for ops that can be spelled out in simpler ones."""

import functools
from collections.abc import Callable
from typing import Any

from teletensor._array import creation
from teletensor._gradients.registry import Use, joint_gradient
from teletensor._gradients.tape import PrivateTape
from teletensor._handles.apply import apply, apply_all
from teletensor_protocol import ops
from teletensor_protocol.ops import Op

Composition = Callable[..., Any]


def composite_gradient(op: Op) -> Callable[[Composition], Composition]:
    """The op gets the gradient of the decorated function, which computes the same thing.

    That takes the op's inputs and attributes, and returns its output or a list of the first few.
    """

    def add(composition: Composition) -> Composition:
        joint_gradient(op)(lambda use: _pull_back(composition, use))
        return composition

    return add


def _pull_back(composition: Composition, use: Use) -> list[Any]:
    # Each source is a value of its own, though one array may be several of the inputs.
    pairs = zip(use.inputs, use.needed, strict=True)
    sources = {i: apply(ops.control.identity, x) for i, (x, needed) in enumerate(pairs) if needed}
    inputs = [sources.get(i, x) for i, x in enumerate(use.inputs)]
    positional, keywords = use.op.arguments(inputs, use.attrs)
    with PrivateTape() as tape:
        tape.watch(list(sources.values()))
        results = composition(*positional, **keywords)
    seeded = zip(results if isinstance(results, list) else [results], use.gradients, strict=False)
    reached = [(y, g) for y, g in seeded if g is not None]
    found = tape.gradient([y for y, _ in reached], list(sources.values()), [g for _, g in reached])
    by_input = dict(zip(sources, found, strict=True))
    return [by_input.get(i) for i in range(len(inputs))]


def through(function: Callable[..., Any], g: Any, *inputs: Any) -> list[Callable[[], Any]]:
    """The gradients of an op that equals `function(*inputs)`, which is made of simpler ops.

    It is for a rule that spells out only some cases, or needs the op's result to do so.
    """

    def of_input(index: int) -> Any:
        if 0 in (inputs[index]._spec.shape or ()):
            return creation.zeros_like(inputs[index])
        # A value of its own, since one array can be given for two inputs.
        [x] = apply_all(ops.control.identity, inputs[index])
        with PrivateTape() as tape:
            tape.watch(x)
            y = function(*inputs[:index], x, *inputs[index + 1 :])
        if not isinstance(g, list):
            return tape.gradient(y, x, g)
        reached = [i for i, part in enumerate(g) if part is not None]
        return tape.gradient([y[i] for i in reached], x, [g[i] for i in reached])

    return [functools.partial(of_input, index) for index in range(len(inputs))]
