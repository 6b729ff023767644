"""Reads any key that NumPy takes, and finds the view for a basic one."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core.dispatch import is_observed
from teletensor._core.handlers import would_catch
from teletensor._core.layouts import LAYOUTS, View
from teletensor._core.values import Cell, DeferredView
from teletensor._handles import blocks, foreseen, known, views
from teletensor._handles.apply import find_target, handles_in, has_data, upload
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import indexing, ops
from teletensor_protocol.errors import (
    Error,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translating,
)
from teletensor_protocol.indexing import try_select
from teletensor_protocol.specs import ARRAY

ARRAYS = (np.ndarray, TensorHandle)
_ALL = slice(None)
_new: Any = object.__new__


def try_place(x: TensorHandle, key: Any) -> View | int | None:
    """Where `x[key]` is in x's cell: a window, or an element's offset. None leaves it to `read`.

    Every index comes here first, so the plainest keys of a vector or matrix are written out.
    """
    view = x._view
    if view is None:
        offset, layout = 0, LAYOUTS[x._cell.value.spec]
    elif type(view) is View and view.part is None:
        offset, layout = view.offset, view.layout
    else:
        return None
    start, line, term = offset, layout, key
    try:
        if (row := layout.row) is not None:
            i, j = key if type(key) is tuple and len(key) == 2 else (key, _ALL)
            column = layout.column
            if type(i) is int:
                if i >= 0 and i < column.length:
                    start, line, term = start + i * column.stride, row, j
            elif type(j) is int:
                if j >= 0 and j < row.length:
                    start, line, term = start + j * row.stride, column, i
            elif type(i) is slice and type(j) is slice:
                top, bottom, down = i.indices(column.length)
                first, end, step = j.indices(row.length)
                if down == 1 and step == 1 and top < bottom and first < end:
                    _, dtype, strides, _, _ = layout.spec
                    view = _new(View)
                    view.offset = start + top * column.stride + first * row.stride
                    view.layout = LAYOUTS[(bottom - top, end - first), dtype, strides, ARRAY, None]
                    view.part = None
                    return view  # type: ignore[no-any-return]
        if line.runs is None:
            pass
        elif type(term) is int:
            if term >= 0 and term < line.length:
                return start + term * line.stride
        elif type(term) is slice:
            first, end, step = term.indices(line.length)
            if step == 1 and first < end:
                view = _new(View)
                view.offset = start + first * line.stride
                view.layout = line.runs[end - first]
                view.part = None
                return view  # type: ignore[no-any-return]
    except Error:  # from a bound that is a handle
        raise
    except (TypeError, ValueError):
        return None

    shape, dtype, strides, _, _ = layout.spec
    terms = key if type(key) is tuple else (key,)
    if not strides or (selected := try_select(shape, strides, terms)) is None:
        return None
    start, shape, strides = selected
    if not (shape or ... in terms):
        return offset + start
    view = _new(View)
    view.offset = offset + start
    view.layout = LAYOUTS[shape, dtype, strides, ARRAY, None]
    view.part = None
    return view  # type: ignore[no-any-return]


def _read_slice(term: slice) -> slice:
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


def _known_integer(term: TensorHandle, x: TensorHandle) -> Any:
    """The term, or an int in its place. Under a handler the op would wait, so a block may."""
    if term.dtype.kind not in "iu" or not views.is_scalar(term) or not has_data(x) or is_observed():
        return term
    number = foreseen.number_of(term, blocks.NEVER)
    if number is None:
        would_wait = would_catch((InvalidIndexError,))
        number = foreseen.number_of(term, blocks.SOON if would_wait else blocks.SELDOM)
    return term if number is None else int(number)


def with_integers(key: Any) -> Any:
    """A new key with ints for its known scalars, or None if it has none."""
    terms, is_new = list(key) if type(key) is tuple else [key], False
    for i, term in enumerate(terms):
        if type(term) is known.Known:
            number = known.number_in(term)
            if isinstance(number, np.integer):
                terms[i], is_new = int(number), True
    return None if not is_new else tuple(terms) if type(key) is tuple else terms[0]


def _read_term(term: Any, x: TensorHandle) -> Any:
    """An int, a slice, None, `...`, a NumPy array or a handle."""
    if term is None or term is ... or type(term) is int:
        return term
    if isinstance(term, TensorHandle):
        if term.dtype is None:  # a mask and positions give different shapes
            raise InvalidIndexError("an index needs a known dtype: use astype() or a TensorSpec")
        return _known_integer(term, x)
    if isinstance(term, slice):
        return _read_slice(term)
    if hasattr(term, "__index__") and not isinstance(term, bool | np.bool_ | np.ndarray):
        return operator.index(term)
    if handles_in(term):
        return TensorHandle(Cell(upload(term, find_target([x, *handles_in(term)]))))
    with translating("index"):
        array = np.asarray(term)
    if array.size == 0 and not isinstance(term, np.ndarray):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise InvalidIndexError(
            "only integers, slices, None, ... and arrays of integers or bools are valid indices, "
            f"not {f'an array of {array.dtype}' if array.ndim else quote(term)}"
        )
    return array


def read(key: Any, x: TensorHandle) -> tuple[list[Any], bool]:
    """The terms, and whether any is an array."""
    terms = [_read_term(term, x) for term in (key if isinstance(key, tuple) else (key,))]
    for term in terms:
        if isinstance(term, ARRAYS):
            return terms, True
    return terms, False


def view(x: TensorHandle, terms: list[Any]) -> TensorHandle:
    """The view for a basic index."""
    spec = x._spec
    if not views.is_placed(x):
        attrs = (("index", indexing.to_text(terms)),)
        result = views.result_of(ops.manipulation.getitem, spec, attrs)
        # An integer along a dimension that depends on data is the first use of that dimension.
        uses_it = spec.shape and result.shape.count(None) < spec.shape.count(None)
        if not (uses_it and views.infer_shape(x)):
            find = (lambda: locate(x, terms)) if views.can_infer_shape(x) else None
            how = DeferredView(result, ops.manipulation.getitem, attrs, (x,), find)
            return views.deferred(x, how)
        spec = x._spec
    offset, shape, strides = indexing.select(spec.shape, spec.strides, terms)
    return views.view(x, shape, strides, offset)  # type: ignore[arg-type]


def locate(x: TensorHandle, terms: Sequence[Any]) -> TensorHandle:
    views.infer_shape(x)
    return view(x, [int(term) if isinstance(term, TensorHandle) else term for term in terms])
