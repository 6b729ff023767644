"""NumPy's own scalars in place of 0-d handles, for a script whose libraries take no others.

Each is waited for, which is why other programs do without.
"""

import functools
import sys
from typing import Any

from teletensor import _modes
from teletensor._array.table import Function
from teletensor._core.dispatch import is_observed
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites

# Their compiled code goes by a number's real type.
NEEDED_BY = frozenset(["decimal", "fractions", "pandas", "seaborn", "statistics", "yaml"])
_METHODS: tuple[str, ...] = (
    "all",
    "any",
    "argmax",
    "argmin",
    "dot",
    "max",
    "mean",
    "min",
    "prod",
    "searchsorted",
)
_METHODS += ("std", "sum", "take", "trace", "var", "__getitem__", "__matmul__", "__rmatmul__")


def switch_on() -> None:
    if not _modes.has_real_scalars:
        _modes.has_real_scalars = True
        for name in _METHODS:
            setattr(TensorHandle, name, _waiting(getattr(TensorHandle, name)))


def _waiting(method: Function) -> Function:
    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        is_own = sites.IS_OWN[sys._getframe(1).f_code.co_filename]
        return result if is_own else real(result)

    return call


def real(result: Any) -> Any:
    if not issubclass(type(result), TensorHandle) or not views.is_scalar(result) or is_observed():
        return result
    return result.resolve()[()]
