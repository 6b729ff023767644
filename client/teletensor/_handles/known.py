"""Scalars whose values the client has. Arithmetic on them, and reading them, is done here."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._core.dispatch import is_observed
from teletensor._core.layouts import SCALARS
from teletensor._core.values import Cell
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec

# Not complex ones: their operators round otherwise than their ufuncs, and both arrive as ufuncs.
REALS = frozenset(dtype.type for dtype, kind in dtypes.KINDS.items() if kind in "biuf")
NUMBERS = REALS | {int, float, bool}
_MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_new: Any = object.__new__


class Known(TensorHandle):
    """It gets a cell, and a value on the server, only when something asks for those.

    Whatever fails here is done again as for any handle, which raises the proper error.
    """

    __slots__ = ("_number", "_owner")
    _number: Any  # one of NumPy's scalars, until the handle is assigned to
    _owner: Any

    def __getattr__(self, name: str) -> Any:
        if name == "_cell":
            self._cell = Cell(self._owner.constant(self._number))
        elif name in ("_view", "_ahead"):
            setattr(self, name, None)
        elif name == "_read_only":
            self._read_only = "it is a scalar"
        return object.__getattribute__(self, name)

    @property
    def _spec(self) -> Spec:
        number = number_in(self)
        return super()._spec if number is None else SCALARS[number.dtype].spec

    def _become_plain(self) -> None:
        if hasattr(self, "_number"):
            self._cell, self._read_only = self._cell, ""
            del self._number

    def _rebind(self, other: TensorHandle) -> None:
        self._become_plain()
        super()._rebind(other)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._become_plain()
        super().__setitem__(key, value)

    def resolve(self) -> Array:
        number = number_in(self)
        return super().resolve() if number is None else np.array(number)

    def _convert(self, convert: Callable[[Array], Any], *, any_rank: bool = False) -> Any:
        if (number := number_in(self)) is not None:
            try:
                return convert(np.array(number))
            except Exception:
                pass
        return super()._convert(convert, any_rank=any_rank)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        inputs = tuple(map(plain, inputs))
        if TensorHandle in map(type, inputs):
            x = next(x for x in inputs if type(x) is TensorHandle)
            return TensorHandle.__array_ufunc__(x, ufunc, method, *inputs, **kwargs)
        if not kwargs and method == "__call__" and NUMBERS.issuperset(map(type, inputs)):
            try:
                if type(number := ufunc(*inputs)) in REALS:
                    return new(self._owner, number)
            except Exception:
                pass
        if not any(isinstance(x, TensorHandle) for x in inputs):
            inputs = tuple([new(self._owner, x) if type(x) in REALS else x for x in inputs])
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)


def not_yet() -> None:
    """As a scalar's `_ahead`, it has operators ask what can be foreseen of their results."""


def new(owner: Any, number: Any) -> TensorHandle:
    result = _new(Known)
    result._owner = owner
    result._number = number
    return result  # type: ignore[no-any-return]


def number_in(x: Known) -> Any:
    """None if a tape or a trace has to see how x is used."""
    return None if is_observed() else getattr(x, "_number", None)


def plain(x: Any) -> Any:
    """NumPy's scalar, if that can stand for x."""
    number = number_in(x) if type(x) is Known else None
    return x if number is None else number


def _conversion(name: str, convert: Callable[[Any], Any]) -> None:
    def converted(x: Known) -> Any:
        try:
            if not is_observed():
                return convert(x._number)
        except Exception:
            pass
        return getattr(TensorHandle, name)(x)

    setattr(Known, name, converted)


def _unary(name: str) -> None:
    operate = getattr(operator, name)

    def unary(x: Known) -> Any:
        try:
            if not is_observed():
                return new(x._owner, operate(x._number))
        except Exception:
            pass
        return getattr(TensorHandle, name)(x)

    setattr(Known, name, unary)


def _binary(name: str, mirror: str, operate: Callable[[Any, Any], Any]) -> None:
    """`mirror` is the method that the other operand has for the same."""

    def binary(x: Known, y: Any) -> Any:
        try:
            other = y._number if type(y) is Known else y
            if type(y) is TensorHandle and y._ahead is not None and y._view is None:
                other = getattr(y._ahead, "result", None)  # of a scalar that has been read
            if is_observed():
                pass
            elif type(other) in NUMBERS:
                if type(number := operate(x._number, other)) in REALS:
                    result = _new(Known)
                    result._owner = x._owner
                    result._number = number
                    return result
            elif type(y) is TensorHandle:
                x = x._number
                if y._ahead is None and y._spec.shape == ():
                    y._ahead = not_yet
        except Exception:
            pass
        if type(x) is not Known:
            return getattr(y, mirror)(x)
        return getattr(TensorHandle, name)(x, y)

    setattr(Known, name, binary)


def _reflected(operate: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: operate(y, x)


_conversion("__bool__", bool)
_conversion("__int__", int)
_conversion("__float__", float)
_conversion("__index__", operator.index)
_conversion("__hash__", hash)
for _name in ("neg", "pos", "abs", "invert"):
    _unary(f"__{_name}__")
for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _forward, _backward, _operate = f"__{_name}__", f"__r{_name}__", vars(operator)[f"__{_name}__"]
    _binary(_forward, _backward, _operate)
    _binary(f"__i{_name}__", _backward, _operate)
    _binary(_backward, _forward, _reflected(_operate))
for _name, _mirror in _MIRRORS.items():
    _binary(f"__{_name}__", f"__{_mirror}__", getattr(operator, _name))

Known.__name__ = Known.__qualname__ = TensorHandle.__name__
Known.__module__ = TensorHandle.__module__
