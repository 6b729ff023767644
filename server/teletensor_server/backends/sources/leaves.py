"""Sources that need no others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources.source import Grain, Plan, Ranges, Source, plain_grains


class InMemory(Source):
    """Whoever holds this holds the array's Value too, so that nothing writes into it."""

    is_view = is_in_memory = True
    cost = 0

    def __init__(self, array: Array) -> None:
        self.array = array = np.asarray(array)
        super().__init__(array.shape, array.dtype, [Grain()] * array.ndim)
        self.is_stored = False

    def plan(self, ranges: Ranges) -> Plan:
        index: Any = (*slices_of(ranges), ...)
        return Plan((), lambda *_: self.array[index])


class Made(Source):
    """`make` takes ranges."""

    def __init__(self, shape: Ints, dtype: DType, make: Callable[[Ranges], Array]) -> None:
        super().__init__(shape, dtype, plain_grains(shape, dtype.itemsize))
        self._make = make

    def plan(self, ranges: Ranges) -> Plan:
        return Plan((), lambda *_: self._make(ranges))
