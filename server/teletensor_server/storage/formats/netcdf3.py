"""Classic NetCDF, in its three versions. SciPy's reader cannot read a part of a remote file."""

import contextlib
import io
import math
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from teletensor_protocol import dtypes, layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, cf, groups, raw
from teletensor_server.storage.formats.stored import Contents, Ranges, Stored

T = TypeVar("T")

_CODES = ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")
_DTYPES = {number: np.dtype(code) for number, code in enumerate(_CODES, 1)}
_MAX_HEADER_BYTES = 16 << 20


class _Variable(NamedTuple):
    dimensions: tuple[str, ...]
    shape: Ints  # 0 stands for the number of records
    attributes: dict[str, Any]
    dtype: DType
    start: int

    @property
    def has_records(self) -> bool:
        return self.shape[:1] == (0,)


class _Header:
    def __init__(self, file: IO[bytes], job: Job, reservations: contextlib.ExitStack) -> None:
        self._file, self._job, self._reservations = file, job, reservations
        self._length = self._reserved = 0
        version = self._take(4)[3]
        if version not in (1, 2, 5):
            raise InvalidValueError(f"version {version} of classic NetCDF is unknown")
        self._width, self._offset_width = 8 if version == 5 else 4, 4 if version == 1 else 8
        self.records = self._number(self._width)  # -1 if its writer could not go back to say
        self._dimensions = list(self._list(self._count).items())
        self.attributes = self._list(self._attribute)
        self.variables = self._list(self._variable)

    def _take(self, count: int) -> bytes:
        """Each field is padded to four bytes."""
        padded = count + -count % 4
        self._length += padded
        if self._length > _MAX_HEADER_BYTES:
            raise InvalidValueError(f"its header is damaged, or over {_MAX_HEADER_BYTES >> 20} MiB")
        if (more := self._length - self._reserved) > 0:
            self._reserved += (more := max(more, 4096))
            self._reservations.enter_context(
                blocks.reserving(self._job, blocks.BYTES_FOR_METADATA * more)
            )
        if len(data := self._file.read(padded)) < padded:
            raise InvalidValueError("the file is truncated: it ends inside its header")
        return data[:count]

    def _number(self, width: int) -> int:
        return int.from_bytes(self._take(width), "big", signed=True)

    def _count(self, width: int = 0) -> int:
        return int.from_bytes(self._take(width or self._width), "big")

    def _text(self) -> str:
        return self._take(self._count()).rstrip(b"\0").decode(errors="replace")

    def _list(self, item: Callable[[], T]) -> dict[str, T]:
        self._number(4)  # its tag
        return {self._text(): item() for _ in range(self._count())}

    def _attribute(self) -> Any:
        if (dtype := _DTYPES[self._number(4)]).kind == "S":
            return self._text()
        values = np.frombuffer(self._take(self._count() * dtype.itemsize), dtype)
        return values[0] if len(values) == 1 else values.astype(dtypes.canonical(dtype))

    def _variable(self) -> _Variable:
        dimensions = [self._dimensions[self._count()] for _ in range(self._count())]
        names, shape = tuple(x for x, _ in dimensions), tuple(n for _, n in dimensions)
        attributes, dtype = self._list(self._attribute), _DTYPES[self._number(4)]
        self._count()  # its size, which overflows for a large one
        return _Variable(names, shape, attributes, dtype, self._count(self._offset_width))


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file, contextlib.ExitStack() as reservations:
        header = _Header(file, job, reservations)
        recorded = [x for x in header.variables.values() if x.has_records]
        sizes = [math.prod(x.shape[1:]) * x.dtype.itemsize for x in recorded]
        # A record has one step of each such variable, padded unless there is only one.
        step = sum(n + -n % 4 * (len(sizes) > 1) for n in sizes)
        size, count = file.seek(0, io.SEEK_END), header.records
        if count == -1 and recorded:
            count = (size - min(x.start for x in recorded)) // step

        def member(name: str) -> Stored:
            variable = header.variables[name]
            if variable.dtype.kind == "S" and not request.as_dataset:
                raise UnsupportedDTypeError("it holds text, not numbers")
            stored = _describe(file, size, variable, count, step, job)
            found = cf.with_units_of_bounded(variable.attributes, name, stored.shape, siblings)
            return cf.as_requested(stored, found, request, job)

        siblings = [x.attributes for x in header.variables.values()].copy
        root = groups.Group(header.variables, member, lambda: header.attributes)
        yield groups.choose(root, request, job)


def _describe(
    file: IO[bytes], size: int, variable: _Variable, count: int, step: int, job: Job
) -> Stored:
    shape, dtype = variable.shape, variable.dtype
    strides = [x * dtype.itemsize for x in layout.dense_strides(shape)]
    if variable.has_records:
        shape = (count, *shape[1:])
        strides = [step, *(x * dtype.itemsize for x in layout.dense_strides(shape[1:]))]

    def fill(out: Array, ranges: Ranges) -> None:
        if size < (end := variable.start + layout.reach(shape, tuple(strides))[1] + dtype.itemsize):
            raise InvalidValueError(f"the file is truncated: it has {size:,} bytes of {end:,}")
        raw.RawReader(file, variable.start, shape, dtype, job, strides).fill(out, ranges)

    described = {"attributes": variable.attributes, "dimensions": variable.dimensions}
    return Stored(shape, dtype.newbyteorder("="), fill, **described)  # type: ignore[arg-type]
