"""The arrays that SciPy writes into. An op has none, so it makes its own and gives them back.

A client sends such an argument as `{"dtype": ..., "shape": ...}`, or as an array to copy if SciPy
reads it too, or as `{"is_input": True}` for a call in place.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_server.bundled.scipy.table import Arguments

_PARAMETERS = ("output", "distances", "indices")
_NO_ARRAY = (np.dtype, type, str, type(None))


def check(given: Arguments) -> None:
    """An output of the input's shape follows the input's when that is cut."""
    output = given.get("output")
    if isinstance(output, dict) and output.get("shape") == np.shape(given["input"]):
        given["output"] = {"dtype": output.get("dtype")}


def can_be_cut(given: Arguments) -> bool:
    output = given["output"]
    if isinstance(output, dict):
        return output.keys() == {"dtype"}
    return isinstance(output, _NO_ARRAY)


def shape_of(output: Any) -> Any:
    """None if it is no array, or goes by the input."""
    if isinstance(output, dict):
        return output.get("shape")
    return None if isinstance(output, _NO_ARRAY) else np.shape(output)


def writing(
    function: Callable[..., Any],
    signature: inspect.Signature,
    as_arrays: Callable[[Any, Arguments], Any] | None,
) -> Callable[..., Any]:
    """It gives the arrays that were written into, and then SciPy's other results."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        given, written = bound.arguments, []
        for name in _PARAMETERS:
            if isinstance(x := given.get(name), np.dtype):
                given[name] = x.type  # the Fourier filters take no dtype object
            elif not isinstance(x, _NO_ARRAY):
                written.append(_made(x, given))
                given[name] = written[-1]
        result = function(*bound.args, **bound.kwargs)
        if as_arrays:
            return as_arrays(result, given)
        others = result if isinstance(result, tuple) else (result,)
        return (*written, *(x for x in others if not any(x is y for y in (None, *written))))

    return run


def with_any_dtype(rank_filter: Callable[..., Any]) -> Callable[..., Any]:
    """From SciPy 1.15 on, the kernel for one axis writes its input's dtype into any output."""
    signature = inspect.signature(rank_filter)

    @functools.wraps(rank_filter)
    def run(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        x, output = np.asarray(given["input"]), given["output"]
        if x.ndim != 1 or x.dtype.char not in "fdlq" or output is None:
            return rank_filter(**given)
        out = output if isinstance(output, np.ndarray) else np.zeros(x.shape, output)
        if out.dtype == x.dtype or np.size(given["axes"]) != 1:
            return rank_filter(**given)
        rank_filter(**given | {"input": x[None], "output": out[None], "axes": (1,)})
        return out

    return run


def _made(output: Any, given: Arguments) -> Any:
    if not isinstance(output, dict):
        return np.array(output)
    if output.get("is_input"):
        given["input"] = np.array(given["input"])
        return given["input"]
    return np.zeros(output.get("shape", np.shape(given["input"])), output.get("dtype"))
