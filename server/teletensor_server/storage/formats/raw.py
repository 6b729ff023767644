"""Elements that lie one after another in a file, as in .npy and safetensors."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Ranges

_MAX_GAP_BYTES = 16 << 10  # reading through a smaller gap is quicker than seeking over it


class RawReader:
    """Reads parts of a row-major array, only ever moving forward in the file."""

    def __init__(
        self,
        file: Any,
        start: int,
        shape: Ints,
        dtype: DType,
        job: Job,
        strides: Sequence[int] = (),  # in bytes, if there are gaps
    ) -> None:
        self._file, self._start, self._dtype, self._job = file, start, dtype, job
        # What is read through has to leave room for other threads' readings.
        share = min(job.account.server.most, job.account.user.limit) // 64
        self._span = min(max(share, 4 * _MAX_GAP_BYTES), blocks.BLOCK_BYTES)
        self._strides = strides or [x * dtype.itemsize for x in layout.dense_strides(shape)]

    def fill(self, out: Array, ranges: Ranges) -> None:
        pairs = list(zip(ranges, self._strides, strict=True))
        offset = self._start + sum(picked.start * stride for picked, stride in pairs)
        steps = tuple(picked.step * stride if len(picked) > 1 else 0 for picked, stride in pairs)
        self._fill(out, offset, steps)

    def _fill(self, out: Array, offset: int, steps: Ints) -> None:
        itemsize = self._dtype.itemsize
        span = layout.reach(out.shape, steps)[1] + itemsize
        if span == out.nbytes and out.flags.c_contiguous and out.dtype == self._dtype:
            self._read_into(out, offset)
            return
        inner = (layout.reach(out.shape[i + 1 :], steps[i + 1 :])[1] for i in range(out.ndim))
        gap = max((step - reach for step, reach in zip(steps, inner, strict=True)), default=0)
        if span <= self._span and gap <= _MAX_GAP_BYTES:
            with blocks.reserving(self._job, span):
                scratch = np.empty(span, np.uint8)
                self._read_into(scratch, offset)
                out[...] = np.ndarray(out.shape, self._dtype, scratch, strides=steps)
            return
        rows = self._span // steps[0] if steps[0] and gap <= _MAX_GAP_BYTES else 0
        for row in range(0, len(out), rows or 1):
            if rows:
                self._fill(out[row : row + rows], offset + row * steps[0], steps)
            else:
                self._fill(out[row, ...], offset + row * steps[0], steps[1:])

    def _read_into(self, out: Array, offset: int) -> None:
        self._file.seek(offset)
        rest = out.reshape(-1).view(np.uint8).data
        while rest:
            stop_if_cancelled(self._job)
            count = self._file.readinto(rest[: blocks.BLOCK_BYTES])
            if not count:
                raise InvalidValueError("the file is truncated: it ends inside an array")
            rest = rest[count:]


def write(file: IO[bytes], array: Array, dtype: DType, job: Job) -> None:
    """In row-major order."""
    is_copied = not array.flags.c_contiguous or array.dtype != dtype
    with blocks.reserving(job, blocks.block_bytes(array) * is_copied):
        for _, block in blocks.split(array, job):
            file.write(np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data)
