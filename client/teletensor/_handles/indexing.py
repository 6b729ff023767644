"""`x[key]` and `x[key] = value`, for every key that NumPy takes."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core import handlers
from teletensor._core.device_target import PlacementPriority
from teletensor._core.dispatch import active_tapes, active_trace
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, DeferredView, Element, Value, View, spec_of
from teletensor._handles import increments, iteration, updates, views
from teletensor._handles.apply import (
    apply,
    apply_on,
    as_whole,
    find_target,
    handles_in,
    has_data,
    home_of,
    to_operands,
    upload,
)
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import libraries
from teletensor_protocol import indexing, layout, ops, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import (
    Error,
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translating,
)
from teletensor_protocol.indexing import try_select
from teletensor_protocol.specs import ARRAY, Spec

_ALL = slice(None)
_ARRAYS = (np.ndarray, TensorHandle)
_new: Any = tuple.__new__  # a named tuple's own constructor takes twice as long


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


def _read_key(key: Any, x: TensorHandle) -> tuple[list[Any], bool]:
    """The terms, and whether any is an array."""
    terms = [_read_term(term, x) for term in (key if isinstance(key, tuple) else (key,))]
    for term in terms:
        if isinstance(term, _ARRAYS):
            return terms, True
    return terms, False


def _has_ellipsis(terms: Sequence[Any]) -> bool:
    return any(term is ... for term in terms)


def _select(x: TensorHandle, terms: list[Any]) -> TensorHandle:
    """The view for a basic index."""
    spec = x._spec
    if not views.is_placed(x):
        attrs = (("index", indexing.to_text(terms)),)
        result = views.result_of(ops.manipulation.getitem, spec, attrs)
        # An integer along a dimension that depends on data is the first use of that dimension.
        uses_it = spec.shape and result.shape.count(None) < spec.shape.count(None)
        if not (uses_it and views.infer_shape(x)):
            locate = (lambda: _locate(x, terms)) if views.can_infer_shape(x) else None
            how = DeferredView(result, ops.manipulation.getitem, attrs, (x,), locate)
            return views.deferred(x, how)
        spec = x._spec
    offset, shape, strides = indexing.select(spec.shape, spec.strides, terms)
    return views.view(x, shape, strides, offset)  # type: ignore[arg-type]


def _locate(x: TensorHandle, terms: Sequence[Any]) -> TensorHandle:
    views.infer_shape(x)
    return _select(x, [int(term) if isinstance(term, TensorHandle) else term for term in terms])


@method("__getitem__")
def getitem(x: TensorHandle, key: Any) -> TensorHandle:
    try:
        terms: Any = key if type(key) is tuple else (key,)
        cell, view = x._cell, x._view
        value = cell.value
        spec = value.spec if view is None else view.spec
        is_placed = spec.strides and (view is None or type(view) is View)
        if not is_placed or (selected := try_select(spec.shape, spec.strides, terms)) is None:
            return _get_by_any_key(x, key)
        offset, shape, strides = selected
        part = None
        if type(view) is View:
            offset, part = offset + view.offset, view.part
        value.owner.check_usable(value)
        if shape or ... in terms:
            spec = _new(Spec, (shape, spec.dtype, strides, ARRAY, None))
            view = _new(View, (offset, spec, part)) if offset or spec != value.spec else None
            result = TensorHandle(cell, view, x._read_only)
        elif (
            type(cell) is Cell
            and type(value) is Value
            and value.owner.takes_windows
            and not (part or cell.shared_key)
            and not (active_tapes.get() or active_trace.get() or active_device.get())
        ):
            result = TensorHandle(Cell(Element(value, offset, _scalar_spec(spec.dtype))))
        else:
            view = View(offset, Spec((), spec.dtype, ()), part)
            result = _copy_element(x, key, TensorHandle(cell, view))
        if x._ahead is not None:
            result._ahead = iteration.follow(x, terms, is_copy=views.is_scalar(result))
        return result
    except Error as error:
        hide_own_frames(error)
        raise


@functools.cache
def _scalar_spec(dtype: DType) -> Spec:
    return Spec((), dtype, (), specs.NUMPY_SCALAR)


def _get_by_any_key(x: TensorHandle, key: Any) -> TensorHandle:
    terms, has_arrays = _read_key(key, x)
    if has_arrays:
        return increments.remember(x, key, _gather(x, terms))
    result = _select(x, terms)
    is_element = result._spec.shape == () and ... not in terms
    if is_element:
        result = _copy_element(x, key, result)
    if x._ahead is not None:
        result._ahead = iteration.follow(x, tuple(terms), is_copy=is_element)
    return result


def _copy_element(x: TensorHandle, key: Any, view: TensorHandle) -> TensorHandle:
    result = apply(ops.manipulation.copy, view)
    result._cell.value.spec = result._spec._replace(form=specs.NUMPY_SCALAR)
    return increments.remember(x, key, result)


def _is_integer(term: Any) -> bool:
    """Whether it is a handle that stands for one of NumPy's integers, not for an array."""
    return isinstance(term, TensorHandle) and views.is_scalar(term) and term.dtype.kind in "iu"


def _is_mask(term: Any) -> bool:
    return isinstance(term, _ARRAYS) and term.dtype.kind == "b"


def _check_bounds(shape: Any, terms: Sequence[Any]) -> None:
    """For the indices whose values are here. The rule has yet to check the rest."""
    widths = [t.ndim if _is_mask(t) else t is not None and t is not ... for t in terms]
    if shape is None or sum(widths) > len(shape):
        return
    axis = 0
    for term, width in zip(terms, widths, strict=True):
        if type(term) is int or (isinstance(term, np.ndarray) and term.size and not _is_mask(term)):
            n = shape[axis]
            for i in (term,) if isinstance(term, int) else (int(term.min()), int(term.max())):
                if n is not None and not -n <= i < n:
                    raise InvalidIndexError(
                        f"index {i} is out of bounds for axis {axis} with size {n}"
                    )
        axis += len(shape) - sum(widths) if term is ... else width


def _is_checked(x: TensorHandle, terms: Sequence[Any]) -> bool:
    """Whether `_check_bounds` sees it all, so that a handler has nothing to wait for."""
    return x._spec.is_known and not any(isinstance(term, TensorHandle) for term in terms)


def _counting_masks(x: TensorHandle, terms: Sequence[Any]) -> Spec | None:
    """The result's spec, if local masks tell more of it than the rule can."""
    if not any(isinstance(t, np.ndarray) and t.ndim and _is_mask(t) for t in terms):
        return None
    counted: list[Any] = []
    for term in terms:
        if isinstance(term, np.ndarray) and term.ndim and _is_mask(term):
            counted += [np.broadcast_to(0, int(np.count_nonzero(term)))] * term.ndim
        else:
            counted.append(term)
    index, inputs = indexing.with_inputs(counted)
    known = [
        t._spec if isinstance(t, TensorHandle) else specs.dense(np.shape(t), np.result_type(t))
        for t in inputs
    ]
    return ops.selection.gather.infer([x._spec, *known], (("index", index),))[0]


def _gather(x: TensorHandle, terms: list[Any]) -> TensorHandle:
    index, inputs = indexing.with_inputs(terms)
    op, attrs = ops.selection.gather, (("index", index),)
    target = find_target([x, *inputs])
    # A custom device's index may stand for several positions, which no one view could.
    can_view = target.priority != PlacementPriority.CUSTOM or target is x._cell.value.owner
    if can_view and all(type(term) is int or _is_integer(term) for term in inputs):
        stand_ins = [0 if _is_integer(term) else term for term in terms]
        basic = (("index", indexing.to_text(stand_ins)),)
        spec = views.result_of(ops.manipulation.getitem, x._spec, basic)
        if spec.shape != () or _has_ellipsis(terms):  # in NumPy it is a view
            locate = (lambda: _locate(x, terms)) if views.can_infer_shape(x) else None
            return views.deferred(
                x, DeferredView(spec, op, attrs, (x, *inputs), locate, tuple(terms))
            )
    _check_bounds(x._spec.shape, terms)
    counted = _counting_masks(x, terms)
    with handlers.ruled_out(InvalidIndexError if _is_checked(x, terms) else None):
        [result] = apply_on(target, op, attrs, [x, *inputs])
    result._cell.value.spec = counted or result._spec
    return result


@method("__setitem__")
def setitem(x: TensorHandle, key: Any, source: Any) -> None:
    try:
        terms: Sequence[Any] = key if type(key) is tuple else (key,)
        cell, view = x._cell, x._view
        spec = cell.value.spec if view is None else view.spec
        is_placed = spec.strides and (view is None or type(view) is View)
        is_plain = type(cell) is Cell and not (cell.shared_key or x._read_only)
        window: Any
        if is_placed and is_plain and (selected := try_select(spec.shape, spec.strides, terms)):
            offset, shape, strides = selected
            spec = _new(Spec, (shape, spec.dtype, strides, ARRAY, None))
            part = None
            if type(view) is View:
                offset, part = offset + view.offset, view.part
            window = _new(View, (offset, spec, part))
        else:
            if views.is_scalar(x):  # NumPy's scalars refuse this; the Array API does not
                x._view = View(0, views.window_of(x).spec._replace(form=specs.ARRAY))
                x._ahead = None
            terms, has_arrays = _read_key(key, x)
            if increments.finish(x, key, terms, source):
                return
            if (written := None if has_arrays else _written(x, terms)) is None:
                _scatter_assigned(x, terms, source)
                return
            updates.check_writable(written)
            cell, window, spec = written._cell, written._view, written._spec
        if isinstance(source, TensorHandle) and source._cell is cell:
            if not isinstance(source._view, DeferredView) and _covers(source, window):
                return  # the second half of `x[a:b] += y`
            is_other_row = type(key) is int and spec.shape and source._spec == spec
            if is_other_row and libraries.is_shuffling():
                _swap_once(x, key, source)
                return
        target = home_of(x)
        is_element = spec.shape == () and ... not in terms
        updates.update(cell, window, target, [updates.assignable(source, x, target, is_element)])
    except Error as error:
        hide_own_frames(error)
        raise


def _is_all_of_unplaced(x: TensorHandle, terms: Sequence[Any]) -> bool:
    if views.is_placed(x) or any(isinstance(term, _ARRAYS) for term in terms):
        return False
    return terms in ([...], [_ALL] * min(len(x._spec.shape or ()), 1))


def _has_key(x: TensorHandle) -> bool:
    """Whether x is a writable `parent[key]`, with handles in the key."""
    return isinstance(x._view, DeferredView) and x._view.key is not None and not x._read_only


def _written(x: TensorHandle, terms: list[Any]) -> TensorHandle | None:
    """The view that a basic index writes to, or None if it cannot be placed."""
    if _is_all_of_unplaced(x, terms):
        return None if _has_key(x) or views.is_unresolved(x) else x
    return _select(x, terms) if views.infer_shape(x) else None


def _scatter_assigned(x: TensorHandle, terms: Sequence[Any], source: Any) -> None:
    how: Any = x._view
    if not _is_all_of_unplaced(x, terms):
        scatter(x, tuple(terms), source)
    elif _has_key(x):
        scatter(how.inputs[0], how.key, source)
    else:
        scatter(x, ..., source)


def _covers(x: TensorHandle, window: View | None) -> bool:
    """Whether x is that very window on its cell."""
    whole = 0, x._cell.value.spec, None
    return (x._view or whole) == (window or whole)


def _swap_once(x: TensorHandle, i: int, other: TensorHandle) -> None:
    """`shuffle` assigns to the later row and then to the earlier. The first does all the work."""
    first, (offset, _, _) = views.window_of(x), views.window_of(other)
    j = (offset - first.offset) // first.spec.strides[0]
    if j < i:
        x[[i, j]] = x[[j, i]]


def scatter(x: TensorHandle, key: Any, source: Any, combine: str = "") -> None:
    """`x[key] = source` for a key with arrays in it or, with `combine`, that ufunc's `at`."""
    if views.is_unresolved(x):
        elements = x.copy()
        scatter(elements, key, source, combine)
        _write_back(x, elements)
        return
    terms, _ = _read_key(key, x)
    index, inputs = indexing.with_inputs(terms)
    updates.check_writable(x)
    _check_bounds(x._spec.shape, terms)
    target = home_of(x)
    if combine:
        operands = to_operands(ops.CATALOGUE[combine], [source], target)
    else:
        by_arrays = any(_is_mask(t) or t.ndim for t in terms if isinstance(t, _ARRAYS))
        operands = [updates.assignable(source, x, target, by_arrays=by_arrays)]
    if covered := _counting_masks(x, terms):
        with translating("item assignment"):
            shapes.check_assignable(spec_of(operands[0]).shape, covered.shape)
    operands += to_operands(ops.selection.gather, inputs, target)
    is_checked = _is_checked(x, terms) or (combine and _raise_bad_positions(x, terms))
    with handlers.ruled_out(InvalidIndexError if is_checked else None):
        updates.update(x._cell, x._view, target, operands, combine, index)


def _raise_bad_positions(x: TensorHandle, terms: list[Any]) -> bool:
    """Whether they were checked now, for a handler, which then need not wait for a slow `at`."""
    are_positions = all(isinstance(t, (int, *_ARRAYS)) and not _is_mask(t) for t in terms)
    if not (are_positions and x._spec.is_known and has_data(x)):
        return False
    if not handlers.would_catch((InvalidIndexError,)):
        return False
    blank = as_whole(upload(False, home_of(x)))
    np.broadcast_to(blank, x.shape[: len(terms)])[tuple(terms)]
    return True


def _write_back(x: TensorHandle, elements: TensorHandle) -> None:
    """Gives new elements to a view that cannot be placed, through the array that it is from."""
    how: Any = x._view
    parent, attrs = how.inputs[0], dict(how.attrs)
    if how.op is ops.manipulation.reshape:
        parent[...] = apply(ops.manipulation.reshape_like, elements, parent)
    elif how.op is ops.manipulation.permute_dims:
        axes = attrs.get("axes")
        parent[...] = elements.transpose(axes and layout.inverse([a % len(axes) for a in axes]))
    else:
        scatter(parent, how.key or indexing.from_text(attrs["index"]), elements)
