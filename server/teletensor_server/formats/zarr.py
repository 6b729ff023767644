"""Zarr, through zarr-python. Formats 2 and 3 are read, and 3 is written."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import zarr

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidKeyError, InvalidValueError, UnsupportedError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.files.location import Location
from teletensor_server.formats import blocks, groups
from teletensor_server.formats.stored import Arrays, Contents, Stored
from teletensor_server.formats.zarr_store import ArrayStore
from teletensor_server.jobs import Job

_METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
_MAX_METADATA_BYTES = 64 << 20
# Those that only turn bytes into numbers. A file could otherwise name pickle, or any plug-in.
_CODECS = frozenset(
    (
        *("bytes", "endian", "transpose", "sharding_indexed"),
        *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"),
        *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
        *("astype", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize", "shuffle"),
    )
)


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    location.stat()  # a missing store is a missing file
    root = _node(location, job)
    if root is None:
        raise InvalidValueError(f"a Zarr store is a folder with {' or '.join(_METADATA_FILES)}")
    if isinstance(root, Stored) and request.HasField("key"):
        raise InvalidKeyError("the store is one array, so it has no keys")
    yield root if isinstance(root, Stored) else groups.choose(root, request, job)


def _find_metadata(folder: Location) -> tuple[str, bytes] | None:
    for name in _METADATA_FILES if folder.is_dir() else ():
        with contextlib.suppress(FileNotFoundError):
            return name, folder.child(name).read_range(0, _MAX_METADATA_BYTES)
    return None


def _node(folder: Location, job: Job) -> Stored | groups.Group | None:
    """Walks the folders itself: consolidated metadata can be stale, and can name any path."""
    if (found := _find_metadata(folder)) is None:
        return None
    name, text = found
    metadata = json.loads(text)
    if name == ".zgroup" or metadata.get("node_type") == "group":
        members = sorted(set(folder.children()) - {*_METADATA_FILES, ".zattrs", ".zmetadata"})
        return groups.Group(members, lambda member: _node(folder.child(member), job))
    _check_codecs([metadata.get(field) for field in ("codecs", "compressor", "filters")])
    store = ArrayStore(folder, {name: text, ".zattrs": b"{}"})
    array = zarr.open_array(store, mode="r", zarr_format=2 if name == ".zarray" else 3)
    fill = functools.partial(blocks.fill_from, array, array.chunks, job)
    return Stored(array.shape, dtypes.canonical(array.dtype), fill)


def _check_codecs(codecs: Any) -> None:
    if isinstance(codecs, list):
        for codec in codecs:
            _check_codecs(codec)
    elif isinstance(codecs, dict):
        settings = codecs.get("configuration") or {}
        _check_codecs([codecs.get("id"), codecs.get("name"), settings.get("id")])
        _check_codecs([settings.get("codecs"), settings.get("index_codecs")])
    elif codecs is not None and str(codecs).removeprefix("numcodecs.") not in _CODECS:
        raise UnsupportedError(
            f"its codec {quote(codecs)} is refused: only numbers are decoded, and nothing is "
            "unpickled"
        )


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if location.is_dir() and location.children() and _find_metadata(location) is None:
        raise InvalidValueError("it is a folder, but no Zarr store, so it is not replaced")
    if isinstance(arrays, dict):
        groups.check_paths(arrays, _METADATA_FILES)
        if any("\\" in name for name in arrays):
            raise InvalidValueError("Zarr would turn a backslash in a name into a slash")
    with location.replacing_folder(job) as path:
        store = zarr.storage.LocalStore(path)
        if isinstance(arrays, dict):
            zarr.create_group(store)
        for name, array in arrays.items() if isinstance(arrays, dict) else [("", arrays)]:
            _write_array(store, name, array, job)


def _write_array(store: Any, name: str, array: Array, job: Job) -> None:
    chunk = blocks.block_shape(array.shape, array.itemsize)
    # Zarr would leave out a chunk that equals its fill value, as one of -0.0 does.
    config = {"write_empty_chunks": True}
    target = zarr.create_array(
        store, name=name, shape=array.shape, dtype=array.dtype, chunks=chunk, config=config
    )
    for place, block in blocks.split(array, job):
        target[place] = block
