"""The table of NumPy's functions that run on the server, and the way into it."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from teletensor._array import fallback
from teletensor._array.fallback import Declined
from teletensor._core.scope import overrides_scope
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import errors
from teletensor_protocol.errors import Error

Function: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=Function)

# Each takes the arguments that NumPy's takes, and local arrays as well as handles.
FUNCTIONS: dict[Function, Function] = {}
# Those that NumPy passes on because of `like=`. They take a `device`.
CREATORS: set[Function] = set()

NOT_GIVEN: Any = np._NoValue


def numpy_name(implementation: Function) -> str:
    return implementation.__name__.removeprefix("numpy_")


def register(name: str, implementation: Function, module: ModuleType = np) -> None:
    if hasattr(module, name):  # NumPy's functions come and go between versions
        FUNCTIONS[getattr(module, name)] = implementation


def implements(implementation: F) -> F:
    """Registers the decorated function for NumPy's of the same name."""
    register(numpy_name(implementation), implementation)
    return implementation


def creates(implementation: F, name: str = "") -> F:
    """The same for a function that makes an array from nothing."""
    function = getattr(np, name or numpy_name(implementation))
    CREATORS.add(function)
    FUNCTIONS[function] = create = overrides_scope(implementation)
    return create  # type: ignore[return-value]


def writes(implementation: F) -> F:
    """The same for a function that writes into its first argument, which may be a local array."""
    function, first = getattr(np, implementation.__name__), implementation.__code__.co_varnames[0]

    @functools.wraps(implementation)
    def write(*args: Any, **kwargs: Any) -> Any:
        args = args or ((kwargs.pop(first),) if first in kwargs else ())
        if not args or not isinstance(args[0], TensorHandle):
            return fallback.run_on_copies(function, args, kwargs)  # writing here is asking
        args[0]._cell.prepare_write()  # before the function reads it
        return implementation(*args, **kwargs)

    FUNCTIONS[function] = write
    return implementation


@method("__array_function__")
def call_function(
    like: TensorHandle | None,
    function: Function,
    types: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    implementation = FUNCTIONS.get(function)
    try:
        if implementation is None:
            return fallback.run_locally(_name_of(function), function, args, kwargs)
        try:
            if function in CREATORS and like is not None:
                return implementation(*args, **{**kwargs, "device": like.device})
            return implementation(*args, **kwargs) if kwargs else implementation(*args)
        except (Declined, errors.UnsupportedDTypeError):
            pass
        except Error:
            raise
        except errors.TRANSLATED as error:
            if type(error).__module__.partition(".")[0] not in ("builtins", "numpy"):
                raise  # from a function of the user's
            translated = errors.translate(error, function.__name__)
            raise translated.with_traceback(error.__traceback__) from None
        name = f"{_name_of(function)} with these arguments"
        return fallback.run_locally(name, function, args, kwargs)
    except Error as error:
        hide_own_frames(error)
        raise


def _name_of(function: Function) -> str:
    return f"{function.__module__}.{function.__name__}"
