"""Numbers that a loop reads without waiting: elements, a block at a time, and arithmetic on them.

A value never changes, so a block cannot go stale. The server still runs every op.
"""

import math
import weakref
from typing import Any

import numpy as np

from teletensor._core import dispatch, errstate
from teletensor._core.device_target import PlacementPriority
from teletensor._core.elements import Element
from teletensor._core.operands import Window
from teletensor._core.values import Cell, Value, View
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.dtypes import DType
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import Spec

_BLOCK_SIZE = 512
_MAX_BLOCKS = 32
_MAX_DEPTH = 8  # of arithmetic that nobody has read, as in a running total
_REAL = "biuf"
_NUMBERS = (int, float, bool)


def _read(array: Value | None, offset: int, *, may_wait: bool = True) -> Any:
    """An element, from the second read in its block on. None leaves it to be fetched alone."""
    if array is None or array.owner.priority != PlacementPriority.PLAIN:
        return None
    home = array.owner.home  # type: ignore[attr-defined]
    start = offset - offset % _BLOCK_SIZE
    key, blocks = (array.id, start), home.blocks
    block: Any = blocks.get(key)
    if block is None:
        if not may_wait:
            return None
        if key not in blocks:
            if len(blocks) >= _MAX_BLOCKS:
                blocks.clear()
            blocks[key] = None
            return None
        length = min(_BLOCK_SIZE, math.prod(array.spec.shape) - start)
        window = Window(Cell(array), View(start, Spec((length,), array.spec.dtype, (1,))))
        copy = dispatch.unobserved(array.owner, ops.manipulation.copy, (), [window])
        [block] = home.resolve(copy)
        blocks[key] = block
    return block[offset - start]


def number_of(x: TensorHandle, *, may_wait: bool = True) -> Any:
    """x's value, if that is known or its blocks are due to be read. Else None."""
    if type(x._ahead) is _Arithmetic:
        return x._ahead() if may_wait else x._ahead.result
    value: Any = x._cell.value
    source: Any = value.source if type(value) is Element and x._view is None else None
    if type(source) is not tuple or source[2]:
        return None
    number = _read(source[0], source[1], may_wait=may_wait)
    if number is not None and value.spec.dtype.kind in _REAL:  # the next update will copy it
        x._ahead = known = _Arithmetic(ops.elementwise.positive, [], value.spec.dtype, 0)
        known.result = number
    return number


class _Arithmetic:
    """How to work out a scalar here. It holds no array, which would have an update copy that."""

    __slots__ = ("depth", "dtype", "op", "operands", "result")

    def __init__(self, op: Op, operands: list[Any], dtype: DType, depth: int) -> None:
        self.op, self.operands, self.dtype, self.depth = op, operands, dtype, depth
        self.result: Any = None

    def __call__(self) -> Any:
        if self.result is None:
            numbers = []
            for x in self.operands:
                if type(x) is tuple:
                    x = _read(x[0](), x[1])
                elif type(x) is _Arithmetic:
                    x = x()
                if x is None:
                    return None
                numbers.append(x)
            if numbers:  # or another thread has just done it
                self.result = _evaluate(self.op, numbers, self.dtype)
                self.operands, self.depth = [], 0
        return self.result


@np.errstate(all="ignore")
def _evaluate(op: Op, numbers: list[Any], dtype: DType) -> Any:
    assert op.operator
    return dtype.type(op.operator(*numbers))


def follow(op: Op, result: TensorHandle, *inputs: Any) -> TensorHandle:
    """`result`, which is an operator's. If its inputs can be known, so can it."""
    operands, depth = [], 0
    for x in inputs:
        if type(x) is TensorHandle:
            value: Any = x._cell.value
            if x._view is not None or value.spec.shape != ():
                return result
            if type(x._ahead) is _Arithmetic:
                x = x._ahead
                depth = max(depth, x.depth)
            elif type(value) is Element and type(origin := value.source) is tuple:
                if origin[2] or value.spec.dtype.kind not in _REAL:
                    return result
                x = weakref.ref(origin[0]), origin[1]
            else:
                return result
        elif type(x) not in _NUMBERS:
            return result
        operands.append(x)
    if op.operator and depth < _MAX_DEPTH and not (dispatch.is_observed() or errstate.current()):
        result._ahead = _Arithmetic(op, operands, result._cell.value.spec.dtype, depth + 1)
    return result
