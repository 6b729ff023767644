"""Runs an op on slices of its inputs, where each gives the same slice of its results."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.backends.on_numpy.threaded.table import Call
from teletensor_server.backends.on_numpy.threaded.team import cut, require


class Axis(NamedTuple):
    """One along which an op can be cut: its number in each input, and in every result."""

    inputs: Sequence[int | None]  # None for an input that is taken whole
    result: int


def broadcast_axes(shapes: Sequence[Sequence[int]], first: int = 0) -> list[Axis]:
    """Of inputs whose leading axes have these shapes, and make a result's from `first` on."""
    rank = max(map(len, shapes))
    return [
        Axis([len(s) + i if len(s) >= -i and s[i] > 1 else None for s in shapes], first + rank + i)
        for i in range(-rank, 0)
    ]


def other_axes(x: Array, taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in taken and axis - x.ndim not in taken]


def run(
    call: Call,
    axes: Sequence[Axis],
    *,
    least_size: int = 0,
    unit: int = 1,
    keeps_order: bool = False,
    into: Callable[..., object] | None = None,
) -> list[Any]:
    """A slice is a multiple of `unit` long. If the threads can still all have one, it gives
    `least_size` elements of the first result. `into` takes slices of the inputs, and `out`.

    With `keeps_order` none has length 1, where NumPy would add up in another order.
    """
    team, first = call.team, call.outputs[0]
    require(axes and all(x.is_known and 0 not in x.shape for x in call.outputs))
    axis = _best(axes, first, unit * team.threads)
    length, size = first.shape[axis.result], math.prod(first.shape)
    cut_sizes = [x.size for x, at in zip(call.arrays, axis.inputs, strict=True) if at is not None]
    work = max([size, *cut_sizes])
    step = max(team.piece_size(work) * length // work, -(-least_size * length // size), 1)
    step = unit * -(-min(step, -(-length // team.threads)) // unit)
    step = max(step, 1 + keeps_order)
    parts = cut(0, length, step)
    if keeps_order and length % step == 1 < len(parts):
        parts[-2:] = [slice(parts[-2].start, length)]
    require(len(parts) > 1)

    def inputs_of(part: slice) -> list[Any]:
        pairs = zip(call.arrays, axis.inputs, strict=True)
        return [x if at is None else along(x, at, part) for x, at in pairs]

    outputs = [_shortened(x, axis.result, step) for x in call.outputs]
    each = call._replace(arrays=inputs_of(parts[0]), outputs=outputs).peak_bytes()
    team.reserve((each - (outputs[0].nbytes if into else 0)) * min(team.threads, len(parts)))
    results, kernel = list(map(team.empty, call.outputs)), kernels.bind(call.op, call.attrs)

    def compute(part: slice) -> None:
        if into:
            into(*inputs_of(part), out=along(results[0], axis.result, part))
            return
        made = kernel(*inputs_of(part))
        for result, x in zip(results, made if len(results) > 1 else [made], strict=True):
            along(result, axis.result, part)[...] = x

    team.map(compute, parts)
    return results


def along(x: Array, axis: int, part: slice) -> Array:
    return x[(slice(None),) * axis + (part,)]


def _best(axes: Sequence[Axis], result: Spec, enough: int) -> Axis:
    """The outermost in memory of those that are long enough to share out, or else the longest."""
    order = list(result.order or ())
    return max(axes, key=lambda x: (min(result.shape[x.result], enough), -order.index(x.result)))


def _shortened(x: Spec, axis: int, length: int) -> Spec:
    return x._replace(shape=(*x.shape[:axis], length, *x.shape[axis + 1 :]))
