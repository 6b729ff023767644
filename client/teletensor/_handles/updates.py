"""Writing into a handle. Each update is one op, which gives the handle's cell its next value."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core import dispatch, errstate, sharing
from teletensor._core.device_target import DeviceTarget
from teletensor._core.dispatch import ASSIGNING, active_tapes, active_trace
from teletensor._core.operands import Input, NotAnOperandError, is_at_hand
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, DeferredView, StateCell, Target, Value, VariableCell, View
from teletensor._handles import views
from teletensor._handles.apply import (
    apply,
    apply_on,
    as_number,
    handles_in,
    home_of,
    read,
    to_operands,
    upload,
)
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, ops, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import Error, InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec

OF_VARIABLE: Attrs = (("is_variable", True),)
_UPDATE = ops.strided.strided_update
_STORED = TensorHandle, float
_MATMUL = ops.linear_algebra.matmul


def check_writable(x: TensorHandle) -> None:
    """Every update starts with this, before it reads x."""
    reason = x._read_only
    if not reason and isinstance(x._view, DeferredView) and not views.infer_shape(x):
        reason = (
            views.NEEDS_SHAPES if views.can_infer_shape(x) else "it has another dtype than its base"
        )
    if reason:
        raise InvalidValueError(f"the assignment destination is read-only: {reason}")
    if type(x._cell) is not Cell or x._cell.shared_key:
        sharing.begin_write(x._cell)


def update(
    cell: Cell,
    view: Any,
    target: Target,
    operands: list[Input],
    combine: str = "",
    index: Sequence[str] = (),
) -> None:
    """Writes the first operand into a placed view, or with the others as indices into part of it.

    Empties `operands`, so that temporaries are freed in the same step as the old value.
    """
    if cell.value.owner is not target:
        cell = target.adopt(cell)
    op, attrs = _UPDATE, (("combine", combine),) if combine else ASSIGNING
    if index:
        op, attrs = ops.strided.scatter, (*attrs, ("index", index))
    if view is not None and view.part is not None:
        attrs = (("part", view.part.name), *attrs)
        view = View(view.offset, view.spec._replace(dtype=cell.value.spec.dtype))
    if (active_tapes.get() or not target.has_data) and sharing.is_contended(cell):
        work = functools.partial(_assign, cell, view, target, op, attrs, operands)
        sharing.atomically([cell], target, work)
        return
    if cell.readers:
        cell.warn_readers(view)
    dispatch.dispatch(target, op, attrs, operands, cell, view)
    for reader in cell.readers or ():
        reader.follow(view)


def _assign(
    cell: Cell, view: View | None, target: Target, op: Op, attrs: Attrs, operands: list[Input]
) -> None:
    """A gradient needs the old value, and has to see that a variable was assigned."""
    old = read(TensorHandle(cell), target)
    replace([cell], dispatch.update_of(target, op, attrs, old, view, operands), target)


def replace(cells: Sequence[Cell], values: Sequence[Value], target: Target) -> None:
    """Gives whole cells new values, without copying. The caller is in `target.atomic`.

    Each cell stays on its device.
    """
    groups: dict[tuple[type[Cell], Target], dict[Cell, Value]] = {}
    for cell, value in zip(cells, values, strict=True):
        kind, home = type(cell), cell.value.owner
        if home is target:
            pass
        elif isinstance(target, DeviceTarget) and isinstance(home, DeviceTarget):
            value = home.receive(target.one_part(value, home) if kind is StateCell else value)
        else:
            cell, home = target.adopt(cell), target
        groups.setdefault((kind, home), {})[cell] = value
    for (kind, home), group in groups.items():
        if kind is StateCell:
            for cell, value in group.items():
                [new] = dispatch.dispatch(home, ops.control.or_else, (), [value, cell.value])
                home.rebind(cell, new)
            continue
        inputs = [*group.values(), *[cell.value for cell in group]]
        attrs = OF_VARIABLE if issubclass(kind, VariableCell) else ()
        outputs = dispatch.dispatch(home, ops.control.replace, attrs, inputs)
        for cell, value in zip(group, outputs, strict=True):
            cell.warn_readers()
            home.rebind(cell, value)


def as_elements(source: Any, dtype: DType | None, target: Target) -> Any:
    """`source`, with the check that NumPy makes of each scalar on its way into a signed integer.

    NaN and an overflow raise there, where an array's would be cast without a word.
    """
    if dtype is None or dtype.kind not in "iu":
        return source
    if not isinstance(source, TensorHandle):
        if handles_in(source):
            return [as_elements(part, dtype, target) for part in source]
        return np.asarray([source], dtype)[0, ...] if isinstance(source, np.generic) else source
    given = source._spec.dtype
    if given is not None and (given is dtype or np.can_cast(given, dtype)):
        return source
    op = ops.elementwise.as_element if views.is_scalar(source) else ops.elementwise.astype
    return apply_on(target, op, (("dtype", dtype),), [source])[0]


def assignable(
    source: Any, x: TensorHandle, target: Target, is_element: bool = False, by_arrays: bool = False
) -> Input:
    """What an assignment into x takes `source` for. An index `by_arrays` casts NumPy's scalars."""
    dtype = (x._view or x._cell.value).spec.dtype
    if isinstance(source, TensorHandle):
        spec = (source._view or source._cell.value).spec
        if is_element and spec.shape:
            raise InvalidValueError("item assignment: setting an array element with a sequence")
        if spec.dtype is not dtype and spec.form == specs.NUMPY_SCALAR and not by_arrays:
            source = as_elements(source, dtype, target)
        return source if is_at_hand(source, target) else read(source, target)
    if type(source) is float and dtype is dtypes.FLOAT64:
        return source
    with translating("item assignment"):
        if handles_in(source):
            if is_element:
                raise InvalidValueError("setting an array element with a sequence")
            return upload(as_elements(source, dtype, target), target, dtype)
        if by_arrays and isinstance(source, np.generic):
            source = np.asarray(source)
        if is_element or np.isscalar(source):
            # NumPy's own conversion: 1.5 fits an integer array, and NaN or 1j does not.
            slot = np.empty(1, x.dtype)
            slot[0 if is_element else ...] = source
            if dtypes.is_time(slot.dtype):
                return upload(slot.reshape(()), target)
            return slot.item()  # type: ignore[no-any-return]
        if not isinstance(source, np.ndarray):
            source = np.asarray(source, x.dtype)
        return upload(source, target, x.dtype)


def combine_in_place(op: Op, x: TensorHandle, other: Any = 0) -> TensorHandle:
    """`x += other` and its kin. An op of one input ignores `other`."""
    view, cell = x._view, x._cell
    if type(view) is View and type(cell) is Cell and type(other) in _STORED and op is not _MATMUL:
        owner: Any = cell.value.owner
        if owner.takes_windows and not (cell.shared_key or x._read_only or view.part):  # noqa: SIM102
            if owner.store(cell, view.offset, view.layout, (("combine", op.name),), other):
                return x
    if view is None and x._cell.value.spec.form == specs.NUMPY_SCALAR:
        return _combine_scalar(op, x, other)
    if isinstance(view, DeferredView) and (view.key is not None or views.is_unresolved(x)):
        return _combine_and_assign(op, x, other)
    check_writable(x)
    if op is _MATMUL and _has_own_rows(x, other):
        return _combine_and_assign(op, x, other)
    target = home_of(x)
    if isinstance(other, TensorHandle):
        operands: list[Input] = [other if is_at_hand(other, target) else read(other, target)]
    else:
        operands = to_operands(op, [other if op is _MATMUL else as_number(other, x)], target)
    update(x._cell, x._view, target, operands, op.name)
    return x


def _combine_and_assign(op: Op, x: TensorHandle, other: Any) -> TensorHandle:
    result = apply(op, *(x, other)[: len(op.inputs)])
    check_output(op.name, result, x)
    x[...] = result
    return x


def _has_own_rows(x: TensorHandle, other: Any) -> bool:
    """An update would copy such a matrix first, and BLAS rounds `x @ x.T` in a way of its own."""
    return isinstance(other, TensorHandle) and other._cell is x._cell and other.ndim == x.ndim > 1


def _combine_scalar(op: Op, x: TensorHandle, other: Any) -> TensorHandle:
    """NumPy's scalars are immutable: `s += y` binds the name to a result of any dtype or shape.

    One that is like `s` is made by an update, so that it can be recovered if it fails.
    """
    old = x._cell.value
    target = old.owner
    if type(other) is TensorHandle:
        y, spec = other, (other._view or other._cell.value).spec
    else:
        y = as_number(other, x)
        spec = SCALAR_SPECS.get(type(y), specs.UNKNOWN)
    attrs = _as_update(op, old.spec, spec)
    is_observed = active_tapes.get() or active_trace.get() or active_device.get()
    # NumPy reports the overflow of an integer scalar, and not that of an array.
    if (
        attrs
        and target.takes_windows
        and not is_observed
        and (old.spec.dtype.kind == "f" or not errstate.current())
    ):
        try:
            return TensorHandle(Cell(dispatch.dispatch(target, _UPDATE, attrs, [old, 0, y])[0]))
        except NotAnOperandError:
            pass
    result = apply(op, *(x, other)[: len(op.inputs)])
    new = result._cell.value
    if new.spec != old.spec or not target.has_data or new.owner is not target:
        return result
    update(cell := Cell(old), None, target, [new])
    return TensorHandle(cell)


@functools.lru_cache(maxsize=1024)
def _as_update(op: Op, x: Spec, y: Spec) -> Attrs:
    """The attributes of `x op= y`, if its result is sure to have x's spec."""
    try:
        is_alike = x.is_known and y.is_known and op.infer([x, y][: len(op.inputs)], ()) == [x]
    except Error:
        return ()
    return (("combine", op.name),) if is_alike else ()


def check_output(name: str, result: TensorHandle, out: Any, casting: Any = "same_kind") -> None:
    """That a ufunc's result can go into `out`, which may be a local array."""
    shape, dtype = out._spec[:2] if isinstance(out, TensorHandle) else (out.shape, out.dtype)
    given = result._spec.dtype
    if given is not None and dtype is not None and not np.can_cast(given, dtype, casting):
        raise InvalidTypeError(
            f"{name}: cannot cast the output from {given} to {dtype} with casting rule {casting!r}"
        )
    with translating(name):
        shapes.check_broadcast_to(result._spec.shape, shape)
