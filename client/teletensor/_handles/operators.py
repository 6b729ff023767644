"""A handle's arithmetic and comparison operators."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from teletensor import (  # their modules are built on the handle, so they are looked up late
    _core,
    _handles,
)
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import UnsupportedDTypeError, UnsupportedError
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import elementwise as ufuncs

if TYPE_CHECKING:
    import teletensor._core.dispatch
    import teletensor._handles.increments  # noqa: F401
    from teletensor._handles.handle import TensorHandle

_NO_NUMBERS = (type(None), str, bytes, dict, set, frozenset)
_Binary = Callable[[Any, Any], "TensorHandle"]


def is_operand(other: object) -> bool:
    if isinstance(other, _OPERANDS):
        return True
    return hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None


def wraps_arrays(x: object) -> bool:
    """Such a thing, like xarray's or pandas's, takes the call and gives a result of its kind."""
    return not isinstance(x, Operators | np.ndarray) and hasattr(type(x), "__array_ufunc__")


def _binary(op: Op) -> _Binary:
    def method(x: Any, other: Any) -> Any:
        if isinstance(other, _OPERANDS) or (is_operand(other) and not wraps_arrays(other)):
            return _core.dispatch.apply(op, x, other)
        return NotImplemented

    return method


def _equality(op: Op) -> _Binary:
    binary = _binary(op)

    def compare(x: Any, other: Any) -> Any:
        result: Any = binary(x, other)
        if result is not NotImplemented or hasattr(type(other), "__array_ufunc__"):
            return result
        if isinstance(other, numbers.Number):  # Python would go on to compare identities
            raise UnsupportedDTypeError(
                f"cannot compare an array with a {type(other).__name__}: convert it with float()"
            )
        kind: Any = type(other)
        if isinstance(other, _NO_NUMBERS) or kind.__eq__ is object.__eq__:
            return binary(x, math.nan)  # which no number equals either
        return result

    return compare


def _arithmetic(op: Op) -> tuple[_Binary, _Binary, _Binary]:
    """An operator, its reflection and its in-place form."""

    def reflected(x: Any, other: Any) -> TensorHandle:
        return _core.dispatch.apply(op, other, x) if is_operand(other) else NotImplemented

    def in_place(x: Any, other: Any) -> TensorHandle:
        return (
            _handles.increments.combine_in_place(op, x, other)
            if is_operand(other)
            else NotImplemented
        )

    return _binary(op), reflected, in_place


def _divmod(x: Any, y: Any) -> tuple[TensorHandle, TensorHandle]:
    quotient, rest = _core.dispatch.apply_all(ufuncs.divmod, x, y)
    return quotient, rest


def _is_complex_scalar(x: Any) -> bool:
    if not isinstance(x, Operators):
        return isinstance(x, complex | np.complexfloating)
    spec = x._spec  # type: ignore[attr-defined]
    return spec.form == specs.NUMPY_SCALAR and spec.dtype is not None and spec.dtype.kind == "c"


def _or_repetition(multiply: _Binary) -> _Binary:
    """`*` means something else between a list and one of NumPy's integers, and on `np.matrix`.

    Between complex scalars it has a rounding of its own.
    """
    is_reflected = multiply.__name__ == "reflected"

    def method(x: Any, other: Any) -> Any:
        kind = type(other)
        if x._cell.value.spec.form == specs.NUMPY_SCALAR and kind is not float:
            if kind in (list, tuple) and x._view is None:
                # Python repeats a list on the left itself, and for `*=` does so in place.
                is_count = is_reflected and x.dtype.kind in "iu"
                return NotImplemented if is_count else other * x.__index__()
            if _is_complex_scalar(x) and _is_complex_scalar(other):
                return _core.dispatch.apply(ufuncs.on_scalars, x, other, combine="multiply")
        if kind is np.matrix and x.ndim:
            raise UnsupportedError("`*` with an np.matrix is not supported: use `@`")
        return multiply(x, other)

    return method


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _arithmetic(ufuncs.add)
    __sub__, __rsub__, __isub__ = _arithmetic(ufuncs.subtract)
    __mul__, __rmul__, __imul__ = map(_or_repetition, _arithmetic(ufuncs.multiply))
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(ufuncs.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(ufuncs.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(ufuncs.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(ops.linear_algebra.matmul)
    __and__, __rand__, __iand__ = _arithmetic(ufuncs.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(ufuncs.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(ufuncs.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(ufuncs.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(ufuncs.bitwise_right_shift)
    _power, __rpow__, _power_in_place = _arithmetic(ufuncs.pow)
    __eq__ = _equality(ufuncs.equal)  # type: ignore[assignment]
    __ne__ = _equality(ufuncs.not_equal)  # type: ignore[assignment]
    __lt__ = _binary(ufuncs.less)
    __le__ = _binary(ufuncs.less_equal)
    __gt__ = _binary(ufuncs.greater)
    __ge__ = _binary(ufuncs.greater_equal)

    def _power_shortcut(self: Any, exponent: Any) -> Op | None:
        """NumPy's `**` runs these in place of `power`, and they differ at -0.0 and infinity."""
        spec = self._spec
        if spec.form != specs.ARRAY or spec.dtype is None:
            return None
        if type(exponent) is int and exponent == 2:
            return ufuncs.square
        if spec.dtype.kind in "fc" and type(exponent) in (int, float):
            shortcuts = {(int, -1): ufuncs.reciprocal, (float, 0.5): ufuncs.sqrt}
            return shortcuts.get((type(exponent), exponent))
        return None

    def __pow__(self: Any, exponent: Any) -> TensorHandle:
        shortcut = self._power_shortcut(exponent)
        return _core.dispatch.apply(shortcut, self) if shortcut else self._power(exponent)

    def __ipow__(self: Any, exponent: Any) -> TensorHandle:
        shortcut = self._power_shortcut(exponent)
        if shortcut is None or self.dtype.kind not in "fc":
            return self._power_in_place(exponent)  # type: ignore[no-any-return]
        return _handles.increments.combine_in_place(shortcut, self)

    def __divmod__(self: Any, other: Any) -> tuple[TensorHandle, TensorHandle]:
        is_ours = is_operand(other) and not wraps_arrays(other)
        return _divmod(self, other) if is_ours else NotImplemented

    def __rdivmod__(self: Any, other: Any) -> tuple[TensorHandle, TensorHandle]:
        return _divmod(other, self) if is_operand(other) else NotImplemented

    def __neg__(self: Any) -> TensorHandle:
        return _core.dispatch.apply(ufuncs.negative, self)

    def __pos__(self: Any) -> TensorHandle:
        return _core.dispatch.apply(ufuncs.positive, self)

    def __abs__(self: Any) -> TensorHandle:
        if _is_complex_scalar(self):
            return _core.dispatch.apply(ufuncs.on_scalars, self, combine="abs")
        return _core.dispatch.apply(ufuncs.abs, self)

    def __invert__(self: Any) -> TensorHandle:
        return _core.dispatch.apply(ufuncs.bitwise_invert, self)


# A handle comes first, since it is slow to fail an `isinstance`.
_OPERANDS = (Operators, float, int, np.ndarray, np.generic, complex, list, tuple, range)
