"""Sources that NumPy's kernels compute from others, a part at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources import cutting, tasks
from teletensor_server.backends.sources.source import Grain, Plan, Ranges, Reading, Source, shape_of
from teletensor_server.runtime.cancelling import stop_if_cancelled

_PIECE_SIZE = 1 << 17  # a kernel's copies of so many elements stay in the cache


class Mapped(Source):
    """For a function that works element by element. Its operands may be Python's scalars."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[Any], dtype: DType) -> None:
        self._inputs = inputs = [x for x in operands if isinstance(x, Source)]
        shape = np.broadcast_shapes(*(x.shape for x in inputs))
        grains = [_coarsest(inputs, axis) for axis in range(-len(shape), 0)]
        super().__init__(shape, dtype, grains, inputs)
        scalars = {i: x for i, x in enumerate(operands) if not isinstance(x, Source)}
        self._kernel = tasks.OnBlocks(function, scalars, dtype, ())
        self.weight, self.is_stored = max(self.weight, dtype.itemsize), False

    def plan(self, ranges: Ranges) -> Plan:
        def own(x: Source) -> Ranges:
            pairs = zip(x.shape, ranges[self.ndim - x.ndim :], strict=True)
            return tuple(range(1) if n == 1 else picked for n, picked in pairs)

        return Plan([(x, own(x)) for x in self._inputs], lambda parts, _: self._kernel(*parts))


def _coarsest(inputs: Sequence[Source], axis: int) -> Grain:
    grains = [x.grains[axis] for x in inputs if x.ndim >= -axis and x.shape[axis] > 1] or [Grain()]
    coarsest = max(grains, key=lambda x: (x.unit, len(x.seams)))
    return coarsest._replace(halo=max(x.halo for x in grains))


def cast(x: Source, dtype: DType) -> Source:
    return x if x.dtype == dtype else Mapped(tasks.same, [x], dtype)


class Reduced(Source):
    """For a function that reduces some axes. Here they stay, with length 1."""

    def __init__(self, function: Callable[..., Any], x: Source, axes: Ints, dtype: DType) -> None:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
        grains = [Grain() if axis in axes else grain for axis, grain in enumerate(x.grains)]
        super().__init__(shape, dtype, grains, [x])
        self._function, self._x, self._axes = function, x, axes
        self._lane = math.prod(x.shape[axis] for axis in axes)
        self.weight, self.is_stored = max(x.weight * self._lane, dtype.itemsize), False

    def plan(self, ranges: Ranges) -> Plan:
        def build(parts: Iterator[Array], reading: Reading) -> Array:
            x, result = next(parts), np.empty(shape_of(ranges), self.dtype)
            for place in map(
                slices_of, cutting.runs(result.shape, max(_PIECE_SIZE // self._lane, 1))
            ):
                stop_if_cancelled(reading.job)
                index = tuple(slice(None) if i in self._axes else y for i, y in enumerate(place))
                with np.errstate(all="ignore"):
                    result[place] = np.reshape(self._function(x[index]), result[place].shape)
            return result

        lanes = (self._x.whole[i] if i in self._axes else x for i, x in enumerate(ranges))
        return Plan([(self._x, tuple(lanes))], build)
