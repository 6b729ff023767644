"""Views and updates. Making a view sends nothing: it is arithmetic on strides."""

import functools
import operator
from typing import Any

import numpy as np

from teletensor import _dispatch
from teletensor._handle import TensorHandle
from teletensor._values import Cell, Operand, Target, Value, View
from teletensor_protocol import indexing, ops, shapes, specs
from teletensor_protocol.errors import (
    Error,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.indexing import Term
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec

_IS_PART = "it is one part of complex numbers; assign to the whole instead"
_NEEDS_SHAPES = "its shape, or that of the array it was taken from, is not fully known"


def view(x: TensorHandle, shape: Ints, strides: Ints, offset: int = 0) -> TensorHandle:
    """Another window on x's data, starting `offset` elements after x's."""
    cell, spec = x._cell, x._spec
    cell.value.owner.check_usable()
    if spec.form == specs.NUMPY_SCALAR:  # a scalar shares its data with nothing
        cell = Cell(cell.value)
    start, _, part = x._view or (0, None, None)
    window = View(start + offset, Spec(shape, spec.dtype, strides), part)
    is_whole = window.offset == 0 and window.spec == cell.value.spec
    return TensorHandle(cell, None if is_whole else window, x._read_only)


def part_of(op: Op, x: TensorHandle) -> TensorHandle:
    """The real or imaginary parts. They follow updates of x, but cannot be written."""
    spec = x._spec
    if spec.is_known and spec.dtype.kind == "c" and spec.form == specs.ARRAY:
        halved = spec._replace(dtype=spec.stand_in().real.dtype)
        return TensorHandle(x._cell, View(x._view.offset if x._view else 0, halved, op), _IS_PART)
    return TensorHandle(_dispatch.apply(op, x)._cell, read_only=_IS_PART)


def view_by(op: Op, x: TensorHandle, **attrs: Any) -> TensorHandle:
    """The view that a view op's rule describes."""
    if not x._spec.is_known:
        return snapshot_by(op, x, **attrs)
    spec = result_of(op, x._spec, op.bind(attrs))
    return x if is_scalar(x) and not spec.shape else view(x, spec.shape, spec.strides)


def is_scalar(x: TensorHandle) -> bool:
    """Whether NumPy would have an immutable scalar here."""
    return x._spec.form == specs.NUMPY_SCALAR


@functools.lru_cache(maxsize=1024)
def result_of(op: Op, x: Spec, attrs: Attrs) -> Spec:
    return op.infer([x], attrs)[0]


def snapshot_by(op: Op, x: TensorHandle, **attrs: Any) -> TensorHandle:
    """Without a shape there are no strides, so the op is recorded instead of a view made."""
    [result] = _dispatch.apply_on(_dispatch.find_target([x]), op, op.bind(attrs), [x])
    result._read_only = _NEEDS_SHAPES
    return result


def _read_term(term: Any) -> Term:
    if term is None or term is ... or type(term) is int:
        return term
    if isinstance(term, slice):
        try:
            start, stop, step = (
                n if n is None else operator.index(n) for n in (term.start, term.stop, term.step)
            )
        except Error:
            raise
        except TypeError:
            raise InvalidTypeError("slice indices must be integers or None") from None
        if step == 0:
            raise InvalidValueError("slice step cannot be zero")
        return slice(start, stop, step)
    kind = getattr(getattr(term, "dtype", None), "kind", "i")
    is_array = isinstance(term, list | tuple | range) or getattr(term, "ndim", 0) > 0
    if isinstance(term, bool) or kind == "b" or (is_array and kind in "iu"):
        raise UnsupportedError(
            "advanced indexing (by a list, an array or a mask) is not supported; "
            "use integers, slices, None and ..., or tt.where"
        )
    if kind not in "iu" or not hasattr(term, "__index__"):
        raise InvalidIndexError(
            f"only integers, slices, None and ... are valid indices, not {quote(term)}"
        )
    return operator.index(term)


def _select(x: TensorHandle, key: Any) -> tuple[TensorHandle, bool]:
    """The window that `x[key]` covers, and whether NumPy takes it for a single element."""
    terms = [_read_term(term) for term in (key if isinstance(key, tuple) else (key,))]
    spec = x._spec
    if not spec.is_known:
        return snapshot_by(ops.manipulation.getitem, x, index=indexing.to_text(terms)), False
    offset, shape, strides = indexing.select(spec.shape, spec.strides, terms)
    return view(x, shape, strides, offset), not shape and ... not in terms  # type: ignore[arg-type]


def getitem(x: TensorHandle, key: Any) -> TensorHandle:
    window, is_element = _select(x, key)
    if not is_element and not any(map(_is_array, key if isinstance(key, tuple) else (key,))):
        return window
    copy = _dispatch.apply(ops.manipulation.copy, window)
    if is_element:
        copy._cell.value.spec = specs.computed((), copy.dtype)
    return copy


def _is_array(term: Any) -> bool:
    """As an index, a 0-d array picks what an integer would, but makes a copy."""
    if isinstance(term, TensorHandle):
        return term._spec.form == specs.ARRAY
    return isinstance(term, np.ndarray)


def setitem(x: TensorHandle, key: Any, source: Any) -> None:
    if is_scalar(x):  # NumPy's scalars refuse this; the Array API does not
        x._view = View(0, x._spec._replace(form=specs.ARRAY))
    window, is_element = _select(x, key)
    check_writable(window)
    target = _dispatch.find_target([x])
    if not isinstance(source, TensorHandle):
        with translating("item assignment"):
            operand = _assignable(source, window, is_element, target)
    elif source._cell is window._cell and source._view == window._view:
        return  # the second half of `x[a:b] += y`
    elif is_element and source._spec.shape:
        raise InvalidValueError("item assignment: setting an array element with a sequence")
    else:
        operand = _dispatch.read(source, target)
    operands = [operand]
    del operand
    _update(window, target, operands, "")


def _assignable(source: Any, window: TensorHandle, is_element: bool, target: Target) -> Operand:
    if _dispatch.handles_in(source):
        return _dispatch.upload(source, target)
    if is_element or np.isscalar(source):
        # NumPy's own conversion: 1.5 fits an integer array, and NaN or 1j does not.
        slot = np.empty(1, window.dtype)
        slot[0 if is_element else ...] = source
        return slot.item()  # type: ignore[no-any-return]
    if not isinstance(source, np.ndarray):
        source = np.asarray(source, window.dtype)
        shapes.check_broadcast_to(source.shape, window.shape)
    return _dispatch.upload(source, target, window.dtype)


def combine_in_place(op: Op, x: TensorHandle, other: Any) -> TensorHandle:
    """`x += other` and its kin."""
    if is_scalar(x):
        return _combine_scalar(op, x, other)
    check_writable(x)
    target = _dispatch.find_target([x])
    _update(x, target, _dispatch.to_operands(op, [other], target), op.name)
    return x


def _combine_scalar(op: Op, x: TensorHandle, other: Any) -> TensorHandle:
    """NumPy's scalars are immutable: `s += y` binds the name to a result of any dtype or shape."""
    result = _dispatch.apply(op, x, other)
    if result._spec != x._spec or result._cell.value.owner is not x._cell.value.owner:
        return result
    # Made as an update, so that it can be recovered if it fails.
    updated = TensorHandle(Cell(x._cell.value))
    _update(updated, result._cell.value.owner, [result._cell.value], "")
    return updated


def check_writable(x: TensorHandle) -> None:
    reason = x._read_only or ("" if x._spec.is_known else _NEEDS_SHAPES)
    if reason:
        raise InvalidValueError(f"the assignment destination is read-only: {reason}")


def _update(x: TensorHandle, target: Target, operands: list[Operand], combine: str) -> None:
    """Empties `operands`, so that temporaries are freed in the same step as the old value."""
    cell = x._cell
    window = x._view or View(0, x._spec)
    attrs = (*_dispatch.window_attrs(cell.value.spec, window), ("combine", combine))

    def compute() -> Value:
        inputs = cell.value, window.offset, operands.pop()
        return _dispatch.dispatch(target, ops.strided.strided_update, attrs, inputs)[0]

    target.update(cell, compute)
