"""MATLAB's -v7.3 files, which hold each matrix transposed and name its class in an attribute."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError, quote
from teletensor_server.storage.formats.cf_times import AS_STORED
from teletensor_server.storage.formats.hdf5 import attributes
from teletensor_server.storage.formats.matlab_classes import DTYPES
from teletensor_server.storage.formats.stored import Ranges, Stored

INTERNAL = ("#refs#", "#subsystem#")  # groups for the contents of cells and objects
_MAX_AXES = 64


def class_of(node: Any) -> str | None:
    """Refuses what is neither a matrix of numbers nor a struct."""
    found = attributes.read(node, ["MATLAB_class", "MATLAB_sparse"])
    if (name := found.get("MATLAB_class")) is None:
        return None
    if "MATLAB_sparse" in found:
        raise UnsupportedDTypeError(
            "it is a sparse MATLAB matrix: save full(x) in MATLAB, or pass decode=False for its "
            "stored 'data', 'ir' and 'jc'"
        )
    if str(name) not in (["struct"] if isinstance(node, h5py.Group) else DTYPES):
        raise UnsupportedDTypeError(
            f"its MATLAB class is {quote(str(name))}, not one of numbers: save it as a matrix in "
            f"MATLAB, or {AS_STORED}"
        )
    return str(name)


def matrix(dataset: Any, name: str, describe: Callable[[DType], Stored]) -> Stored:
    """`describe` gives the dataset as it is stored, given the dtype to take its elements for."""
    dtype = DTYPES[name]
    if attributes.read(dataset, ["MATLAB_empty"]).get("MATLAB_empty"):
        return Stored(_empty_shape(dataset), dtype, lambda out, ranges: None, True)
    stored = describe(_element(dataset.dtype))
    is_logical = dtype.kind == "b" and stored.dtype == np.uint8

    def fill(out: Array, ranges: Ranges) -> None:
        numbers = out.view(stored.dtype)
        stored.fill(numbers.T, ranges[::-1])
        if is_logical:
            np.minimum(numbers, 1, out=numbers)

    chunk = stored.chunk and stored.chunk[::-1]
    return Stored(stored.shape[::-1], dtype if is_logical else stored.dtype, fill, True, chunk)


def _empty_shape(dataset: Any) -> tuple[int, ...]:
    """An empty matrix's dataset holds its lengths."""
    shape = tuple(map(int, np.ravel(dataset[()]))) if dataset.size <= _MAX_AXES else ()
    if 0 not in shape:
        raise InvalidValueError("it is marked as empty, but none of its lengths is 0")
    return shape


def _element(stored: DType) -> DType:
    if stored.names != ("real", "imag"):
        return stored
    part = stored["real"]
    if part.kind != "f" or stored != np.dtype([("real", part), ("imag", part)]):
        raise UnsupportedDTypeError(
            f"there is no complex dtype made of {part.name}: save double(x) in MATLAB"
        )
    return np.dtype(f"{part.byteorder}c{stored.itemsize}")
