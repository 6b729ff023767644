"""Views. Making one sends nothing: it is arithmetic on strides."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._core import attributes
from teletensor._core.values import DeferredView, View
from teletensor._handles.apply import apply, apply_all, check_view, has_data
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import inspectors
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import Error, InvalidValueError, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec

NEEDS_SHAPES = "its shape, or that of the array it was taken from, is not fully known"
_NO_BYTES = np.dtype([])


def is_scalar(x: TensorHandle) -> bool:
    """Whether NumPy would have an immutable scalar here."""
    return x._spec.form == specs.NUMPY_SCALAR


def is_placed(x: TensorHandle) -> bool:
    """Whether x's offset, shape, strides and dtype are known."""
    view = x._view
    return x._cell.value.spec.strides is not None if view is None else type(view) is View


@method("_infer_shape")
def infer_shape(x: TensorHandle) -> bool:
    """Waits for whatever it takes to place x. In a function's definition that may be impossible."""
    if is_placed(x):
        return True
    if inspectors.is_asking():
        return False
    value = x._cell.value
    value.owner.infer_shape(value)
    if isinstance(x._view, DeferredView) and x._view.locate and value.owner.has_data:
        reads_indices = x._view.key is not None
        if not reads_indices or has_data(x):
            x._rebind(x._view.locate())
    return is_placed(x)


def window_of(x: TensorHandle) -> View:
    if not infer_shape(x):
        raise InvalidValueError(f"cannot take this view of {x._spec.describe()}: {NEEDS_SHAPES}")
    return x._view if isinstance(x._view, View) else View(0, x._spec)


@method("_known_spec")
def known_spec(x: TensorHandle) -> Spec:
    return x._spec if x._spec.is_known else window_of(x).spec


def view(x: TensorHandle, shape: Ints, strides: Ints, offset: int = 0) -> TensorHandle:
    """Another window on x's data, starting `offset` elements after x's."""
    old = x._view if type(x._view) is View else window_of(x)
    cell = x._viewed_cell()
    value = cell.value
    value.owner.check_usable(value)
    window = View(old.offset + offset, Spec(shape, old.spec.dtype, strides), old.part)
    is_whole = window.offset == 0 and window.spec == value.spec
    return TensorHandle(cell, None if is_whole else window, x._read_only)


def deferred(x: TensorHandle, how: DeferredView) -> TensorHandle:
    """A view that follows updates of x, though where it lies in x is not known yet."""
    x._cell.value.owner.check_usable(x._cell.value)
    return check_view(TensorHandle(x._viewed_cell(), how, x._read_only))


def lay_out(fresh: TensorHandle, order: Ints | None) -> TensorHandle:
    """Gives a new result the memory order of NumPy's, where composed ops arrive at another."""
    spec = fresh._spec
    fresh._cell.value.spec = specs.dense(spec.shape, spec.dtype, order)._replace(form=spec.form)
    return fresh


def read_only(x: TensorHandle, reason: str) -> TensorHandle:
    return TensorHandle(x._cell, x._view, reason)


def part_of(op: Op, x: TensorHandle) -> TensorHandle:
    """The real or imaginary parts of complex numbers."""
    if is_scalar(x):
        return apply(op, x)
    if not is_placed(x):

        def locate() -> TensorHandle:
            infer_shape(x)
            return x.real if op is ops.elementwise.real else part_of(op, x)

        if x._spec.dtype is None and op is ops.elementwise.imag:  # x may turn out to be real
            return read_only(apply(op, x), NEEDS_SHAPES)
        how = DeferredView(
            result_of(op, x._spec, ()), op, (), (x,), locate if can_infer_shape(x) else None
        )
        return deferred(x, how)
    whole = window_of(x)
    halved = whole.spec._replace(dtype=whole.spec.stand_in().real.dtype)
    return TensorHandle(x._viewed_cell(), View(whole.offset, halved, op), x._read_only)


def can_infer_shape(x: TensorHandle) -> bool:
    """False for a view that is no window at all, such as the same bytes as another dtype."""
    return not isinstance(x._view, DeferredView) or x._view.locate is not None


def is_unresolved(x: TensorHandle) -> bool:
    """Whether x is a writable view whose place is unknown until its function is called."""
    if not isinstance(x._view, DeferredView) or x._read_only or not can_infer_shape(x):
        return False
    moves = ops.manipulation
    can_be_undone = x._view.op in (moves.getitem, moves.permute_dims, moves.reshape)
    return (can_be_undone or x._view.key is not None) and not infer_shape(x)


def view_by(op: Op, x: TensorHandle, **attrs: Any) -> TensorHandle:
    """The view that a view op's rule describes."""
    bound = attributes.bind(op, attrs)
    spec = result_of(op, x._spec, bound)
    if is_scalar(x) and not spec.shape:
        return x
    if is_placed(x):
        return view(x, spec.shape, spec.strides)

    def locate() -> TensorHandle:
        infer_shape(x)
        return view_by(op, x, **attrs)

    return deferred(x, DeferredView(spec, op, bound, (x,), locate if can_infer_shape(x) else None))


@functools.lru_cache(maxsize=1024)
def result_of(op: Op, x: Spec, attrs: Attrs) -> Spec:
    try:
        return op.infer([x], attrs)[0]
    except Error as error:
        hide_own_frames(error)
        raise


def snapshot_by(op: Op, x: TensorHandle, **attrs: Any) -> TensorHandle:
    """For when it cannot be told whether NumPy would give a view."""
    return read_only(apply_all(op, x, **attrs)[0], NEEDS_SHAPES)


def views_like_numpy(
    function: Callable[..., Any], x: TensorHandle, *args: Any, **kwargs: Any
) -> Any:
    """For a NumPy function that only makes views: asks it about elements of no size."""
    if not can_infer_shape(x):
        x = snapshot_by(ops.manipulation.copy, x)
    spec = window_of(x).spec
    empty = np.lib.stride_tricks.as_strided(np.empty(1, _NO_BYTES), spec.shape, spec.strides)
    with translating(function.__name__):
        results = function(empty, *args, **kwargs)

    def follow(result: Any) -> TensorHandle:
        start, end = (array.__array_interface__["data"][0] for array in (empty, result))
        same = view(x, result.shape, result.strides, end - start if result.size else 0)
        return (
            same if result.flags.writeable else read_only(same, f"{function.__name__} made it so")
        )

    return list(map(follow, results)) if isinstance(results, list) else follow(results)
