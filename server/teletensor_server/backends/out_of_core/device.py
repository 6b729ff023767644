"""The device itself: its arrays, and the ways from them to memory."""

import math
import sys
import threading
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.backends.on_numpy.kernels.creation import allocate
from teletensor_server.backends.out_of_core.local import LocalScheduler
from teletensor_server.backends.sources import cutting, source, views
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.picks import points_at
from teletensor_server.backends.sources.source import Ranges, Reading, Source
from teletensor_server.backends.spread import Scheduler, SpreadDevice
from teletensor_server.runtime import halting, jobs
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Value

_SMALL_SHARE = 8  # of the memory: a result up to that is computed at once
_FEW_BLOCKS = 2  # are read sooner than Dask has started


class LazyArray:
    def __init__(self, elements: Source, held: Collection[Value] = (), *, is_file: bool = False):
        self.source, self.shape, self.ndim = elements, elements.shape, elements.ndim
        self.held = frozenset(held)  # the memory that its source reads
        self.is_file = is_file  # as it was loaded: then it moves to memory once that pays
        self.has_lazy_views = False  # however small they are
        self.read_bytes = 0  # by the selections that were made from it
        self.moving = threading.Lock()


class OutOfCoreDevice(SpreadDevice):
    """It has the name of its `home`. A Value can move there while others use it, so each method
    also takes that device's arrays.
    """

    is_automatic = True  # else it has only the arrays that were opened to stay in their files

    def __init__(
        self,
        home: Device,
        account: Account,
        memory_limit: int,
        local: LocalScheduler,
        cluster: Scheduler | None,
    ) -> None:
        super().__init__(home.name)
        self.home, self.local, self.scheduler = home, local, cluster or local
        self.memory_limit, self.small_bytes = memory_limit, memory_limit // _SMALL_SHARE
        self.slab_bytes = min(2 * local.most_bytes, 8 * local.chunk_bytes)
        self._account = account

    def _job(self) -> Job:
        return jobs.current.get() or Job(self._account, cancelled=False)

    def takes_from_disk(self, nbytes: int) -> bool:
        """A cluster's workers could not read it from the server's disk."""
        return self.is_automatic and nbytes > self.memory_limit and self.scheduler is self.local

    def load(self, elements: Source) -> LazyArray:
        return LazyArray(elements, is_file=True)

    def source_of(self, array: Any) -> Source:
        if type(array) is LazyArray:
            return array.source
        return InMemory(array if isinstance(array, np.ndarray) else self.home.to_numpy(array))

    def scheduler_for(self, folder: str) -> Scheduler | None:
        scheduler = self.scheduler
        return scheduler.scheduler_for(folder) if isinstance(scheduler, SpreadDevice) else scheduler

    def read(self, job: Job, x: Source, order: Ints | None = None) -> Array:
        """A new array, for which the caller has reserved the memory."""
        if x.is_lean and x.size:
            with halting.resting():
                found = source.read(x, x.whole, sys.maxsize, Reading(job))
            if found.transpose(order or range(x.ndim)).flags.c_contiguous:
                return found
            del found
        out = allocate(np.empty, x.shape, x.dtype, order)
        if not x.size:
            return out
        local = self.local
        chunks = local.cut(x)
        if x.is_on_cluster or (not x.is_in_memory and math.prod(map(len, chunks)) > _FEW_BLOCKS):
            self.scheduler.compute(job, [self.scheduler.graph(x)], [out])
            return out
        for _, ranges in cutting.blocks(chunks):
            with halting.resting():
                out[slices_of(ranges)] = source.read(x, ranges, 2 * local.most_bytes, Reading(job))
        return out

    def computed(self, job: Job, x: Source, spec: Spec) -> Value:
        """On the home device."""
        value = Value(job.account, spec._replace(device=None), spec.nbytes)
        value.array = self.read(job, x, spec.order)
        return moving.to_device(value, self.home)

    def bring_home(self, job: Job, value: Value) -> None:
        """Whoever holds the Value sees it move. Its array changes first."""
        lock = getattr(value.array, "moving", None) or threading.Lock()
        with halting.resting():
            lock.acquire()
        try:
            if value.spec.device is self:
                arrived = self.computed(job, self.source_of(value.array), value.spec)
                value.array, value.spec = arrived.array, arrived.spec
                value.charge(arrived.nbytes)
                value.used_at = arrived.used_at
        finally:
            lock.release()

    def to_numpy(self, array: Any) -> Array:
        if isinstance(array, np.ndarray):
            return array.copy("K")
        return self.read(self._job(), self.source_of(array))

    def fetch(self, array: Any, ranges: Ranges) -> Array:
        return self.read(self._job(), views.sliced(self.source_of(array), ranges))

    def take(self, array: Any, picks: Sequence[Any]) -> Array:
        points, shape = points_at(self.source_of(array), picks)
        return self.read(self._job(), points).reshape(shape)

    def copy(self, array: Any, order: Ints | None) -> Any:
        return array if type(array) is LazyArray else self.home.copy(array, order)

    def is_writable(self, value: Value) -> bool:
        return False

    def kernel(self, *arguments: Any) -> None:
        """Its ops are prepared for its home, and `overflow` takes them from there."""


def is_lazy(operand: Any) -> bool:
    return type(operand) is Value and isinstance(operand.spec.device, OutOfCoreDevice)
