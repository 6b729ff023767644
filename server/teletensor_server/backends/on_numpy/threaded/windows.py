"""Reductions of sliding windows, of which NumPy would make a copy as large as they seem."""

import math
from collections.abc import Sequence
from typing import Any

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded import slices
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import Call, kernel, size_of
from teletensor_server.backends.on_numpy.threaded.team import require


def are_sliding(x: Any, itemsize: int = 1) -> bool:
    """For a spec, or for an array, whose strides count bytes."""
    first, last = layout.reach(x.shape, x.strides)
    moves = all(stride or n == 1 for n, stride in zip(x.shape, x.strides, strict=True))
    return moves and (last - first) // itemsize + 1 < math.prod(x.shape) // 2


def _measure(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    return size_of(inputs[0]) if len(inputs) == 1 and are_sliding(inputs[0]) else 0


@kernel("var std nanvar nanstd nanmean nansum nanprod argmin argmax nanargmin nanargmax", _measure)
def _reduction(call: Call, x: Array, *, axis: Any = None, **options: Any) -> list[Any]:
    require(axis is not None)
    kept = slices.other_axes(x, axis if isinstance(axis, tuple) else (axis,))
    axes = [Axis([a], a if options.get("keepdims") else i) for i, a in enumerate(kept)]
    return slices.run(call, axes, keeps_order=True)
