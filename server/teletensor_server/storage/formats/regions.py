"""Writes into a part of an array that a Zarr store or an HDF5 file already has."""

import contextlib
import errno
import fcntl
import math
import os
import threading
import time
from collections.abc import Iterator

import numpy as np

from teletensor_protocol import indexing, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, translating
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.backends.sources import source, views
from teletensor_server.backends.sources.source import Reading
from teletensor_server.runtime import halting
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, catalogue, parts, pouring, reporting, tables
from teletensor_server.storage.formats.stored import Target, suffix_of

_COPIES = 8  # of a block: as it is read, cast and checked, and as a chunk is decoded and encoded
_POLL_SECONDS = 0.01
_remote = threading.Lock()


def save(location: Location, request: SaveRequest, value: Value, job: Job) -> None:
    kind = catalogue.name_for(suffix_of(request))
    if kind not in ("hdf5", "zarr") or suffix_of(request) == "mat":
        raise InvalidValueError("only an array in Zarr, HDF5 or NetCDF4 can be written in part")
    codec = catalogue.codec_for(SaveRequest(format=kind))
    location.check_writable()
    with (
        reporting.writing(location),
        _alone(location, job),
        codec.updating(location, request.key, job) as target,  # type: ignore[attr-defined]
    ):
        _write(target, indexing.from_text(request.index), value, job)


@contextlib.contextmanager
def _alone(location: Location, job: Job) -> Iterator[None]:
    """Two regions can share a chunk, and one writer would then undo the other."""
    with contextlib.ExitStack() as stack:
        if path := location.local_path:
            # The folder's, since a file's own lock is HDF5's to take.
            folder = os.open(path if location.is_dir() else os.path.dirname(path), os.O_RDONLY)
            stack.callback(os.close, folder)
        while not (_try_lock(folder) if path else _remote.acquire(blocking=False)):
            stop_if_cancelled(job)
            time.sleep(_POLL_SECONDS)
        if not path:
            stack.callback(_remote.release)
        yield


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # some disks have no locks
        return error.errno != errno.EWOULDBLOCK
    return True


def _write(target: Target, index: tuple[indexing.Term, ...], value: Value, job: Job) -> None:
    is_time = " since " in str(target.attributes.get("units"))
    if is_time or target.attributes.keys() & {"scale_factor", "add_offset", "_Unsigned"}:
        raise InvalidValueError("its numbers are packed, or stand for times: save all of it anew")
    shape = parts.shape_after(target.shape, index)
    with translating("index="):
        shapes.check_broadcast_to(
            value.spec.shape, (1,) * (len(value.spec.shape) - len(shape)) + shape
        )
    if 0 in shape:
        return
    picked, held = parts.ranges_of(target.shape, index), list[Value]()
    x = views.broadcast(pouring.source_of(value, None, held, job), shape)
    x = views.seen(views.reshaped(x, source.shape_of(picked)), parts.falling(picked))
    tile = blocks.block_shape(
        target.shape, max(x.dtype.itemsize, target.dtype.itemsize), target.chunk
    )
    nbytes = math.prod(map(min, tile, target.shape)) * max(x.dtype.itemsize, target.dtype.itemsize)

    def each() -> Iterator[tuple[blocks.Slices, Array]]:
        for there, here in blocks.tiles(tuple(map(views.ascending, picked)), tile, job):
            with halting.computing(job):
                ranges = tuple(range(y.start, y.stop) for y in here)
                block = np.array(source.read(x, ranges, nbytes, Reading(job)))
            yield there, tables.cast(block, target.dtype, True, lambda _: "among the new values")

    with blocks.reserving(job, _COPIES * nbytes):
        # A value that does not fit, or cannot be read, is found before any is written.
        if x.file or not np.can_cast(x.dtype, target.dtype) or x.dtype.kind != target.dtype.kind:
            for _ in each():
                pass
        for place, block in each():
            target.write(place, block)
