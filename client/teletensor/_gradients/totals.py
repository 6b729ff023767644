"""The sum of the gradients that have reached one value.

A gradient for part of an array is kept as that part. So a loop over the rows of x costs one
array of x's size and not one for each row, and a batch's gradient never costs its data set's.
"""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from teletensor._array import creation
from teletensor._core.values import View
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import indexing, layout, ops
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.layout import Ints


class WindowGradient(NamedTuple):
    """The gradient of `strided_view(base, offset, order, shape, strides)`."""

    g: TensorHandle
    offset: int
    order: Ints
    shape: Ints
    strides: Ints

    def added_to(self, total: TensorHandle) -> TensorHandle:
        g, offset, order, shape, strides = self
        if repeats := tuple(i for i, n in enumerate(shape) if n > 1 and not strides[i]):
            g = g.sum(repeats, keepdims=True)
            shape = tuple(1 if i in repeats else n for i, n in enumerate(shape))
        if not layout.may_overlap(shape, strides):
            window = {"order": order, "shape": shape, "strides": strides}
            op = ops.strided.strided_update
            return apply(op, total, offset, g, combine="add", **window)
        ranges = [creation.arange(n, device=g.device) for n in shape]
        positions = sum((r * s for r, s in zip(np.ix_(*ranges), strides, strict=True)), offset)
        flat = {"order": order, "shape": (total.size,), "strides": (1,)}
        index = (indexing.ARRAY_TERM,)
        op = ops.strided.scatter
        return apply(op, total, 0, g, positions, combine="add", index=index, **flat)

    def span(self) -> range:
        before, after = layout.reach(self.shape, self.strides)
        return range(self.offset + before, self.offset + after + 1)

    def may_meet(self, other: "WindowGradient") -> bool:
        mine, theirs = self.span(), other.span()
        return mine.start < theirs.stop and theirs.start < mine.stop


class GatherGradient(NamedTuple):
    """The gradient of `gather(base, *indices, index)`."""

    g: TensorHandle
    terms: tuple[str, ...]
    indices: tuple[Any, ...]

    def added_to(self, total: TensorHandle) -> TensorHandle:
        g, index, indices = self
        op = ops.strided.scatter
        return apply(op, total, 0, g, *indices, combine="add", index=index)


class Accumulator:
    def __init__(self, like: TensorHandle) -> None:
        self._like = like
        self._dense: TensorHandle | None = None
        self._parts: list[WindowGradient | GatherGradient] = []

    def add(self, g: TensorHandle | WindowGradient | GatherGradient) -> None:
        if not isinstance(g, TensorHandle):
            self._parts.append(g)
        else:
            self._dense = g if self._dense is None else self._dense + g

    def whole(self) -> TensorHandle:
        if self._dense is None:
            self._dense = creation.zeros_like(self._like)
        while self._parts:
            self._dense = self._parts.pop().added_to(self._dense)
        return self._dense

    def of_view(self, view: View, order: Ints) -> TensorHandle | None:
        """The part that lies under a view of the value, whose axes are stored in `order`."""
        shape, _, strides, *_ = view.spec
        wanted = WindowGradient(self._like, view.offset, order, shape, strides)
        windows = [part for part in self._parts if isinstance(part, WindowGradient)]
        is_sparse = self._dense is None and len(windows) == len(self._parts)
        if is_sparse:
            windows = [window for window in windows if window.may_meet(wanted)]
            if not windows:
                return None
            if all(window[1:] == wanted[1:] for window in windows):
                return functools.reduce(operator.add, (window.g for window in windows))
        if layout.may_overlap(shape, strides):
            raise UnsupportedError(
                "a view whose elements share memory, such as a broadcast, has no gradient of its "
                "own once other views are taken: watch a copy of it"
            )
        if not is_sparse:
            return _read(wanted, self.whole())
        start = min(window.span().start for window in (wanted, *windows))
        stop = max(window.span().stop for window in (wanted, *windows))
        run = creation.zeros(stop - start, self._like.dtype, device=self._like.device)
        wanted, *windows = (
            window._replace(offset=window.offset - start, order=(0,))
            for window in (wanted, *windows)
        )
        for window in windows:
            run = window.added_to(run)
        return _read(wanted, run)


def _read(window: WindowGradient, base: TensorHandle) -> TensorHandle:
    _, offset, order, shape, strides = window
    attrs = {"order": order, "shape": shape, "strides": strides}
    return apply_all(ops.strided.strided_view, base, offset, **attrs)[0].copy()
