"""Issues the ufuncs of `scipy.special`. Nothing here loads SciPy before the user has."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._array.creation import as_handle
from teletensor._array.fallback import Declined
from teletensor._core.values import Target
from teletensor._handles.apply import apply_on, apply_with, find_target
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import translating
from teletensor_protocol.ops import Attrs
from teletensor_protocol.ops.special import choose_loop, scipy_special, ufunc_named, ufuncs
from teletensor_protocol.specs import SCALAR_SPECS, Spec


def is_special(ufunc: np.ufunc) -> bool:
    return "scipy.special" in sys.modules and ufuncs().get(ufunc.__name__) is ufunc


def check_errstate() -> None:
    """The server would not raise what `scipy.special.errstate` asks for."""
    for condition, action in sys.modules["scipy.special"].geterr().items():
        if action == "raise" and condition != "memory":
            raise Declined


def call(function: str, *inputs: Any) -> Any:
    """Gives a handle, or a tuple of them."""
    if ufunc_named(function).nout > 1:
        return tuple(call_on(find_target(inputs), function, inputs))
    if type(inputs[0]) is TensorHandle:
        attrs, operands = _bind(function, inputs)
        return apply_with(scipy_special, attrs, *operands)
    return call_on(find_target(inputs), function, inputs)[0]


def call_on(target: Target, function: str, inputs: Sequence[Any]) -> list[TensorHandle]:
    return apply_on(target, scipy_special, *_bind(function, inputs))


def _bind(function: str, inputs: Sequence[Any]) -> tuple[Attrs, list[Any]]:
    operands, kinds = [], list[Any]()
    for x in inputs:
        if type(x) in SCALAR_SPECS:
            kinds.append(type(x))
        else:
            x = x if isinstance(x, TensorHandle) else as_handle(x, *inputs)
            kinds.append(x._spec.dtype)
        operands.append(x)
    return _attributes(function, *kinds), operands


@functools.lru_cache(maxsize=1024, typed=True)
def _attributes(function: str, *kinds: Any) -> Attrs:
    """A kind is the type of a Python number, or a handle's dtype if that is known."""
    if any(x is None for x in kinds):
        return scipy_special.bind({"function": function})
    inputs = [SCALAR_SPECS[x] if isinstance(x, type) else Spec((), x, ()) for x in kinds]
    with translating(function):
        loop = choose_loop(ufunc_named(function), *inputs)
    return scipy_special.bind({"function": function, "loop": loop})
