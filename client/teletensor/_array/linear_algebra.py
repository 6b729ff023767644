"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.manipulation import flat
from teletensor._array.orders import with_order
from teletensor._array.outputs import apply_into, check_is_array, into
from teletensor._array.table import implements
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_pair
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.attributes import as_int
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops import linear_algebra as ops
from teletensor_protocol.ops.elementwise import multiply


def matmul(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 @ x2`."""
    return apply(ops.matmul, x1, x2)


@implements
def tensordot(a: Input, b: Input, axes: Any = 2) -> TensorHandle:
    """Sums products over a's last `axes` axes and b's first, or over two lists of axes."""
    if not isinstance(axes, tuple | list) and not np.ndim(axes):
        axes = range(-as_int(axes), 0), range(as_int(axes))
    first, second = axes
    return apply(ops.tensordot, a, b, axes1=first, axes2=second)


def vecdot(x1: Input, x2: Input, /, *, axis: int = -1) -> TensorHandle:
    """The dot products of the vectors along an axis. x1 is conjugated."""
    return apply(ops.vecdot, x1, x2, axis=axis)


def into_exactly(out: Any, product: TensorHandle) -> Any:
    """`dot` neither casts into `out`, nor steps through it."""
    if out is not None:
        check_is_array(out)
        if out.dtype != product.dtype or not out.flags.c_contiguous:
            raise InvalidValueError(f"`out` must be a row-major array of {product.dtype}")
    return into(out, product)


@implements
def dot(a: Input, b: Input, out: TensorHandle | None = None) -> Any:
    product = (apply_pair if type(a) is type(b) is TensorHandle else apply)(ops.dot, a, b)
    return product if out is None else into_exactly(out, product)


@implements
def inner(a: Input, b: Input, /) -> TensorHandle:
    return apply(ops.inner_product, a, b)


@implements
def vdot(a: Input, b: Input, /) -> TensorHandle:
    return apply(ops.dot, flat(a, b).conj(), flat(b, a))


@implements
def outer(a: Input, b: Input, out: Any = None) -> Any:
    column, row = flat(a, b)[:, None], flat(b, a)
    return apply(multiply, column, row) if out is None else np.multiply(column, row, out)


@implements
def kron(a: Input, b: Input) -> TensorHandle:
    a, b = as_handles(a, b)
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([m for n in outer for m in (n, 1)])
    b = b.reshape([m for n in inner for m in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(outer, inner, strict=True)])


@implements
def cross(
    a: Input, b: Input, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> TensorHandle:
    if axis is not None:
        axisa = axisb = axisc = axis
    return apply(ops.cross, a, b, axisa=axisa, axisb=axisb, axisc=axisc)


@implements
def trace(
    a: Input, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return as_handle(a).diagonal(offset, axis1, axis2).sum(-1, dtype, out)


def _subscripts(operands: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Also from the form in which each operand is followed by a list of integers."""
    if operands and isinstance(operands[0], str):
        return operands[0], operands[1:]
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spell(labels: Any) -> str:
        if not all(label is ... or 0 <= label < len(letters) for label in labels):
            raise InvalidValueError(f"a subscript is not in the range [0, {len(letters)})")
        return "".join("..." if label is ... else letters[label] for label in labels)

    pairs = len(operands) // 2 * 2
    output = "".join(f"->{spell(labels)}" for labels in operands[pairs:])
    return ",".join(map(spell, operands[1:pairs:2])) + output, operands[:pairs:2]


@implements
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
) -> Any:
    subscripts, arrays = _subscripts(operands)
    handles = as_handles(*arrays)
    strategy = optimize if isinstance(optimize, str) else "greedy" if optimize else None
    attrs = {"subscripts": subscripts, "optimize": strategy, "dtype": dtype, "casting": casting}
    if isinstance(optimize, list | tuple):  # a path, or a strategy with a limit on memory
        steps = einsum_path(subscripts, *handles, optimize=optimize)[0][1:]
        attrs["path"] = [position for step in steps for position in (*step, -1)]
    if len(handles) == 1 and out is None and handles[0]._spec.shape is not None:
        [x] = handles
        bound = ops.einsum.bind({"subscripts": subscripts})
        views.result_of(ops.einsum, x._spec, bound)  # checks the subscripts
        [labels], kept = ops.einsum_labels(subscripts, [x.ndim])
        if kept and set(kept) == set(labels):  # nothing is summed, so NumPy gives a view
            if not views.infer_shape(x):
                return views.read_only(apply(ops.einsum, x, **attrs), views.NEEDS_SHAPES)
            steps = list(zip(labels, x._spec.strides, strict=True))
            strides = tuple(sum(step for label, step in steps if label == axis) for axis in kept)
            return views.view(x, views.result_of(ops.einsum, x._spec, bound).shape, strides)
    if out is not None:
        return apply_into(out, ops.einsum, *handles, **attrs)
    return with_order(apply(ops.einsum, *handles, **attrs), order)


@implements
def einsum_path(*operands: Any, **options: Any) -> Any:
    shapes_only = (
        np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, TensorHandle) else x
        for x in operands
    )
    return np.einsum_path(*shapes_only, **options)
