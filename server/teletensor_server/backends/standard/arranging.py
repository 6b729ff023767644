"""Making arrays, and moving their elements about."""

from typing import Any

import numpy as np

from teletensor_protocol import indexing, shapes
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel


@kernel("constant", takes_anything=True)
def _constant(c: LibraryCall, *, value: Array) -> Any:
    return c.library.constant(value)


@kernel("zeros ones", takes_anything=True)
def _zeros_or_ones(c: LibraryCall, **_: Any) -> Any:
    return c.full(c.shape, c.name == "ones", c.dtype)


@kernel("full full_like", takes_anything=True)
def _full(c: LibraryCall, *inputs: Any, **_: Any) -> Any:
    fill = c.cast(inputs[-1], c.dtype)
    return c.xp.asarray(c.broadcast(fill, c.shape), copy=True) if c.shape else c.broadcast(fill, ())


@kernel("arange")
def _arange(c: LibraryCall, *, start: Any = 0, stop: Any, step: Any = 1, dtype: Any = None) -> Any:
    """Fractions are left to NumPy, whose values programs compare exactly."""
    decline_if(c.dtype.kind not in "if" or not all(type(n) is int for n in (start, stop, step)))
    largest = np.iinfo(c.dtype).max if c.dtype.kind == "i" else 2 ** np.finfo(c.dtype).nmant
    decline_if(abs(start) + abs(stop) + abs(step) > largest)
    return c.arange(c.shape[0]) * step + start


@kernel("eye")
def _eye(c: LibraryCall, *, k: int = 0, **_: Any) -> Any:
    return _diagonals(c, c.shape) == max(min(k, c.shape[1]), -c.shape[0])


def _diagonals(c: LibraryCall, shape: Ints) -> Any:
    return c.arange(shape[-1]) - c.arange(shape[-2])[:, None]


@kernel("tril triu")
def _triangle(c: LibraryCall, x: Any, *, k: int = 0) -> Any:
    numbers, k = _diagonals(c, c.shape), max(min(k, c.shape[-1]), -c.shape[-2])
    return c.xp.where(numbers <= k if c.name == "tril" else numbers >= k, x, c.cast(0, c.dtype))


@kernel("copy", takes_anything=True)
def _copy(c: LibraryCall, x: Any, **_: Any) -> Any:
    return x  # whoever runs a kernel copies a result that is one of its inputs


@kernel("reshape reshape_like", takes_anything=True)
def _reshape(c: LibraryCall, x: Any, *like: Any, **_: Any) -> Any:
    return c.xp.reshape(x, c.shape)


@kernel("sum_like")
def _sum_like(c: LibraryCall, x: Any, like: Any) -> Any:
    decline_if(c.dtype.kind not in "fc")
    whole = np.broadcast_shapes(tuple(x.shape), c.shape)
    spread, axes = c.xp.broadcast_to(c.floats(x), whole), shapes.broadcast_axes(c.shape, whole)
    return c.xp.reshape(c.xp.sum(spread, axis=axes) if axes else spread, c.shape, copy=True)


@kernel("permute_dims", takes_anything=True)
def _permute_dims(c: LibraryCall, x: Any, *, axes: Ints | None = None) -> Any:
    order = range(x.ndim)[::-1] if axes is None else [a % x.ndim for a in axes]
    return c.xp.permute_dims(x, tuple(order))


@kernel("broadcast_to", takes_anything=True)
def _broadcast_to(c: LibraryCall, x: Any, **_: Any) -> Any:
    return c.xp.broadcast_to(x, c.shape)


def sliced(c: LibraryCall, x: Any, terms: tuple[Any, ...]) -> Any:
    """Basic indexing. torch has no negative steps, so those axes are flipped afterwards."""
    spare = x.ndim - sum(term is not None and term is not ... for term in terms)
    lengths, key, flipped = iter(x.shape), list[Any](), []
    for term in terms:
        if term is ...:
            key += [slice(0, next(lengths)) for _ in range(spare)]
        elif isinstance(term, slice):
            picked = range(next(lengths))[term]
            if picked.step < 0 and len(picked) > 1:
                picked = picked[::-1]
                flipped.append(sum(not isinstance(earlier, int) for earlier in key))
            step = picked.step if len(picked) > 1 else 1
            key.append(slice(picked[0], picked[-1] + 1, step) if picked else slice(0, 0))
        else:
            key.append(term if term is None else term % next(lengths))
    return c.xp.flip(x[tuple(key)], axis=tuple(flipped)) if flipped else x[tuple(key)]


@kernel("getitem", takes_anything=True)
def _getitem(c: LibraryCall, x: Any, *, index: Strings) -> Any:
    return sliced(c, x, indexing.from_text(index))


@kernel("unstack")
def _unstack(c: LibraryCall, x: Any, *, axis: int = 0) -> Any:
    return c.xp.unstack(x, axis=axis)


@kernel("concat", takes_anything=True)
def _concat(c: LibraryCall, *arrays: Any, axis: int = 0) -> Any:
    return c.xp.concat([c.cast(x, c.dtype) for x in arrays], axis=axis)


@kernel("stack", takes_anything=True)
def _stack(c: LibraryCall, *arrays: Any, axis: int = 0) -> Any:
    return c.xp.stack([c.cast(x, c.dtype) for x in arrays], axis=axis)


@kernel("tile")
def _tile(c: LibraryCall, x: Any, *, reps: Ints) -> Any:
    return c.xp.tile(x, reps) if reps else x


@kernel("repeat")
def _repeat(c: LibraryCall, x: Any, *, axis: int, count: int = 1, counts: Any = None) -> Any:
    decline_if(counts is not None or not x.ndim)
    after = axis % x.ndim + 1
    spread = (*x.shape[:after], count, *x.shape[after:])
    copies = c.xp.broadcast_to(c.xp.expand_dims(x, axis=after), spread)
    return c.xp.reshape(copies, c.shape, copy=True)


@kernel("roll")
def _roll(c: LibraryCall, x: Any, *, shift: Ints, axis: Ints | None = None) -> Any:
    decline_if(not x.ndim)
    rolled = c.xp.reshape(x, (-1,)) if axis is None else x
    for by, along in np.broadcast(shift, 0 if axis is None else axis):
        rolled = c.xp.roll(rolled, int(by) % rolled.shape[int(along)], axis=int(along))
    return c.xp.reshape(rolled, c.shape)


@kernel("pad")
def _pad(c: LibraryCall, x: Any, *, widths: Ints, mode: str = "constant", **options: Any) -> Any:
    decline_if(mode != "constant" or options or len(widths) != 2 * x.ndim or not x.ndim)
    return c.library.pad(x, list(zip(widths[::2], widths[1::2], strict=True)), 0)
