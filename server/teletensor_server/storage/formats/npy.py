"""NumPy's .npy. NumPy reads and writes the header."""

import contextlib
import functools
import io
import math
import re
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import raw
from teletensor_server.storage.formats.stored import Arrays, Contents, Ranges, Stored

_MAX_HEADER_BYTES = 10_240  # NumPy refuses a longer one, but only after reading it
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,  # it differs only in the names of fields
}
_PARSING = threading.Lock()  # `ast` in Python 3.11.7 can fail when two threads use it at once

# Opens the file again. Its argument says whether every element is going to be read.
Opener = Callable[[bool], contextlib.AbstractContextManager[Any]]


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file:
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        yield describe(lambda _: contextlib.nullcontext(file), size, job)


def describe(opened: Opener, size: int, job: Job) -> Stored:
    with opened(False) as file:
        head = io.BytesIO(file.read(min(_MAX_HEADER_BYTES, size)))
    version = np.lib.format.read_magic(head)
    if version not in _HEADER_READERS:
        raise InvalidValueError(f"version {version} of the .npy format is unknown")
    length = head.read(2 if version == (1, 0) else 4)
    header = head.read(int.from_bytes(length, "little"))
    shape, is_column_major, dtype = _parse(version, length, header)
    start = head.tell()

    def fill(out: Array, ranges: Ranges) -> None:
        count = math.prod(shape)
        if size < (end := start + count * dtype.itemsize):
            raise InvalidValueError(f"the file is truncated: it has {size:,} bytes of {end:,}")
        with opened(out.size == count) as file:
            if is_column_major:
                raw.RawReader(file, start, shape[::-1], dtype, job).fill(out.T, ranges[::-1])
            else:
                raw.RawReader(file, start, shape, dtype, job).fill(out, ranges)

    return Stored(shape, dtypes.canonical(dtype), fill, is_column_major)


@functools.lru_cache(64)  # a file is opened again for each of its blocks
def _parse(version: tuple[int, int], length: bytes, header: bytes) -> tuple[Any, bool, Any]:
    # NumPy's parser crashes on "M8[s/0]". A backslash could spell the slash.
    if re.search(rb"[/\\]", header):
        raise UnsupportedDTypeError("its dtype is one of records, or has a divisor in its unit")
    with _PARSING:
        shape, is_column_major, dtype = _HEADER_READERS[version](io.BytesIO(length + header))
    if dtype.hasobject:
        raise UnsupportedDTypeError("it holds Python objects, and nothing is unpickled")
    return shape, is_column_major, dtype


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if isinstance(arrays, dict):
        raise InvalidValueError("a .npy file holds one array: save a dict as .npz")
    with location.writing(job) as file:
        write_array(file, arrays, job)


def write_array(file: IO[bytes], array: Array, job: Job) -> None:
    header = np.lib.format.header_data_from_array_1_0(array)
    np.lib.format.write_array_header_1_0(file, header)
    raw.write(file, array.T if header["fortran_order"] else array, array.dtype, job)
