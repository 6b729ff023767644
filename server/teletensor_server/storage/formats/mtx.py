"""Matrix Market files, through SciPy's reader and writer."""

import contextlib
import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import scipy.io

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.packs import sparse as held
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, compression, sparse
from teletensor_server.storage.formats.stored import (
    Arrays,
    Contents,
    Ranges,
    Sparse,
    Stored,
    unread,
)

_DTYPES = {"integer": "int64", "unsigned-integer": "uint64", "complex": "complex128"}
_BLOCK_BYTES = 1 << 20  # and the longest line
_BUFFER_BYTES = 16 << 20  # what SciPy's threads hold of the text
# SciPy reads a number as far as it can and skips the rest of the line, so "1,5" would be 1.
_NUMBERS = {
    False: re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE),
    True: re.compile(rb"[-+]?\d+(\.0*)?"),
}
_DIGITS, _SPACES = b"0123456789", b" \t\r\n"
_MARKS = bytes.maketrans(b"E+", b"e-")
_SIGNS = bytes.maketrans(_DIGITS + b".+", b"0" * 11 + b"-")
_MISPLACED = (b"..", b"e.", b"ee", b"--", b"e-.", b"e-e")


class _Text:
    """The file as SciPy reads it: in whole lines, of numbers that it will not cut short."""

    def __init__(self, file: BinaryIO, job: Job) -> None:
        self._file, self._job = file, job
        self.header, self._lines = self._read_header()
        self._block = io.BytesIO(self.header)
        self.failure: Exception | None = None
        self.is_integer, self.width = False, 3  # of its lines

    def _read_header(self) -> tuple[bytes, int]:
        """The banner, and the line of sizes."""
        banner = self._file.readline(_BLOCK_BYTES).removeprefix(b"\xef\xbb\xbf")
        for count, line in enumerate(iter(lambda: self._file.readline(_BLOCK_BYTES), b""), 2):
            stop_if_cancelled(self._job)
            if line.strip() and not line.lstrip().startswith(b"%"):
                return banner + line.strip() + b"\n", count
        return banner, 1

    def read(self, size: int = -1) -> bytes:
        """An error is kept for later, since SciPy's threads are at work."""
        if not (data := self._block.read(size)) and not self.failure:
            try:
                self._block = io.BytesIO(self._next_block())
            except Exception as error:
                self.failure = error
            data = self._block.read(size)
        return data

    def _next_block(self) -> bytes:
        stop_if_cancelled(self._job)
        if not (block := self._file.read(_BLOCK_BYTES)):
            return b""
        block += (rest := self._file.readline(_BLOCK_BYTES))
        if len(rest) == _BLOCK_BYTES:
            raise InvalidValueError(f"a line has over {_BLOCK_BYTES:,} bytes")
        block += b"" if block.endswith(b"\n") else b"\n"
        if not self._is_sound(block):
            self._check_lines(block)
        self._lines += block.count(b"\n")
        return block

    def _is_sound(self, block: bytes) -> bool:
        """A quick look, which passes what programs usually write."""
        allowed = _SPACES + _DIGITS + (b"-" if self.is_integer else b"-+.eE")
        if block.translate(None, allowed):
            return False
        marks = block.translate(_MARKS, _DIGITS)  # of "-1.5E-3" that is "-.e-"
        signs = block.translate(_SIGNS) if b"-" in marks else b""
        if any(x in marks for x in _MISPLACED) or b"0-" in signs:
            return False
        is_space = np.frombuffer(b" " + block, np.uint8) <= ord(" ")
        return bool(
            np.count_nonzero(is_space[:-1] > is_space[1:]) == self.width * block.count(b"\n")
        )

    def _check_lines(self, block: bytes) -> None:
        wanted = "an integer, as the header says" if self.is_integer else "a number like 1.5e3"
        is_number = _NUMBERS[self.is_integer].fullmatch
        for number, line in enumerate(block.split(b"\n"), self._lines + 1):
            words = line.split()
            for word in itertools.filterfalse(is_number, words):
                raise InvalidValueError(
                    f"line {number}: {quote(word.decode('latin-1'))} is not {wanted}"
                )
            if len(words) not in (0, self.width):
                raise InvalidValueError(f"line {number} has {len(words)} numbers, not {self.width}")


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with compression.reading(location, job) as file:
        header = _Text(file, job).header
    rows, columns, count, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(header))
    if symmetry != "general" and rows != columns:
        raise InvalidValueError(f"it is {symmetry}, and has the shape {(rows, columns)}")
    shape, dtype = (rows, columns), dtypes.named(_DTYPES.get(field, "float64"))

    def parsed() -> Any:
        with compression.reading(location, job) as file, blocks.reserving(job, _BUFFER_BYTES):
            text = _Text(file, job)
            if text.header != header:
                raise InvalidValueError("it changed while it was being read")
            text.is_integer = dtype.kind in "iu"
            text.width = 2 * (layout != "array") + {"pattern": 0, "complex": 2}.get(field, 1)
            try:
                return scipy.io.mmread(text)
            finally:
                if text.failure:
                    raise text.failure from None

    def fill(out: Array, ranges: Ranges) -> None:
        with blocks.reserving(job, math.prod(shape) * dtype.itemsize):
            out[...] = parsed()[slices_of(ranges)]

    if layout == "array":
        yield Stored(shape, dtype, fill, chunk=shape)
    else:
        held.check_shape("coo_matrix", shape)
        each = dtype.itemsize + (8 if max(shape) < 2**31 else 16)
        nbytes = count * each * (1 if symmetry == "general" else 4)
        found = Sparse("coo_matrix", nbytes, lambda: held.parts_of(parsed()))
        yield Stored(shape, dtype, unread, sparse=found)


class _Sink:
    """It keeps an error for later too."""

    def __init__(self, file: BinaryIO, job: Job) -> None:
        self._file, self._job = file, job
        self.failure: Exception | None = None

    def write(self, data: bytes) -> None:
        try:
            if not self.failure:
                stop_if_cancelled(self._job)
                self._file.write(data)
        except Exception as error:
            self.failure = error


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    x = sparse.to_save(request.sparse, arrays) if request.HasField("sparse") else arrays
    if isinstance(x, dict) or x.ndim != 2 or (isinstance(x, np.ndarray) and not x.size):
        raise InvalidValueError("a Matrix Market file holds one matrix, sparse or with elements")
    field = {"b": "integer", "i": "integer", "u": "unsigned-integer", "c": "complex"}
    with (
        blocks.reserving(job, _BUFFER_BYTES + 48 * x.size),
        compression.writing(location, job) as file,
    ):
        sink = _Sink(file, job)
        scipy.io.mmwrite(sink, x, field=field.get(x.dtype.kind, "real"), symmetry="general")
        if sink.failure:
            raise sink.failure
