"""Handles on single elements, and their increments."""

import weakref
from typing import Any

from teletensor._core import errstate
from teletensor._core.dispatch import is_observed
from teletensor._core.elements import Element, Origin
from teletensor._core.layouts import Layout
from teletensor._handles.apply import new_handle
from teletensor._handles.handle import TensorHandle
from teletensor._handles.known import not_yet
from teletensor_protocol import dtypes
from teletensor_protocol.ops import Op, elementwise

_MAX_DEFERRED = 256
_FITS_ANY_DTYPE = 128
# These cannot fail, and give the same bits on scalars as on arrays.
_INCREMENTS = {
    (op, dtype): (("combine", op.name),)
    for op in (elementwise.add, elementwise.subtract, elementwise.multiply, elementwise.divide)
    for dtype, kind in dtypes.KINDS.items()
    if kind == "f" or (kind in "iu" and op is not elementwise.divide)
}


def defer(owner: Any, layout: Layout, origin: Origin) -> TensorHandle:
    element = Element()
    element.owner = owner
    element.layout = layout
    element.spec = layout.spec
    element.source = origin
    element.tape_key = None
    deferred = owner.outbox.deferred
    if len(deferred) >= _MAX_DEFERRED:
        owner.outbox.locked(owner.outbox.keep_deferred)
    deferred.append(weakref.ref(element))
    result = new_handle(element)
    result._ahead = not_yet
    return result


def increment(op: Op, x: Element, other: Any) -> TensorHandle | None:
    """`x op= other`, put off in the hope that it is stored where x came from."""
    origin, spec, owner = x.source, x.spec, x.owner
    attrs = _INCREMENTS.get((op, spec.dtype))
    if attrs is None or type(origin) is not tuple or origin[2]:
        return None
    if is_observed() or errstate.current():
        return None
    if type(other) is TensorHandle:
        cell = other._cell
        y: Any = cell.value
        if y.spec != spec or y.owner is not owner or other._view or cell.shared_key:
            return None
        if type(y) is Element:  # if it were kept alive, the store would have to copy it
            y = y.source
            if type(y) is tuple and y[2]:
                return None
    elif type(other) is int:
        if not 0 <= (y := other) < _FITS_ANY_DTYPE:
            return None
    elif type(y := other) is not float or spec.dtype.kind != "f":
        return None
    return defer(owner, x.layout, (origin[0], origin[1], (attrs, y)))
