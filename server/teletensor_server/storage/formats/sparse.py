"""Sparse arrays in files. One is read whole and checked, and gives a value for each part."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.indexing import Term
from teletensor_protocol.layout import Ints
from teletensor_protocol.packs import sparse
from teletensor_protocol.v1 import formats_pb2
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Sparse, Stored, unread

_PART_NAMES = {"csr": ("indices", "indptr"), "csc": ("indices", "indptr"), "dia": ("offsets",)}


def part_names(kind: str, rank: int) -> tuple[str, ...]:
    """SciPy's own, in its .npz files."""
    return ("data", *_PART_NAMES.get(kind[:3], ("row", "col")[-rank:]))


def whole(stored: Stored) -> Array:
    array: Array = np.zeros(stored.shape, stored.dtype)
    if array.size:
        stored.fill(array, tuple(map(range, stored.shape)))
    return array


def nbytes_of(arrays: Sequence[Stored]) -> int:
    return sum(specs.dense(x.shape, x.dtype).nbytes for x in arrays)


def of_parts(kind: str, shape: Ints, parts: Sequence[Stored]) -> Stored:
    sparse.check_shape(kind, shape)
    found = Sparse(kind, nbytes_of(parts), lambda: list(map(whole, parts)))
    return Stored(shape, parts[0].dtype, unread, sparse=found)


def load(stored: Stored, index: Sequence[Term], job: Job) -> tuple[formats_pb2.Sparse, list[Value]]:
    assert stored.sparse
    if not all(isinstance(term, slice) or term is ... for term in index):
        raise InvalidTypeError("index= takes only slices of a sparse array")
    kind, nbytes, read = stored.sparse
    with contextlib.ExitStack() as reserved:
        reserved.enter_context(blocks.reserving(job, nbytes))
        parts, shape = read(), stored.shape
        sparse.check(kind, shape, parts)
        if index:
            reserved.enter_context(blocks.reserving(job, 3 * nbytes + 16 * sum(shape)))
            x = _sliced(sparse.assemble(kind, shape, parts), index)
            parts, shape = [np.array(part) for part in sparse.parts_of(x)], x.shape
    values = []
    for part in parts:
        spec = specs.spec_of(part, dtypes.canonical(part.dtype))
        values.append(Value(job.account, spec, spec.nbytes))
        values[-1].array = part
    return formats_pb2.Sparse(kind=kind, shape=shape), values


def _sliced(x: Any, index: Sequence[Term]) -> Any:
    if x.format == "dia":
        raise InvalidTypeError("index= does not apply to the format DIA")
    with translating("index="):
        return (x.tocsr() if x.format == "coo" else x)[tuple(index)].asformat(x.format)


def to_save(described: formats_pb2.Sparse, arrays: Any) -> Any:
    """SciPy's object, from the arrays of a request that has `sparse`."""
    if not isinstance(arrays, dict):
        raise InvalidValueError("a sparse array is saved from a name for each of its parts")
    return sparse.build(described.kind, tuple(described.shape), list(arrays.values()))
