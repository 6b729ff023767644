"""Writing into a handle. Each update is one op, which gives the handle's cell its next value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core import dispatch, sharing
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import (
    Cell,
    DeferredView,
    Operand,
    StateCell,
    Target,
    Value,
    VariableCell,
    View,
)
from teletensor._handles import views
from teletensor._handles.apply import (
    apply,
    apply_on,
    handles_in,
    home_of,
    read,
    to_operands,
    upload,
)
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops, shapes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.ops import Attrs, Op

OF_VARIABLE: Attrs = (("is_variable", True),)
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
    x: TensorHandle,
    target: Target,
    operands: list[Operand],
    combine: str = "",
    index: Sequence[str] = (),
) -> None:
    """Writes the first operand into x, or with the others as indices into `x[index]`.

    Empties `operands`, so that temporaries are freed in the same step as the old value.
    """
    cell = dispatch.cell_in(target, x._cell)
    window = x._view if isinstance(x._view, View) else View(0, x._spec)
    attrs: Attrs = dispatch.window_attrs(cell.value.spec, window) if window.spec.is_known else ()
    if window.part is not None:
        attrs += (("part", window.part.name),)
    attrs += (("combine", combine), ("index", index)) if index else (("combine", combine),)
    op = ops.strided.scatter if index else ops.strided.strided_update

    def compute() -> Value:
        inputs = [cell.value, window.offset, *operands]
        operands.clear()
        return dispatch.dispatch(target, op, attrs, inputs)[0]

    def assign() -> None:
        """A gradient needs the old value, and has to see that a variable was assigned."""
        old = read(TensorHandle(cell), target)
        replace(
            [cell], dispatch.dispatch(target, op, attrs, [old, window.offset, *operands]), target
        )

    if (dispatch.active_tapes.get() or not target.has_data) and sharing.is_contended(cell):
        sharing.atomically([cell], target, assign)
        return
    cell.warn_readers(window)
    target.in_place(lambda: target.rebind(cell, compute()))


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
                if cell.shared_key:
                    [new] = dispatch.dispatch(home, ops.control.replace, (), [new, cell.value])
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
    source: Any, x: TensorHandle, target: Target, *, is_element: bool, by_arrays: bool = False
) -> Operand:
    """What an assignment into x takes `source` for. An index `by_arrays` casts NumPy's scalars."""
    with translating("item assignment"):
        if isinstance(source, TensorHandle):
            if views.is_scalar(source) and not by_arrays:
                source = as_elements(source, x._spec.dtype, target)
            value = read(source, target)
            if is_element and value.spec.shape:
                raise InvalidValueError("setting an array element with a sequence")
            return value
        if handles_in(source):
            if is_element:
                raise InvalidValueError("setting an array element with a sequence")
            dtype = x._spec.dtype
            return upload(as_elements(source, dtype, target), target, dtype)
        if by_arrays and isinstance(source, np.generic):
            source = np.asarray(source)
        if is_element or np.isscalar(source):
            # NumPy's own conversion: 1.5 fits an integer array, and NaN or 1j does not.
            slot = np.empty(1, x.dtype)
            slot[0 if is_element else ...] = source
            return slot.item()  # type: ignore[no-any-return]
        if not isinstance(source, np.ndarray):
            source = np.asarray(source, x.dtype)
        return upload(source, target, x.dtype)


def combine_in_place(op: Op, x: TensorHandle, other: Any = 0) -> TensorHandle:
    """`x += other` and its kin. An op of one input ignores `other`."""
    if views.is_scalar(x):
        return _combine_scalar(op, x, other)
    if isinstance(x._view, DeferredView) and (x._view.key is not None or views.is_unresolved(x)):
        result = apply(op, *(x, other)[: len(op.inputs)])
        check_output(op.name, result, x)
        x[...] = result
        return x
    check_writable(x)
    if op is _MATMUL and _has_own_rows(x, other):
        result = apply(op, x, other)
        check_output(op.name, result, x)
        x[...] = result
        return x
    target = home_of(x)
    update(x, target, to_operands(op, [other], target), op.name)
    return x


def _has_own_rows(x: TensorHandle, other: Any) -> bool:
    """An update would copy such a matrix first, and BLAS rounds `x @ x.T` in a way of its own."""
    return isinstance(other, TensorHandle) and other._cell is x._cell and other.ndim == x.ndim > 1


def _combine_scalar(op: Op, x: TensorHandle, other: Any) -> TensorHandle:
    """NumPy's scalars are immutable: `s += y` binds the name to a result of any dtype or shape."""
    result = apply(op, *(x, other)[: len(op.inputs)])
    owner = result._cell.value.owner
    if result._spec != x._spec or not owner.has_data or owner is not x._cell.value.owner:
        return result
    # Made as an update, so that it can be recovered if it fails.
    updated = TensorHandle(Cell(x._cell.value))
    update(updated, owner, [result._cell.value])
    return updated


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
