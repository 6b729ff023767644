"""Devices whose arrays are not in the server's memory, and may be larger than it."""

import abc
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array
from teletensor_server.backends.resident import ResidentDevice
from teletensor_server.backends.sources import cutting
from teletensor_server.backends.sources.cutting import Chunks
from teletensor_server.backends.sources.source import Ranges, Source
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Value


class Scheduler(abc.ABC):
    """One of Dask's: a cluster's, or the one for the server's own threads."""

    chunk_bytes: int
    most_bytes: int  # of a block that has a reason to be larger
    most_chunks = cutting.MAX_CHUNKS

    def cut(self, source: Source) -> Chunks:
        """It raises if they would be too many."""
        return cutting.choose(source, self.chunk_bytes, self.most_bytes, self.most_chunks)

    @abc.abstractmethod
    def adopt(self, array: Array) -> Source:
        """In a form that its tasks can read."""

    @abc.abstractmethod
    def graph(self, source: Source, chunks: Chunks | None = None) -> Any: ...

    @abc.abstractmethod
    def compute(
        self, job: Job, arrays: Sequence[Any], outs: Sequence[Array | None]
    ) -> list[Source | None]:
        """Each Dask array goes into its `out`. One that has none is stored, and gives a source."""

    @abc.abstractmethod
    def run(self, job: Job, collections: Sequence[Any]) -> None:
        """Computes them for their effects."""


class SpreadDevice(ResidentDevice):
    is_in_host_memory = is_counted = False
    slab_bytes = 16 << 20  # to fetch at a time

    @abc.abstractmethod
    def load(self, source: Source) -> Any:
        """An array of its own."""

    @abc.abstractmethod
    def source_of(self, array: Any) -> Source:
        """For the scheduler that `scheduler_for` gives."""

    @abc.abstractmethod
    def scheduler_for(self, folder: str) -> Scheduler | None:
        """What computes its arrays, if its tasks can write into this folder of the server's."""

    @abc.abstractmethod
    def fetch(self, array: Any, ranges: Ranges) -> Array: ...


class Slab:
    """The rows that were last fetched. Arrays that are written in turn share one."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._reservation: Value | None = None
        self._source: Value | None = None
        self._rows = range(0)
        self._array: Any = None

    def part(self, value: Value, device: SpreadDevice, place: tuple[slice, ...]) -> Any:
        """It reads ahead, since each request takes some milliseconds."""
        shape = value.spec.shape
        # For these rows, the next as they arrive, and those put together.
        self._reservation = self._reservation or Value(
            self._account, specs.UNKNOWN, 3 * device.slab_bytes
        )
        rows, *rest = (range(n)[part] for n, part in zip(shape, place, strict=True))
        count = device.slab_bytes // (value.spec.nbytes // shape[0])
        if len(rows) > count:
            return device.fetch(value.array, (rows, *rest))
        if value is not self._source or rows[0] not in self._rows or rows[-1] not in self._rows:
            ahead = range(shape[0])[rows.start :][: count // len(rows) * len(rows)]
            self._array = device.fetch(value.array, (ahead, *map(range, shape[1:])))
            self._source, self._rows = value, ahead
        start = rows.start - self._rows.start
        return self._array[(slice(start, start + len(rows)), *place[1:])]


class Streamed:
    """Stands for a row-major array with those who write it out a block at a time, in order."""

    flags = SimpleNamespace(c_contiguous=True, f_contiguous=False)

    def __init__(self, value: Value, device: SpreadDevice, slab: Slab) -> None:
        self.shape, self.dtype, self.nbytes = value.spec.shape, value.spec.dtype, value.spec.nbytes
        self.ndim, self.itemsize = len(self.shape), self.dtype.itemsize
        self.size = self.nbytes // self.itemsize
        self.value, self.device, self._slab = value, device, slab

    def __getitem__(self, place: tuple[slice, ...]) -> Any:
        return self._slab.part(self.value, self.device, place)


def streaming(value: Value) -> SpreadDevice | None:
    """Its device, if it is best fetched a slab at a time."""
    device = value.spec.device
    is_large = isinstance(device, SpreadDevice) and value.spec.nbytes > device.slab_bytes
    return device if is_large else None
