"""Copies of an array with its elements moved, repeated, added or left out."""

import math
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._guards import check_length
from teletensor_protocol.ops._mirror import check_small, mirror, mirrored, ranked, sized
from teletensor_protocol.ops._traits import Signals, can_raise, converting, has_optional_inputs
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec


def _with_length(x: Spec, axis: int, length: int | None) -> list[Dims]:
    axis = shapes.axis_index(axis, len(x.shape))
    return [(*x.shape[:axis], length, *x.shape[axis + 1 :])]


def _length(x: Spec, axis: int) -> Any:
    return x.shape[shapes.axis_index(axis, len(x.shape))]


@sized(np.insert, accepts=dtypes.ANY_KIND, raises=can_raise(InvalidIndexError, InvalidValueError))
def insert(x: Spec, positions: Spec, values: Spec, *, axis: int) -> list[Spec]:
    if positions.dtype.kind not in "iu":
        raise InvalidIndexError("positions must be integers")
    count = math.prod(positions.shape)
    if count == 1:  # all the values go in at that one position
        padded = (1,) * (len(x.shape) - len(values.shape)) + values.shape
        count = _length(values._replace(shape=padded), axis if positions.shape else 0)
    length = _length(x, axis) + count
    grown = _with_length(x, axis, length)
    return mirror(np.insert, x, positions, values, axis=axis, shapes=grown, fill=np.zeros)


@ranked(
    np.delete, accepts=dtypes.ANY_KIND, raises=can_raise(InvalidIndexError), signals=Signals.NEVER
)
def delete(x: Spec, positions: Spec, *, axis: int) -> list[Spec]:
    length = _length(x, axis)
    is_one = positions.dtype.kind != "b" and set(positions.shape) <= {1}
    shrunk = _with_length(x, axis, length - 1 if is_one and length else None)
    return mirror(np.delete, x, positions, axis=axis, shapes=shrunk, fill=np.zeros)


def _repeat(x: Array, *, axis: int, count: int = 1, counts: Array | None = None) -> Array:
    if counts is not None:
        check_length(float(np.asarray(counts).max(initial=0)) * np.shape(x)[axis])
    return np.repeat(x, count if counts is None else counts, axis)


@ranked(
    _repeat,
    accepts=dtypes.ANY_KIND,
    raises=can_raise(InvalidValueError, when=has_optional_inputs),
    signals=Signals.NEVER,
)
def repeat(x: Spec, *, axis: int, count: int = 1, counts: Spec | None = None) -> list[Spec]:
    """Each slice along the axis `count` times, or as often as `counts` says."""
    length = _length(x, axis)
    grown = _with_length(x, axis, None if counts or length is None else length * count)
    return mirror(_repeat, x, axis=axis, count=min(count, 1), counts=counts, shapes=grown)


@sized(np.tile, accepts=dtypes.ANY_KIND, signals=Signals.NEVER)
def tile(x: Spec, *, reps: Ints) -> list[Spec]:
    rank = max(len(x.shape), len(reps))
    factors = [(1,) * (rank - len(dims)) + dims for dims in (x.shape, reps)]
    shape = tuple(map(math.prod, zip(*factors, strict=True)))
    shapes.check(reps)
    if set(reps) <= {1}:
        return mirror(np.tile, x, reps)
    return [specs.dense(shape, x.dtype)]


@mirrored(np.roll, accepts=dtypes.ANY_KIND, signals=Signals.NEVER)
def roll(x: Spec, *, shift: Ints, axis: Ints | None = None) -> None:
    """With no axis, the array is rolled as if it were flat."""


@mirrored(np.tril, accepts=dtypes.ANY_KIND, signals=Signals.NEVER)
def tril(x: Spec, *, k: int = 0) -> None:
    """Zeros above the k-th diagonal."""


@mirrored(np.triu, accepts=dtypes.ANY_KIND, signals=Signals.NEVER)
def triu(x: Spec, *, k: int = 0) -> None:
    """Zeros below the k-th diagonal."""


def _pad(
    x: Array,
    *,
    widths: Ints,
    mode: str = "constant",
    values: Any = None,
    stat_length: Ints | None = None,
    reflect_type: str | None = None,
) -> Any:
    options = {
        "end_values" if mode == "linear_ramp" else "constant_values": values,
        "stat_length": stat_length and np.reshape(stat_length, (-1, 2)),
        "reflect_type": reflect_type,
    }
    given = {name: value for name, value in options.items() if value is not None}
    mode = "constant" if mode == "empty" else mode  # never anybody's old bytes
    return np.pad(x, np.array(widths, int).reshape(-1, 2), mode, **given)  # type: ignore[call-overload]


@ranked(_pad, accepts=dtypes.ANY_KIND, raises=converting("values"))
def pad(
    x: Spec,
    *,
    widths: Ints,
    mode: str = "constant",
    values: Spec | None = None,
    stat_length: Ints | None = None,
    reflect_type: str | None = None,
) -> Spec:
    """`widths` and `stat_length` hold a number for before and for after each axis."""
    rank = len(x.shape)
    if len(widths) != 2 * rank or min(widths, default=0) < 0:
        raise InvalidValueError("each axis needs two widths, and none can be negative")
    if values is not None:
        shapes.check_broadcast_to(values.shape, (rank, 2))
    pairs = zip(x.shape, widths[::2], widths[1::2], strict=True)
    shape = tuple(None if n is None else n + before + after for n, before, after in pairs)
    narrow = tuple(min(width, 1) for width in widths)
    kept = (2 if n is None else min(n, 2) for n in x.shape)
    check_small(map(sum, zip(kept, narrow[::2], narrow[1::2], strict=True)))
    options: dict[str, Any] = {"stat_length": stat_length, "reflect_type": reflect_type}
    options |= {"mode": mode, "widths": narrow, "values": values and 0}
    return mirror(_pad, x, shapes=[shape], limit=2, **options)[0]


@sized(np.packbits)
def packbits(x: Spec, *, axis: int | None = None, bitorder: str = "big") -> list[Spec]:
    if axis is None or not x.shape:
        packed: list[Dims] = [((math.prod(x.shape) + 7) // 8,)]
    else:
        packed = _with_length(x, axis, (_length(x, axis) + 7) // 8)
    return mirror(np.packbits, x, axis=axis, bitorder=bitorder, shapes=packed)


@sized(np.unpackbits, pads_with_old_bytes=True)
def unpackbits(
    x: Spec, *, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> list[Spec]:
    is_flat = axis is None or not x.shape
    bits = 8 * (math.prod(x.shape) if is_flat else _length(x, axis or 0))
    bits = bits if count is None else count if count >= 0 else bits + count
    unpacked: list[Dims] = [(bits,)] if is_flat else _with_length(x, axis or 0, bits)
    return mirror(np.unpackbits, x, axis=axis, bitorder=bitorder, shapes=unpacked)
