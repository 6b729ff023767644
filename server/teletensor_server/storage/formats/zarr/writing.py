"""Writes a new store, which replaces nothing but another store."""

from collections.abc import Iterator
from typing import Any

import zarr

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups
from teletensor_server.storage.formats.stored import Arrays
from teletensor_server.storage.formats.zarr import attributes, reading

_OFFLOAD_BYTES = 32 << 20  # on the local disk at a time, of a store for a remote root


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if location.is_dir() and location.children() and not reading.find_metadata(location):
        raise InvalidValueError("it is a folder, but no Zarr store, so it is not replaced")
    if isinstance(arrays, dict):
        groups.check_paths(arrays, (*reading.METADATA_FILES, ".zattrs", ".zmetadata"))
        if any("\\" in name for name in arrays):
            raise InvalidValueError("Zarr would turn a backslash in a name into a slash")
    version, waiting = _format_beside(location, job), 0
    with location.replacing_folder(job) as draft:
        store = zarr.storage.LocalStore(draft.path)
        if isinstance(arrays, dict):
            zarr.create_group(store, zarr_format=version)
        for name, array in arrays.items() if isinstance(arrays, dict) else [("", arrays)]:
            for nbytes in _write_blocks(store, version, name, array, job):
                if (waiting := waiting + nbytes) >= _OFFLOAD_BYTES:
                    draft.offload()
                    waiting = 0


def _format_beside(location: Location, job: Job) -> int:
    """A group does not see a member of another format, and xarray needs every one's dimensions."""
    if not location.parts:
        return 3
    with reading.reading_metadata(location.parent, job) as (name, metadata):
        if not reading.is_group(name, metadata):
            return 3
    for member in reading.members(location.parent):
        with reading.reading_metadata(location.parent.child(member), job) as (_, metadata):
            if attributes.names_dimensions(metadata):
                raise InvalidValueError(
                    f"its group is a dataset whose arrays, such as {quote(member)}, have named "
                    "dimensions, and this one would have none: save it to a store of its own"
                )
    return 2 if name == ".zgroup" else 3


def _write_blocks(store: Any, version: int, name: str, array: Array, job: Job) -> Iterator[int]:
    """Yields the size of each."""
    chunk = blocks.block_shape(array.shape, array.itemsize)
    # Zarr would leave out a chunk that equals its fill value, as one of -0.0 does.
    config = {"write_empty_chunks": True}
    target = zarr.create_array(
        store,
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        chunks=chunk,
        config=config,
        zarr_format=version,
    )
    with blocks.reserving(job, 3 * blocks.block_bytes(array)):  # gathered, as bytes, compressed
        for place, block in blocks.split(array, job):
            target[place] = block
            yield block.nbytes
