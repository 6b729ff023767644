"""Makes ops of SciPy's own functions."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.packs import PackOp

Arguments = dict[str, Any]  # by parameter, with the defaults


class _SciPyOp(PackOp):
    """SciPy checks its own arguments, and its annotations are for other readers."""

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        return {}


def served(
    module: ModuleType,
    names: str,
    seconds: Callable[[Arguments], float] | None = None,
    check: Callable[[Arguments], None] | None = None,
    **traits: Any,
) -> dict[str, PackOp]:
    """Those of the functions that this version of SciPy has.

    `check` refuses or changes arguments on which SciPy would crash. `seconds` gives an upper bound.
    """
    found = {name: vars(module).get(name) for name in names.split()}
    return {name: _op(x, seconds, check, traits) for name, x in found.items() if x is not None}


def _op(
    function: Callable[..., Any],
    seconds: Callable[[Arguments], float] | None,
    check: Callable[[Arguments], None] | None,
    traits: dict[str, Any],
) -> PackOp:
    def checked(bound: inspect.BoundArguments) -> None:
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            for key, x in value.items() if name == "kwargs" else [(name, value)]:
                # Compiled code may write into an array even if that is read-only.
                if (key.startswith("overwrite") and x) or (key == "out" and x is not None):
                    raise InvalidValueError(f"{key}: an op cannot write into its inputs")
        if check:
            check(bound.arguments)

    def estimate(*args: Any, **kwargs: Any) -> float:
        assert seconds
        try:
            return float(seconds(op.signature.bind(*args, **kwargs).arguments))
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            return float("inf")  # SciPy will say what is wrong with the arguments

    op = _SciPyOp(function, check=checked, seconds=seconds and estimate, **traits)
    return op
