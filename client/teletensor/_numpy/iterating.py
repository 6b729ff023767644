"""`np.nditer` and `np.ndenumerate`. NumPy's own would walk over a copy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from teletensor._core.values import View
from teletensor._handles import conversions, views
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import routing
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.specs import Spec

_COPYING = {"buffered", "common_dtype", "copy", "copy_if_overlap", "updateifcopy"}


def _following(x: Any) -> Any:
    """A local copy that later writes reach."""
    return conversions.local_view(x, np.asarray) if issubclass(type(x), TensorHandle) else x


def ndenumerate(arr: Any) -> Any:
    return np.ndenumerate(_following(arr))


def nditer(op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **kwargs: Any) -> Any:
    operands = list(op) if isinstance(op, list | tuple) else [op]
    words = {*(flags or ()), *(y for x in op_flags or () for y in ([x] if type(x) is str else x))}
    if not routing.holdings(operands).handles or words.isdisjoint(("readwrite", "writeonly")):
        return np.nditer(list(map(_following, operands)), flags, op_flags, *args, **kwargs)
    if words & _COPYING:
        raise UnsupportedError("np.nditer cannot write into a handle through a buffer or a copy")
    return _Iterator(operands, flags, op_flags, *args, **kwargs)


class _Iterator:
    """NumPy's own walks over blank memory of the same layout, and handles stand for its views."""

    def __init__(self, operands: list[Any], *args: Any, **kwargs: Any) -> None:
        blanks = [_blank(x) if issubclass(type(x), TensorHandle) else x for x in operands]
        handles = [x if x is not blank else None for x, blank in zip(operands, blanks, strict=True)]
        vars(self).update(_pairs=list(zip(handles, blanks, strict=True)))
        vars(self).update(_walk=np.nditer(blanks, *args, **kwargs))

    def _real(self, i: int, piece: Any) -> Any:
        x, blank = self._pairs[i]
        if x is None:
            return piece
        start, end = (array.__array_interface__["data"][0] for array in (blank, piece))
        offset = views.window_of(x).offset + (end - start) // x.itemsize
        spec = Spec(piece.shape, x.dtype, tuple([n // x.itemsize for n in piece.strides]))
        reason = "" if piece.flags.writeable else "np.nditer was told so"
        return TensorHandle(x._cell, View(offset, spec), reason)

    def _all(self, pieces: Any) -> Any:
        if type(pieces) is tuple:
            return tuple([self._real(i, piece) for i, piece in enumerate(pieces)])
        return self._real(0, pieces)

    def __getattr__(self, name: str) -> Any:
        if name == "copy":
            raise AttributeError("np.nditer over handles cannot be copied")
        found = getattr(self._walk, name)
        return self._all(found) if name in ("itviews", "operands", "value") else found

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._walk, name, value)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._all(next(self._walk))

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, i: int) -> Any:
        return self._all(tuple(self._walk[:]))[i]

    def __setitem__(self, i: int, value: Any) -> None:
        self[i][...] = value

    def __enter__(self) -> "_Iterator":
        return self

    def __exit__(self, *_: object) -> None:
        self._walk.close()


def _blank(x: TensorHandle) -> Any:
    window = views.window_of(x)
    if window.part:
        raise UnsupportedError("np.nditer cannot write into a real or imaginary part of a handle")
    memory = np.empty(math.prod(x._cell.value.spec.shape), x.dtype)  # no page of it is touched
    blank = np.ndarray(x.shape, x.dtype, memory, window.offset * x.itemsize, x.strides)
    blank.flags.writeable = x.flags.writeable
    return blank
