"""The tasks of the kernels here. A task never writes into its inputs: Dask may use them again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources.tasks import OpKernel


def sliced(index: tuple[slice, ...], block: Array) -> Array:
    """A view would keep the whole block in memory."""
    part = block[index]
    return block if part.size == block.size else part.copy()


def reshaped(shape: Ints, block: Any) -> Array:
    return np.reshape(block, shape)


def compressed(axis: int, block: Array, mask: Array) -> Array:
    return np.compress(mask, block, axis)


def folded(combine: np.ufunc, first: Array, *rest: Array) -> Array:
    total = np.array(first)
    with np.errstate(all="ignore"):
        for part in rest:
            combine(total, part, out=total)
    return total


def shortened(first_block: Array, r: Array) -> Array:
    return np.concatenate([first_block[: len(r)], r])


def lengthened(q: Array, factor: Array, is_first: bool) -> Array:
    top, rest = np.split(factor, 2)
    return np.concatenate([top, q @ rest]) if is_first else q @ rest


def accumulated(
    combine: np.ufunc, axis: int, dtype: DType, block: Array, carry: Array | None = None
) -> Array:
    """In the order that NumPy takes, so even the rounding is the same."""
    with np.errstate(all="ignore"):
        block = block.astype(dtype)
        kept = None if dtype.kind == "m" else dtype  # NumPy takes no unit there
        if carry is None:
            return combine.accumulate(block, axis, kept)
        totals = combine.accumulate(np.concatenate([carry, block], axis), axis, kept)
    return totals[(*[slice(None)] * axis, slice(1, None))]


def drawn(draw: OpKernel, parameters: Sequence[Any], state: Array) -> Any:
    return draw(state, *parameters)


def poured(sink: Callable[[Any, Array], Any], ranges: Any, block: Any) -> Array:
    sink(ranges, np.asarray(block))
    return np.empty((0,) * len(ranges), block.dtype)


def on_lanes(function: Callable[..., Any], shape: Ints, dtype: DType, block: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(function(block), dtype).reshape(shape)
