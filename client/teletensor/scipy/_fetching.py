"""Runs here those of SciPy's functions that are not for large arrays, such as filter designs."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from teletensor._array import fallback
from teletensor.scipy._serving import Function, is_remote


def call(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Handles are fetched first, up to the download limit: SciPy takes none for a number."""
    if any(map(is_remote, (*args, *kwargs.values()))):
        return fallback.run_on_copies(function, args, kwargs)
    return function(*args, **kwargs)


def wrap(original: Function, run: Callable[..., Any] = call) -> Function:
    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def function(*args: Any, **kwargs: Any) -> Any:
        return run(original, args, kwargs)

    return function


def add_the_rest(namespace: dict[str, Any], module: Any, run: Callable[..., Any] = call) -> None:
    """Every function of SciPy's module that the namespace does not have yet."""
    for name in module.__all__:
        if name not in namespace and inspect.isfunction(original := vars(module).get(name)):
            namespace[name] = function = wrap(original, run)
            function.__module__ = namespace["__name__"]
