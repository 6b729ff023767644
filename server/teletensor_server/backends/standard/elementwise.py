"""NumPy's ufuncs, and the other ops that take one element at a time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import BOOL, DType, working
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel

_PYTHON_TYPES = {"i": int, "f": float, "c": complex}
_ON_BOOLS = {"add": "logical_or", "maximum": "logical_or"}
_ON_BOOLS |= {"multiply": "logical_and", "minimum": "logical_and"}
_SIMPLE_POWERS: dict[Any, str] = {2: "square", 0.5: "sqrt", -1: "reciprocal"}
_DEVIATIONS: dict[str, Callable[..., Any]] = {}


@functools.lru_cache(maxsize=4096)
def _loop(op: Op, inputs: tuple[Spec, ...]) -> tuple[DType, ...]:
    """The dtypes that NumPy casts the operands to."""
    ufunc = op.ufunc
    assert ufunc
    if op.portable == "b":  # it sees only the truth of each operand
        return (BOOL,) * ufunc.nin
    if inputs[0].dtype.kind in op.identity_on:
        return (inputs[0].dtype,)
    are_weak = [x.form == specs.PYTHON_SCALAR for x in inputs]
    given = [
        _PYTHON_TYPES.get(x.dtype.kind, x.dtype) if is_weak and not all(are_weak) else x.dtype
        for x, is_weak in zip(inputs, are_weak, strict=True)
    ]
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))[: ufunc.nin]


def apply(c: LibraryCall, op: Op, operands: Sequence[Any], inputs: Sequence[Spec]) -> Any:
    """A ufunc."""
    loop, name = _loop(op, tuple(inputs)), op.portable_name or op.name
    dtype, kind = loop[0], loop[0].kind
    decline_if(dtype != loop[-1])  # as in comparing int64 with uint64
    arrays = [c.cast(x, dtype) for x in operands]
    if kind in op.identity_on:
        return arrays[0]
    if (wide := working(dtype)) != dtype:
        arrays = [c.cast(x, wide) for x in arrays]
    if kind in op.portable:
        result = c.library.function(name)(*arrays)
        if kind == "c" and c.dtype_of(result) != BOOL:  # libraries agree only while all is finite
            for x in (result, *arrays):
                c.expect(c.xp.isfinite(x))
        return result
    if kind == "b" and name in _ON_BOOLS:
        return c.library.function(_ON_BOOLS[name])(*arrays)
    exponent = operands[-1] if name == "pow" and type(operands[-1]) in (int, float) else None
    if kind == "f" and exponent in _SIMPLE_POWERS and inputs[0].shape:
        return c.library.function(_SIMPLE_POWERS[exponent])(arrays[0])
    decline_if(name not in _DEVIATIONS)
    return _DEVIATIONS[name](c, dtype, *arrays)


class _Functions:
    """A formula's `xp`. Some libraries' functions take no Python numbers."""

    def __init__(self, c: LibraryCall, dtype: DType) -> None:
        self._call, self._dtype = c, dtype

    def __getattr__(self, name: str) -> Callable[..., Any]:
        c = self._call
        function = c.library.function(name)
        return lambda *operands: function(
            *[c.cast(x, self._dtype) if type(x) in specs.SCALAR_SPECS else x for x in operands]
        )


def from_traits(op: Op) -> Callable[..., Any] | None:
    """The kernel of a ufunc or a formula. It takes anything."""
    if op.ufunc:
        return lambda c, *operands: apply(c, op, operands, c.inputs)
    if (formula := op.formula) is None:
        return None

    def compute(c: LibraryCall, *operands: Any, **attrs: Any) -> Any:
        dtype = working(c.dtype)
        return formula(_Functions(c, dtype), *[c.cast(x, dtype) for x in operands], **attrs)

    return compute


def _deviation(names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: _DEVIATIONS.update(dict.fromkeys(names.split(), function))


@_deviation("conj")
def _conj(c: LibraryCall, dtype: DType, x: Any) -> Any:
    return c.xp.conj(x)


@_deviation("negative")
def _negative(c: LibraryCall, dtype: DType, x: Any) -> Any:
    """Of complex numbers, which need not be finite."""
    return -x


def _hyperbolic(name: str) -> Callable[..., Any]:
    def compute(c: LibraryCall, dtype: DType, x: Any) -> Any:
        """Of a large number, torch's overflows too soon, and XLA's loses digits."""
        decline_if(dtype.kind != "f")
        root = c.xp.exp(c.xp.abs(x) / 2)
        large = (c.xp.copysign(root, x) if name == "sinh" else root) / 2 * root
        return c.xp.where(c.xp.abs(x) > 20, large, c.library.function(name)(x))

    return compute


_DEVIATIONS.update({name: _hyperbolic(name) for name in ("cosh", "sinh")})


@_deviation("rint")
def _rint(c: LibraryCall, dtype: DType, x: Any) -> Any:
    decline_if(dtype.kind != "f")
    return c.xp.round(x)


@_deviation("sign")
def _sign(c: LibraryCall, dtype: DType, x: Any) -> Any:
    decline_if(dtype.kind not in "if")
    signs = c.cast(x > 0, working(dtype)) - c.cast(x < 0, working(dtype))
    return c.xp.where(c.xp.isnan(x), x, signs) if dtype.kind == "f" else signs


@_deviation("pow")
def _pow(c: LibraryCall, dtype: DType, x: Any, y: Any) -> Any:
    decline_if(dtype.kind not in "iuf")
    if dtype.kind != "f":
        c.expect((y >= 0) & (y < 64))  # XLA reads six bits of the exponent
    elif x.ndim and not y.ndim:  # NumPy takes a square root, which differs at -inf
        return c.xp.where(y == 0.5, c.sqrt(x), c.xp.pow(x, y))
    return c.xp.pow(x, y)


def _divided(c: LibraryCall, dtype: DType, x: Any, y: Any) -> tuple[Any, Any]:
    """NumPy's `divmod`. A zero or infinite divisor is left to it."""
    xp = c.xp
    decline_if(dtype.kind not in "iuf")
    if dtype.kind != "f":
        c.expect((y != 0) & (y != -1) if dtype.kind == "i" else y != 0)  # -1 can overflow
        return xp.floor_divide(x, y), xp.remainder(x, y)
    # torch's vectorised `fmod` gives NaN if the quotient overflows.
    c.expect(xp.isfinite(y) & xp.isfinite(x / y))
    rest = c.library.function("fmod")(x, y)
    quotient, is_opposite = c.divide(x - rest, y), (rest != 0) & ((y < 0) != (rest < 0))
    quotient = xp.where(is_opposite, quotient - 1, quotient)
    whole = xp.floor(quotient)
    whole = xp.where(quotient - whole > 0.5, whole + 1, whole)
    rest = xp.copysign(xp.where(is_opposite, rest + y, rest), y)
    return xp.where(quotient == 0, xp.copysign(whole, x / y), whole), rest


_DEVIATIONS["divmod"] = _divided
_DEVIATIONS["floor_divide"] = lambda *arguments: _divided(*arguments)[0]
_DEVIATIONS["remainder"] = lambda *arguments: _divided(*arguments)[1]


def _shift(name: str) -> Callable[..., Any]:
    def shift(c: LibraryCall, dtype: DType, x: Any, y: Any) -> Any:
        c.expect((y >= 0) & (y < 8 * dtype.itemsize))
        return c.library.function(name)(x, y)

    return shift


_DEVIATIONS.update({name: _shift(name) for name in ("bitwise_left_shift", "bitwise_right_shift")})


@kernel("astype", takes_anything=True)
def _astype(c: LibraryCall, x: Any, *, dtype: DType) -> Any:
    # Through float32, a few would be rounded twice.
    decline_if(dtype == np.float16 and c.dtype_of(x).itemsize > 4 and c.dtype_of(x).kind in "fc")
    return c.cast(x, dtype)


@kernel("as_element")
def _as_element(c: LibraryCall, x: Any, *, dtype: DType) -> Any:
    given = c.dtype_of(x)
    decline_if(given.kind not in "iuf" or dtype.kind not in "iu")
    if given.kind != "f":  # a cast of a float checks its range itself
        have, wanted = np.iinfo(given), np.iinfo(dtype)
        c.expect((x >= max(have.min, wanted.min)) & (x <= min(have.max, wanted.max)))
    return c.cast(x, dtype)


@kernel("where", takes_anything=True)
def _where(c: LibraryCall, condition: Any, x1: Any, x2: Any) -> Any:
    return c.xp.where(c.cast(condition, BOOL), c.cast(x1, c.dtype), c.cast(x2, c.dtype))


@kernel("clip", takes_anything=True)
def _clip(c: LibraryCall, x: Any, low: Any, high: Any) -> Any:
    decline_if(c.dtype.kind not in "iuf")
    x, low, high = (c.cast(each, c.dtype) for each in (x, low, high))
    return c.xp.minimum(c.xp.maximum(x, low), high)


@kernel("real")
def _real(c: LibraryCall, x: Any) -> Any:
    return c.cast(x, c.dtype)


@kernel("imag")
def _imag(c: LibraryCall, x: Any) -> Any:
    return c.xp.imag(x) if c.dtype_of(x).kind == "c" else c.full(c.shape, 0, c.dtype)


@kernel("round")
def _round(c: LibraryCall, x: Any, *, decimals: int = 0) -> Any:
    """With other decimals, one bit of rounding could move a result by a whole unit."""
    decline_if(decimals or c.dtype.kind not in "iuf" or c.dtype != c.dtype_of(x))
    return c.xp.round(x) if c.dtype.kind == "f" else x


@kernel("nan_to_num")
def _nan_to_num(c: LibraryCall, x: Any, **replacements: Any) -> Any:
    decline_if(replacements or c.dtype.kind != "f")
    most = c.cast(float(np.finfo(c.dtype).max), c.dtype)
    return c.xp.where(c.xp.isnan(x), c.cast(0, c.dtype), c.xp.minimum(c.xp.maximum(x, -most), most))


@kernel("assert", takes_anything=True)
def _assert(c: LibraryCall, condition: Any, *data: Any, message: str = "") -> list[Any]:
    c.expect(c.cast(condition, BOOL))
    return []
