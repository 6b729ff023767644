"""A sparse array as plain arrays, and the checks that stand between those and SciPy's kernels.

Its *kind* is the name of SciPy's class. Its *parts* are the data and then the index arrays:
`indices` and `indptr`, a coordinate for each axis, or `offsets`. SciPy's kernels read and write
wherever an index says, and its constructors look at few of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.layout import Ints

COMPRESSED = ("csr", "csc")
FORMATS = (*COMPRESSED, "coo", "dia")
CLASSES: dict[str, Any] = {
    name: vars(scipy.sparse)[name] for x in FORMATS for name in (f"{x}_array", f"{x}_matrix")
}


def class_of(kind: Any) -> Any:
    if type(kind) is not str or kind not in CLASSES:
        raise InvalidValueError(f"there is no kind of sparse array {quote(kind)}")
    return CLASSES[kind]


def kind_of(x: Any) -> str:
    """The other formats are held as CSR."""
    family = "array" if isinstance(x, scipy.sparse.sparray) else "matrix"
    return f"{x.format if x.format in FORMATS else 'csr'}_{family}"


def index_count(kind: str, rank: int) -> int:
    return {"coo": rank, "dia": 1}.get(kind[:3], 2)


def parts_of(x: Any) -> list[Array]:
    x = x.asformat(kind_of(x)[:3])
    if x.format in COMPRESSED:
        return [x.data[: x.nnz], x.indices[: x.nnz], x.indptr]
    return [x.data, *x.coords] if x.format == "coo" else [x.data, x.offsets]


def build(kind: str, shape: Ints, parts: Sequence[Array]) -> Any:
    """SciPy's object on these very arrays. SciPy itself finds out whether they are sorted."""
    check(kind, shape, parts)
    return assemble(kind, shape, parts)


def check(kind: str, shape: Ints, parts: Sequence[Array]) -> None:
    check_outline(kind, shape, parts)
    if kind[:3] in COMPRESSED:
        check_range("indices", parts[1], extents(kind, shape)[1])
    elif kind[:3] == "coo":
        for axis, (index, length) in enumerate(zip(parts[1:], shape, strict=True)):
            check_range(f"the indices of axis {axis}", index, length)
    elif len(np.unique(parts[1])) < len(parts[1]):
        raise InvalidValueError("the offsets have duplicates")


def check_shape(kind: str, shape: Ints) -> None:
    class_of(kind)
    ranks = (1, 2) if kind in ("csr_array", "coo_array") else (2,)
    if len(shape) not in ranks or not all(type(n) is int and 0 <= n < 2**62 for n in shape):
        raise InvalidValueError(f"a {kind} on the server cannot have the shape {quote(shape)}")


def check_outline(kind: str, shape: Ints, parts: Sequence[Array]) -> None:
    """All but the range of each stored element's indices."""
    check_shape(kind, shape)
    count = 1 + index_count(kind, len(shape))
    if len(parts) != count or not all(isinstance(x, np.ndarray) for x in parts):
        raise InvalidValueError(f"a {kind} of shape {shape} is made of {count} arrays")
    data, *index = parts
    if data.dtype.kind not in "biufc" or data.dtype == np.float16:
        raise InvalidValueError(f"scipy.sparse does not support dtype {data.dtype}")
    for x in index:
        if x.dtype.kind not in "iu":
            raise InvalidTypeError(f"a sparse array's indices are integers, not {x.dtype}")
    lengths = [x.shape for x in (index[:1] if kind[:3] in COMPRESSED else index)]
    is_ranked = data.ndim == 1 + (kind[:3] == "dia")
    if not is_ranked or any(x != data.shape[:1] for x in lengths):
        raise InvalidValueError(f"data of shape {data.shape} does not fit indices of {lengths}")
    if kind[:3] in COMPRESSED:
        _check_pointers(index[1], extents(kind, shape)[0], len(data))


def _check_pointers(indptr: Array, lines: int, count: int) -> None:
    if indptr.shape != (lines + 1,):
        raise InvalidValueError(f"indptr has the shape {indptr.shape}, not ({lines + 1},)")
    if indptr[0] != 0 or indptr[-1] != count:
        raise InvalidValueError(
            f"indptr has to go from 0 to the number of indices, {count}, and goes from "
            f"{indptr[0]} to {indptr[-1]}"
        )
    if (indptr[1:] < indptr[:-1]).any():
        raise InvalidValueError("indptr must be a non-decreasing sequence")


def check_range(name: str, index: Array, length: int) -> None:
    if not index.size:
        return
    # As an unsigned number a negative one is too large, so one pass finds both.
    bound = min(length, int(np.iinfo(index.dtype).max) + 1)
    if int(index.view(index.dtype.str.replace("i", "u")).max()) >= bound:
        culprit = index.min() if index.min() < 0 else index.max()
        raise InvalidValueError(f"{name} must be >= 0 and < {length}, unlike {culprit}")


def extents(kind: str, shape: Ints) -> tuple[int, int]:
    """Of CSR or CSC: how many lines `indptr` has, and how long each is."""
    rows, columns = (1, *shape)[-2:]
    return (rows, columns) if kind[:3] == "csr" else (columns, rows)


def assemble(kind: str, shape: Ints, parts: Sequence[Array]) -> Any:
    """For parts that have been checked. A constructor would read them again, and may copy them."""
    data, *index = parts
    reach = max(shape)
    if kind[:3] == "dia":  # whose kernels add an offset to a length
        reach = sum(shape) + data.shape[1]
        if not (is_inside := (index[0] > -shape[0]) & (index[0] < shape[1])).all():
            data, index = data[is_inside], [index[0][is_inside]]
    is_narrow = reach < 2**31 and all(np.can_cast(x.dtype, np.int32) for x in index)
    index = [np.ascontiguousarray(x, np.int32 if is_narrow else np.int64) for x in index]
    x = CLASSES[kind](shape, dtype=data.dtype)
    x.data = np.ascontiguousarray(data)
    if x.format in COMPRESSED:
        x.indices, x.indptr = index
    elif x.format == "coo":
        x.coords, x.has_canonical_format = tuple(index), False
    else:
        [x.offsets] = index
    return x
