"""An upload that does not fit in memory."""

import math
import threading
from collections.abc import Callable

import numpy as np

from teletensor_protocol import layout, specs
from teletensor_protocol.dtypes import LITTLE_ENDIAN, Array
from teletensor_protocol.errors import DiskFullError, InvalidValueError, OutOfMemoryError
from teletensor_protocol.specs import Spec
from teletensor_server.backends.out_of_core.device import LazyArray, OutOfCoreDevice
from teletensor_server.backends.sources import cutting, joins, views
from teletensor_server.backends.sources.source import Source, shape_of
from teletensor_server.runtime.memory import Account, Value


class StoredAssembly:
    """As `chunks.Assembly`, but each block goes to disk once it is whole."""

    def __init__(self, spec: Spec, device: OutOfCoreDevice, account: Account) -> None:
        self.received, self._spec, self._store = 0, spec, device.local.disk.store
        if spec.nbytes > (room := device.local.disk.free_bytes):
            raise OutOfMemoryError(
                f"{account.refusal(spec.nbytes)}. The disk has {room:,} (--spill-limit)"
            )
        self._shape = tuple(spec.shape[axis] for axis in spec.order or ())
        self._size = device.local.chunk_bytes // spec.dtype.itemsize
        cutting.check_count(math.prod(spec.shape) // self._size)
        self._room = Value(account, specs.UNKNOWN, 2 * device.local.chunk_bytes)
        self._places = list(cutting.runs(self._shape, self._size))
        self._blocks: list[Source] = []
        self._pending = bytearray()
        self._lock = threading.Lock()  # a ring's thread may overlap the call that replaces it

    @property
    def is_complete(self) -> bool:
        return len(self._blocks) == len(self._places)

    def write(self, offset: int, data: memoryview) -> None:
        with self._lock:
            if offset > self.received or offset + len(data) > self._spec.nbytes:
                raise InvalidValueError(
                    f"bytes from {offset} do not follow the first {self.received}"
                )
            self._pending += data[self.received - offset :]
            self.received = max(self.received, offset + len(data))
            while not self.is_complete and self._store_next():
                pass

    def _store_next(self) -> bool:
        shape, dtype = shape_of(self._places[len(self._blocks)]), self._spec.dtype
        if len(self._pending) < (nbytes := math.prod(shape) * dtype.itemsize):
            return False
        block = np.frombuffer(self._pending[:nbytes], LITTLE_ENDIAN[dtype]).reshape(shape)
        try:
            self._blocks.append(
                self._store(
                    block.view(np.uint8) != 0
                    if dtype.kind == "b"
                    else block.astype(dtype, copy=False)
                )
            )
        except DiskFullError as error:
            raise OutOfMemoryError(f"it fits neither in memory nor on disk: {error}") from None
        del self._pending[:nbytes]
        return True

    def fill(self, offset: int, size: int, read_into: Callable[[Array], None]) -> None:
        read_into(data := np.empty(size, np.uint8))
        self.write(offset, data.data)

    def touch_pages(self, is_wanted: Callable[[], bool]) -> None:
        pass

    def array(self) -> LazyArray:
        # The blocks are a grid, so each axis has the same cuts all along the others.
        cuts = [list(dict.fromkeys(axis)) for axis in zip(*self._places, strict=True)]
        chunks = tuple(map(shape_of, cuts))
        tiles = dict(zip(np.ndindex(*map(len, chunks)), self._blocks, strict=True))
        order = layout.inverse(self._spec.order or ())
        return LazyArray(views.transposed(joins.tiled(chunks, tiles), order))
