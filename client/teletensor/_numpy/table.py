"""The table of NumPy's functions that run on the server, and the ways into it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from teletensor._array.statistical import lenient_axis
from teletensor._core.scope import overrides_scope
from teletensor._handles.apply import apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import fallback
from teletensor._numpy.fallback import Declined
from teletensor._numpy.outputs import apply_into
from teletensor_protocol import errors
from teletensor_protocol.errors import Error, InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import statistical as reductions

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

# Each takes the arguments that NumPy's takes, and local arrays as well as handles.
FUNCTIONS: dict[Function, Function] = {}
# Those that NumPy passes on because of `like=`. They take a `device`.
CREATORS: set[Function] = set()
# Those that write into their first argument.
WRITERS: set[Function] = set()

NOT_GIVEN: Any = np._NoValue
_HINTS = ("overwrite_input", "subok")  # they change no result
_TAKING_LISTS = {
    *(reductions.average, reductions.median, reductions.nanmedian),
    *(reductions.quantile, reductions.nanquantile, reductions.percentile, reductions.nanpercentile),
}
_signature = functools.cache(inspect.signature)


def register(name: str, implementation: Function, module: ModuleType = np) -> None:
    if hasattr(module, name):  # NumPy's functions come and go between versions
        FUNCTIONS[getattr(module, name)] = implementation


def implements(implementation: F) -> F:
    """Registers the decorated function for NumPy's of the same name."""
    register(implementation.__name__, implementation)
    return implementation


def creates(implementation: F) -> F:
    CREATORS.add(getattr(np, implementation.__name__))
    implements(overrides_scope(implementation))
    return implementation


def writes(implementation: F) -> F:
    WRITERS.add(getattr(np, implementation.__name__))
    return implements(implementation)


def forward(*ops: Op, allows_0d_axis: bool = False) -> None:
    """For ops whose inputs and attributes are the parameters of their NumPy reference."""
    for op in ops:
        assert op.reference
        FUNCTIONS[op.reference] = functools.partial(_forward, op, allows_0d_axis)


def _forward(op: Op, allows_0d_axis: bool, /, *args: Any, **kwargs: Any) -> Any:
    signature = _signature(op.reference)
    given = signature.bind(*args, **kwargs).arguments
    inputs = [given.pop(name) for name in list(given)[: len(op.inputs)]]
    out, keywords = given.pop("out", None), {}
    if "ddof" in given and (ddof := given.pop("ddof")):
        if given.get("correction", NOT_GIVEN) is not NOT_GIVEN:
            raise InvalidValueError("ddof and correction cannot both be given")
        given["correction"] = ddof
    for name, value in given.items():
        default = signature.parameters[name].default
        if value is default or name in _HINTS or (name == "where" and value is True):
            continue
        if name not in op.keywords:
            raise Declined
        if value is None and (default is not NOT_GIVEN or name == "where"):
            raise InvalidTypeError(f"{op.name}: {name} cannot be None")
        keywords[name] = value
    if allows_0d_axis and "axis" in keywords:
        keywords["axis"] = lenient_axis(inputs[0], keywords["axis"])
    if type(keywords.get("axis")) is list and op not in _TAKING_LISTS:
        raise InvalidTypeError(f"{op.name}: several axes go in a tuple, not in a list")
    if out is not None:
        return apply_into(out, op, *inputs, **keywords)
    results = apply_all(op, *inputs, **keywords)
    return results[0] if len(results) == 1 else tuple(results)


def call_function(
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    like: TensorHandle | None = None,
) -> Any:
    implementation = FUNCTIONS.get(function)
    if implementation is None:
        return fallback.run_locally(_name_of(function), function, args, kwargs)
    if function in WRITERS:
        first = (*args, *kwargs.values())[0]
        if not isinstance(first, TensorHandle):
            return fallback.run_on_copies(function, args, kwargs)  # writing here is asking
        if not args:  # it came by keyword
            kwargs = dict(list(kwargs.items())[1:])
        first._cell.prepare_write()  # before the function reads it
        args = (first, *args[1:])
    options = (
        {**kwargs, "device": like.device} if like is not None and function in CREATORS else kwargs
    )
    try:
        return implementation(*args, **options)
    except (Declined, errors.UnsupportedDTypeError):
        pass
    except Error:
        raise
    except errors.TRANSLATED as error:
        if type(error).__module__.partition(".")[0] not in ("builtins", "numpy"):
            raise  # from a function of the user's
        raise errors.translate(error, function.__name__).with_traceback(
            error.__traceback__
        ) from None
    name = f"{_name_of(function)} with these arguments"
    return fallback.run_locally(name, function, args, kwargs)


def _name_of(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}"
