"""`x[key]` and `x[key] = value`. A basic key is only arithmetic on strides."""

import functools
from collections.abc import Sequence
from typing import Any

from teletensor._core.dispatch import active_tapes, active_trace
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, DeferredView, Element, Value, View
from teletensor._handles import gathering, increments, iteration, keys, updates, views
from teletensor._handles.apply import apply, home_of
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import libraries
from teletensor_protocol import ops, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import Error
from teletensor_protocol.indexing import try_select
from teletensor_protocol.specs import ARRAY, Spec

_ALL = slice(None)
_new: Any = tuple.__new__  # a named tuple's own constructor takes twice as long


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
    terms, has_arrays = keys.read(key, x)
    if has_arrays:
        return increments.remember(x, key, gathering.gather(x, terms))
    result = keys.view(x, terms)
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
            terms, has_arrays = keys.read(key, x)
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
    if views.is_placed(x) or any(isinstance(term, keys.ARRAYS) for term in terms):
        return False
    return terms in ([...], [_ALL] * min(len(x._spec.shape or ()), 1))


def _has_key(x: TensorHandle) -> bool:
    """Whether x is a writable `parent[key]`, with handles in the key."""
    return isinstance(x._view, DeferredView) and x._view.key is not None and not x._read_only


def _written(x: TensorHandle, terms: list[Any]) -> TensorHandle | None:
    """The view that a basic index writes to, or None if it cannot be placed."""
    if _is_all_of_unplaced(x, terms):
        return None if _has_key(x) or views.is_unresolved(x) else x
    return keys.view(x, terms) if views.infer_shape(x) else None


def _scatter_assigned(x: TensorHandle, terms: Sequence[Any], source: Any) -> None:
    how: Any = x._view
    if not _is_all_of_unplaced(x, terms):
        gathering.scatter(x, tuple(terms), source)
    elif _has_key(x):
        gathering.scatter(how.inputs[0], how.key, source)
    else:
        gathering.scatter(x, ..., source)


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
