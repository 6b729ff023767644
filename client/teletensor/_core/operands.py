"""What an op takes: values, numbers, and windows, which are handles as the core sees them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from teletensor._core.values import Cell, DeferredView, Operand, Target, Value, View
from teletensor_protocol import failing
from teletensor_protocol.errors import InvalidTypeError
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec


class Window:
    """A handle, as the core sees it. As an operand it stands for the cell's value of the moment."""

    __slots__ = ("_cell", "_view")

    def __init__(self, cell: Cell, view: View | DeferredView | None) -> None:
        self._cell = cell
        self._view = view  # None is the whole value


Input: TypeAlias = Operand | Window


class NotAnOperandError(InvalidTypeError):
    """An input is local, is on another device or takes ops to read. Nothing has been issued."""


def is_at_hand(x: Window, target: Target) -> bool:
    """Whether an op on that target can name x in its own record."""
    cell, view = x._cell, x._view
    if cell.value.owner is not target or cell.shared_key or not target.takes_windows:
        return False
    return view is None or (type(view) is View and view.part is None)


def _spec_or_scalar(x: Input) -> Any:
    if isinstance(x, Window):
        return (x._view or x._cell.value).spec
    return x.spec if isinstance(x, Value) else x


def spec_of(x: Input) -> Spec:
    return SCALAR_SPECS.get(type(x)) or _spec_or_scalar(x)


def specs_of(inputs: Sequence[Input]) -> list[Spec]:
    return list(map(spec_of, inputs))


def errors_of(op: Op, attrs: Attrs, inputs: Sequence[Input]) -> failing.Errors:
    return failing.errors_of(op, attrs, list(map(_spec_or_scalar, inputs)))


def check_scalars(op: Op, attrs: Attrs, inputs: Sequence[Input]) -> None:
    op.check_scalars(list(map(_spec_or_scalar, inputs)), attrs)
