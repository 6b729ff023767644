"""A handle that stands for `np.matrix`, as sparse matrices and ufuncs on a local one give."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._array import creation, fallback
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor._workarounds import callers


def _functions(names: str) -> frozenset[Any]:
    return frozenset(vars(np)[name] for name in names.split())


# What NumPy's functions give for a matrix. Any other runs here, on a real one.
_REDUCTIONS = _functions("all amax amin any argmax argmin max mean min prod std sum var")
_MATRICES = _functions(
    "argsort around clip concatenate cumprod cumsum diff dot empty_like full_like hstack imag "
    "nan_to_num ones_like real repeat reshape round sort swapaxes take transpose vstack zeros_like"
)
_ARRAYS = _functions(
    "allclose argwhere array_equal copy copyto diag diagonal flatnonzero ndim nonzero ravel shape "
    "size where"
)


class Matrix(TensorHandle, _tree.Node):
    """It always has two axes, and `*` is the matrix product. `A` is the plain handle."""

    __slots__ = ()

    def _split(self) -> tuple[list[Any], Hashable]:
        return [self.A], None

    @classmethod
    def _joined(cls, handles: list[Any], rest: Any) -> Any:
        return wrapped(handles[0])

    def getA(self) -> TensorHandle:
        return TensorHandle(self._cell, self._view, self._read_only)

    def getA1(self) -> TensorHandle:
        return self.A.ravel()  # type: ignore[no-any-return]

    def getT(self) -> Any:
        return self.transpose()

    def getH(self) -> Any:
        return self.transpose().conj()

    def getI(self) -> Any:
        return wrapped((np.linalg.inv if len(self) == self.shape[1] else np.linalg.pinv)(self.A))

    A, A1, T, H, I = map(property, (getA, getA1, getT, getH, getI))  # noqa: E741

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(x, np.matrix)` on a user's line. A library would read it as one."""
        frame = sys._getframe(1)
        is_users = sites.author_of(frame.f_code.co_filename) is sites.Author.USER
        return np.matrix if is_users and callers.mentions(frame, "matrix") else Matrix

    def resolve(self) -> Any:
        return self.A.resolve().view(np.matrix)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.A.__array__(dtype, copy)

    def _numpy_text(self, *, is_repr: bool) -> str:
        return repr(self._fetch()) if is_repr else self.A._numpy_text(is_repr=False)

    def __getitem__(self, key: Any) -> Any:
        x = self.A[tuple(map(plain, key)) if type(key) is tuple else plain(key)]
        is_column = type(key) is tuple and len(key) > 1 and _is_number(key[1])
        return wrapped(x[:, None] if x.ndim == 1 and is_column else x)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.A[key] = value

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __mul__(self, other: Any) -> Any:
        if _is_number(other):
            return wrapped(np.dot(self.A, other))
        if not isinstance(other, TensorHandle | np.ndarray | list | tuple):
            return NotImplemented
        return wrapped(self.A @ np.atleast_2d(creation.as_handle(plain(other), self)))

    def __rmul__(self, other: Any) -> Any:
        return wrapped(np.dot(plain(other), self.A))

    def __imul__(self, other: Any) -> Any:
        self[...] = self * other
        return self

    def __pow__(self, power: Any) -> Any:
        return wrapped(np.linalg.matrix_power(self.A, power))

    def __ipow__(self, power: Any) -> Any:
        self[...] = self**power
        return self

    def __rpow__(self, other: Any) -> Any:
        return NotImplemented

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        is_operator = ufunc is np.multiply and method == "__call__" and not kwargs
        if (
            is_operator
            and isinstance(inputs[0], np.ndarray)
            and callers.is_multiplying(sites.outside())
        ):
            return self.__rmul__(inputs[0])  # an ndarray's `*` gives way only to a real matrix
        result = getattr(ufunc, method)(*plain(inputs), **{k: plain(x) for k, x in kwargs.items()})
        return kwargs["out"][0] if len(kwargs.get("out", ())) == 1 else wrapped(result)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        given, options = plain(args), {name: plain(x) for name, x in kwargs.items()}
        if function in _REDUCTIONS:
            axis = inspect.signature(function).bind(*args, **kwargs).arguments.get("axis")
            options |= {} if axis is None else {"keepdims": True}
        elif function in _ARRAYS:
            return function(*given, **options)
        elif function not in _MATRICES and function is not np.squeeze:
            return _run_locally(function, args, kwargs)
        result = function(*given, **options)
        return wrapped(
            result.reshape(1, 1) if function is np.squeeze and not result.ndim else result
        )


def _is_number(x: Any) -> bool:
    return not x.ndim if isinstance(x, TensorHandle) else np.isscalar(x)


def wrapped(x: Any) -> Any:
    """A vector becomes a row, and a scalar stays one."""
    if type(x) is tuple:
        return tuple(map(wrapped, x))
    if not isinstance(x, TensorHandle) or x.ndim not in (1, 2):
        return x
    x = x[None] if x.ndim == 1 else x
    return Matrix(x._cell, x._view, x._read_only)


def plain(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(plain, x))
    return x.A if type(x) is Matrix or type(x) is np.matrix else x


def _run_locally(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    def restored(local: Any, given: Any) -> Any:
        if type(given) in (list, tuple):
            return type(given)(map(restored, local, given))
        return local.view(np.matrix) if type(given) is Matrix else local

    def call(*local: Any, **options: Any) -> Any:
        options = {name: restored(x, kwargs[name]) for name, x in options.items()}
        return function(*restored(local, tuple(args)), **options)

    name = f"numpy.{function.__name__} of a matrix, unlike that of its array `.A`,"
    return fallback.run_locally(name, call, args, kwargs)


def _giving_matrices(name: str) -> Callable[..., Any]:
    def call(self: Matrix, *args: Any, **kwargs: Any) -> Any:
        array = self.A
        result = getattr(array, name)(*plain(args), **kwargs)
        return self if result is array else wrapped(result)

    return call


_ARITHMETIC = "add sub truediv floordiv mod matmul and or xor lshift rshift"
_OTHER_OPERATORS = "lt le gt ge eq ne neg pos abs invert divmod rdivmod"
_METHODS = "astype byteswap copy diagonal flatten ravel reshape to_device transpose view"
for _name in (
    *(f"__{form}{name}__" for name in _ARITHMETIC.split() for form in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHER_OPERATORS.split()),
    *_METHODS.split(),
):
    setattr(Matrix, _name, _giving_matrices(_name))
