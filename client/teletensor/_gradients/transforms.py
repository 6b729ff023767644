"""Functions that turn a function into its gradient, and `stop_gradient`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array import creation
from teletensor._array.variable import Variable
from teletensor._gradients import shaping
from teletensor._gradients.aliases import Aliases
from teletensor._gradients.tape import PrivateTape, observing
from teletensor._handles.apply import apply_all, apply_on, home_of
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.python import ARRAYS, is_numeric
from teletensor_protocol import attributes, ops, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError


def stop_gradient(x: Any, /) -> Any:
    """The same values, as constants that no gradient passes. It takes nests too."""

    def stopped(leaf: Any) -> Any:
        if not isinstance(leaf, ARRAYS):
            return leaf  # a Python number keeps its weak type
        return apply_all(ops.control.stop_gradient, leaf)[0]

    return _tree.map_leaves(stopped, x)


def _as_source(x: Any, beside: Sequence[Any], aliases: Aliases) -> TensorHandle | None:
    """A value of its own, so that another use of the same array does not count for it."""
    if x is None:
        return None
    if isinstance(x, Variable) and shaping.is_inexact(x._spec):
        return aliases.of(x)
    if not is_numeric(x):
        raise InvalidTypeError(f"a gradient cannot be taken with respect to a {type(x).__name__}")
    x = creation.as_handle(x, *beside)
    if not shaping.is_inexact(x._spec):
        raise InvalidTypeError(
            f"a gradient needs a float or complex argument, not {x.dtype}: cast it, or leave it "
            "out of argnums"
        )
    return apply_on(home_of(x), ops.control.identity, (), [x])[0]


def _as_objective(result: Any, beside: Sequence[Any]) -> TensorHandle:
    if not is_numeric(result):
        raise InvalidTypeError(
            f"a gradient needs a function that returns one number, not a {type(result).__name__}; "
            "to return a pair of that and anything else, give has_aux=True"
        )
    y = creation.as_handle(result, *beside)
    if not shapes.compatible(y._spec.shape, ()):
        raise InvalidTypeError(
            f"a gradient needs a function that returns one number, not shape {y._spec.shape}: "
            "sum it, or use a GradientTape"
        )
    return y


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Makes a function that returns `function`'s result, and its gradient as `grad` does."""
    if not callable(function):
        raise InvalidTypeError(f"a gradient needs a function, not a {type(function).__name__}")
    positions = attributes.as_ints(argnums)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise InvalidValueError(
                f"argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        beside, arguments = _tree.flatten(args)[0], list(args)
        with Aliases() as aliases:
            for i in {i % len(args) for i in positions}:
                arguments[i] = _tree.map_leaves(lambda x: _as_source(x, beside, aliases), args[i])
            chosen = tuple(arguments[i] for i in positions)
            leaves, structure = _tree.flatten(chosen if np.ndim(argnums) else chosen[0])
            sources = [x for x in leaves if x is not None]
            with PrivateTape() as tape, observing(aliases, bool(aliases)):
                tape.watch(sources)
                result = function(*arguments, **kwargs)
                if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                    raise InvalidTypeError("with has_aux=True the function must return a pair")
                y = _as_objective(result[0] if has_aux else result, sources)
            found = list(zip(sources, tape.gradient(y, sources), strict=True))
        for x, g in found:
            if g is None:
                aliases.check_unused(x, _tree.flatten((args, kwargs))[0])
        gradients = (creation.zeros_like(x, device=x.device) if g is None else g for x, g in found)
        filled = [None if x is None else next(gradients) for x in leaves]
        return (y, result[1]) if has_aux else y, _tree.unflatten(structure, filled)

    return differentiated


def grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Makes a function that returns the gradient of `function`, which returns one number.

    It is taken with respect to the argument at `argnums`, or a tuple of them. An argument can be
    a nest of tuples, lists and dicts, and its gradient is a nest like it. With `has_aux`,
    `function` returns `(number, anything)` and the new one `(gradient, anything)`.
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        result, gradient = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return differentiated
