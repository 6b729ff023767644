"""Functions that rearrange, join and split arrays. They give views exactly where NumPy does."""

from collections.abc import Iterable, Sequence
from typing import Any

from teletensor._array.creation import Input, ShapeLike, as_handle, as_handles, asarray
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import layout, shapes, specs
from teletensor_protocol.attributes import as_int, as_ints
from teletensor_protocol.errors import InvalidValueError, quote, translating
from teletensor_protocol.ops import manipulation as ops

AxisLike = int | Sequence[int]
_ALL = slice(None)


def chosen_axes(x: TensorHandle, axis: AxisLike | None) -> Sequence[int]:
    """Those that `axis` names, counted from the first, or with None all of them."""
    return range(x.ndim) if axis is None else shapes.axis_indices(as_ints(axis), x.ndim)


def is_column_major(order: str | None, x: TensorHandle) -> bool:
    if order in ("A", "a"):
        return x.flags.f_contiguous and not x.flags.c_contiguous
    if order not in ("C", "F", "c", "f", None):
        raise InvalidValueError(f"order must be 'C', 'F' or 'A' here, not {quote(order)}")
    return order in ("F", "f")


def in_order(x: TensorHandle, order: str | None) -> TensorHandle:
    """A view whose row-major order is that order of x."""
    if order in ("K", "k"):
        spec = views.window_of(x).spec
        return permute_dims(x, specs.iteration_order(spec.shape, spec))
    return x.T if is_column_major(order, x) else x


def copy(x: TensorHandle, order: str | None) -> TensorHandle:
    if order in ("K", "k") or not x._spec.shape:
        return apply(ops.copy, x)
    return apply(ops.copy, x, order=range(x.ndim)[:: -1 if is_column_major(order, x) else 1])


def with_order(x: TensorHandle, order: str | None) -> TensorHandle:
    """x, or a copy if x is not gapless in that order."""
    if order in (None, "K", "k", "A", "a"):
        return x
    is_dense = x.flags.f_contiguous if is_column_major(order, x) else x.flags.c_contiguous
    return x if is_dense else copy(x, order)


def reshape(x: Input, /, shape: ShapeLike, *, copy: bool | None = None) -> TensorHandle:
    """x with another shape, in which -1 stands for what is left. A view where one is possible."""
    x = as_handle(x)
    if not views.is_placed(x):
        if copy:
            return apply_all(ops.reshape, x, shape=shape)[0]
        if x._view is None and x._spec.shape == (None,):  # such an array has no gaps
            return views.view_by(ops.reshape, x, shape=shape)
        if not views.infer_shape(x):
            return views.snapshot_by(ops.reshape, x, shape=shape)
    spec = x._spec
    result = views.result_of(ops.reshape, spec, ops.reshape.bind({"shape": shape}))
    if views.is_scalar(x) and not result.shape:
        return x
    strides = None if copy else layout.reshaped_strides(spec.shape, spec.strides, result.shape)
    if strides is not None:
        return views.view(x, result.shape, strides)
    if copy is False:
        raise InvalidValueError(f"reshape: cannot give shape {result.shape} without a copy")
    return views.view(x.copy(), result.shape, result.strides)


def ravel(x: TensorHandle) -> TensorHandle:
    """Unlike `reshape`, NumPy's ravel copies anything that has gaps."""
    has_gaps = x._spec.is_known and not x.flags.c_contiguous
    return reshape(x, -1, copy=has_gaps or None)


def flat(x: Input, *beside: Any) -> TensorHandle:
    """x as one dimension, for reading only. It never waits for a shape."""
    x = as_handle(x, *beside)
    if x._spec.shape is not None and x.ndim == 1:
        return x
    return reshape(x, -1, copy=None if views.is_placed(x) else True)


def permute_dims(x: Input, /, axes: Sequence[int] | None = None) -> TensorHandle:
    """A view with the axes in the given order, or reversed."""
    return views.view_by(ops.permute_dims, as_handle(x), axes=axes)


def matrix_transpose(x: Input, /) -> TensorHandle:
    """A view with the last two axes swapped."""
    x = as_handle(x)
    if x.ndim < 2:
        raise InvalidValueError(f"matrix_transpose: needs 2 dimensions or more, not {x.ndim}")
    shape, _, strides, *_ = x._spec
    if not views.is_placed(x):
        return swapaxes(x, -1, -2)
    return views.view(x, (*shape[:-2], shape[-1], shape[-2]), (*strides[:-2], *strides[:-3:-1]))


def swapaxes(x: TensorHandle, axis1: int, axis2: int) -> TensorHandle:
    axes = list(range(x.ndim))
    with translating("swapaxes"):
        first, second = (shapes.axis_index(as_int(axis), x.ndim) for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    return permute_dims(x, axes)


def moveaxis(x: Input, /, source: AxisLike, destination: AxisLike) -> TensorHandle:
    """A view with the `source` axes moved to `destination`, and the rest in their order."""
    x = as_handle(x)
    with translating("moveaxis"):
        moved, places = (shapes.axis_indices(as_ints(a), x.ndim) for a in (source, destination))
        if len(moved) != len(places):
            raise InvalidValueError("source and destination must have the same number of axes")
    rest = (axis for axis in range(x.ndim) if axis not in moved)
    placed = dict(zip(places, moved, strict=True))
    return permute_dims(x, [placed[i] if i in placed else next(rest) for i in range(x.ndim)])


def expand_dims(x: Input, /, axis: AxisLike = 0) -> TensorHandle:
    """A view with new axes of length 1 at the given positions."""
    x = as_handle(x)
    with translating("expand_dims"):
        rank = x.ndim + len(as_ints(axis))
        new = shapes.axis_indices(as_ints(axis), rank)
    return x[(*(None if i in new else _ALL for i in range(rank)), ...)]


def squeeze(x: Input, /, axis: AxisLike | None = None) -> TensorHandle:
    """A view without the given axes of length 1, or without all of them."""
    x = as_handle(x)
    with translating("squeeze"):
        if axis is None and shapes.known(x.shape) is None:
            raise InvalidValueError(f"name the axes, since the shape {x.shape} is not fully known")
        if x.ndim == 0 and axis in (0, -1):
            return x
        ones = [i for i, n in enumerate(x.shape) if n == 1]
        gone = ones if axis is None else shapes.axis_indices(as_ints(axis), x.ndim)
        if not set(gone) <= set(ones):
            raise InvalidValueError(f"axis {axis} of shape {x.shape} does not have length 1")
    return x if views.is_scalar(x) else x[(*(0 if i in gone else _ALL for i in range(x.ndim)), ...)]


def flip(x: Input, /, axis: AxisLike | None = None) -> TensorHandle:
    """A view with the given axes, or all of them, running backwards."""
    x = as_handle(x)
    with translating("flip"):
        flipped = chosen_axes(x, axis)
    return x[tuple(slice(None, None, -1) if i in flipped else _ALL for i in range(x.ndim))]


def broadcast_to(x: Input, /, shape: ShapeLike) -> TensorHandle:
    """A read-only view that repeats x to fill `shape`."""
    result = views.view_by(ops.broadcast_to, asarray(x), shape=shape)
    return views.read_only(result, "it is a broadcast view")


def broadcast_shapes(*shapes_: ShapeLike) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    with translating("broadcast_shapes"):
        for shape in shapes_:
            shapes.check(as_ints(shape))
        return shapes.known(shapes.broadcast(*map(as_ints, shapes_))) or ()


def broadcast_arrays(*arrays: Input, subok: bool = False) -> tuple[TensorHandle, ...]:
    """Views of the arrays, all of one shape."""
    handles = as_handles(*arrays)
    shape = broadcast_shapes(*(x.shape for x in handles))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in handles)


def concat(arrays: Iterable[Input], /, axis: int | None = 0) -> TensorHandle:
    """The arrays joined along an axis that they have. With `axis=None` they are flattened."""
    parts = list(arrays)
    if axis is None:
        parts = [flat(x) for x in as_handles(*parts)]
    return apply(ops.concat, *parts, axis=axis)


def stack(arrays: Iterable[Input], /, axis: int = 0) -> TensorHandle:
    """The arrays joined along a new axis."""
    return apply(ops.stack, *arrays, axis=axis)


def unstack(x: Input, /, *, axis: int = 0) -> tuple[TensorHandle, ...]:
    """The slices of x along an axis."""
    moved = moveaxis(x, axis, 0)
    return tuple(moved[i] for i in range(len(moved)))


def members(arrays: Any) -> Any:
    """A handle that is given for a sequence of arrays stands for its rows."""
    return unstack(arrays) if isinstance(arrays, TensorHandle) else arrays
