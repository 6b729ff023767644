"""A handle's arithmetic and comparison operators."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._core.elements import Element
from teletensor._core.values import Cell
from teletensor._handles import elements, foreseen, increments, known, times, updates
from teletensor._handles.apply import apply, apply_all, as_number, new_handle
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import Error, UnsupportedDTypeError, UnsupportedError
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import elementwise as ufuncs

_NO_NUMBERS = (type(None), str, bytes, dict, set, frozenset)
_MATMUL = ops.linear_algebra.matmul
_Binary = Callable[[Any, Any], TensorHandle]
# Takes the handle, the other operand and whether that is on the left. None leaves it to the op.
_SpecialCase = Callable[[Any, Any, bool], Any]
# A handle comes first, since it is slow to fail an `isinstance`.
_OPERANDS = (TensorHandle, float, int, np.ndarray, np.generic, complex, list, tuple, range)


def is_operand(other: object) -> bool:
    if isinstance(other, _OPERANDS):
        return True
    return hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None


def wraps_arrays(x: object) -> bool:
    """Such a thing, like xarray's or pandas's, takes the call and gives a result of its kind."""
    return not isinstance(x, TensorHandle | np.ndarray) and hasattr(type(x), "__array_ufunc__")


def _binary(op: Op, special: _SpecialCase | None = None) -> _Binary:
    def operator(x: Any, other: Any) -> Any:
        if special and (result := special(x, other, False)) is not None:
            return result
        if type(other) is TensorHandle:
            if other._ahead is not None and other._view is None:
                if x._ahead is None and x._view is None and not x._cell.value.spec.shape:
                    x._ahead = known.not_yet
            elif x._view is None and other._view is None and x._ahead is None:
                return apply(op, x, other)
        elif type(other) is not float:
            if type(other) is np.matrix:  # the ufunc keeps its class
                return (op.ufunc or np.matmul)(x, other)
            if op is not _MATMUL:
                other = as_number(other, x)
            if type(other) is not float:
                if isinstance(other, _OPERANDS) or (is_operand(other) and not wraps_arrays(other)):
                    try:
                        result = apply(op, x, other)
                    except UnsupportedDTypeError:
                        if not _modes.is_numpy:
                            raise
                        return (op.operator or op.ufunc or np.matmul)(np.asarray(x), other)
                    return (
                        result
                        if x._ahead is None
                        else foreseen.follow(op.operator, result, x, other)
                    )
                return times.with_object(op, x, other)
        owner = x._cell.value.owner
        value = owner.combine(op, x, other) if owner.takes_windows else None
        result = apply(op, x, other) if value is None else new_handle(value)
        return result if x._ahead is None else foreseen.follow(op.operator, result, x, other)

    return operator


def _comparison(op: Op) -> _Binary:
    binary = _binary(op)

    def compare(x: Any, other: Any) -> Any:
        if x._ahead is None and x._spec.shape == ():  # its result is about to be read
            x._ahead = known.not_yet
        result = binary(x, other)
        if type(other) in (int, float) and (mask := result._cell.value).spec.shape:  # noqa: SIM102
            if mask.owner.takes_windows and mask.owner is x._cell.value.owner:
                mask.owner.home.counts.note_comparison(mask, op, x, other)
        return result

    return compare


def _equality(op: Op) -> _Binary:
    binary = _comparison(op)

    def compare(x: Any, other: Any) -> Any:
        try:
            result: Any = binary(x, other)
        except TypeError:
            if not times.are_unlike(x, other):
                raise
            return times.unequal(op, x, other)
        if result is not NotImplemented or hasattr(type(other), "__array_ufunc__"):
            return result
        if isinstance(other, numbers.Number):  # Python would go on to compare identities
            raise UnsupportedDTypeError(
                f"cannot compare an array with a {type(other).__name__}: convert it with float()"
            )
        kind: Any = type(other)
        is_array = hasattr(other, "__array_priority__")  # SciPy's `dok_array` is also a dict
        if (isinstance(other, _NO_NUMBERS) and not is_array) or kind.__eq__ is object.__eq__:
            if other is None and times.is_time(x):
                return times.compare_with_none(op, x)
            return compare(x, math.nan)  # which no number equals either
        return result

    return compare


def _arithmetic(op: Op, special: _SpecialCase | None = None) -> tuple[_Binary, _Binary, _Binary]:
    """An operator, its reflection and its in-place form."""

    def reflected(x: Any, other: Any) -> Any:
        if type(other) is float:
            owner = x._cell.value.owner
            value = owner.combine(op, other, x) if owner.takes_windows else None
            result = apply(op, other, x) if value is None else new_handle(value)
        elif special and (result := special(x, other, True)) is not None:
            return result
        elif type(other) is np.matrix:
            return (op.ufunc or np.matmul)(other, x)
        elif is_operand(other):
            if op is not _MATMUL and type(other := as_number(other, x)) is float:
                return reflected(x, other)
            result = apply(op, other, x)
        else:
            return times.with_object(op, x, other, is_reflected=True)
        return result if x._ahead is None else foreseen.follow(op.operator, result, other, x)

    def in_place(x: Any, other: Any) -> Any:
        if type(other) is known.Known and op is not _MATMUL:
            other = as_number(known.plain(other), x)
        if type(x._cell.value) is Element and x._view is None:  # noqa: SIM102
            if (result := elements.increment(op, x._cell.value, other)) is not None:
                return result
        if special and (result := special(x, other, False)) is not None:
            return result
        if not (isinstance(other, _OPERANDS) or is_operand(other)):
            return NotImplemented
        try:
            if type(x._cell) is Cell and not x._cell.shared_key:
                return updates.combine_in_place(op, x, other)
            return increments.combine_in_place(op, x, other)
        except Error as error:
            hide_own_frames(error)
            raise

    return _binary(op, special), reflected, in_place


def _divmod(x: Any, y: Any) -> tuple[TensorHandle, TensorHandle]:
    quotient, rest = apply_all(ufuncs.divmod, x, y)
    return quotient, rest


def _is_complex_scalar(x: Any) -> bool:
    if not isinstance(x, TensorHandle):
        return isinstance(x, complex | np.complexfloating)
    spec = x._spec
    return spec.form == specs.NUMPY_SCALAR and spec.dtype is not None and spec.dtype.kind == "c"


def _other_product(x: Any, other: Any, is_reflected: bool) -> Any:
    """`*` means something else between a list and one of NumPy's integers, and on `np.matrix`.

    Between complex scalars it has a rounding of its own.
    """
    kind = type(other)
    if x._cell.value.spec.form == specs.NUMPY_SCALAR and kind is not float:
        if kind in (list, tuple) and x._view is None:
            # Python repeats a list on the left itself, and for `*=` does so in place.
            is_count = is_reflected and x.dtype.kind in "iu"
            return NotImplemented if is_count else other * x.__index__()
        if _is_complex_scalar(x) and _is_complex_scalar(other):
            return apply(ufuncs.on_scalars, x, other, combine="multiply")
    if kind is np.matrix and x.ndim:
        if _modes.is_numpy:
            return other * np.asarray(x) if is_reflected else np.asarray(x) * other
        raise UnsupportedError("`*` with an np.matrix is not supported: use `@`")
    return None


def _power_shortcut(x: TensorHandle, exponent: Any) -> Op | None:
    """NumPy's `**` runs these in place of `power`, and they differ at -0.0 and infinity."""
    spec = x._spec
    if spec.form != specs.ARRAY or spec.dtype is None:
        return None
    if type(exponent) is int and exponent == 2:
        return ufuncs.square
    if spec.dtype.kind in "fc" and type(exponent) in (int, float):
        shortcuts = {(int, -1): ufuncs.reciprocal, (float, 0.5): ufuncs.sqrt}
        return shortcuts.get((type(exponent), exponent))
    return None


def _powers() -> tuple[_Binary, _Binary, _Binary]:
    plain, reflected, plain_in_place = _arithmetic(ufuncs.pow)

    def power(x: Any, exponent: Any) -> TensorHandle:
        shortcut = _power_shortcut(x, exponent)
        return apply(shortcut, x) if shortcut else plain(x, exponent)

    def in_place(x: Any, exponent: Any) -> TensorHandle:
        shortcut = _power_shortcut(x, exponent)
        if shortcut is None or x.dtype.kind not in "fc":
            return plain_in_place(x, exponent)
        return increments.combine_in_place(shortcut, x)

    return power, reflected, in_place


def _install(name: str, forms: Iterable[_Binary]) -> None:
    for prefix, form in zip(("", "r", "i"), forms, strict=True):
        method(f"__{prefix}{name}__")(form)


_install("add", _arithmetic(ufuncs.add))
_install("sub", _arithmetic(ufuncs.subtract))
_install("mul", _arithmetic(ufuncs.multiply, _other_product))
_install("truediv", _arithmetic(ufuncs.divide))
_install("floordiv", _arithmetic(ufuncs.floor_divide))
_install("mod", _arithmetic(ufuncs.remainder))
_install("pow", _powers())
_install("matmul", _arithmetic(_MATMUL))
_install("and", _arithmetic(ufuncs.bitwise_and))
_install("or", _arithmetic(ufuncs.bitwise_or))
_install("xor", _arithmetic(ufuncs.bitwise_xor))
_install("lshift", _arithmetic(ufuncs.bitwise_left_shift))
_install("rshift", _arithmetic(ufuncs.bitwise_right_shift))
method("__eq__")(_equality(ufuncs.equal))
method("__ne__")(_equality(ufuncs.not_equal))
method("__lt__")(_comparison(ufuncs.less))
method("__le__")(_comparison(ufuncs.less_equal))
method("__gt__")(_comparison(ufuncs.greater))
method("__ge__")(_comparison(ufuncs.greater_equal))
method("__neg__")(lambda x: foreseen.follow(ufuncs.negative.operator, apply(ufuncs.negative, x), x))
method("__pos__")(lambda x: apply(ufuncs.positive, x))
method("__invert__")(lambda x: apply(ufuncs.bitwise_invert, x))


@method("__abs__")
def _abs(x: TensorHandle) -> TensorHandle:
    if _is_complex_scalar(x):
        return apply(ufuncs.on_scalars, x, combine="abs")
    return foreseen.follow(ufuncs.abs.operator, apply(ufuncs.abs, x), x)


@method("__divmod__")
def _forward_divmod(x: TensorHandle, other: Any) -> Any:
    return _divmod(x, other) if is_operand(other) and not wraps_arrays(other) else NotImplemented


@method("__rdivmod__")
def _reflected_divmod(x: TensorHandle, other: Any) -> Any:
    return _divmod(other, x) if is_operand(other) else NotImplemented


@method("__contains__")
def _contains(self: TensorHandle, value: Any) -> bool:
    return is_operand(value) and bool((self == value).any())
