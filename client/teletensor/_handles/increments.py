"""Makes `v[key] += y` one atomic update where `v[key]` is a copy: an element, or a fancy index.

Python runs it as a read, an operator and a write, between which others may update v. So the copy
remembers where it is from, and the write does all three again as one step.
"""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from teletensor._core import dispatch, sharing
from teletensor._core.operands import Input
from teletensor._core.values import Cell, DeferredView, Value, View
from teletensor._handles import updates, views
from teletensor._handles.apply import apply, as_whole, has_data, home_of, read, to_operands
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor_protocol import indexing, ops
from teletensor_protocol.ops import Op


class _Read(NamedTuple):
    cell: "weakref.ref[Cell]"
    view: View | DeferredView | None
    key: Any
    site: sites.Site
    writes: int


class _Copy(Cell):
    """Some elements of a contended cell and, after `+=` or its kin, what that did to them."""

    __slots__ = ("read", "step", "value_id")

    def __init__(self, value: Value, read: _Read) -> None:
        super().__init__(value)
        self.read = read
        self.value_id = value.id  # any other update ends the connection
        self.step: tuple[Op, list[Input]] | None = None

    def shadow(self, parameter: Value) -> Cell:
        return Cell(self.value).shadow(parameter)


def remember(x: TensorHandle, key: Any, part: TensorHandle) -> TensorHandle:
    """`part`, which is a fresh `x[key]`."""
    cell = x._cell
    if sharing.is_contended(cell) and part._view is None and has_data(part):
        read = _Read(weakref.ref(cell), x._view, key, sites.caller(1), sharing.own_writes(cell))
        part._cell = _Copy(part._cell.value, read)
    return part


def _copy_under(x: Any) -> _Copy | None:
    """Only on the line that read it: a program that keeps the copy means to write that back."""
    cell = getattr(x, "_cell", None)
    if type(cell) is not _Copy or x._view is not None or cell.value.id != cell.value_id:
        return None
    then, now = cell.read.site, sites.caller(1)
    is_same_line = then[0] is now[0] and sites.line_of(then) == sites.line_of(now)
    return cell if is_same_line and has_data(x) else None


def combine_in_place(op: Op, x: TensorHandle, other: Any = 0) -> TensorHandle:
    """`x += other` and its kin, for any cell."""
    cell, view = x._cell, x._view
    if isinstance(view, DeferredView) and view.key is not None and has_data(x):
        if x._read_only or not sharing.is_contended(cell):
            return updates.combine_in_place(op, x, other)
        operands = _operands(op, x, other)
        updates.check_output(op.name, apply(op, x, *map(_as_input, operands)), x)
        _combine_at(view.inputs[0], view.key, op, operands)
        return x
    copy = _copy_under(x)
    if copy is None or copy.step is not None:
        return updates.combine_in_place(op, x, other)
    operands = _operands(op, x, other)
    is_element = views.is_scalar(x)
    result = updates.combine_in_place(op, x, *map(_as_input, operands))
    if is_element:
        if result._spec.shape != ():
            return result
        result._cell = copy = _Copy(result._cell.value, copy.read)
    copy.value_id, copy.step = copy.value.id, (op, operands)
    return result


def _operands(op: Op, x: TensorHandle, other: Any) -> list[Input]:
    """They are used twice, and so are read or uploaded here."""
    target = home_of(x)
    if isinstance(other, TensorHandle):
        return [read(other, target)]
    return to_operands(op, [other][: len(op.inputs) - 1], target)


def _as_input(x: Any) -> Any:
    return as_whole(x) if isinstance(x, Value) else x


def finish(x: TensorHandle, key: Any, terms: Sequence[Any], source: Any) -> bool:
    """Stands in for `x[key] = source`, if that is the end of `x[key] += y` or its kin."""
    if not (isinstance(source, TensorHandle) and sharing.is_contended(x._cell)):
        return False
    view = source._view
    if isinstance(view, DeferredView) and view.key is not None and view.inputs[0] is x:
        # A view was written already, and writing it again could undo another's update.
        return len(view.key) == len(terms) and all(map(_is_same_term, view.key, terms))
    copy = _copy_under(source)
    if copy is None or copy.step is None:
        return False
    read = copy.read
    is_same_place = read.cell() is x._cell and read.key is key
    is_same_view = read.view is x._view or (
        type(read.view) is type(x._view) is View and read.view == x._view
    )
    # What y's own code wrote is overwritten, as in NumPy.
    if not (is_same_place and is_same_view and read.writes == sharing.own_writes(x._cell)):
        return False
    _combine_at(x, terms, *copy.step)
    return True


def _is_same_term(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, slice) and a == b)


def _combine_at(x: TensorHandle, terms: Sequence[Any], op: Op, operands: list[Input]) -> None:
    index: tuple[str, ...]
    inputs: tuple[Any, ...]
    updates.check_writable(x)
    target = home_of(x)
    if all(type(term) is int for term in terms):  # a window cannot fail, as a gather can
        x, index, inputs = x[(*terms, ...)], (), ()
    else:
        index, inputs = indexing.with_inputs(terms)
    indices = to_operands(ops.strided.scatter, inputs, target)

    def combined() -> TensorHandle:
        old = read(x, target)
        if index:
            attrs = (("index", index),)
            [old] = dispatch.dispatch(target, ops.selection.gather, attrs, [old, *indices])
        return TensorHandle(Cell(dispatch.dispatch(target, op, (), [old, *operands])[0]))

    def work() -> None:
        new = updates.assignable(combined(), x, target)
        updates.update(x._cell, x._view, target, [new, *indices], "", index)

    sharing.atomically([x._cell], target, work)
