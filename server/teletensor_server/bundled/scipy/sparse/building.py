"""Constructors, and the functions that make one sparse array of others."""

from typing import Any

import numpy as np
import scipy.sparse

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.packs import sparse
from teletensor_server.bundled.scipy.sparse import operands
from teletensor_server.bundled.scipy.sparse.operands import DENSE_SECONDS, linear, served


def _from_dense(kind: str, x: Array, dtype: Any = None) -> Any:
    return sparse.class_of(kind)(x, dtype=dtype)


def _as_integers(index: Array) -> Array:
    """Those that were read from text are often floats, which SciPy takes."""
    if index.dtype.kind not in "fb":
        return index
    if not (np.abs(index, dtype=float) < 2**62).all() or (index != index.astype(np.int64)).any():
        raise InvalidValueError("a sparse array's indices are whole numbers")
    return index.astype(np.int64)


def _extent(index: Array) -> int:
    if not index.size:
        raise InvalidValueError("cannot infer dimensions from zero sized index arrays")
    return max(int(index.max()) + 1, 0)


def _indices(kind: str, shape: Any, parts: list[Array], are_wanted: bool) -> list[Array]:
    """Checks a constructor's parts. Gives the indices in SciPy's dtype, and then the rulers."""
    make = sparse.class_of(kind)
    data, index = parts[0], list(map(_as_integers, parts[1:]))
    if None not in shape:
        found = tuple(shape)
    elif kind[:3] in sparse.COMPRESSED:
        found = (len(index[1]) - 1, _extent(index[0]))[:: 1 if kind[:3] == "csr" else -1]
    else:
        found = tuple(map(_extent, index))
    sparse.check(kind, found, [data, *index])
    if are_wanted and kind[:3] != "dia":
        given = (data, tuple(index)) if kind[:3] == "coo" else (data, *index)
        index = sparse.parts_of(make(given, shape=found))[1:]
    return [*(index if are_wanted else ()), *operands.rulers(shape, found)]


def _diagonals(diagonals: Any, *, offsets: Any, shape: Any, **_: Any) -> float:
    longest = max(np.size(x) for x in diagonals) if isinstance(diagonals, list) else diagonals.size
    length = sum(shape) if shape is not None else 2 * (longest + np.abs(offsets).max())
    return float(np.size(offsets) * (1e-5 + abs(length) * 4 * DENSE_SECONDS))


def _eye(m: int, *, n: int, **_: Any) -> float:
    return (abs(m) + abs(n)) * 4 * DENSE_SECONDS


def _joining(blocks: Any, **_: Any) -> float:
    return 6 * linear(blocks)


def _kron(x: Any, y: Any, **_: Any) -> float:
    """A block of the result may be stored whole."""
    lines = sum(x.shape) * sum(y.shape)
    return linear(x, y) + float(2 * x.size * y.size + lines) * 3e-7


def _kronsum(x: Any, y: Any, **_: Any) -> float:
    return float(x.size + sum(x.shape)) * float(y.size + sum(y.shape)) * 6e-7


def _functions(names: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
    return {name: served(vars(scipy.sparse)[name], *args, **kwargs) for name in names.split()}


OPS = {
    "from_dense": served(
        _from_dense,
        lambda _, x, **__: 4 * linear(x) + sum(x.shape) * DENSE_SECONDS,
        count=2,
        options="dtype",
    ),
    "indices": served(_indices, count=4),
    **_functions("diags_array", _diagonals, options="offsets shape format dtype"),
    **_functions("eye_array", _eye, options="n k format dtype"),
    **_functions("hstack vstack bmat block_array block_diag", _joining, options="format dtype"),
    **_functions("kron", _kron, count=2, options="format"),
    **_functions("kronsum", _kronsum, count=2, options="format"),
    **_functions("tril triu", _joining, options="k format"),
    **_functions("find", _joining),
}
