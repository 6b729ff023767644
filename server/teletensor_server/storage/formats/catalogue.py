"""The formats: their suffixes, libraries and options."""

import contextlib
import importlib
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, cast

from teletensor_protocol.dtypes import DType, is_time
from teletensor_protocol.errors import (
    InvalidValueError,
    UnsupportedDTypeError,
    UnsupportedError,
    quote,
)
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import reporting
from teletensor_server.storage.formats.stored import Arrays, Contents, compression_of, suffix_of


class Codec(Protocol):
    """A format's module."""

    def read(
        self, location: Location, request: LoadRequest, job: Job
    ) -> AbstractContextManager[Contents]:
        """Describes the requested arrays, which can be read until the block ends."""

    def write(self, location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None: ...


class Format(NamedTuple):
    name: str  # also of its module and its extra, unless those are given
    suffixes: Collection[str]
    library: str = ""
    options: Collection[str] = ()
    is_read_in_parts: bool = True  # a part costs about its share of the time
    is_written_in_blocks: bool = True  # all that it asks of an array is in `spread.Streamed`
    dialects: Collection[str] = ()  # the suffixes of what it reads, but does not write
    module: str = ""
    extra: str = ""
    saves_times: bool = False


_TABLE_OPTIONS = ("key", "columns", "dtype", "missing")
_TEXT_OPTIONS = (
    *("delimiter", "decimal", "header", "comments", "encoding"),
    *("skiprows", "max_rows", "skip_empty_rows"),
)
_COMMON_FIELDS = (
    *("attachment", "path", "format", "id", "index"),
    *("ids", "names", "device", "as_stored", "describe", "axis", "stack"),
    "as_dataset",
)
_PNG = Format("png", ["png"], "Pillow", (), False, False, module="pictures", extra="images")
_FORMATS = (
    Format("npy", ["npy"], saves_times=True),
    Format(
        "npz",
        ["npz"],
        options=["key", "compress", "sparse"],
        is_read_in_parts=False,
        saves_times=True,
    ),
    Format("safetensors", ["safetensors", "sft"], "safetensors", ["key"]),
    Format(
        "hdf5",
        ["hdf5", "h5", "hdf", "he5"],
        "h5py",
        ["key", "compress"],
        dialects=["nc", "nc4", "cdf", "netcdf", "mat", "h5ad"],
    ),
    Format("zarr", ["zarr"], "zarr 3 and Python 3.11 or later", ["key"], saves_times=True),
    Format(
        "parquet",
        ["parquet", "pq", "parq"],
        "pyarrow",
        _TABLE_OPTIONS,
        is_written_in_blocks=False,
        saves_times=True,
    ),
    Format(
        "arrow",
        ["arrow", "feather", "ipc"],
        "pyarrow",
        (*_TABLE_OPTIONS, "compress"),
        is_written_in_blocks=False,
        dialects=["arrows"],
        saves_times=True,
    ),
    Format(
        "csv",
        ["csv", "tsv", "tab", "txt"],
        options=_TABLE_OPTIONS + _TEXT_OPTIONS,
        is_read_in_parts=False,
        is_written_in_blocks=False,
    ),
    Format(
        "tiff",
        ["tif", "tiff", "btf"],
        "tifffile and imagecodecs",
        ["key", "compress"],
        is_written_in_blocks=False,
        extra="images",
    ),
    Format("mtx", ["mtx"], options=["sparse"], is_read_in_parts=False, is_written_in_blocks=False),
    _PNG,
    _PNG._replace(name="jpeg", suffixes=[], dialects=["jpeg", "jpg"]),
)
_INSTEAD = {
    "arrow": ".arrow",
    "hdf5": ".h5 or .zarr, or pass a Dataset",
    "jpeg": ".png or .tif",
}  # of a dialect
# What a file with one of HDF5's suffixes can be instead, by its first bytes.
_OLDER_MODULES = {b"CDF": "netcdf3", b"MATLAB 5": "mat5"}


@contextlib.contextmanager
def opened(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    """What the request chooses of one file. The errors of the block name the file."""
    found = _checked(request)
    if found.name == "hdf5":
        start = location.read_range(0, 20)
        older = (name for magic, name in _OLDER_MODULES.items() if start.startswith(magic))
        is_mat4 = suffix_of(request) == "mat" and 0 in start[:4] and any(start)
        found = found._replace(module=next(older, "mat5" * is_mat4))
    codec = _imported(found)
    with reporting.reading(location), codec.read(location, request, job) as contents:
        yield contents


def codec_for(request: SaveRequest) -> Codec:
    return _imported(_checked(request))


def check_dtypes(request: SaveRequest, given: Collection[DType]) -> None:
    found = format_of(request)
    for dtype in () if found.saves_times else filter(is_time, given):
        others = ", ".join(f".{x.name}" for x in _FORMATS if x.saves_times)
        raise UnsupportedDTypeError(f"the format {found.name} has no {dtype}: use one of {others}")


def _checked(request: LoadRequest | SaveRequest) -> Format:
    found, method = format_of(request), compression_of(request.path)
    if (
        isinstance(request, SaveRequest)
        and request.HasField("sparse")
        and "sparse" not in found.options
    ):
        raise InvalidValueError(f"the format {found.name} has no sparse arrays: use .npz or .mtx")
    for field, _ in request.ListFields():
        if field.name not in (*_COMMON_FIELDS, *found.options):
            raise InvalidValueError(f"{field.name}= does not apply to the format {found.name}")
    is_zipped_store = (found.name, method) == ("zarr", "zip") and isinstance(request, LoadRequest)
    if method and not (request.format or found.name in ("csv", "mtx") or is_zipped_store):
        raise InvalidValueError(
            f"{quote(request.path)}: .{method} is taken only for text, and .zip also to load Zarr"
        )
    return found


def _imported(found: Format) -> Codec:
    try:
        return cast(Codec, importlib.import_module(f"{__package__}.{found.module or found.name}"))
    except ImportError as error:
        raise UnsupportedError(
            f"the format {found.name} needs {found.library} where the server runs: "
            f"pip install 'teletensor[{found.extra or found.name}]' ({error})"
        ) from None


def name_for(suffix: str) -> str:
    """Of the format that loads it, if any does."""
    return next((x.name for x in _FORMATS if suffix in (*x.suffixes, *x.dialects)), "")


def format_of(request: LoadRequest | SaveRequest) -> Format:
    suffix = suffix_of(request)
    for candidate in _FORMATS:
        if suffix in candidate.suffixes:
            return candidate
        if suffix in candidate.dialects:
            if isinstance(request, LoadRequest):
                return candidate
            others = _INSTEAD[candidate.name]
            raise InvalidValueError(f".{suffix} files are only read: save as {others}")
    problem = (
        f"there is no format {quote(request.format)}"
        if request.format
        else f"the suffix of {quote(request.path)} names no format"
    )
    raise InvalidValueError(f"{problem}: pass format= one of {', '.join(x.name for x in _FORMATS)}")
