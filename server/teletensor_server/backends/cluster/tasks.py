"""What runs on the workers. A task never writes into its inputs: Dask may use them again."""

import functools
import warnings
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import distributed
import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import StateError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs
from teletensor_server.backends.on_numpy import kernels

# Such as "Mean of empty slice". They do not travel, and would fill the workers' logs.
warnings.filterwarnings("ignore", category=RuntimeWarning, module=r"teletensor_server\.")


class OpKernel:
    """The NumPy kernel of an op of the catalogue, in a form that can be sent."""

    def __init__(self, name: str, attrs: Attrs, output: int | None = None) -> None:
        self._name, self._attrs, self._output = name, attrs, output

    def __call__(self, *operands: Any) -> Any:
        result = kernels.bind(ops.CATALOGUE[self._name], self._attrs)(*operands)
        return result if self._output is None else result[self._output]


class OnBlocks:
    """Holds the Python scalars among the operands, which keep their weak types that way."""

    def __init__(
        self, function: Callable[..., Any], scalars: dict[int, Any], dtype: DType, dropped: Ints
    ) -> None:
        self._function, self._scalars = function, scalars
        self._dtype, self._dropped = dtype, dropped

    def __call__(self, *blocks: Any) -> Array:
        operands = [np.asarray(block) for block in blocks]
        for position, scalar in self._scalars.items():
            operands.insert(position, scalar)
        with np.errstate(all="ignore"):
            result = np.asarray(self._function(*operands), self._dtype)
        return np.expand_dims(result, self._dropped) if self._dropped else result


def same(x: Any) -> Any:
    return x


def loaded(read: Callable[..., Array], ranges: Sequence[range]) -> Array:
    """A file that would take more than the worker has is refused, and does not kill it."""
    worker = distributed.get_worker()
    block = read(ranges, worker.memory_manager.memory_limit)
    # A lost chunk is read again, and sizes and times do not show every change to a file. The
    # scheduler keeps the first reading's sum for as long as it keeps the task.
    key = [worker.get_current_task()]
    checksum = f"{block.dtype} {zlib.crc32(block.ravel('K').data)}"
    ask = functools.partial(distributed.utils.sync, worker.loop)
    first = ask(worker.scheduler.get_metadata, keys=key, default=None)
    if first is None:
        ask(worker.scheduler.set_metadata, keys=key, value=checksum)
    elif first != checksum:
        raise StateError(f"{read} has changed since it was loaded: load it again")
    return block


def sliced(index: tuple[slice, ...], block: Array) -> Array:
    """A view would keep the whole block in memory."""
    part = block[index]
    return block if part.size == block.size else part.copy()


def pasted(index: tuple[slice, ...], block: Array, part: Array) -> Array:
    result = block.copy()
    result[index] = part
    return result


def reshaped(shape: Ints, block: Any) -> Array:
    return np.reshape(block, shape)


def picked(index: tuple[Any, ...], block: Array) -> Array:
    return np.asarray(block[index])


def updated(old: Array, operand: Any, **how: str) -> Array:
    new = np.array(old)
    kernels.KERNELS[ops.strided.strided_update](new, 0, operand, **how)
    return new


def assigned_where(old: Array, mask: Array, operand: Any) -> Array:
    new = np.array(old)
    new[np.broadcast_to(mask, new.shape)] = operand
    return new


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
        if carry is None:
            return combine.accumulate(block, axis, dtype)
        totals = combine.accumulate(np.concatenate([carry, block], axis), axis, dtype)
    return totals[(*[slice(None)] * axis, slice(1, None))]


def filled(fill: Array, ranges: Sequence[range]) -> Array:
    return np.full([len(x) for x in ranges], fill)


def counted(first_two: Array, ranges: Sequence[range]) -> Array:
    """Part of an `arange`. NumPy goes on from its first two elements, in their own precision."""
    [part], dtype = ranges, first_two.dtype
    first, second = first_two.astype(np.float32) if dtype == np.float16 else first_two
    with np.errstate(all="ignore"):
        positions = np.arange(part.start, part.stop).astype(first.dtype)
        result: Array = (first + positions * (second - first)).astype(dtype)
    given = first_two[part.start : part.stop]
    result[: len(given)] = given
    return result


def diagonal(k: int, dtype: DType, ranges: Sequence[range]) -> Array:
    rows, columns = ranges
    return np.eye(len(rows), len(columns), k + rows.start - columns.start, dtype)


def drawn(draw: OpKernel, parameters: Sequence[Any], state: Array) -> Any:
    return draw(state, *parameters)
