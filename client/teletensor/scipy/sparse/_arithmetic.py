"""A sparse array's elementwise functions, operators and reductions.

A method that only changes the data is an ordinary op on that handle, so it fuses and has a
gradient. The others are SciPy's own, run by the server.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import matrices
from teletensor._handles.apply import has_data
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse import (
    _calling,
    _changing,
    _held,
)
from teletensor.scipy.sparse._held import Held, is_held
from teletensor.scipy.sparse._probing import Probe
from teletensor_protocol import dtypes
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    translating,
)
from teletensor_protocol.packs import sparse

_FUNCTIONS = (
    "arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt "
    "tan tanh trunc"
)
_OPERATORS = "add sub truediv eq ne lt le gt ge"
_REDUCTIONS = "sum mean max min nanmax nanmin argmax argmin count_nonzero toarray"


def _is_number(x: Any) -> bool:
    return not x.ndim if isinstance(x, TensorHandle | np.ndarray) else np.isscalar(x)


class Arithmetic(Held):
    # ---- Functions of the data

    def _with_values(self, data: Any) -> Any:
        x = _held.made(self._class, self._lengths, [data, *(y.copy() for y in self._arrays[1:])])
        return _changing.note_canonical(x) if _changing.is_canonical(self) else x

    def _mapped(self, function: Callable[[Any], Any]) -> Any:
        x: Any = _changing.canonical(self)
        values = function(x.data)
        if values.dtype == np.float16:  # what NumPy gives for the narrowest integers
            raise InvalidValueError("scipy.sparse does not support dtype float16: cast it first")
        return x._with_values(values)

    def copy(self) -> Any:
        return self._with_values(self.data.copy())

    def __abs__(self) -> Any:
        return self._mapped(abs)

    def __round__(self, ndigits: int = 0) -> Any:
        return self._mapped(lambda data: np.round(data, ndigits).copy())

    def __neg__(self) -> Any:
        if self.dtype == bool:
            raise UnsupportedError("negating a boolean sparse array is not supported")
        return self._with_values(-self.data)

    def power(self, n: Any, dtype: Any = None) -> Any:
        if not _is_number(n):
            raise UnsupportedError("power: the exponent has to be a scalar")
        if (not isinstance(n, TensorHandle) or has_data(n)) and not n:
            raise UnsupportedError("zero power is not supported, as it would densify the matrix")
        return self._mapped(lambda data: (data if dtype is None else data.astype(dtype)) ** n)

    def conjugate(self, copy: bool = True) -> Any:
        if self.dtype.kind != "c":
            return self.copy() if copy else self
        x = self._with_values(self.data.conj())
        return x if copy else _held.made(x._class, x._lengths, [x.data, *self._arrays[1:]])

    conj = conjugate
    real = property(lambda self: self._with_values(self.data.real))
    imag = property(lambda self: self._with_values(self.data.imag))

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if np.dtype(dtype) == self.dtype:
            return self.copy() if copy else self
        if not np.can_cast(self.dtype, dtype, casting):
            raise InvalidTypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        x = _calling.run("astype", _calling.method("astype"), self, dtype=dtypes.canonical(dtype))
        return _changing.note_canonical(x)

    def asfptype(self) -> Any:
        return self.astype(np.result_type(self.dtype, np.float32), copy=False)

    # ---- Arithmetic

    def multiply(self, other: Any) -> Any:
        if _is_number(other) and self.format in sparse.COMPRESSED:
            return self._with_values(self.data * other)
        return _calling.run("multiply", _calling.method("multiply"), self, other)

    def maximum(self, other: Any) -> Any:
        return _calling.run("maximum", _calling.method("maximum"), self, other)

    def minimum(self, other: Any) -> Any:
        return _calling.run("minimum", _calling.method("minimum"), self, other)

    def dot(self, other: Any) -> Any:
        return self * other if _is_number(other) else self @ other

    def __matmul__(self, other: Any) -> Any:
        return _calling.run("matmul", operator.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Any:
        other = _calling.operand(other, self)
        if is_held(other) or _is_number(other):
            return _calling.run("matmul", operator.matmul, other, self)
        return (self.T @ other.T).T if hasattr(other, "T") else NotImplemented

    def __mul__(self, other: Any) -> Any:
        if self._class.endswith("_array"):
            return self.multiply(other)
        return self._with_values(self.data * other) if _is_number(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        if _held.is_local(other):
            return _held.uploaded(other, self) * self
        is_elementwise = self._class.endswith("_array") or _is_number(other)
        return self * other if is_elementwise else self.__rmatmul__(other)

    def __pow__(self, power: Any) -> Any:
        if self._class.endswith("_array"):
            return self.power(power)
        probe = Probe()
        small = (
            min(power, 2 + power % 2)
            if isinstance(power, int | np.integer)
            else probe.sample(power)
        )
        outcome = _calling.foresee(
            lambda x: x.run("pow", operator.pow, x.sample(self), small), [self]
        )
        return _calling.issue("pow", outcome, self, power)

    def __imul__(self, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        data = self.data
        data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1.0 / other) if _is_number(other) else NotImplemented


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(self: Held, *args: Any, **kwargs: Any) -> Any:
        with translating(name):
            given = _calling.signature(self._class, name).bind(self, *args, **kwargs).arguments
            options = {key: x for key, x in list(given.items())[1:] if x is not None}
            out = options.pop("out", None)
            if "dtype" in options:
                options["dtype"] = dtypes.canonical(options["dtype"])
            if isinstance(options.get("axis"), TensorHandle):
                options["axis"] = operator.index(options["axis"])
        result = _calling.run(name, _calling.method(name), self, **options)
        return result if out is None else _written(name, result, out)

    return reduce


def _written(name: str, result: Any, out: Any) -> Any:
    if name not in ("sum", "mean", "toarray"):
        raise InvalidValueError(f"sparse {name} does not support an 'out' parameter")
    is_fit = out.shape == result.shape or (not result.ndim and math.prod(out.shape) == 1)
    if not is_fit or (name == "toarray" and out.dtype != result.dtype):
        raise InvalidValueError(f"{name}: out has to be {result.dtype} of shape {result.shape}")
    out[...] = matrices.plain(result)
    return out


def _binary(name: str, *, is_reflected: bool = False) -> Callable[..., Any]:
    function, order = vars(operator)[name], -1 if is_reflected else 1
    return lambda self, other: _calling.run(name, function, *(self, other)[::order])


def _function(name: str) -> Callable[..., Any]:
    return lambda self: self._mapped(vars(np)[name])


_GENERATED = {
    **{name: _reduction(name) for name in _REDUCTIONS.split()},
    **{name: _function(name) for name in _FUNCTIONS.split()},
    **{f"__{x}__": _binary(x) for x in _OPERATORS.split()},
    **{f"__r{x}__": _binary(x, is_reflected=True) for x in ("add", "sub")},
}
for _name, _method in _GENERATED.items():
    setattr(Arithmetic, _name, _method)
