"""safetensors. The library checks each header, and the elements move here, in blocks.

Its own reader maps a local file, which doubles a load's memory, and has no bfloat16 for NumPy.
Its writer copies views and cannot be cancelled.
"""

import contextlib
import io
import json
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import safetensors

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import LITTLE_ENDIAN, Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups, raw
from teletensor_server.storage.formats.stored import Arrays, Contents, Ranges, Stored, by_name

_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 100_000_000  # the library's limit
_METADATA = "__metadata__"
_CODES = {
    dtype: "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
    for dtype in dtypes.NAMES
    if dtype != dtypes.COMPLEX128
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file, _reading_head(file, job) as head:
        if location.local_path is None:
            _check_remote(head, file.seek(0, io.SEEK_END))
        else:
            _check(location.local_path)
        entries = json.loads(head[_LENGTH_BYTES:])
        entries.pop(_METADATA, None)
        group = groups.Group(entries, lambda key: _describe(file, len(head), entries[key], job))
        yield groups.choose(group, request, job)


@contextlib.contextmanager
def _reading_head(file: IO[bytes], job: Job) -> Iterator[bytes]:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    prefix = file.read(_LENGTH_BYTES)
    length = int.from_bytes(prefix, "little")
    length = min(length, size) if length <= _MAX_HEADER_BYTES else 0
    with blocks.reserving(job, blocks.BYTES_FOR_METADATA * length):
        yield prefix + file.read(length)


def _check(path: str) -> None:
    """That each array's bytes match its shape, and that together they fill the file."""
    with safetensors.safe_open(path, "numpy"):
        pass


def _check_remote(head: bytes, size: int) -> None:
    """The library opens only local files, so it gets the header and a hole for the data."""
    with tempfile.NamedTemporaryFile() as stand_in:
        stand_in.write(head)
        stand_in.truncate(size)
        _check(stand_in.name)


def _describe(file: IO[bytes], data_start: int, entry: dict[str, Any], job: Job) -> Stored:
    code, shape = entry["dtype"], tuple(entry["shape"])
    start = data_start + entry["data_offsets"][0]
    if code in _DTYPES:
        dtype = _DTYPES[code]
        return Stored(
            shape, dtype, raw.RawReader(file, start, shape, LITTLE_ENDIAN[dtype], job).fill
        )
    if code != "BF16":
        raise UnsupportedDTypeError(f"its dtype {quote(code)} is not supported")

    def widen(out: Array, ranges: Ranges) -> None:
        """A bfloat16 is the upper half of the float32 that equals it."""
        bits = out.view(np.uint32)
        raw.RawReader(file, start, shape, np.dtype("<u2"), job).fill(bits, ranges)
        bits <<= 16

    return Stored(shape, np.dtype(np.float32), widen)


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    named = by_name(arrays)
    if _METADATA in named:
        raise InvalidValueError(f"safetensors keeps the name {_METADATA!r} for itself")
    # The widest elements come first, so that each array is aligned for those who map the file.
    in_file_order = sorted(named, key=lambda name: -named[name].itemsize)
    entries: dict[str, Any] = dict.fromkeys(named)
    end = 0
    for name in in_file_order:
        array = named[name]
        if array.dtype not in _CODES:
            raise UnsupportedDTypeError(f"safetensors has no {array.dtype}: use .npz")
        offsets = [end, end := end + array.nbytes]
        entries[name] = {
            "dtype": _CODES[array.dtype],
            "shape": array.shape,
            "data_offsets": offsets,
        }
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _LENGTH_BYTES)
    if len(header) > _MAX_HEADER_BYTES:
        raise InvalidValueError("the names and shapes are too long for safetensors: use .npz")
    with location.writing(job) as file:
        file.write(len(header).to_bytes(_LENGTH_BYTES, "little") + header)
        for name in in_file_order:
            raw.write(file, named[name], LITTLE_ENDIAN[named[name].dtype], job)
