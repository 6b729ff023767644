"""Checks a store's metadata before the library sees it, and reads parts of its arrays."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import zarr

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    InvalidKeyError,
    InvalidValueError,
    UnsupportedDTypeError,
    UnsupportedError,
    quote,
)
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import archives, blocks, cf, groups
from teletensor_server.storage.formats.stored import Contents, Ranges, Stored, compression_of
from teletensor_server.storage.formats.zarr import attributes, guard
from teletensor_server.storage.formats.zarr.store import ArrayStore

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")
_MAX_METADATA_BYTES = 64 << 20
_MAX_ITEM_BYTES = 16
_NUMERIC = re.compile(r"[<>|=]?[?a-zA-Z]+\d*")  # what is left, `canonical` refuses
_TIMES = ("numpy.datetime64", "numpy.timedelta64")
# With these, what is decompressed can be larger than the elements that it stands for.
_WIDENING = {"astype", "delta", "fixedscaleoffset", "quantize"}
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
    is_zipped = not location.is_dir() and compression_of(location.name) == "zip"
    with archives.as_folder(location) if is_zipped else contextlib.nullcontext(location) as folder:
        yield _contents(folder, request, job)


def _contents(folder: Location, request: LoadRequest, job: Job) -> Contents:
    root = _node(folder, request, job)
    if root is None:
        raise InvalidValueError(f"a Zarr store is a folder with {' or '.join(METADATA_FILES)}")
    if isinstance(root, Stored) and request.HasField("key"):
        raise InvalidKeyError("the store is one array, so it has no keys")
    return root if isinstance(root, Stored) else groups.choose(root, request, job)


def find_metadata(folder: Location) -> tuple[str, int] | None:
    """Its name and size."""
    for name in METADATA_FILES if folder.is_dir() else ():
        with contextlib.suppress(FileNotFoundError):
            return name, min(folder.child(name).size(), _MAX_METADATA_BYTES)
    return None


def members(group: Location) -> list[str]:
    return sorted(set(group.children()) - {*METADATA_FILES, ".zattrs", ".zmetadata"})


@contextlib.contextmanager
def reading_metadata(folder: Location, job: Job) -> Iterator[tuple[str, dict[str, Any]]]:
    """The file's name, or "" if there is none, and its contents with the attributes among them."""
    name, size = find_metadata(folder) or ("", 0)
    with contextlib.ExitStack() as stack:

        def parsed(file: Location, size: int) -> Any:
            stack.enter_context(blocks.reserving(job, blocks.BYTES_FOR_METADATA * size))
            return json.loads(file.read_range(0, size))

        metadata = parsed(folder.child(name), size) if name else {}
        if name == ".zarray":
            with contextlib.suppress(FileNotFoundError):
                file = folder.child(".zattrs")
                metadata["attributes"] = parsed(file, min(file.size(), _MAX_METADATA_BYTES))
        yield name, {**metadata, "attributes": metadata.get("attributes") or {}}


def is_group(name: str, metadata: dict[str, Any]) -> bool:
    return name == ".zgroup" or metadata.get("node_type") == "group"


def _node(
    folder: Location,
    request: LoadRequest,
    job: Job,
    siblings: Callable[[], list[cf.Attributes]] = list,
) -> Stored | groups.Group | None:
    """Walks the folders itself: consolidated metadata can be stale, and can name any path."""
    with reading_metadata(folder, job) as (name, metadata):
        if not name:
            return None
        if not is_group(name, metadata):
            stored, array = _describe(folder, name, metadata, job)
            own = dict(metadata["attributes"])
            dimensions = own.pop("_ARRAY_DIMENSIONS", None) or metadata.get("dimension_names") or ()
            own = own if request.describe else {"units": own.get("units")}
            stored = stored._replace(attributes=own, dimensions=tuple(map(str, dimensions)))
            if request.as_stored:
                return stored
            found = attributes.for_decoding(metadata, array)
            if attributes.names_dimensions(metadata):
                found = cf.with_units_of_bounded(found, folder.name, stored.shape, siblings)
            return cf.as_requested(stored, found, request, job)
        own = metadata["attributes"] if request.describe else {}
    names = members(folder)
    inside = functools.cache(lambda: [_bounds_of(folder.child(x), job) for x in names])
    return groups.Group(
        names, lambda member: _node(folder.child(member), request, job, inside), own.copy
    )


def _bounds_of(folder: Location, job: Job) -> cf.Attributes:
    with reading_metadata(folder, job) as (_, metadata):
        return {key: metadata["attributes"].get(key) for key in cf.OF_BOUNDED}


def _describe(
    folder: Location, name: str, metadata: dict[str, Any], job: Job
) -> tuple[Stored, Any]:
    """With the library's array."""
    metadata = {key: value for key, value in metadata.items() if key != "attributes"}

    def opened(metadata: dict[str, Any]) -> Any:
        store = ArrayStore(folder, {name: json.dumps(metadata).encode(), ".zattrs": b"{}"}, job)
        return zarr.open_array(store, mode="r", zarr_format=2 if name == ".zarray" else 3)

    codecs = list(_codec_names([metadata.get(key) for key in ("codecs", "compressor", "filters")]))
    _check_dtypes(metadata)
    array = opened(metadata)
    dtype = dtypes.canonical(array.dtype)
    width = _MAX_ITEM_BYTES if _WIDENING.intersection(codecs) else dtype.itemsize
    if codecs.count("sharding_indexed") > (array.shards is not None):
        width += _MAX_ITEM_BYTES  # shards that are decoded whole, with their indices
    limit = math.prod(array.chunks) * width * 33 // 32 + 1024  # with checksums and headers
    fill = functools.partial(_fill, opened(guard.guarded(metadata, limit)), limit, job)
    return Stored(array.shape, dtype, fill, chunk=array.chunks), array


def _fill(array: Any, chunk_bytes: int, job: Job, out: Array, ranges: Ranges) -> None:
    """Zarr decodes a whole chunk for any part of it, and a block's chunks at the same time."""
    tile = blocks.block_shape(array.shape, out.itemsize, array.chunks)
    count = math.prod(
        min(t // c, len(x)) for t, c, x in zip(tile, array.chunks, ranges, strict=True)
    )
    part = math.prod(map(min, tile, out.shape)) * out.itemsize
    with blocks.reserving(job, 2 * count * chunk_bytes + part):
        for there, here in blocks.tiles(ranges, tile, job):
            with array.store.reservations:
                out[here] = array[there]


def _codec_names(codecs: Any) -> Iterator[str]:
    """At any depth. It refuses those that are not known to be safe."""
    if isinstance(codecs, list):
        for codec in codecs:
            yield from _codec_names(codec)
    elif isinstance(codecs, dict):
        settings = codecs.get("configuration") or {}
        yield from _codec_names([codecs.get("id"), codecs.get("name"), settings.get("id")])
        yield from _codec_names([settings.get("codecs"), settings.get("index_codecs")])
    elif codecs is not None:
        if (name := str(codecs).removeprefix("numcodecs.")) not in _CODECS:
            raise UnsupportedError(
                f"its codec {quote(codecs)} is refused: only numbers are decoded, and nothing is "
                "unpickled"
            )
        yield name


def _spelt(dtype: Any) -> str:
    """Format 3 keeps a time's unit in a configuration."""
    if not isinstance(dtype, dict) or dtype.get("name") not in _TIMES:
        return str(dtype)
    name, unit = dtype["name"].removeprefix("numpy."), dtype["configuration"]["unit"]
    count = dtype["configuration"]["scale_factor"]
    return name if unit == "generic" else f"{name}[{count}{str(unit).replace('μ', 'u')}]"


def _check_dtypes(node: Any, is_dtype: bool = False) -> None:
    """Those of the codecs too. NumPy's parser crashes on some others, such as "M8[s/0]"."""
    if is_dtype and node is not None:
        name = _spelt(node)
        if not (_NUMERIC.fullmatch(name) or ("[" in name and dtypes.is_safe_to_parse(name))):
            raise UnsupportedDTypeError(f"its dtype {quote(name)} is not one of numbers or dates")
    if isinstance(node, dict):
        for key, value in node.items():
            _check_dtypes(value, key.endswith("type") and key != "node_type")
    elif isinstance(node, list):
        for value in node:
            _check_dtypes(value)
