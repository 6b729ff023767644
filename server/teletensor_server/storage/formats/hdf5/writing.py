"""Writes each array as a dataset, a block at a time.

No write of h5py's own may fail: it goes on calling the file with the exception still set, and what
comes out depends on the version of Python.
"""

import io
from typing import IO, Any

import h5py

from teletensor_protocol.dtypes import Array
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups, raw
from teletensor_server.storage.formats.hdf5 import opening
from teletensor_server.storage.formats.stored import Arrays, by_name

_PAGE_BYTES = 4096


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    named = by_name(arrays)
    groups.check_paths(named)
    opening.check_not_being_written(location)
    if request.compress:
        with location.replacing(job) as path, open(path, "w+b", buffering=0) as file:
            _write_compressed(_Deferring(file), named, job)
    else:
        with location.writing(job) as stream:
            _write_in_order(stream, named, job)


def _write_in_order(file: IO[bytes], named: dict[str, Array], job: Job) -> None:
    """HDF5 lays the file out first, with gaps for the elements, so that nothing has to seek."""
    outline, starts = _Outline(), {}
    with h5py.File(outline, "w", track_order=True) as root:
        for name, array in named.items():
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = root.create_dataset(name, array.shape, array.dtype, dcpl=settings)
            if not array.ndim:  # for which h5py ignores the settings
                dataset[()] = array
            elif array.size:
                starts[name] = dataset.id.get_offset()
    outline.seek(0)
    for name in sorted(starts, key=starts.__getitem__):
        file.write(outline.read(starts[name] - outline.tell()))
        raw.write(file, named[name], named[name].dtype, job)
        outline.seek(starts[name] + named[name].nbytes)
    file.write(outline.readall())


def _write_compressed(file: "_Deferring", named: dict[str, Array], job: Job) -> None:
    try:
        with h5py.File(file, "w", track_order=True) as root:
            for name, array in named.items():
                method = "gzip" if array.size > 1 else None
                dataset = root.create_dataset(name, array.shape, array.dtype, compression=method)
                copies = (not array.flags.c_contiguous) + 2 * bool(method)
                with blocks.reserving(job, copies * blocks.block_bytes(array, dataset.chunks)):
                    for place, block in blocks.split(array, job, dataset.chunks):
                        dataset[place] = block
                        file.raise_failure()
    finally:
        file.raise_failure()


class _Outline(io.RawIOBase):
    """A file in memory, in which what was never written takes no room."""

    def __init__(self) -> None:
        self._pages: dict[int, bytearray] = {}
        self._position = self._size = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self._size = self._position if size is None else size
        return self._size

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        for here, there in self._pieces(view):
            here[:] = there
        return len(view)

    def write(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        for here, there in self._pieces(view):
            there[:] = here
        self._size = max(self._size, self._position)
        return len(view)

    def _pieces(self, view: memoryview) -> list[tuple[memoryview, memoryview]]:
        """Pairs each part of the view with its place in a page, and moves past them."""
        pairs = []
        while view:
            number, start = divmod(self._position, _PAGE_BYTES)
            page = self._pages.setdefault(number, bytearray(_PAGE_BYTES))
            place = memoryview(page)[start : start + len(view)]
            pairs.append((view[: len(place)], place))
            view, self._position = view[len(place) :], self._position + len(place)
        return pairs


class _Deferring:
    """A file that keeps its first failure for `raise_failure`, and takes no writes after it."""

    def __init__(self, file: io.FileIO) -> None:
        self._file = file
        self._failure: OSError | None = None
        self.read, self.readinto, self.flush = file.read, file.readinto, file.flush
        self.seek, self.tell = file.seek, file.tell

    def write(self, buffer: Any) -> None:
        view = memoryview(buffer).cast("B")
        while view and not self._failure:
            try:
                view = view[self._file.write(view) :]
            except OSError as error:
                self._failure = error.with_traceback(None)  # its frame holds HDF5's buffer

    def truncate(self, size: int) -> None:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._failure = self._failure or error

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure
