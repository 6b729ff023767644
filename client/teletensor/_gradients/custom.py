"""`custom_gradient`: a function that brings its own rule."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._core import dispatch
from teletensor._core.values import Operand, Target, Value
from teletensor._gradients import shaping
from teletensor._gradients.registry import Use
from teletensor._gradients.threads import open_tapes
from teletensor._handles.apply import (
    apply_all,
    as_whole,
    find_target,
    has_data,
    home_of,
    read,
    upload,
)
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.graph import Graph
from teletensor._tracing.python import ARRAYS, name_of
from teletensor_protocol import ops, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, NoGradientError
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Op


class _Outsiders:
    """Finds the float arrays that a function uses without being given them."""

    hides_outer_tapes = True

    def __init__(self, given: Sequence[Value]) -> None:
        self._inside = {(x.owner, x.id) for x in given}
        self.found: list[Value] = []

    def note(self, used: Sequence[Operand]) -> None:
        for x in used:
            if isinstance(x, Value) and (x.owner, x.id) not in self._inside:
                self._inside.add((x.owner, x.id))
                self.found += [x] * shaping.is_inexact(x.spec)

    def tracks(self, x: Operand) -> bool:
        return False

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Operand],
        outputs: Sequence[Value],
        rule: Any = None,
    ) -> None:
        if op is not ops.control.stop_gradient:
            self.note(operands)
        self._inside.update((y.owner, y.id) for y in outputs)


def refuse_unexplained(use: Use, positions: Sequence[int], reason: str = "") -> None:
    if any(use.needed[i] for i in positions):
        raise NoGradientError(
            reason
            or "a custom_gradient function uses an array that needs a gradient, and is not one of "
            "its positional arguments: pass it as one, or through tt.stop_gradient"
        )


def refusing(
    results: Sequence[TensorHandle], inputs: Sequence[TensorHandle], reason: str
) -> list[TensorHandle]:
    """The results again. A gradient that goes from them to any of the inputs is an error."""
    target = find_target([*results, *inputs])
    operands = [read(x, target) for x in (*results, *inputs)]
    positions, op = tuple(range(len(operands))), ops.control.custom_gradient
    if not isinstance(target, Graph):
        outputs = [y.alias(y.spec, None) for y in operands[: len(results)]]

        def rule(use: Use) -> list[Any]:
            refuse_unexplained(use, positions, reason)
            return [None] * len(positions)

        for tape in dispatch.active_tapes.get():
            tape.observe(op, (), operands, outputs, rule)
        return list(map(as_whole, outputs))
    with Graph("refusal", target) as graph, graph.tracing():  # so the reason is saved and sent
        apply_all(ops.control.assert_, np.False_, message=reason)
        backward = graph.compile([])
    attrs: Attrs = ("results", len(results)), ("gives", ()), ("unexplained", positions)
    outputs = dispatch.dispatch(target, op, (*attrs, ("backward", backward)), operands)
    return list(map(as_whole, outputs))


def reason_in(backward: Function) -> str:
    """The one that `refusing` was given, if it made this function."""
    if backward.parameters or not backward.nodes:
        return ""
    return str(dict(backward.nodes[-1].attrs).get("message", ""))


class _Backward:
    """Calls the user's gradient function, and lines its results up with the array arguments."""

    def __init__(self, name: str, grad_fn: Any, args: Sequence[Any], results: Any) -> None:
        self._name, self._grad_fn = name, grad_fn
        leaves, self._arguments = _tree.flatten(args)
        self._specs = [x._spec if isinstance(x, TensorHandle) else None for x in leaves]
        leaves, self._results = _tree.flatten(results)
        self._is_array = [isinstance(y, ARRAYS) for y in leaves]

    def __call__(self, seeds: Sequence[TensorHandle]) -> list[Any]:
        remaining = iter(seeds)
        nest = _tree.unflatten(
            self._results, [next(remaining) if it else None for it in self._is_array]
        )
        returned = self._grad_fn(*nest) if isinstance(nest, tuple | list) else self._grad_fn(nest)
        gradients = self._line_up(returned)
        specs = [spec for spec in self._specs if spec is not None]
        for index, (g, spec) in enumerate(zip(gradients, specs, strict=True)):
            shape = g._spec.shape if isinstance(g, TensorHandle) else getattr(g, "shape", ())
            try:
                shapes.broadcast(shape, spec.shape)
            except InvalidValueError:
                raise InvalidValueError(
                    f"the gradient function of {self._name} gave shape {shape} for array "
                    f"argument {index}, which has shape {spec.shape}"
                ) from None
        return gradients

    def _line_up(self, returned: Any) -> list[Any]:
        for nest in (returned, (returned,)):
            with contextlib.suppress(InvalidValueError):
                pairs = zip(_tree.leaves_like(self._arguments, nest), self._specs, strict=True)
                gradients = [g for g, spec in pairs if spec is not None]
                if not any(isinstance(g, tuple | list | dict) for g in gradients):
                    return gradients
        gradients, count = _tree.flatten(returned)[0], sum(x is not None for x in self._specs)
        if len(gradients) != count:
            raise InvalidValueError(
                f"the gradient function of {self._name} gave {len(gradients)} gradients for "
                f"{count} array arguments"
            )
        return gradients


def custom_gradient(function: Callable[..., Any], /) -> Callable[..., Any]:
    """A decorator for a function that returns `(result, grad_fn)`; the new one returns `result`.

    `grad_fn` takes the result's gradient, or one for each member of a tuple, and returns the
    gradient of the argument, or a tuple with one for each positional argument.
    """
    if not callable(function):
        raise InvalidTypeError(f"custom_gradient takes a function, not {type(function).__name__}")
    name = name_of(function)

    @functools.wraps(function)
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = _tree.flatten(args)
        target = find_target(leaves)
        given = [upload(x, target) for x in leaves if isinstance(x, ARRAYS)]
        if dispatch.active_tapes.get() or not target.has_data:
            # Values of their own, so that a use of the same array through the closure shows.
            given = [dispatch.dispatch(x.owner, ops.control.identity, (), [x])[0] for x in given]
        args = _tree.unflatten(structure, _with_values(leaves, given))
        outsiders, tapes = _Outsiders(given), dispatch.active_tapes.get()
        # The tapes go on recording, for the sake of grad_fn's own gradient.
        token = dispatch.active_tapes.set((*tapes, outsiders))
        open_tapes.hiders.add(outsiders)
        try:
            returned = function(*args, **kwargs)
            if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
                raise InvalidTypeError(f"{name} must return its result and a gradient function")
            leaves, structure = _tree.flatten(returned[0])
            results = [_result(y, target) for y in leaves if isinstance(y, ARRAYS)]
            outsiders.note(results)
        finally:
            open_tapes.hiders.discard(outsiders)
            dispatch.active_tapes.reset(token)
        backward = _Backward(name, returned[1], args, returned[0])
        if isinstance(target, Graph):
            outputs = _record(target, name, backward, results, given, outsiders.found)
        else:
            outputs = [y.alias(y.spec, None) for y in results]

            def rule(use: Use) -> list[Any]:
                refuse_unexplained(use, range(len(given), len(use.inputs)))
                return backward(use.gradients_or_zeros())

            for tape in tapes:
                op = ops.control.custom_gradient
                tape.observe(op, (), [*given, *outsiders.found], outputs, rule)
        return _tree.unflatten(structure, _with_values(leaves, outputs))

    return with_rule


def _result(y: Any, target: Target) -> Value:
    """It stays on the device where the function left it."""
    stays = isinstance(y, TensorHandle) and target.has_data and has_data(y)
    return upload(y, home_of(y) if stays else target)


def _with_values(leaves: Sequence[Any], values: Sequence[Value]) -> list[Any]:
    handles = map(as_whole, values)
    return [next(handles) if isinstance(x, ARRAYS) else x for x in leaves]


def _record(
    outer: Graph,
    name: str,
    backward: _Backward,
    results: list[Value],
    given: list[Value],
    outsiders: list[Value],
) -> list[Value]:
    """In a function the rule is traced too, so that it is saved and sent with it."""
    with Graph(f"gradient of {name}", outer) as graph, graph.tracing():
        seeds = [graph.add_parameter(as_whole(y)._spec) for y in results]
        gradients = backward(list(map(as_whole, seeds)))
        values = [upload(g, graph) for g in gradients if g is not None]
        captured, function = graph.captured(), graph.compile(values, updated=())
    first, rest = len(results), len(results) + len(given)
    attrs: Attrs = (
        ("results", first),
        ("gives", tuple(i for i, g in enumerate(gradients, first) if g is not None)),
        ("unexplained", tuple(range(rest, rest + len(outsiders)))),
        ("backward", function),
    )
    closure = [dispatch.cell_in(outer, cell).value for cell in captured]
    operands = [*results, *given, *outsiders, *closure]
    return dispatch.dispatch(outer, ops.control.custom_gradient, attrs, operands)
