"""Scalars that the server computes, but that the client can work out from what it has read.

That is how a loop's first turns are read. Later ones find their elements `known`.
"""

import weakref
from typing import Any

import numpy as np

from teletensor._core import dispatch, errstate
from teletensor._core.device_target import PlacementPriority
from teletensor._core.elements import Element
from teletensor._core.values import Cell, Value
from teletensor._handles import blocks, known
from teletensor._handles.handle import TensorHandle, method
from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array, DType

_MAX_DEPTH = 8  # of arithmetic that nobody has read, as in a running total


class _Scalar:
    """A handle's `_ahead`. It gives the number, or None if that is best left to the server."""

    __slots__ = ("_asks", "_value", "result")
    depth = 0

    def __init__(self, value: Value | None, result: Any = None) -> None:
        self._value, self._asks, self.result = value, 0, result

    def __call__(self, patience: float = blocks.SOON) -> Any:
        value: Any = self._value
        if value is not None and patience < blocks.NEVER:
            self._asks += 1
            if self._asks > patience:  # as for the threshold that a loop compares with
                self.result, self._value = value.owner.home.resolve([value])[0][()], None
        return self.result


class _Arithmetic:
    """Likewise. It holds no array, which would have an update copy that."""

    __slots__ = ("depth", "dtype", "operands", "operate", "result")

    def __init__(self, operate: Any, operands: list[Any], dtype: DType, depth: int) -> None:
        self.operate, self.operands, self.dtype, self.depth = operate, operands, dtype, depth
        self.result: Any = None

    def __call__(self, patience: float = blocks.SOON) -> Any:
        if self.result is None and (operands := self.operands):
            numbers = list(operands)
            # Scalars go first: if one is new, no block would spare the wait.
            for i, x in enumerate(operands):
                if type(x) in _FORESEEN and (x := x(patience)) is None:
                    return None
                numbers[i] = x
            for i, x in enumerate(numbers):
                if type(x) is tuple and (x := blocks.read(x[0](), x[1], patience=patience)) is None:
                    return None
                numbers[i] = x
            self.result = _evaluate(self.operate, numbers, self.dtype)
            self.operands, self.depth = [], 0
        return self.result


_FORESEEN = (_Scalar, _Arithmetic)


@np.errstate(all="ignore")
def _evaluate(operate: Any, numbers: list[Any], dtype: DType) -> Any:
    return dtype.type(operate(*numbers))


def _is_plain_scalar(x: TensorHandle) -> bool:
    cell = x._cell
    if x._view is not None or type(cell) is not Cell or cell.shared_key:
        return False
    spec, owner = cell.value.spec, cell.value.owner
    is_real = spec.form == specs.NUMPY_SCALAR and getattr(spec.dtype, "type", None) in known.REALS
    return bool(is_real and owner.takes_windows and owner.priority == PlacementPriority.PLAIN)


def number_of(x: TensorHandle, patience: float = blocks.SOON) -> Any:
    """x's value, if that is here or is due to be read. Else None."""
    if type(x) is known.Known:
        return known.number_in(x)
    if type(x._ahead) in _FORESEEN:
        return x._ahead(patience)  # type: ignore[call-arg, misc]
    value: Any = x._cell.value
    source: Any = value.source if type(value) is Element and x._view is None else None
    if type(source) is not tuple or source[2]:
        return None
    number = blocks.read(source[0], source[1], patience=patience)
    if type(number) in known.REALS:  # the next update will copy it
        x._ahead = _Scalar(None, number)
    return number


@method("_note_read")
def _note_read(x: TensorHandle, array: Array) -> None:
    if _is_plain_scalar(x):
        x._ahead = _Scalar(None, array[()])


def follow(operate: Any, result: TensorHandle, *inputs: Any) -> TensorHandle:
    """`result`, which `operate` gives too. If its inputs can be known, so can it."""
    if result._cell.value.spec.shape != () or not operate:
        return result
    operands, depth = [], 0
    for x in inputs:
        if type(x) is TensorHandle:
            value: Any = x._cell.value
            if type(x._ahead) in _FORESEEN and x._view is None:
                ahead: Any = x._ahead
                x, depth = ahead, max(depth, ahead.depth)
            elif not _is_plain_scalar(x):
                return result
            elif type(value) is Element and type(origin := value.source) is tuple:
                if origin[2]:
                    return result
                x = weakref.ref(origin[0]), origin[1]
            else:
                x._ahead = scalar = _Scalar(value)
                x = scalar
        elif type(x) not in known.NUMBERS:
            return result
        operands.append(x)
    if depth < _MAX_DEPTH and not (dispatch.is_observed() or errstate.current()):
        result._ahead = _Arithmetic(operate, operands, result._cell.value.spec.dtype, depth + 1)
    return result
