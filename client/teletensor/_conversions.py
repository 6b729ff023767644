"""Keeps the last few results of `to_numpy()`: matplotlib converts an argument several times."""

import collections
import weakref

from teletensor._handle import TensorHandle
from teletensor._values import Pending
from teletensor_protocol.dtypes import Array

_MAX_BYTES = 1 << 24
_recent: collections.deque[Array] = collections.deque(maxlen=4)  # as for scatter(x, y, s, c)


def resolve_and_remember(x: TensorHandle) -> Array:
    cell, value_id = x._cell, x._cell.value.id
    is_local = x._ahead is not None and x._ahead() is not None
    array = x.resolve()
    if not is_local and array.nbytes <= _MAX_BYTES and not isinstance(x._view, Pending):
        _recent.append(copy := array.copy("K"))
        remembered = weakref.ref(copy)
        x._ahead = lambda: remembered() if cell.value.id == value_id else None
    return array
