"""Devices whose arrays are on other machines, and may be larger than the server's memory."""

import abc
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_server.backends.resident import ResidentDevice
from teletensor_server.runtime.memory import Account, Value

_SLAB_BYTES = 16 << 20

# Gives the elements in some ranges of an array, within so many bytes of scratch space if there is
# a limit. It can be pickled.
Reader: TypeAlias = Callable[[Sequence[range], int | None], Array]


class SpreadDevice(ResidentDevice):
    is_in_host_memory = is_counted = False

    @abc.abstractmethod
    def load(self, spec: Spec, unit: Ints | None, read: Reader) -> Any:
        """Has the other machines read an array, best in blocks of `unit`, and waits for them."""

    @abc.abstractmethod
    def is_finished(self, array: Any) -> bool:
        """Whether it has been computed, or has failed."""

    @abc.abstractmethod
    def fetch(self, array: Any, ranges: Sequence[range]) -> Array: ...


class Slab:
    """The rows that were last fetched. Arrays that are written in turn share one."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._reservation: Value | None = None
        self._source: Value | None = None
        self._rows = range(0)
        self._array: Any = None

    def part(self, value: Value, place: tuple[slice, ...]) -> Any:
        """It reads ahead, since each request takes some milliseconds."""
        # For these rows, the next as they arrive, and those put together.
        self._reservation = self._reservation or Value(
            self._account, specs.UNKNOWN, 3 * _SLAB_BYTES
        )
        shape, device = value.spec.shape, value.spec.device
        rows, *rest = (range(n)[part] for n, part in zip(shape, place, strict=True))
        count = _SLAB_BYTES // (value.spec.nbytes // shape[0])
        if len(rows) > count:
            return device.fetch(value.array, [rows, *rest])
        if value is not self._source or rows[0] not in self._rows or rows[-1] not in self._rows:
            ahead = range(shape[0])[rows.start :][: count // len(rows) * len(rows)]
            self._array = device.fetch(value.array, [ahead, *map(range, shape[1:])])
            self._source, self._rows = value, ahead
        start = rows.start - self._rows.start
        return self._array[(slice(start, start + len(rows)), *place[1:])]


class Streamed:
    """Stands for a row-major array with those who write it out a block at a time, in order."""

    flags = SimpleNamespace(c_contiguous=True, f_contiguous=False)

    def __init__(self, value: Value, slab: Slab) -> None:
        self.shape, self.dtype, self.nbytes = value.spec.shape, value.spec.dtype, value.spec.nbytes
        self.ndim, self.itemsize = len(self.shape), self.dtype.itemsize
        self.size = self.nbytes // self.itemsize
        self._value, self._slab = value, slab

    @staticmethod
    def suits(value: Value) -> bool:
        return isinstance(value.spec.device, SpreadDevice) and value.spec.nbytes > _SLAB_BYTES

    def __getitem__(self, place: tuple[slice, ...]) -> Any:
        return self._slab.part(self._value, place)
