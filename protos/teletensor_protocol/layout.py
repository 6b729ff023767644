"""Predicts how NumPy lays arrays out in memory. Strides count elements, not bytes.

The layout of a result decides whether a later reshape is a view, so the client has
to know it without asking.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

Ints: TypeAlias = tuple[int, ...]
Strided: TypeAlias = tuple[Ints, Ints]  # a shape and its strides


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Ints, order: Ints | None = None) -> Ints:
    """The strides of a gapless array whose axes run from slowest to fastest as in `order`."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def is_row_major(shape: Ints, strides: Ints) -> bool:
    dense = dense_strides(shape)
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)
    )


@functools.lru_cache(maxsize=4096)
def copy_order(shape: Ints, strides: Ints) -> Ints:
    """The axis order of a copy made with NumPy's `order="K"`."""
    if is_row_major(shape, strides):
        return tuple(range(len(shape)))
    return stride_order(strides)


def stride_order(strides: Ints) -> Ints:
    """The axes from slowest to fastest. In a gapless array only those of length 1 can tie."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def iteration_order(rank: int, operands: Sequence[Strided]) -> Ints:
    """The axis order of a ufunc's result. Operands are aligned at their last axis."""
    steps = [
        [0] * (rank - len(shape))
        + [abs(stride) if n != 1 else 0 for n, stride in zip(shape, strides, strict=True)]
        for shape, strides in operands
    ]

    def is_faster(axis: int, other: int) -> list[bool]:
        return [step[axis] < step[other] for step in steps if step[axis] and step[other]]

    return _sort_by_votes(range(rank - 1, -1, -1), is_faster)[::-1]


def concatenation_order(rank: int, operands: Sequence[Strided]) -> Ints:
    def is_slower(axis: int, other: int) -> list[bool]:
        return [
            abs(strides[axis]) > abs(strides[other])
            for shape, strides in operands
            if shape[axis] != 1 and shape[other] != 1
        ]

    return _sort_by_votes(range(rank), is_slower)


def _sort_by_votes(axes: range, votes: Callable[[int, int], list[bool]]) -> Ints:
    """An insertion sort in which an axis passes another only if no operand objects."""
    order: list[int] = []
    for axis in axes:
        at = len(order)
        for position in reversed(range(len(order))):
            cast = votes(axis, order[position])
            if not all(cast):
                break
            if cast:
                at = position
        order.insert(at, axis)
    return tuple(order)


def reshaped_strides(shape: Ints, strides: Ints, new_shape: Ints) -> Ints | None:
    """The strides of the reshaped view, or None where NumPy has to copy."""
    if new_shape == shape:
        return strides
    if is_row_major(shape, strides):
        return dense_strides(new_shape)
    # Merge the axes into evenly spaced runs. A new axis cannot span two runs.
    runs: list[tuple[int, int]] = []
    for n, stride in zip(shape, strides, strict=True):
        if n != 1:
            merged = runs.pop()[0] if runs and runs[-1][1] == n * stride else 1
            runs.append((merged * n, stride))
    new_strides = []
    left, stride = 1, 1
    for n in reversed(new_shape):
        if left == 1 and n != 1:
            left, stride = runs.pop()
        if left % n:
            return None
        new_strides.append(stride)
        left, stride = left // n, stride * n
    return tuple(reversed(new_strides))


def reach(shape: Ints, strides: Ints) -> tuple[int, int]:
    """The offsets of a window's lowest and highest elements, from its first."""
    spans = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)


def may_overlap(shape: Ints, strides: Ints) -> bool:
    """Whether a window has some element twice. It errs on the side of yes."""
    covered = 0
    for stride, n in sorted((abs(s), n) for s, n in zip(strides, shape, strict=True) if n > 1):
        if stride <= covered:
            return True
        covered += stride * (n - 1)
    return False


@functools.lru_cache(maxsize=1024)
def transposition(base: Strided, window: Strided) -> Ints | None:
    """The axes that give the window, if it only reorders the base's."""
    have, want = (list(zip(*x, strict=True)) for x in (base, window))
    if len(set(have)) < len(have) or sorted(have) != sorted(want):
        return None
    return tuple(map(have.index, want))


def inverse(order: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(order)), key=order.__getitem__))
