"""Reading and writing through windows, index arrays and masks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import indexing, layout, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import BOOL
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.standard import arranging, elementwise
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel
from teletensor_server.backends.standard.library import StridedWindow


def _window(
    c: LibraryCall, base: Any, offset: Any, *, part: str = "", **given: Ints
) -> StridedWindow:
    decline_if(part)
    shape = tuple(base.shape)
    if not given:
        order = tuple(range(len(shape)))
        return StridedWindow(order, 0, shape, layout.dense_strides(shape))
    order = tuple(a % len(shape) for a in given["order"])
    shape, strides = given["shape"], given["strides"]
    strides = tuple(stride if n > 1 else 0 for n, stride in zip(shape, strides, strict=True))
    if 0 not in shape:
        before, after = layout.reach(shape, strides)
        decline_if(after - before >= math.prod(base.shape))
        c.expect((offset >= -before) & (offset < math.prod(base.shape) - after))
    return StridedWindow(order, offset, shape, strides)


@kernel("strided_view", takes_anything=True)
def _strided_view(c: LibraryCall, base: Any, offset: Any, **given: Any) -> Any:
    if 0 in c.shape:
        return c.full(c.shape, 0, c.dtype)
    return c.library.read(base, _window(c, base, offset, **given))


@kernel("strided_update", takes_anything=True)
def _strided_update(
    c: LibraryCall, base: Any, offset: Any, operand: Any, *, combine: str = "", **given: Any
) -> Any:
    window = _window(c, base, offset, **given)
    decline_if(not window.is_writable or combine == "matmul")
    if combine:
        count = len(COMBINERS[combine].inputs)
        operands = [c.library.read(base, window), operand][:count]
        inputs = [specs.dense(window.shape, c.dtype), c.inputs[2]][:count]
        operand = elementwise.apply(c, COMBINERS[combine], operands, inputs)
    return c.library.write(base, window, c.broadcast(c.cast(operand, c.dtype), window.shape))


class _Key(NamedTuple):
    """An index with arrays in it, taken apart as NumPy does."""

    basic: tuple[Any, ...]  # with a whole axis for each array
    axes: list[int]  # those axes, in the result of `basic`
    start: int  # where the arrays' dimensions go among the others


def _take_apart(c: LibraryCall, shape: Ints, terms: Sequence[Any]) -> tuple[_Key, list[Any]]:
    """Also gives the arrays, checked and broadcast."""

    def is_array(term: Any) -> bool:
        return not (term is None or term is ... or isinstance(term, slice))

    def width(term: Any) -> int:
        is_mask = is_array(term) and c.dtype_of(term) == BOOL
        decline_if(is_mask and not np.ndim(term))
        return int(term.ndim) if is_mask else 1

    spare = len(shape) - sum(width(t) for t in terms if t is not None and t is not ...)
    basic, axes, arrays, axis, source = list[Any](), list[int](), list[Any](), 0, 0
    for term in terms:
        count = spare if term is ... else width(term)
        if not is_array(term):
            basic.append(term)
        else:
            basic += [slice(None)] * count
            axes += range(axis, axis + count)
            is_mask = c.dtype_of(term) == BOOL
            arrays += c.library.nonzero(term) if is_mask else [c.checked_index(term, shape[source])]
        axis, source = axis + count, source + count * (term is not None)
    array_terms = [i for i, term in enumerate(terms) if is_array(term)]
    start = axes[0] if array_terms[-1] - array_terms[0] == len(array_terms) - 1 else 0
    try:
        common = np.broadcast_shapes(*(tuple(x.shape) for x in arrays))
    except ValueError:  # the masks' counts
        raise DeclinedError from None
    return _Key(tuple(basic), axes, start), [c.xp.broadcast_to(x, common) for x in arrays]


@kernel("gather", takes_anything=True)
def _gather(c: LibraryCall, x: Any, *indices: Any, index: Strings) -> Any:
    decline_if(c.inputs[0].form == specs.PYTHON_SCALAR or 0 in x.shape)
    key, arrays = _take_apart(c, tuple(x.shape), indexing.fill_in(index, indices))
    x, rank = arranging.sliced(c, x, key.basic), arrays[0].ndim
    rest = [a for a in range(x.ndim) if a not in key.axes]
    flat = tuple(c.xp.reshape(array, (-1,)) for array in arrays)
    picked = c.xp.permute_dims(x, (*key.axes, *rest))[flat]
    picked = c.xp.reshape(picked, (*arrays[0].shape, *picked.shape[1:]))
    ahead = range(rank, rank + key.start)
    return c.xp.permute_dims(picked, (*ahead, *range(rank), *range(ahead.stop, picked.ndim)))


@kernel("scatter", takes_anything=True)
def _scatter(
    c: LibraryCall,
    base: Any,
    offset: Any,
    operand: Any,
    *indices: Any,
    index: Strings,
    combine: str = "",
    **given: Any,
) -> Any:
    xp, window = c.xp, _window(c, base, offset, **given)
    decline_if(not window.is_writable or combine not in ("", "add"))
    if combine:
        total = np.result_type(c.dtype, c.inputs[2].stand_in())
        decline_if(
            total != c.dtype or c.dtype.char in "?e" or c.inputs[2].form == specs.PYTHON_SCALAR
        )
    values, mask = c.cast(operand, c.dtype), c.inputs[3]
    if index == ("@",) and mask.dtype == BOOL and mask.shape and not (values.ndim or combine):
        spread = xp.reshape(indices[0], (*mask.shape, *[1] * (len(window.shape) - len(mask.shape))))
        return c.library.write(base, window, xp.where(spread, values, c.library.read(base, window)))

    key, arrays = _take_apart(c, window.shape, indexing.fill_in(index, indices))
    skipped, shape, strides = indexing.select(window.shape, window.strides, key.basic)
    starts = sum(array * strides[a] for array, a in zip(arrays, key.axes, strict=True))
    if values.ndim and not combine and math.prod(np.shape(starts)) > 1:
        ordered = xp.sort(xp.reshape(starts, (-1,)))
        c.expect(ordered[1:] != ordered[:-1])  # of repeats, NumPy keeps the last, and a GPU any
    positions: Any = starts + window.offset + skipped
    rest = [a for a in range(len(shape)) if a not in key.axes]
    for a in rest[key.start :]:
        positions = positions[..., None] + c.arange(shape[a] or 0) * strides[a]
    for a in reversed(rest[: key.start]):
        steps = c.arange(shape[a] or 0) * strides[a]
        positions = positions + xp.reshape(steps, (len(steps), *[1] * positions.ndim))
    whole = tuple(positions.shape)
    pairs = zip(values.shape[::-1], (*whole[::-1], *[1] * values.ndim), strict=False)
    decline_if(0 in whole or any(n not in (1, m) for n, m in pairs))
    flat = (xp.reshape(x, (-1,)) for x in (positions, c.broadcast(values, whole)))
    return c.library.put(base, window.order, *flat, adds=bool(combine))


@kernel("take")
def _take(
    c: LibraryCall, x: Any, indices: Any, *, axis: int | None = None, mode: str = "raise"
) -> Any:
    decline_if(mode != "raise" or not x.ndim or c.dtype_of(indices).kind not in "iu")
    x, axis = (c.xp.reshape(x, (-1,)), 0) if axis is None else (x, axis % x.ndim)
    flat = c.xp.reshape(c.checked_index(indices, x.shape[axis]), (-1,))
    return c.xp.reshape(c.xp.take(x, flat, axis=axis), c.shape)


@kernel("take_along_axis")
def _take_along_axis(c: LibraryCall, x: Any, indices: Any, *, axis: int) -> Any:
    return c.xp.take_along_axis(x, c.checked_index(indices, x.shape[axis]), axis=axis)
