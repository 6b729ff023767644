"""Writes a new store, which replaces nothing but another store."""

from typing import Any

import zarr

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    InvalidValueError,
)
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.executor.jobs import Job
from teletensor_server.files.location import Location
from teletensor_server.formats import blocks, groups
from teletensor_server.formats.stored import Arrays
from teletensor_server.formats.zarr.reading import METADATA_FILES, find_metadata


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if location.is_dir() and location.children() and find_metadata(location) is None:
        raise InvalidValueError("it is a folder, but no Zarr store, so it is not replaced")
    if isinstance(arrays, dict):
        groups.check_paths(arrays, METADATA_FILES)
        if any("\\" in name for name in arrays):
            raise InvalidValueError("Zarr would turn a backslash in a name into a slash")
    with location.replacing_folder(job) as draft:
        store = zarr.storage.LocalStore(draft.path)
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
    with blocks.reserving(job, 3 * blocks.block_bytes(array)):  # gathered, as bytes, compressed
        for place, block in blocks.split(array, job):
            target[place] = block
