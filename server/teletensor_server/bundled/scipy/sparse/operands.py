"""Sparse arguments and results, which travel as their parts.

An argument is `{"kind": ..., "shape": ..., "parts": ...}`. A length that the client does not know
is a *ruler*: an array of shape `(length, 0)`, which an earlier op gave. An op's first argument,
`like`, has the kind, shape and dtype that the client promised, since its SciPy may be another
version. Its kind is None for a dense result.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.packs import sparse
from teletensor_server.packs import PackOp

# For each stored element, at worst with a sort: within its line, or of all of them.
_SECONDS = {"csr": 6e-8, "csc": 6e-8, "coo": 3e-7, "dia": 6e-8}
DENSE_SECONDS = 3e-8
_MAX_NUMBERS = 6  # more are an array that is written out, and that the estimates would miss


class Operand(NamedTuple):
    """A sparse argument, whose parts have not been checked."""

    kind: str
    shape: Ints
    parts: list[Array]

    @property
    def size(self) -> int:
        return self.parts[0].size

    def shared(self) -> Any:
        """For a function that is known to leave it as it is."""
        return sparse.build(*self)

    def readable(self) -> Any:
        """SciPy sorts an argument, and sums its duplicates, in place whenever it likes."""
        x = self.shared()
        return x.copy() if x.format in sparse.COMPRESSED and not x.has_canonical_format else x


def lengths(shape: Any) -> Ints:
    return tuple(len(n) if isinstance(n, np.ndarray) else n for n in shape)


def parsed(x: Any) -> Any:
    """With an `Operand` for each sparse argument."""
    if isinstance(x, list | tuple):
        return type(x)(map(parsed, x))
    if not isinstance(x, dict) or "kind" not in x:
        return x
    kind, shape, parts = x["kind"], lengths(x.get("shape", ())), list(x.get("parts", ()))
    sparse.check_shape(kind, shape)
    if not parts or not all(isinstance(part, np.ndarray) for part in parts):
        raise InvalidTypeError("a sparse array's parts are arrays")
    return Operand(kind, shape, parts)


def built(x: Any, make: Callable[[Operand], Any] = Operand.readable) -> Any:
    if isinstance(x, Operand):
        return make(x)
    return type(x)(built(y, make) for y in x) if isinstance(x, list | tuple) else x


def arrays_in(x: Any) -> Iterator[Any]:
    if isinstance(x, Operand | np.ndarray):
        yield x
    elif isinstance(x, list | tuple):
        for y in x:
            yield from arrays_in(y)


def _count_numbers(x: Any) -> int:
    if type(x) in (list, tuple):
        return sum(map(_count_numbers, x))
    return int(isinstance(x, int | float | complex | np.generic))


def linear(*args: Any, **_: Any) -> float:
    """The time for a few passes over all that is stored."""
    return sum(
        1e-4 + (x.size + sum(x.shape)) * _SECONDS[x.kind[:3]]
        if isinstance(x, Operand)
        else x.size * DENSE_SECONDS
        for x in arrays_in(args)
    )


def filling(*args: Any, **_: Any) -> float:
    """The time if the result may have every element of the broadcast shape."""
    shapes = [(1, 1, *x.shape) for x in arrays_in(args)]
    rows, columns = (max((x[axis] for x in shapes), default=1) for axis in (-2, -1))
    batch = math.prod(math.prod(x[:-2]) for x in shapes)
    return linear(*args) + batch * rows * columns * 4 * DENSE_SECONDS


def unbounded(*_: Any, **__: Any) -> float:
    return math.inf


def conformed(result: Any, like: Any) -> Any:
    """A sparse result is its parts, and then a ruler for each length that was left open."""
    if like is None:
        return result
    kind, shape, dtype = like["kind"], like["shape"], like["dtype"]
    _check_option("dtype", dtype)
    if scipy.sparse.issparse(result) != (kind is not None) or result is NotImplemented:
        raise InvalidTypeError(f"SciPy gave a {type(result).__name__} for these arguments")
    if kind is None:
        result = np.asarray(result, dtype)
    if result.ndim != len(shape):
        result = result.reshape([-1 if n is None else n for n in shape])
    if kind is None:
        return result
    sparse.class_of(kind)
    if any(n not in (None, found) for n, found in zip(shape, result.shape, strict=True)):
        raise InvalidValueError(f"it gave the shape {result.shape}, and not {quote(shape)}")
    data, *index = sparse.parts_of(result.asformat(kind[:3]))
    return [np.asarray(data, dtype), *index, *rulers(shape, result.shape)]


def rulers(promised: Any, shape: Ints) -> list[Array]:
    pairs = zip(promised, shape, strict=True)
    return [np.empty((found, 0), bool) for n, found in pairs if n is None]


def _check_option(name: str, value: Any) -> None:
    """SciPy looks up a method by the format's name."""
    if name == "format" and value is not None and value not in sparse.FORMATS:
        raise InvalidValueError(f"the server holds no sparse format {quote(value)}")
    if name == "dtype" and not isinstance(value, np.dtype | None):
        raise InvalidTypeError(f"dtype has to be a dtype, not {quote(value)}")


def served(
    function: Callable[..., Any],
    seconds: Callable[..., float] = linear,
    *,
    count: int = 1,
    options: str = "",
    make: Callable[[Operand], Any] = Operand.readable,
    **traits: Any,
) -> PackOp:
    """It takes `like`, so many arguments, and those options by name."""
    names = options.split()

    def run(like, /, *args, **kwargs):  # type: ignore[no-untyped-def]  # hints would be enforced
        if len(args) != count or kwargs.keys() - names:
            raise InvalidTypeError(f"it takes {count} arguments, and the options {names}")
        for name, value in kwargs.items():
            _check_option(name, value)
        kwargs = {name: built(parsed(x), make) for name, x in kwargs.items()}
        return conformed(function(*built(parsed(args), make), **kwargs), like)

    def estimate(like: Any, /, *args: Any, **kwargs: Any) -> float:
        try:
            given = parsed(args)
            if _count_numbers(given) > _MAX_NUMBERS:
                return math.inf
            bound = float(seconds(*given, **{name: parsed(x) for name, x in kwargs.items()}))
            if like and like["kind"] and like["kind"][:3] == "dia":  # which may have to be padded
                others = [x for x in arrays_in(given) if getattr(x, "kind", "")[:3] != "dia"]
                bound += filling(others)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            return math.inf  # `run` will say what is wrong with the arguments
        return bound

    return PackOp(run, seconds=estimate, **traits)
