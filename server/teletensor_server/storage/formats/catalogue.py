"""The formats: their suffixes, libraries and options."""

import importlib
from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, cast

from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats.stored import Arrays, Contents, suffix_of


class Codec(Protocol):
    """A format's module."""

    def read(
        self, location: Location, request: LoadRequest, job: Job
    ) -> AbstractContextManager[Contents]:
        """Describes the requested arrays, which can be read until the block ends."""

    def write(self, location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None: ...


class Format(NamedTuple):
    name: str  # also of its module and its extra
    suffixes: Collection[str]
    library: str = ""
    options: Collection[str] = ()
    is_read_in_parts: bool = True  # a part costs about its share of the time
    is_written_in_blocks: bool = True  # all that it asks of an array is in `spread.Streamed`
    dialects: Collection[str] = ()  # the suffixes of what it reads, but does not write


_TABLE_OPTIONS = ("key", "columns", "dtype", "missing")
_TEXT_OPTIONS = (
    *("delimiter", "decimal", "header", "comments", "encoding"),
    *("skiprows", "max_rows", "skip_empty_rows"),
)
_COMMON_FIELDS = (
    *("attachment", "path", "format", "id", "index"),
    *("ids", "names", "device", "as_stored"),
)
_FORMATS = (
    Format("npy", ["npy"]),
    Format("npz", ["npz"], options=["key", "compress"], is_read_in_parts=False),
    Format("safetensors", ["safetensors", "sft"], "safetensors", ["key"]),
    Format(
        "hdf5",
        ["hdf5", "h5", "hdf", "he5"],
        "h5py",
        ["key", "compress"],
        dialects=["nc", "nc4", "mat"],
    ),
    Format("zarr", ["zarr"], "zarr 3 and Python 3.11 or later", ["key"]),
    Format(
        "parquet", ["parquet", "pq", "parq"], "pyarrow", _TABLE_OPTIONS, is_written_in_blocks=False
    ),
    Format(
        "csv",
        ["csv", "tsv", "tab", "txt"],
        options=_TABLE_OPTIONS + _TEXT_OPTIONS,
        is_read_in_parts=False,
        is_written_in_blocks=False,
    ),
)


def codec_for(request: LoadRequest | SaveRequest) -> Codec:
    found = format_of(request)
    for field, _ in request.ListFields():
        if field.name not in (*_COMMON_FIELDS, *found.options):
            raise InvalidValueError(f"{field.name}= does not apply to the format {found.name}")
    try:
        return cast(Codec, importlib.import_module(f"{__package__}.{found.name}"))
    except ImportError as error:
        raise UnsupportedError(
            f"the format {found.name} needs {found.library} where the server runs: "
            f"pip install 'teletensor[{found.name}]' ({error})"
        ) from None


def format_of(request: LoadRequest | SaveRequest) -> Format:
    suffix = suffix_of(request)
    for candidate in _FORMATS:
        if suffix in candidate.suffixes:
            return candidate
        if suffix in candidate.dialects:
            if isinstance(request, LoadRequest):
                return candidate
            raise InvalidValueError(f".{suffix} files are only read: save as .h5 or .zarr")
    problem = (
        f"there is no format {quote(request.format)}"
        if request.format
        else f"the suffix of {quote(request.path)} names no format"
    )
    raise InvalidValueError(f"{problem}: pass format= one of {', '.join(x.name for x in _FORMATS)}")
