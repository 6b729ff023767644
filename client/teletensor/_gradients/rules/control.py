"""Gradients of calls, branches and loops."""

import functools
from collections.abc import Sequence
from typing import Any

from teletensor._array import creation
from teletensor._array.elementwise import where
from teletensor._gradients import custom, registry, shaping
from teletensor._gradients.pullbacks import Pullback, dependents, pullback
from teletensor._gradients.registry import Use, gradient, joint_gradient, no_gradient
from teletensor._handles.apply import apply, apply_all, find_target
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import program
from teletensor._tracing.control import cond, run_whole, while_loop
from teletensor_protocol import functions, ops
from teletensor_protocol.functions import Function

gradient(ops.control.identity, lambda g, y, x: g)
gradient(ops.control.identity_n, lambda g, y, *xs: g)
gradient(ops.control.or_else, lambda g, y, x, fallback: (g, None))
no_gradient(ops.control.stop_gradient, ops.control.assert_)


@gradient(ops.control.all_reduce)
def _all_reduce(g: Any, y: Any, x: Any, reduction: str = "sum") -> Any:
    """Every component's result depends on every component's input."""

    def across(part: Any, reduction: str = "sum") -> Any:
        return apply_all(ops.control.all_reduce, part, reduction=reduction)[0]

    if reduction in ("sum", "mean"):
        return across(g, reduction)
    if reduction == "product":
        # Without dividing by zero: a lone zero gets the product of the others.
        is_zero = x == 0
        zeros, safe = across(is_zero.astype(int)), where(is_zero, 1, x)
        rest, of_zeros = across(safe, "product"), across(where(is_zero, x, 0))
        beside_zero = where(zeros - is_zero == 1, of_zeros - where(is_zero, x, 0), 0)
        others = rest / safe * where(zeros == is_zero, 1, beside_zero)
        return across(g) * shaping.conj(others)
    is_chosen = (x == y) | (x != x)  # equals share it
    return where(is_chosen, across(g), 0) / across(where(is_chosen, creation.ones_like(g), 0))


def _positions(flags: Sequence[Any]) -> list[int]:
    """Of those that are neither None nor False."""
    return [i for i, x in enumerate(flags) if x is not None and x is not False]


@joint_gradient(ops.control.replace)
def _replace(use: Use) -> list[Any]:
    """A variable's gradient is the sum over all its reads, and none passes an assignment."""
    nothing = [None] * len(use.outputs)
    is_variable = dict(use.attrs).get("is_variable")
    return [*nothing, *use.gradients] if is_variable else [*use.gradients, *nothing]


@joint_gradient(ops.control.custom_gradient)
def _custom_gradient(use: Use) -> list[Any]:
    attrs = dict(use.attrs)
    custom.refuse_unexplained(use, attrs["unexplained"], custom.reason_in(attrs["backward"]))
    seeds, backward = use.gradients_or_zeros(), attrs["backward"]
    closure = use.inputs[len(use.inputs) + len(seeds) - len(backward.parameters) :]
    outputs = program.call(find_target(seeds), backward, [*seeds, *closure])
    given = dict(zip(attrs["gives"], outputs, strict=True))
    return [given.get(i) for i in range(len(use.inputs))]


@joint_gradient(ops.control.call)
def _call(use: Use) -> Sequence[Any]:
    [function] = functions.named_in(use.attrs)
    if rule := registry.rule_of_function(function):
        return rule(use)
    specs = [x._spec for x in use.inputs]
    back = pullback(function, specs, _positions(use.needed), _positions(use.gradients))
    given = back.run(use.inputs, use.gradients)
    return [given.get(i) for i in range(len(use.inputs))]


@joint_gradient(ops.control.if_else)
def _if_else(use: Use) -> list[Any]:
    condition, *inputs = use.inputs
    specs, needed = [x._spec for x in inputs], _positions(use.needed[1:])
    then, otherwise = (
        pullback(branch, specs, needed, _positions(use.gradients))
        for branch in functions.named_in(use.attrs)
    )

    def branch(back: Pullback) -> dict[int, TensorHandle]:
        given = back.run(inputs, use.gradients)
        missing = {*then.gives, *otherwise.gives} - given.keys()
        return given | {i: creation.zeros_like(inputs[i]) for i in sorted(missing)}

    if not (then.gives or otherwise.gives):
        return [None] * len(use.inputs)
    given = cond(condition, lambda: branch(then), lambda: branch(otherwise))
    return [None, *(given.get(i) for i in range(len(inputs)))]


@joint_gradient(ops.control.while_loop)
def _while_loop(use: Use) -> list[Any]:
    """Runs the loop again to keep each turn's values, and then goes through those backwards.

    Both are loops of ordinary ops, so higher orders work.
    """
    [body], inputs = functions.named_in(use.attrs), use.inputs[1:]
    turns, *finals = use.outputs
    count, specs = len(finals), [x._spec for x in (*finals, *inputs[len(finals) :])]

    # A value needs a gradient if, after any number of turns, it depends on one that does...
    needed, grown = set[int](), set(_positions(use.needed[1:]))
    while needed != grown:
        needed = grown
        reached = (i - 1 for i in dependents(body, list(needed)) if i)
        grown = needed | {i for i in reached if shaping.is_inexact(specs[i])}
    # ...and has one if, after any number of turns, one that has depends on it.
    present, grown = set[int](), needed.intersection(_positions(use.gradients[1:]))
    if not grown:
        return [None] * len(use.inputs)
    while present != grown:
        present = grown
        results = [i + 1 for i in sorted(present)]
        gives = pullback(body, specs, sorted(needed), results).gives
        grown = present | {i for i in gives if i < count}
    summed = [i for i in gives if i >= count]
    back = pullback(body, specs, sorted(needed), results, summed)

    def compute() -> list[Any]:
        history = _history(body, inputs, count, turns, [i for i in back.reads if i < count])

        def step_back(turn: TensorHandle, gradients: dict[int, TensorHandle]) -> Any:
            turn = turn - 1
            values = dict(enumerate(inputs)) | {i: stack[turn] for i, stack in history.items()}
            given = back.run(values, {i + 1: gradients[i] for i in present}, gradients)
            zeros = {i: creation.zeros_like(g) for i, g in gradients.items() if i not in given}
            return turn, given | zeros

        last = {i: creation.zeros_like(inputs[i]) for i in summed}
        for i in sorted(present):
            g = use.gradients[i + 1]
            last[i] = creation.zeros_like(finals[i]) if g is None else g
        _, first = while_loop(lambda turn, _: turn > 0, step_back, (turns, last))
        return [first.get(i) for i in range(len(inputs))]

    return [None, *run_whole("gradient of while_loop", compute, turns)]


def _history(
    body: Function, inputs: list[Any], count: int, turns: TensorHandle, kept: list[int]
) -> dict[int, TensorHandle]:
    """The values at `kept` before each turn, stacked along a first axis."""

    def record(turn: TensorHandle, values: list[Any], stacks: dict[int, TensorHandle]) -> Any:
        for i, stack in stacks.items():
            stack[turn] = shaping.reshape_like(values[i], inputs[i])  # fails if its size varies
        target = find_target([turn])
        return turn + 1, program.call(target, body, [*values, *inputs[count:]])[1:], stacks

    if not kept:
        return {}
    repeat = functools.partial(apply, ops.rearranging.repeat, axis=0, counts=turns)
    start = 0, inputs[:count], {i: repeat(creation.zeros_like(inputs[i])[None]) for i in kept}
    stacks: dict[int, TensorHandle] = while_loop(lambda turn, *_: turn < turns, record, start)[2]
    return stacks
