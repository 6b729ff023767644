"""Checks and arithmetic on shapes, whose dimensions or rank may be unknown."""

import math
from collections.abc import Sequence
from typing import TypeAlias, cast

from teletensor_protocol.errors import InvalidAxisError, InvalidValueError, quote
from teletensor_protocol.layout import Ints

Dims: TypeAlias = tuple[int | None, ...]

MAX_RANK = 64
_MAX_BYTES = 2**63 - 1
# An empty array takes no memory, yet NumPy may loop over its other dimensions.
_MAX_EMPTY_EXTENT = 2**32


def known(shape: Dims | None) -> Ints | None:
    """The shape, if all of it is known."""
    return None if shape is None or None in shape else cast(Ints, shape)


def check(shape: Dims, itemsize: int = 1) -> None:
    if len(shape) > MAX_RANK:
        raise InvalidValueError(f"an array has at most {MAX_RANK} dimensions, not {len(shape)}")
    if any(n is not None and n < 0 for n in shape):
        raise InvalidValueError(f"negative dimensions are not allowed: {quote(shape)}")
    extent = math.prod(n for n in shape if n)
    if extent * itemsize > _MAX_BYTES or (extent > _MAX_EMPTY_EXTENT and 0 in shape):
        raise InvalidValueError(f"an array of shape {quote(shape)} is too big")


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidAxisError(f"axis {axis} is out of bounds for an array of dimension {rank}")
    return axis % rank


def axis_indices(axes: Sequence[int], rank: int) -> Ints:
    indices = tuple(axis_index(axis, rank) for axis in axes)
    if len(set(indices)) != len(indices):
        raise InvalidValueError(f"an axis is repeated in {quote(tuple(axes))}")
    return indices


def permutation(axes: Sequence[int], rank: int) -> Ints:
    if len(axes) != rank:
        raise InvalidValueError(f"axes {quote(tuple(axes))} do not match an array of rank {rank}")
    return axis_indices(axes, rank)


def agree(a: int | None, b: int | None) -> bool:
    return a is None or b is None or a == b


def compatible(a: Dims | None, b: Dims | None) -> bool:
    return a is None or b is None or (len(a) == len(b) and all(map(agree, a, b)))


def broadcast(*shapes: Dims | None) -> Dims | None:
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    ranked = [shape for shape in shapes if shape is not None]
    result: list[int | None] = []
    for axis in range(-max(map(len, ranked), default=0), 0):
        sizes = {shape[axis] for shape in ranked if len(shape) >= -axis} - {1}
        fixed = sizes - {None}
        if len(fixed) > 1:
            listed = " ".join(map(str, shapes))
            raise InvalidValueError(
                f"operands could not be broadcast together with shapes {listed}"
            )
        result.append((fixed or sizes or {1}).pop())
    return tuple(result) if len(ranked) == len(shapes) else None


def broadcast_axes(shape: Ints, whole: Ints) -> Ints:
    """The axes of `whole` along which an array of `shape` is repeated."""
    new = len(whole) - len(shape)
    return (*range(new), *(axis for axis, n in enumerate(shape, new) if n != whole[axis]))


def check_broadcast_to(shape: Dims | None, target: Dims | None) -> None:
    if shape is None or target is None:
        return
    pairs = zip(shape[::-1], target[::-1], strict=False)
    if len(shape) > len(target) or not all(n == 1 or agree(n, m) for n, m in pairs):
        raise InvalidValueError(f"could not broadcast from shape {shape} into shape {target}")


def check_assignable(source: Dims | None, target: Dims | None) -> None:
    """As broadcasting, except that leading axes of length 1 are dropped."""
    while source and target is not None and len(source) > len(target) and source[0] in (1, None):
        source = source[1:]
    check_broadcast_to(source, target)


def reshaped(shape: Dims | None, request: Ints) -> Dims:
    """`request` with its one negative dimension worked out."""
    free = sum(n < 0 for n in request)
    if free > 1:
        raise InvalidValueError("can only specify one unknown dimension")
    check(tuple(n if n >= 0 else 1 for n in request))
    source = known(shape)
    if source is None:
        return tuple(n if n >= 0 else None for n in request)
    size, fixed = math.prod(source), math.prod(n for n in request if n >= 0)
    if (not fixed or size % fixed) if free else size != fixed:
        raise InvalidValueError(f"cannot reshape an array of size {size} into shape {request}")
    return tuple(n if n >= 0 else size // fixed for n in request)
