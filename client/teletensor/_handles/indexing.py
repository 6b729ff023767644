"""`x[key]` and `x[key] = value`. A basic key is only arithmetic on strides."""

from collections.abc import Sequence
from typing import Any

from teletensor._core.dispatch import ASSIGNING, is_observed
from teletensor._core.layouts import SCALARS, ZERO_D, View
from teletensor._core.values import Cell, DeferredView, Value
from teletensor._handles import elements, gathering, increments, iteration, keys, updates, views
from teletensor._handles.apply import apply, home_of
from teletensor._handles.handle import TensorHandle, method
from teletensor._handles.keys import try_place
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import libraries
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.errors import Error

_ALL = slice(None)
_new: Any = object.__new__


@method("__getitem__")
def getitem(x: TensorHandle, key: Any) -> TensorHandle:
    try:
        place: Any = try_place(x, key)
        if place is None:
            return _get_by_any_key(x, key)
        cell = x._cell
        value = cell.value
        owner = value.owner
        owner.check_usable(value)
        if type(place) is View:
            result = _new(TensorHandle)
            result._cell = cell
            result._view = place if place.offset or place.layout.spec != value.spec else None
            result._read_only = x._read_only
            result._ahead = None
        else:
            is_plain = type(cell) is Cell and type(value) is Value and not cell.shared_key
            if is_plain and owner.takes_windows and not is_observed():
                result = elements.defer(owner, SCALARS[value.spec.dtype], (value, place, None))
            else:
                view = View(place, ZERO_D[value.spec.dtype].spec)
                result = _copy_element(x, key, TensorHandle(cell, view))
        if x._ahead is not None:
            terms = key if type(key) is tuple else (key,)
            result._ahead = iteration.follow(x, terms, is_copy=type(place) is not View)
        return result  # type: ignore[no-any-return]
    except Error as error:
        hide_own_frames(error)
        raise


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
        cell = x._cell
        if type(cell) is not Cell or cell.shared_key or x._read_only:
            return _set_by_any_key(x, key, source)
        place: Any = try_place(x, key)
        if type(place) is View:
            offset, layout = place.offset, place.layout
        elif place is not None:
            offset, layout = place, ZERO_D[cell.value.spec.dtype]
        else:
            return _set_by_any_key(x, key, source)
        if type(source) is not TensorHandle:
            fits = type(source) is float and layout.spec.dtype is dtypes.FLOAT64
        elif source._cell is not cell:
            spec = source._cell.value.spec if source._view is None else source._view.spec
            fits = spec.dtype is layout.spec.dtype and (offset is not place or not spec.shape)
        elif source._view == place:
            return None  # the second half of `x[a:b] += y`
        else:
            fits = False
        owner: Any = cell.value.owner
        if fits and owner.takes_windows and owner.store(cell, offset, layout, ASSIGNING, source):
            return None
        _assign(x, key, cell, View(offset, layout.spec), source, type(place) is not View)
    except Error as error:
        hide_own_frames(error)
        raise


def _set_by_any_key(x: TensorHandle, key: Any, source: Any) -> None:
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
    is_element = written._spec.shape == () and ... not in terms
    _assign(x, key, written._cell, written._view, source, is_element)


def _assign(
    x: TensorHandle, key: Any, cell: Cell, window: Any, source: Any, is_element: bool
) -> None:
    """`x[key] = source`, where that is a window on the cell."""
    if isinstance(source, TensorHandle) and source._cell is cell:
        if not isinstance(source._view, DeferredView) and _covers(source, window):
            return
        spec = (window or cell.value).spec
        is_other_row = type(key) is int and spec.shape and source._spec == spec
        if is_other_row and libraries.is_shuffling():
            _swap_once(x, key, source)
            return
    target = home_of(x)
    updates.update(cell, window, target, [updates.assignable(source, x, target, is_element)])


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
    whole = View(0, x._cell.value.spec)
    return (x._view or whole) == (window or whole)


def _swap_once(x: TensorHandle, i: int, other: TensorHandle) -> None:
    """`shuffle` assigns to the later row and then to the earlier. The first does all the work."""
    first = views.window_of(x)
    j = (views.window_of(other).offset - first.offset) // first.spec.strides[0]
    if j < i:
        x[[i, j]] = x[[j, i]]
