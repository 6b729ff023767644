"""The methods and operators of SciPy's sparse arrays."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError
from teletensor_protocol.packs import sparse
from teletensor_server.bundled.scipy.sparse import operands
from teletensor_server.bundled.scipy.sparse.operands import Operand, filling, linear, served
from teletensor_server.packs import PackOp

_PYTHON_SECONDS = 2e-5  # for a turn of a loop that SciPy has not compiled


def _method(name: str) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: operator.methodcaller(name, *args, **kwargs)(x)


def _methods(names: str, *args: Any, **kwargs: Any) -> dict[str, PackOp]:
    return {name: served(_method(name), *args, **kwargs) for name in names.split()}


def _operators(names: str, seconds: Callable[..., float], **kwargs: Any) -> dict[str, PackOp]:
    return {
        name: served(vars(operator)[name], seconds, count=2, **kwargs) for name in names.split()
    }


def _merging(x: Any, y: Any) -> float:
    """Two sparse arrays of one shape give no more elements than they have together."""
    are_alike = isinstance(x, Operand) and isinstance(y, Operand) and x.shape == y.shape
    return linear(x, y) if are_alike else filling(x, y)


def _scaling(x: Operand, y: Any) -> float:
    if isinstance(y, Operand):
        return _merging(x, y)
    is_inside = np.broadcast_shapes(x.shape, np.shape(y)) == x.shape
    return linear(x, y) if is_inside else filling(x, y)


def _by_line(x: Operand, **_: Any) -> float:
    return linear(x) + sum(x.shape) * _PYTHON_SECONDS


def _reshaping(x: Operand, shape: Any, **_: Any) -> float:
    return linear(x) + (sum(map(abs, shape)) * operands.DENSE_SECONDS if min(shape) >= 0 else 0)


def _getnnz(x: Any, axis: int | None = None) -> Any:
    """Of the classes of arrays, only older ones have the method."""
    return x.nnz if axis is None else sparse.CLASSES[f"{x.format}_matrix"](x).getnnz(axis)


# ---- Indexing


def _count(key: Any) -> int:
    """No fewer than the positions that its arrays pick, once they are broadcast."""
    found = list(operands.arrays_in(key))
    sizes = [max(x.size, 1) for x in found]
    return (
        max(sizes, default=1)
        if len({x.shape for x in found}) < 2
        else int(np.prod(sizes, dtype=float))
    )


def _indexing(x: Operand, key: Any, *values: Any) -> float:
    """Each position can bring a whole line along."""
    if x.kind[:3] not in sparse.COMPRESSED:
        return linear(x, key) * _count(key) + filling(x, values) * len(values)
    longest = int(np.diff(x.parts[2]).max(initial=1))
    picked = _count(key) * (longest if _is_rows(x, key) else x.size + 1)
    if values:  # which fill all that the key picks
        return linear(x, key, values) + picked * 1e-8 + _area(x, key) * _PYTHON_SECONDS
    if _is_rows(x, key):
        picked *= len(range(x.shape[0])[key[0]]) if isinstance(key[0], slice) else 1
        return x.shape[0] * 5e-9 + picked * operands.DENSE_SECONDS
    return linear(x, key) + picked * 1e-8


def _area(x: Operand, key: Any) -> float:
    whole = len(x.shape) - sum(not isinstance(term, slice | type(...) | None) for term in key)
    return float(_count(key)) * float(max(x.shape)) ** max(whole, 0)


def _is_rows(x: Operand, key: Any) -> bool:
    """Whether it picks whole rows of CSR."""
    first, *rest = key or [None]
    is_plain = isinstance(first, int | slice) or (isinstance(first, np.ndarray) and first.ndim == 1)
    is_whole = all(isinstance(term, slice) and term == slice(None) for term in rest)
    return x.kind[:3] == "csr" and len(x.shape) == 2 and is_plain and is_whole


def _checked_key(key: Any) -> Any:
    if type(key) is not tuple or any(type(term) in (list, tuple) for term in key):
        raise InvalidTypeError("a key is a tuple, whose lists are arrays")
    return key


def _unpacked(key: tuple[Any, ...]) -> Any:
    """Older versions take a mask of two axes only by itself."""
    return key[0] if len(key) == 1 else key


def _setitem(x: Any, key: Any, value: Any) -> None:
    x[_unpacked(_checked_key(key))] = value


def _getitem(x: Operand, key: Any) -> Any:
    if _is_rows(x, key := _checked_key(key)):
        return _with_room(_with_rows_checked(x, key[0]), key)[_unpacked(key)]
    key = operands.built(key)
    return _with_room(x.readable(), key)[_unpacked(key)]


def _with_rows_checked(x: Operand, rows: Any) -> Any:
    """SciPy reads no others, and a loop over batches must not pay for all of them each time."""
    sparse.check_outline(*x)
    _, indices, indptr = x.parts
    starts, stops = (
        np.atleast_1d(ends[rows]).astype(np.intp) for ends in (indptr[:-1], indptr[1:])
    )
    counts = stops - starts
    if counts.sum() < len(indices) // 8:
        indices = indices[np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())]
    sparse.check_range("indices", indices, x.shape[1])
    return sparse.assemble(*x)


def _with_room(x: Any, key: Any) -> Any:
    """SciPy counts the result's elements in the dtype of x's indices, which repeats overflow."""
    if x.format in sparse.COMPRESSED and _count(key) * x.nnz >= 2**31:
        repeats = 1
        for term in operands.arrays_in(key):
            # A negative index may be a positive one again.
            repeats *= (
                2 * int(np.unique_counts(term).counts.max(initial=1))
                if term.dtype.kind != "b"
                else 1
            )
        if repeats * x.nnz >= 2**31:
            x.indices, x.indptr = x.indices.astype(np.int64), x.indptr.astype(np.int64)
    return x


# ---- Changes in place


def _changing(
    function: Callable[..., Any], seconds: Callable[..., float] = linear, count: int = 1
) -> PackOp:
    def change(x: Any, *args: Any) -> Any:
        function(x, *args)
        return x

    return served(change, seconds, count=count, make=lambda x: x.shared().copy())


def _overwritten(function: Callable[..., Any], seconds: Callable[..., float]) -> PackOp:
    """Gives the old data as an assignment leaves it, for the arrays that go on sharing it."""

    def change(x: Any, *args: Any) -> Array:
        data: Array = x.data
        function(x, *args)
        return data

    return served(change, seconds, count=3, make=lambda x: x.shared().copy())


def _diagonal(x: Operand, values: Any, k: int) -> float:
    return _by_line(x) + linear(values)


def _flag(name: str) -> PackOp:
    def ask(x: Any) -> bool:
        if x.format != "coo":
            return bool(operator.attrgetter(name)(x))
        summed = x.copy()
        summed.sum_duplicates()
        return all(map(np.array_equal, summed.coords, x.coords))

    return served(ask, make=Operand.shared)


OPS = {
    **_operators("add sub ne lt gt", _merging),
    **_operators("eq le ge truediv", filling),
    **_operators("pow", operands.unbounded),
    **_methods("maximum minimum", _merging, count=2),
    **_methods("multiply", _scaling, count=2),
    **_methods("sum mean", options="axis dtype"),
    **_methods("max min nanmax nanmin", options="axis explicit"),
    **_methods("argmax argmin", _by_line, options="axis explicit"),
    **_methods("count_nonzero", _by_line, options="axis"),
    **_methods("diagonal", options="k", make=Operand.shared),
    **_methods("toarray", filling, options="order", make=Operand.shared),
    **_methods("tocsr tocsc tocoo todia transpose nonzero", make=Operand.shared),
    **_methods("astype", options="dtype", make=Operand.shared),
    **_methods("reshape", _reshaping, count=2, options="order"),
    "getnnz": served(_getnnz, options="axis", make=Operand.shared),
    "getitem": served(_getitem, _indexing, count=2, make=lambda x: x),
    **{
        name: _changing(_method(name))
        for name in ("eliminate_zeros", "sort_indices", "sum_duplicates")
    },
    "resize": _changing(_method("resize"), _reshaping, 2),
    "setitem": _changing(_setitem, _indexing, 3),
    "setdiag": _changing(_method("setdiag"), _diagonal, 3),
    "after_setitem": _overwritten(_setitem, _indexing),
    "after_setdiag": _overwritten(_method("setdiag"), _diagonal),
    **{name: _flag(name) for name in ("has_canonical_format", "has_sorted_indices")},
    "check_format": served(lambda x: True, make=Operand.shared),
}
