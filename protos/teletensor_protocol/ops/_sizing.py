"""Quick size rules, for a loop whose lengths change on every turn.

An op's full rule settles a signature: dtypes, forms, ranks and attributes. Each function here
takes one example of such a signature, as `(result, *inputs, **attrs)`, and makes a sizer, which
finds the result's spec for any other lengths and strides. A sizer gives None when it is unsure
or the op would fail, and the caller then asks the full rule.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from teletensor_protocol import layout
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import DType
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import ARRAY, Spec

Sizer: TypeAlias = Callable[..., Spec | None]
Sizing: TypeAlias = Callable[..., Sizer | None]

# Up to here no result is too big, even an empty one. Beyond it, the full rule's time is nothing.
_MAX_SIZE = 2**32
# Spec's own constructor is written in Python, and would take longer than the rest of a sizer.
_new: Callable[[type[Spec], tuple[Any, ...]], Spec] = tuple.__new__


def _row_major(shape: Ints, dtype: DType) -> Spec | None:
    strides: Ints = ()
    size = 1
    for n in shape[::-1]:
        strides = (size, *strides)
        size *= n or 1
    return _new(Spec, (shape, dtype, strides, ARRAY, None)) if size <= _MAX_SIZE else None


def _descends(strides: Ints) -> bool:
    last = abs(strides[0])
    for stride in strides:
        if abs(stride) > last:
            return False
        last = abs(stride)
    return True


def _copies_by_rows(shape: Ints, strides: Ints) -> bool:
    """Whether `layout.copy_order` is row-major."""
    return _descends(strides) or layout.is_row_major(shape, strides)


def _iterates_by_rows(shape: Ints, strides: Ints) -> bool:
    """Whether an operand has no vote against row-major in `layout.iteration_order`."""
    last = 0
    for axis, stride in enumerate(strides):
        if stride and shape[axis] != 1:
            if 0 < last < abs(stride):
                return False
            last = abs(stride)
    return True


def _broadcast(first: Ints, second: Ints) -> Ints | None:
    if len(first) < len(second):
        first, second = second, first
    extra = len(first) - len(second)
    if first[extra:] == second:
        return first
    shape = first[:extra]
    for axis, m in enumerate(second, extra):
        n = first[axis]
        if n != m and n != 1 and m != 1:
            return None
        shape += (m if n == 1 else n,)
    return shape


def _constant(result: Spec) -> Sizer:
    return lambda *inputs: result


def like_copy(result: Spec, x: Spec, /, *others: Spec, **attrs: Any) -> Sizer:
    """For a result with the shape of input 0, laid out as its copy would be."""
    dtype = result.dtype

    def vector(x: Spec, *others: Spec) -> Spec | None:
        shape = x[0]
        return _new(Spec, (shape, dtype, (1,), ARRAY, None)) if shape[0] <= _MAX_SIZE else None

    def array(x: Spec, *others: Spec) -> Spec | None:
        return _row_major(x[0], dtype) if _copies_by_rows(x[0], x[2]) else None

    return array if len(x.shape) > 1 else vector if x.shape else _constant(result)


def broadcasting(result: Spec, /, *inputs: Spec, **attrs: Any) -> Sizer:
    """For a result that is laid out as a ufunc's."""
    if not result.shape:
        return _constant(result)
    dtype = result.dtype
    arrays = [position for position, x in enumerate(inputs) if x.shape]
    first, last = arrays[0], arrays[-1]

    def vectors(*inputs: Spec) -> Spec | None:
        shape, other = inputs[first][0], inputs[last][0]
        if shape != other and other != (1,):
            if shape != (1,):
                return None
            shape = other
        return _new(Spec, (shape, dtype, (1,), ARRAY, None)) if shape[0] <= _MAX_SIZE else None

    def any_rank(*inputs: Spec) -> Spec | None:
        whole: Any = inputs[first][0]
        for position in arrays:
            shape, _, strides, _, _ = inputs[position]
            if len(shape) > 1 and not _iterates_by_rows(shape, strides):
                return None
            if shape != whole and (whole := _broadcast(whole, shape)) is None:
                return None
        return _row_major(whole, dtype)

    return vectors if len(result.shape) == 1 and len(arrays) <= 2 else any_rank


def below_rank_two(result: Spec, /, *inputs: Spec, **attrs: Any) -> Sizer | None:
    """For an elementwise op with a layout of its own, which a vector does not show."""
    return broadcasting(result, *inputs) if len(result.shape) < 2 else None


def reducing(
    result: Spec, x: Spec, /, *, axis: Ints | int | None = None, keepdims: bool = False, **_: Any
) -> Sizer:
    """It leaves empty inputs, which some reductions refuse, to the full rule."""
    rank, dtype = len(x.shape), result.dtype
    if not rank or not result.shape:
        return lambda x: None if 0 in x[0] else result
    axes = range(rank) if axis is None else (axis,) if isinstance(axis, int) else axis
    gone = {a % rank for a in axes}
    # Where each of the result's lengths is found, in the input's shape with a 1 added.
    sources = [rank if a in gone else a for a in range(rank) if keepdims or a not in gone]
    kept = sources[0]

    def vector(x: Spec) -> Spec | None:
        n = x[0][kept]
        if 0 in x[0] or n > _MAX_SIZE:
            return None
        return _new(Spec, ((n,), dtype, (1,), ARRAY, None))

    def array(x: Spec) -> Spec | None:
        if 0 in x[0] or not _copies_by_rows(x[0], x[2]):
            return None
        return _row_major(tuple(map((*x[0], 1).__getitem__, sources)), dtype)

    return vector if len(sources) == 1 and not keepdims else array


def running(result: Spec, x: Spec, /, **attrs: Any) -> Sizer:
    """For running totals, which flatten their input if they have no axis."""
    if len(result.shape) > 1:
        return lambda x: _row_major(x[0], result.dtype) if _descends(x[2]) else None
    if len(x.shape) == 1:
        return like_copy(result, x)

    def flattened(x: Spec) -> Spec | None:
        size = 1
        for n in x[0]:
            size *= n
        return _row_major((size,), result.dtype)

    return flattened


def _contracting(result: Spec, ranks: Sequence[int], axis1: int, axis2: int) -> Sizer | None:
    """For vectors and matrices, summed over an axis of each, which is counted from the end."""
    if not set(ranks) <= {1, 2}:
        return None
    dtype = result.dtype
    free1, free2 = -3 - axis1, -3 - axis2

    def vectors(x1: Spec, x2: Spec) -> Spec | None:
        return result if x1[0] == x2[0] else None

    def matrix_vector(x1: Spec, x2: Spec) -> Spec | None:
        n = x1[0][free1]
        if x1[0][axis1] != x2[0][0] or n > _MAX_SIZE:
            return None
        return _new(Spec, ((n,), dtype, (1,), ARRAY, None))

    def vector_matrix(x1: Spec, x2: Spec) -> Spec | None:
        n = x2[0][free2]
        if x1[0][0] != x2[0][axis2] or n > _MAX_SIZE:
            return None
        return _new(Spec, ((n,), dtype, (1,), ARRAY, None))

    def matrices(x1: Spec, x2: Spec) -> Spec | None:
        if x1[0][axis1] != x2[0][axis2]:
            return None
        return _row_major((x1[0][free1], x2[0][free2]), dtype)

    return (vectors, vector_matrix, matrix_vector, matrices)[2 * ranks[0] + ranks[1] - 3]


def dot(result: Spec, x1: Spec, x2: Spec, /) -> Sizer | None:
    return _contracting(result, (len(x1.shape), len(x2.shape)), -1, -2)


def inner(result: Spec, x1: Spec, x2: Spec, /) -> Sizer | None:
    return _contracting(result, (len(x1.shape), len(x2.shape)), -1, -1)


def vecdot(result: Spec, x1: Spec, x2: Spec, /, *, axis: int = -1) -> Sizer | None:
    if not result.shape or (axis == -1 and len(x1.shape) + len(x2.shape) == 3):
        return inner(result, x1, x2)
    if len(x1.shape) != 2 or len(x2.shape) != 2:
        return None
    kept = 1 - axis % 2
    return lambda x1, x2: _row_major((x1[0][kept],), result.dtype) if x1[0] == x2[0] else None


def matmul(
    result: Spec, x1: Spec, x2: Spec, /, *, transpose_a: bool = False, transpose_b: bool = False
) -> Sizer | None:
    ranks = len(x1.shape), len(x2.shape)
    axis1, axis2 = -1 - transpose_a, -2 + transpose_b
    if max(ranks) < 3 or min(ranks) < 2:
        return _contracting(result, ranks, axis1, axis2)

    def stacks(x1: Spec, x2: Spec) -> Spec | None:
        left, right = x1[0], x2[0]
        batch = _broadcast(left[:-2], right[:-2])
        if batch is None or left[axis1] != right[axis2]:
            return None
        if len(batch) > 1 and not all(_iterates_by_rows(x[0], x[2][:-2]) for x in (x1, x2)):
            return None
        return _row_major((*batch, left[-3 - axis1], right[-3 - axis2]), result.dtype)

    return stacks


def gather(result: Spec, x: Spec, /, *indices: Spec, index: Strings) -> Sizer | None:
    """For integers, or vectors of them, that index the leading axes."""
    if set(index) != {ARRAY_TERM} or any(i.dtype.kind == "b" or i.shape[1:] for i in indices):
        return None
    if not result.shape:
        return _constant(result)
    dtype, count = result.dtype, len(indices)

    def leading(x: Spec, *indices: Spec) -> Spec | None:
        common: Any = indices[0][0]
        for other in indices[1:]:
            if (common := _broadcast(common, other[0])) is None:
                return None
        rest = x[0][count:]
        if len(rest) > 1 and (0 in rest or not _descends(x[2][count:])):
            return None
        return _row_major(common + rest, dtype)

    return leading


def update(
    result: Spec, window: Spec, offset: Spec, operand: Spec, /, *, combine: str = "", **attrs: Any
) -> Sizer | None:
    """For an update of all of input 0: checks that the operand fits."""
    if "shape" in attrs or combine == "matmul" or len(operand.shape) > len(window.shape):
        return None
    if not operand.shape:
        return like_copy(result, window)
    dtype = result.dtype

    def vector(window: Spec, offset: Spec, operand: Spec) -> Spec | None:
        shape = window[0]
        if (operand[0] != shape and operand[0] != (1,)) or shape[0] > _MAX_SIZE:
            return None
        return _new(Spec, (shape, dtype, (1,), ARRAY, None))

    def array(window: Spec, offset: Spec, operand: Spec) -> Spec | None:
        shape = window[0]
        if operand[0] != shape and _broadcast(shape, operand[0]) != shape:
            return None
        return _row_major(shape, dtype) if _copies_by_rows(shape, window[2]) else None

    return vector if len(window.shape) == 1 else array
