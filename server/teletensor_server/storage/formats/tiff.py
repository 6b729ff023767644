"""TIFF stacks, with OME's and ImageJ's axes, through tifffile. A page is decoded whole."""

import contextlib
import contextvars
import itertools
import logging
import math
import re
from collections.abc import Iterator
from typing import IO, Any

import imagecodecs  # noqa: F401  (tifffile's own stand-ins inflate without limit)
import numpy as np
import tifffile

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest, Selection
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, raw
from teletensor_server.storage.formats.stored import Arrays, Contents, Ranges, Stored, unread

# tifffile only logs these, and goes on with fewer pages or with zeros.
_LOSS = re.compile(r"invalid (page )?offset|corrupted|failed to reshape|is missing|failed to read")
_losses: contextvars.ContextVar[list[str]] = contextvars.ContextVar("losses")
_COPIES = 3  # of a page: as it is stored, as decoded pieces, and whole


def _note(record: logging.LogRecord) -> bool:
    if (losses := _losses.get(None)) is not None and _LOSS.search(message := record.getMessage()):
        losses.append(message.rpartition("> ")[2])
    return losses is None


logging.getLogger("tifffile").addFilter(_note)


@contextlib.contextmanager
def _refusing_loss() -> Iterator[None]:
    losses: list[str] = []
    token = _losses.set(losses)
    try:
        yield
    finally:
        _losses.reset(token)
    if losses:
        raise InvalidValueError(
            f"it is truncated or damaged, or its pages are in other files: {losses[0]}"
        )


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    # OME and Micro-Manager can name other files, which are never opened.
    alone = {"name": "", "_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    with location.open() as file, contextlib.ExitStack() as stack:
        with _refusing_loss():
            found = stack.enter_context(tifffile.TiffFile(file, **alone)).series
            if not found:
                raise InvalidValueError("it has no pages")
            if request.key.is_single or not (request.key.items or len(found) > 1):
                numbers = [_position(x, len(found)) for x in request.key.items] or [0]
                contents: Contents = _describe(file, found[numbers[0]], job)
            elif request.key.items or request.describe:
                numbers = [_position(x, len(found)) for x in request.key.items]
                contents = {
                    str(i): _describe(file, found[i], job) for i in numbers or range(len(found))
                }
            else:
                contents = _describe(file, found[0], job)
        yield contents


def _position(item: Selection.Item, count: int) -> int:
    if item.HasField("name") and not item.name.isdecimal():
        raise InvalidTypeError("a TIFF's key is the number of a series, from 0")
    if not -count <= (position := int(item.name or item.position)) < count:
        raise InvalidIndexError(f"there is no series {position} among {count}")
    return position % count


def _describe(file: IO[bytes], series: Any, job: Job) -> Stored:
    shape, dtype, key = tuple(map(int, series.shape)), series.dtype, series.keyframe
    stored = Stored(
        shape, dtypes.canonical(dtype), unread, is_picture=True, dimensions=tuple(series.axes)
    )
    if series.dataoffset is not None and series.transform is None:
        element = dtype.newbyteorder(series.parent.byteorder)
        return stored._replace(
            fill=raw.RawReader(file, series.dataoffset, shape, element, job).fill
        )
    rank = next((i for i in range(len(shape)) if math.prod(shape[i:]) == key.size), 0)
    if series.transform is not None or math.prod(shape[:rank]) != len(series):
        rank = 0
    nbytes = (_COPIES * math.prod(shape[rank:]) + math.prod(key.chunks)) * dtype.itemsize

    def fill(out: Array, ranges: Ranges) -> None:
        places = itertools.product(*map(enumerate, ranges[:rank]))
        with blocks.reserving(job, nbytes), _refusing_loss():
            for place in places:
                stop_if_cancelled(job)
                here, there = tuple(x for x, _ in place), [x for _, x in place]
                pages = [series[int(np.ravel_multi_index(there, shape[:rank]))]] if rank else series
                for page in pages:
                    _check_is_whole(page, series.parent.filehandle.size)
                pixels = (pages[0] if rank else series).asarray(maxworkers=1)
                out[here] = pixels.reshape(shape[rank:])[slices_of(ranges[rank:])]

    return stored._replace(fill=fill, chunk=(*[1] * rank, *shape[rank:]))


def _check_is_whole(page: Any, size: int) -> None:
    if page is None:
        raise InvalidValueError("some of its pages are missing, or in other files")
    if any(x + n > size for x, n in zip(page.dataoffsets, page.databytecounts, strict=False)):
        raise InvalidValueError("the file is truncated: it ends inside a page")


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if isinstance(arrays, dict) or arrays.ndim < 2 or not arrays.size:
        raise InvalidValueError("a TIFF holds one array, of two or more axes, that is not empty")
    is_colour = arrays.ndim > 2 and arrays.shape[-1] in (3, 4) and arrays.dtype.kind in "uf"
    rank = arrays.ndim - 2 - is_colour
    is_ome = location.name.lower().endswith((".ome.tif", ".ome.tiff"))

    def pages() -> Iterator[Array]:
        for place in np.ndindex(arrays.shape[:rank]):
            stop_if_cancelled(job)
            yield np.ascontiguousarray(arrays[place])

    with (
        blocks.reserving(job, _COPIES * math.prod(arrays.shape[rank:]) * arrays.itemsize),
        location.replacing(job) as path,
        tifffile.TiffWriter(path, bigtiff=arrays.nbytes > 1 << 31, ome=is_ome) as writer,
    ):
        writer.write(
            pages(),
            shape=arrays.shape,
            dtype=arrays.dtype,
            photometric="rgb" if is_colour else "minisblack",
            compression="zlib" if request.compress else None,
            maxworkers=1,
        )
