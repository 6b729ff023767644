"""Writes a new store, which replaces nothing but another store; or into an array of one."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import zarr

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidKeyError, InvalidValueError, quote
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.backends.spread import Streamed
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups, pouring
from teletensor_server.storage.formats.stored import Arrays, Ranges, Target
from teletensor_server.storage.formats.zarr import attributes, reading

_OFFLOAD_BYTES = 32 << 20  # on the local disk at a time, of a store for a remote root

# Zarr would leave out a chunk that equals its fill value, as one of -0.0 does.
zarr.config.set({"array.write_empty_chunks": True})


def check_replaceable(location: Location) -> None:
    if location.is_dir() and location.children() and not reading.find_metadata(location):
        raise InvalidValueError("it is a folder, but no Zarr store, so it is not replaced")


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    check_replaceable(location)
    if isinstance(arrays, dict):
        groups.check_paths(arrays, (*reading.METADATA_FILES, ".zattrs", ".zmetadata"))
        if any("\\" in name for name in arrays):
            raise InvalidValueError("Zarr would turn a backslash in a name into a slash")
    version, waiting = format_beside(location, job), 0
    with location.replacing_folder(job) as draft:
        store = zarr.storage.LocalStore(draft.path)
        if isinstance(arrays, dict):
            zarr.create_group(store, zarr_format=version)
        for name, array in arrays.items() if isinstance(arrays, dict) else [("", arrays)]:
            create = functools.partial(_create, store, version, name, array)
            is_spread = isinstance(array, Streamed) and location.local_path
            if is_spread and _write_in_parallel(create, array, draft.path, job):
                continue
            for nbytes in _write_blocks(create, array, job):
                if (waiting := waiting + nbytes) >= _OFFLOAD_BYTES:
                    draft.offload()
                    waiting = 0


def format_beside(location: Location, job: Job, *, is_array: bool = True) -> int:
    """A group does not see a member of another format, and xarray needs every one's dimensions."""
    if not location.parts:
        return 3
    with reading.reading_metadata(location.parent, job) as (name, metadata):
        if not reading.is_group(name, metadata):
            return 3
    for member in reading.members(location.parent) if is_array else ():
        with reading.reading_metadata(location.parent.child(member), job) as (_, metadata):
            if attributes.names_dimensions(metadata):
                raise InvalidValueError(
                    f"its group is a dataset whose arrays, such as {quote(member)}, have named "
                    "dimensions, and this one would have none: save it to a store of its own"
                )
    return 2 if name == ".zgroup" else 3


def _create(store: Any, version: int, name: str, array: Array, chunk: Ints) -> Any:
    return zarr.create_array(
        store,
        name=name,
        shape=array.shape,
        dtype=array.dtype,
        chunks=chunk,
        config={"write_empty_chunks": True},  # for a cluster's workers too
        zarr_format=version,
    )


def _write_blocks(create: Callable[[Ints], Any], array: Array, job: Job) -> Iterator[int]:
    """Yields the size of each."""
    target = create(blocks.block_shape(array.shape, array.itemsize))
    with blocks.reserving(job, 3 * blocks.block_bytes(array)):  # gathered, as bytes, compressed
        for place, block in blocks.split(array, job):
            target[place] = block
            yield block.nbytes


def _write_in_parallel(create: Callable[[Ints], Any], array: Any, folder: str, job: Job) -> bool:
    """False if the tasks that compute the array cannot write there."""
    from teletensor_server.backends.chunked import graphs

    if (scheduler := array.device.scheduler_for(folder)) is None:
        return False
    graph, chunk = pouring.graph_of(array.device.source_of(array.value.array), scheduler)
    scheduler.run(job, [graphs.poured(graph, functools.partial(_put, create(chunk)))])
    return True


def _put(target: Any, ranges: Ranges, block: Array) -> None:
    target[slices_of(ranges)] = block


@contextlib.contextmanager
def updating(location: Location, key: str, job: Job) -> Iterator[Target]:
    location.stat()  # a missing store is a missing file
    folder = location.child(key.strip("/")) if key else location
    with reading.reading_metadata(folder, job) as (name, metadata):
        if not name or reading.is_group(name, metadata):
            raise InvalidKeyError(f"{quote(key)} is no array there: key= has to name one")
        stored, array = reading.describe(folder, name, metadata, job, is_writable=True)

    def put(place: blocks.Slices, block: Array) -> None:
        with array.store.reservations:
            array[place] = block

    yield Target(
        stored.shape, stored.dtype, array.shards or array.chunks, metadata["attributes"], put
    )
