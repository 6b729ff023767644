"""Finds a file's datasets and reads parts of them, without ever opening another file."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import IO, Any

import h5py

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.executor.jobs import Job
from teletensor_server.files.location import Location
from teletensor_server.formats import blocks, groups, raw
from teletensor_server.formats.hdf5 import chunks
from teletensor_server.formats.stored import Contents, Ranges, Stored

_MAX_SOFT_LINKS = 16  # HDF5's own limit


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    # Each chunk is read once, so a cache for each open dataset would only take memory.
    with location.open() as file, h5py.File(file, "r", rdcc_nbytes=0) as root:
        yield groups.choose(_group(file, root, job), request, job)


def _group(file: IO[bytes], group: Any, job: Job) -> groups.Group:
    def member(name: str) -> Stored | groups.Group | None:
        node = _follow(group, name)
        if isinstance(node, h5py.Group):
            return _group(file, node, job)
        return _describe(file, node, job) if isinstance(node, h5py.Dataset) else None

    return groups.Group(dict.fromkeys(group), member)


def _follow(node: Any, name: str) -> Any:
    """Takes one link at a time, because HDF5 would follow a soft link into an external one."""
    pending, soft_links = [name], 0
    while pending:
        name = pending.pop()
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if isinstance(link, h5py.HardLink):
            node = node[name]
        elif isinstance(link, h5py.ExternalLink):
            raise InvalidValueError("it is an external link, and other files are never opened")
        elif link is None or (soft_links := soft_links + 1) > _MAX_SOFT_LINKS:
            raise InvalidValueError(f"it is a link that leads nowhere, at {quote(name)}")
        else:
            node = node.file if link.path.startswith("/") else node
            pending += [part for part in reversed(link.path.split("/")) if part not in ("", ".")]
    return node


def _describe(file: IO[bytes], dataset: Any, job: Job) -> Stored:
    # Before its shape is asked for, which can open a virtual dataset's sources.
    if dataset.is_virtual or dataset.external:
        kind = "is a virtual dataset" if dataset.is_virtual else "has external storage"
        raise InvalidValueError(f"it {kind}, and other files are never opened")
    if dataset.shape is None:
        raise InvalidValueError("it has a null dataspace, which is no array")
    shape, dtype = dataset.shape, dtypes.canonical(dataset.dtype)
    if (start := _start_if_plain(dataset)) is not None:
        # HDF5 would call back into Python for each piece of a strided part.
        return Stored(shape, dtype, raw.Reader(file, start, shape, dataset.dtype, job).fill)
    if dataset.chunks and dataset.id.get_create_plist().get_nfilters():
        reader = chunks.Reader(dataset, job, is_as_numpy=_is_as_numpy(dataset))
        return Stored(shape, dtype, reader.fill, chunk=dataset.chunks)
    return Stored(shape, dtype, functools.partial(_fill, dataset, job))


def _fill(dataset: Any, job: Job, out: Array, ranges: Ranges) -> None:
    """With no filter, HDF5 reads just the part of a chunk that is asked for."""
    tile = blocks.block_shape(dataset.shape, out.itemsize, dataset.chunks)
    with blocks.reserving(job, math.prod(map(min, tile, out.shape)) * out.itemsize):
        for there, here in blocks.tiles(ranges, tile, job):
            out[here] = dataset[there]


def _is_as_numpy(dataset: Any) -> bool:
    return bool(dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True))


def _start_if_plain(dataset: Any) -> int | None:
    """Where the elements are in the file, if they lie there as they would in memory."""
    if dataset.chunks or dataset.id.get_storage_size() != dataset.nbytes:
        return None
    return dataset.id.get_offset() if _is_as_numpy(dataset) and dataset.nbytes else None
