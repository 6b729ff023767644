"""Scalars that the server computes, but that the client can work out from blocks of elements.

That is how a loop's first turns are read. Later ones find their elements `known`.
"""

import weakref
from typing import Any

import numpy as np

from teletensor._core import dispatch, errstate
from teletensor._core.elements import Element
from teletensor._handles import blocks, known
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.dtypes import DType
from teletensor_protocol.ops import Op

_MAX_DEPTH = 8  # of arithmetic that nobody has read, as in a running total


def number_of(x: TensorHandle, patience: float = blocks.SOON) -> Any:
    """x's value, if that is here or its blocks are due to be read. Else None."""
    if type(x) is known.Known:
        return known.number_in(x)
    if type(x._ahead) is _Arithmetic:
        return x._ahead(patience)
    value: Any = x._cell.value
    source: Any = value.source if type(value) is Element and x._view is None else None
    if type(source) is not tuple or source[2]:
        return None
    number = blocks.read(source[0], source[1], patience=patience)
    if type(number) in known.REALS:  # the next update will copy it
        x._ahead = settled = _Arithmetic(ops.elementwise.positive, [], value.spec.dtype, 0)
        settled.result = number
    return number


class _Arithmetic:
    """How to work out a scalar here. It holds no array, which would have an update copy that."""

    __slots__ = ("depth", "dtype", "op", "operands", "result")

    def __init__(self, op: Op, operands: list[Any], dtype: DType, depth: int) -> None:
        self.op, self.operands, self.dtype, self.depth = op, operands, dtype, depth
        self.result: Any = None

    def __call__(self, patience: float = blocks.SOON) -> Any:
        if self.result is None:
            numbers = []
            for x in self.operands:
                if type(x) is tuple:
                    x = blocks.read(x[0](), x[1], patience=patience)
                elif type(x) is _Arithmetic:
                    x = x(patience)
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
                if origin[2] or value.spec.dtype.type not in known.REALS:
                    return result
                x = weakref.ref(origin[0]), origin[1]
            else:
                return result
        elif type(x) not in known.NUMBERS:
            return result
        operands.append(x)
    if op.operator and depth < _MAX_DEPTH and not (dispatch.is_observed() or errstate.current()):
        result._ahead = _Arithmetic(op, operands, result._cell.value.spec.dtype, depth + 1)
    return result
