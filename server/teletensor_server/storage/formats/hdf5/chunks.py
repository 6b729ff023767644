"""Reads HDF5's filtered chunks, none of which may decode to more or less than a chunk.

HDF5 trusts them. It inflates one without limit, and fills out a short one from the heap.
"""

import contextlib
import math
import zlib
from typing import Any

import numpy as np
from h5py import h5z

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote
from teletensor_protocol.layout import Ints
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Ranges

with contextlib.suppress(ImportError):
    import hdf5plugin

    # Over any from HDF5_PLUGIN_PATH, which netCDF4 sets to filters that are built for another HDF5.
    hdf5plugin.register(force=True)

_CHECKSUM_BYTES = 4
_COPIES = 4  # of a chunk: as it is stored, inflated in pieces, joined, and unshuffled


class ChunkReader:
    def __init__(self, dataset: Any, element: DType, job: Job, *, is_as_numpy: bool) -> None:
        self._dataset, self._job, self._is_as_numpy = dataset, job, is_as_numpy
        self._element = element
        settings = dataset.id.get_create_plist()
        self._filters = [settings.get_filter(i) for i in range(settings.get_nfilters())]
        self._chunk: Ints = dataset.chunks
        self._nbytes: int = math.prod(self._chunk) * dataset.id.get_type().get_size()
        self._most = self._nbytes + self._nbytes // 8 + 1024  # compressing noise adds to it
        # Asked for a chunk of a dataset that has none, HDF5 makes up a size.
        self._has_chunks = bool(dataset.id.get_storage_size())

    def fill(self, out: Array, ranges: Ranges) -> None:
        with blocks.reserving(self._job, _COPIES * self._most):
            buffer = np.empty(self._most, np.uint8)
            for there, here in blocks.tiles(ranges, self._chunk, self._job):
                pairs = list(zip(there, self._chunk, strict=True))
                origin = tuple(part.start // n * n for part, n in pairs)
                if (chunk := self._read(origin, buffer)) is None:
                    out[here] = self._dataset[there].view(self._element)
                else:
                    within = (slice(x.start % n, (x.stop - 1) % n + 1, x.step) for x, n in pairs)
                    out[here] = chunk[tuple(within)]
                del chunk

    def _read(self, origin: Ints, buffer: Array) -> Array | None:
        """Gives None, once it has checked what it can, if HDF5 has to do the reading."""
        if not self._has_chunks:
            return None
        try:
            skipped, data = self._dataset.id.read_direct_chunk(origin, out=buffer)
        except RuntimeError:  # it was never written
            return None
        is_decoded = self._is_as_numpy
        applied = [x for position, x in enumerate(self._filters) if not skipped >> position & 1]
        while applied:
            code, _, settings, name = applied.pop()
            if code == h5z.FILTER_DEFLATE:
                stream = zlib.decompressobj()
                data = stream.decompress(data, self._most)
                if not stream.eof:
                    raise self._wrong_size(origin)
            elif code == h5z.FILTER_SHUFFLE:
                data = _unshuffled(data, settings[0])
            elif code == h5z.FILTER_FLETCHER32:
                data, is_decoded = memoryview(data)[:-_CHECKSUM_BYTES], False
            elif code == h5z.FILTER_LZF:
                self._check_lzf(origin, data, [code for code, *_ in applied])
                return None
            else:
                _check_is_known(code, name)
                return None
        if len(data) != self._nbytes:
            raise self._wrong_size(origin)
        return np.frombuffer(data, self._element).reshape(self._chunk) if is_decoded else None

    def _check_lzf(self, origin: Ints, data: Any, earlier: list[int]) -> None:
        if set(earlier) <= {h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}:
            checksums = _CHECKSUM_BYTES * earlier.count(h5z.FILTER_FLETCHER32)
            if _lzf_length(bytes(data)) != self._nbytes + checksums:
                raise self._wrong_size(origin)

    def _wrong_size(self, origin: Ints) -> InvalidValueError:
        return InvalidValueError(
            f"the chunk at {origin} is damaged: it does not decode to {self._nbytes:,} bytes"
        )


def _check_is_known(code: int, name: bytes) -> None:
    if not h5z.filter_avail(code):
        raise UnsupportedError(
            f"the server lacks its filter {code}, {quote(name.decode(errors='replace'))}. Most "
            "come with hdf5plugin: pip install 'teletensor[hdf5]' where the server runs"
        )


def _unshuffled(data: Any, width: int) -> Any:
    stored = np.frombuffer(data, np.uint8)
    whole = len(stored) // width * width
    result = stored.copy()
    for byte, plane in enumerate(stored[:whole].reshape(width, -1) if whole else ()):
        result[byte:whole:width] = plane  # several times as quick as a transposed copy
    return result.data


def _lzf_length(data: bytes) -> int:
    """Each token is a run of literal bytes, or a reference to earlier ones."""
    position = length = 0
    while position < len(data):
        token = data[position]
        if token < 32:
            position, length = position + token + 2, length + token + 1
        elif token < 224:
            position, length = position + 2, length + (token >> 5) + 2
        else:
            position, length = position + 3, length + data[position + 1] + 9
    return length
