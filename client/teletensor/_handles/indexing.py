"""`x[key]` and `x[key] = value`. A basic key is only arithmetic on strides."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core.dispatch import ASSIGNING, is_observed
from teletensor._core.elements import Element
from teletensor._core.layouts import SCALARS, ZERO_D, Layout, View
from teletensor._core.values import Cell, DeferredView, Value
from teletensor._handles import (
    blocks,
    elements,
    foreseen,
    gathering,
    increments,
    iteration,
    keys,
    updates,
    views,
)
from teletensor._handles.apply import apply, home_of
from teletensor._handles.blocks import BITS, MASK
from teletensor._handles.handle import TensorHandle, method
from teletensor._handles.keys import try_place
from teletensor._handles.known import REALS, Known, number_in
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import libraries
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import Error

_ALL = slice(None)
_new: Any = object.__new__
# The integers that each dtype holds exactly.
_INTEGERS = {
    dtype: range(2)
    if kind == "b"
    else range(-(2 ** np.finfo(dtype).nmant), 2 ** np.finfo(dtype).nmant)
    if kind == "f"
    else range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    for dtype, kind in dtypes.KINDS.items()
    if kind in "biuf"
}


@method("__getitem__")
def getitem(x: TensorHandle, key: Any) -> TensorHandle:
    try:
        if type(key) is TensorHandle and key._spec.shape and key._spec.dtype is not None:
            return increments.remember(x, key, gathering.take_rows(x, key))
        place: Any = try_place(x, key)
        if place is None:
            plain = keys.with_integers(key)
            return _get_by_any_key(x, key) if plain is None else getitem(x, plain)
        cell = x._cell
        value = cell.value
        owner: Any = value.owner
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
                if owner.blocks and (here := owner.blocks.get(id(value))):
                    block = here.get(place >> BITS)
                    if block is not None and type(number := block[place & MASK]) in REALS:
                        result = _new(Known)
                        result._owner = owner
                        result._number = number
                        return result  # type: ignore[no-any-return]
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
            plain = keys.with_integers(key)
            return _set_by_any_key(x, key, source) if plain is None else setitem(x, plain, source)
        dtype = layout.spec.dtype
        if type(source) is not TensorHandle:
            is_float = type(source) is float and dtype is dtypes.FLOAT64
            stored = source if is_float else _as_stored(source, dtype)
        elif source._cell is not cell:
            spec = source._cell.value.spec if source._view is None else source._view.spec
            fits = spec.dtype is dtype and (offset is not place or not spec.shape)
            stored = source if fits else None
        elif source._view == place:
            return None  # the second half of `x[a:b] += y`
        else:
            stored = source if _is_like(source._view, layout, key) else None
        owner: Any = cell.value.owner
        if stored is not None and owner.takes_windows:
            if owner.blocks and id(cell.value) in owner.blocks:
                if _store_and_note(cell, offset, layout, stored):
                    return None
            elif owner.store(cell, offset, layout, ASSIGNING, stored):
                return None
        _assign(x, key, cell, View(offset, layout.spec), source, type(place) is not View)
    except Error as error:
        hide_own_frames(error)
        raise


def _as_stored(source: Any, dtype: DType) -> Any:
    """A float or an int that a record can carry, if source is a number that plainly fits."""
    if type(source) is Known:
        source = number_in(source)
    if type(source) in REALS and (source.dtype is dtype or np.can_cast(source.dtype, dtype)):
        source = source.item()
    elif type(source) not in (int, bool) or source not in _INTEGERS.get(dtype, ()):
        return None
    if dtype.kind == "f":
        return float(source)
    return int(source) if dtype.kind in "biu" and source < 2**63 else None


def _is_like(view: Any, layout: Layout, key: Any) -> bool:
    """Whether one window on an array can be stored in another. Rows may be a shuffle's."""
    return type(view) is View and view.layout is layout and not view.part and type(key) is not int


def _store_and_note(cell: Cell, offset: int, layout: Layout, x: Any) -> bool:
    """As the encoder's `store`, for a value of which some blocks are here."""
    owner: Any = cell.value.owner
    if type(x) is TensorHandle and x._ahead is not None and x._spec.shape == ():
        if (
            found := _as_stored(foreseen.number_of(x, blocks.NEVER), layout.spec.dtype)
        ) is not None:
            x = found
        elif isinstance(x._cell.value, Element) and x._cell.value.is_plain_part_of(cell.value):
            x._cell.value.keep()  # which the store would leave to the longer way
    number = None if layout.words or type(x) is TensorHandle else x
    old = cell.value
    old_id, here = old.id, owner.blocks.get(id(old))
    if here and number is not None and (block := here.get(offset >> BITS)) is not None:
        is_same = block[offset & MASK] == number and (number or block.dtype.kind != "f")
        if is_same and not is_observed():
            return True
    here = blocks.detach(old)
    del old
    done = owner.store(cell, offset, layout, ASSIGNING, x)
    if here is not None and done and done[0] == old_id:  # or another thread's store came between
        here.note_store(offset, layout, number)
        here.attach(done[1])
    return bool(done)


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
