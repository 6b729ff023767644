"""Has ops follow `np.errstate`, and a filter that turns NumPy's warnings into errors."""

import contextvars
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor._core import handlers
from teletensor._core.operands import Input, specs_of
from teletensor_protocol import failing
from teletensor_protocol.errors import RemoteRuntimeWarning, UnsupportedError
from teletensor_protocol.ops import ERRSTATE, Attrs, Op

_CALLBACKS = (":call", ":log")


def _find_variable() -> contextvars.ContextVar[Any]:
    """The one in which NumPy keeps its state. `np.geterr` takes as long as half an op."""
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    [variable] = context
    return variable


_get_state = _find_variable().get


# NumPy's state, the filters, the conditions that raise, and those whose warnings are errors.
_Settings: TypeAlias = tuple[object, object, tuple[str, ...], tuple[str, ...]]
_last: _Settings = (None, None, (), ())


def current() -> tuple[str, ...]:
    """The conditions that make an op fail. Mostly there are none.

    An op that has some is not fused, and NumPy runs it. So a filter, which a test suite may set
    for all of its code, counts only where a handler would catch the warning.
    """
    global _last
    state, filters, raising, warning = _last
    if _get_state(None) is not state or warnings.filters != filters:
        _, _, raising, warning = _last = _read_settings()
    if warning and handlers.would_catch((RemoteRuntimeWarning,)):
        return raising + warning
    return raising


def _read_settings() -> _Settings:
    modes, filters = np.geterr(), list(warnings.filters)
    raising = [name for name, mode in modes.items() if mode == "raise"]
    raising += [f"{name}:{mode}" for name, mode in modes.items() if f":{mode}" in _CALLBACKS]
    warned = [name for name, mode in modes.items() if mode == "warn" and _is_error(name, filters)]
    as_warnings = tuple([name + failing.AS_WARNING for name in warned])
    return _get_state(None), filters, tuple(raising), as_warnings


def _is_error(condition: str, filters: Sequence[Any]) -> bool:
    """Filters for one module, or for one ufunc's message, are passed over."""
    what = {"divide": "divide by zero", "invalid": "invalid value"}.get(condition)
    text = f"{what or f'{condition}flow'} encountered in "
    for action, message, category, module, _ in filters:
        is_for_all = module is None and issubclass(RuntimeWarning, category)
        if is_for_all and (message is None or message.match(text)):
            return bool(action == "error")
    return False


def added_to(op: Op, attrs: Attrs, operands: Sequence[Input], conditions: tuple[str, ...]) -> Attrs:
    """An op that is issued again, from a function's node, keeps the conditions that it has."""
    if ERRSTATE in dict(attrs) or not failing.can_signal(op, attrs, specs_of(operands)):
        return attrs
    if any(x.endswith(_CALLBACKS) for x in conditions):
        raise UnsupportedError(
            f'{op.name}: the server cannot call back for np.errstate\'s "call" or "log": use '
            '"raise", and catch FloatingPointError'
        )
    return (*attrs, (ERRSTATE, conditions))
