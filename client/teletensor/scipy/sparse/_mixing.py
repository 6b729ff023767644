"""Has SciPy's own sparse arrays take handles, as in `laplacian / dx**2` or `dense + identity`.

They take only an ndarray for an array, and no handle for a number. They have no hook for anything
else, so their methods are wrapped. A call without a handle goes straight on.
"""

import functools
from typing import Any

import scipy.sparse

from teletensor._handles.apply import has_data, is_watched
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor.scipy import _fetching
from teletensor.scipy._serving import Function
from teletensor.scipy.sparse import _held, _lending
from teletensor_protocol.packs import sparse

_OPERATORS = "add radd sub rsub mul rmul matmul rmatmul truediv pow eq ne lt le gt ge"
_COMBINING = {*(f"__{x}__" for x in _OPERATORS.split()), "dot", "maximum", "minimum", "multiply"}
_OTHERS = {"__iadd__", "__isub__", "__imul__", "__itruediv__", "power"}
_FILLING = {"mean", "sum", "toarray", "todense"}  # they have `out`
_REMOTE = TensorHandle, _held.Held
_SMALL_BYTES = 1 << 20


def _has_to_stay(x: Any, matrix: Any) -> bool:
    """The smaller one moves. A loop of `u = A @ u` must not upload A at each turn."""
    if _held.is_held(x):
        return not _lending.is_library(sites.outside())
    if not has_data(x) or is_watched(x):
        return True
    is_large = x.nbytes > max(_SMALL_BYTES, matrix.nnz * (matrix.dtype.itemsize + 4))
    return is_large and matrix.format in sparse.FORMATS


def _taking_handles(name: str, original: Function) -> Function:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()):
            if issubclass(type(x), _REMOTE):
                if name in _COMBINING and self.ndim < 3 and _has_to_stay(x, self):
                    return getattr(_held.uploaded(self, x), name)(*args, **kwargs)
                return _fetching.call(original, (self, *args), kwargs)
        return original(self, *args, **kwargs)

    return method


def _taking_keys(original: Function) -> Function:
    """SciPy's own conversion will do for an element, of which a loop may set many."""

    @functools.wraps(original)
    def method(self: Any, key: Any, *value: Any) -> Any:
        for x in key if type(key) is tuple else (key,):
            if issubclass(type(x), TensorHandle) and x.ndim:
                return _fetching.call(original, (self, key, *value), {})
        return original(self, key, *value)

    return method


def install() -> None:
    classes = [x for x in vars(scipy.sparse).values() if isinstance(x, type)]
    for base in {y for x in classes for y in x.__mro__ if y.__module__.startswith("scipy.sparse")}:
        for name in (_COMBINING | _OTHERS | _FILLING) & vars(base).keys():
            setattr(base, name, _taking_handles(name, vars(base)[name]))
        for name in {"__getitem__", "__setitem__"} & vars(base).keys():
            setattr(base, name, _taking_keys(vars(base)[name]))
