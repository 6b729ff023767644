"""Reads any key that NumPy takes, and finds the view for a basic one."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core.values import Cell, DeferredView
from teletensor._handles import views
from teletensor._handles.apply import find_target, handles_in, upload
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

ARRAYS = (np.ndarray, TensorHandle)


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


def _read_term(term: Any, x: TensorHandle) -> Any:
    """An int, a slice, None, `...`, a NumPy array or a handle."""
    if term is None or term is ... or type(term) is int:
        return term
    if isinstance(term, TensorHandle):
        if term.dtype is None:  # a mask and positions give different shapes
            raise InvalidIndexError("an index needs a known dtype: use astype() or a TensorSpec")
        return term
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
