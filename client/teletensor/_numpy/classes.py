"""`ndarray` and the ufuncs, as objects that take handles for arrays."""

import functools
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._array import creation
from teletensor._handles import views
from teletensor._handles.apply import handles_in
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import routing, scalars
from teletensor_protocol.errors import UnsupportedDTypeError


class _ArrayType(type):
    def __instancecheck__(cls, x: Any) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(x)
        if issubclass(type(x), TensorHandle):
            return not views.is_scalar(x)
        return isinstance(x, np.ndarray)

    def __subclasscheck__(cls, kind: type) -> bool:
        if cls is not ndarray:
            return super().__subclasscheck__(kind)
        return issubclass(kind, TensorHandle | np.ndarray)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return _new_array(*args, **kwargs) if cls is ndarray else super().__call__(*args, **kwargs)

    def __getattribute__(cls, name: str) -> Any:
        """For `np.ndarray.sum(x)`."""
        found = super().__getattribute__(name)
        if cls is not ndarray or name.startswith("_") or not callable(found):
            return found

        def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            method = getattr(type(x), name) if issubclass(type(x), TensorHandle) else found
            return method(x, *args, **kwargs)

        return call if hasattr(TensorHandle, name) else found

    def __eq__(cls, other: object) -> bool:
        """For `type(x) == np.ndarray`."""
        return cls is other or (cls is ndarray and (other is np.ndarray or other is TensorHandle))

    __hash__ = type.__hash__


class ndarray(np.ndarray, metaclass=_ArrayType):
    """Handles and NumPy's arrays are its instances. A subclass's arrays are local."""

    __module__ = "teletensor.numpy"
    __slots__ = ()


def _new_array(
    shape: Any,
    dtype: Any = float,
    buffer: Any = None,
    offset: int = 0,
    strides: Any = None,
    order: Any = None,
) -> Any:
    if buffer is None and strides is None:
        return routing.run(np.empty, (shape, dtype, order or "C"), {})
    return np.ndarray(shape, dtype, buffer, offset, strides, order)


class _Ufunc:
    """NumPy's own would download a list of handles, and keep its result for any other list here."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__ = ufunc
        self.__name__ = self.__qualname__ = ufunc.__name__
        self.__doc__ = ufunc.__doc__
        for name in ("accumulate", "at", "outer", "reduce", "reduceat"):
            method = getattr(ufunc, name)
            call = functools.partial(_call, method)
            setattr(self, name, functools.update_wrapper(call, method, ("__name__", "__doc__"), ()))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for x in args:
            if type(x) in _SEQUENCES:
                return _call(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> Any:
        return ufunc_for, (self.__wrapped__,)


_SEQUENCES = frozenset([list, tuple, range])


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _SEQUENCES.isdisjoint(map(type, args)):
        result = function(*args, **kwargs)
        return scalars.real(result) if _modes.has_real_scalars else result
    is_at = function.__name__ == "at"  # whose second argument is an index
    inputs = [
        x if is_at and i == 1 else _stacked(x) for i, x in enumerate(routing.with_numbers(args))
    ]
    result = function(*inputs, **kwargs)
    is_local = routing.holdings((*inputs, *kwargs.values())).local_arrays
    return result if is_local else routing.uploaded(result)


def _stacked(x: Any) -> Any:
    try:
        return creation.asarray(x) if handles_in(x) else x
    except UnsupportedDTypeError:
        return x


@functools.cache
def ufunc_for(ufunc: np.ufunc) -> _Ufunc:
    return _Ufunc(ufunc)
