"""Downloads for other libraries, which convert a handle without knowing that it is remote."""

import collections
import weakref

import numpy as np

from teletensor._core.values import Pending
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import Array

_MAX_BYTES = 1 << 24
_recent: collections.deque[Array] = collections.deque(maxlen=4)  # as for scatter(x, y, s, c)


def resolve_and_remember(x: TensorHandle) -> Array:
    """Keeps the last few results, since matplotlib converts an argument several times."""
    cell, value_id = x._cell, x._cell.value.id
    is_local = x._ahead is not None and x._ahead() is not None
    array = x.resolve()
    may_change_unseen = cell.shared_key or isinstance(x._view, Pending)
    if not (is_local or may_change_unseen) and array.nbytes <= _MAX_BYTES:
        copy = array.copy("K")
        if copy.ndim:
            _recent.append(copy)
        remembered = weakref.ref(copy) if copy.ndim else lambda: copy
        x._ahead = lambda: remembered() if cell.value.id == value_id else None
    return array


def resolve_in_place(x: TensorHandle) -> Array:
    """x as a read-only view of a copy of its whole base.

    `as_strided` applies `x.strides` to what it converted, and would read outside a compact copy.
    """
    offset, _, part = views.window_of(x)
    base = TensorHandle(x._cell)
    stored = base.transpose(base._spec.order).ravel().resolve()
    stored.flags.writeable = False  # a write into the copy would be lost without a word
    start = offset * stored.itemsize + (x.itemsize if part and part.name == "imag" else 0)
    return np.ndarray(x.shape, x.dtype, stored, start if x.size else 0, x.strides)
