"""The Array API's sorting and set functions. Its sorts are stable, and its sets sorted."""

from typing import NamedTuple

from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import flat, flip
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import sorting as ops


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: TensorHandle
    indices: TensorHandle
    inverse_indices: TensorHandle
    counts: TensorHandle


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: TensorHandle
    counts: TensorHandle


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: TensorHandle
    inverse_indices: TensorHandle


def sort(
    x: Input, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> TensorHandle:
    """A copy that is sorted along an axis. With `axis=None` it is flattened."""
    x, axis = (flat(x), 0) if axis is None else (x, axis)
    kind = "stable" if stable else None
    if not descending:
        return apply(ops.sort, x, axis=axis, kind=kind)
    return flip(apply(ops.sort, flip(x, axis), axis=axis, kind=kind), axis)


def argsort(
    x: Input, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> TensorHandle:
    """The indices that sort x along an axis or, with `axis=None`, flattened."""
    x, axis = (flat(x), 0) if axis is None else (as_handle(x), axis)
    kind = "stable" if stable else None
    if not descending:
        return apply(ops.argsort, x, axis=axis, kind=kind)
    # Sorting the reversed array, and reversing again, keeps equal elements in their order.
    backwards = apply(ops.argsort, flip(x, axis), axis=axis, kind=kind)
    return x.shape[axis] - 1 - flip(backwards, axis)


def _unique(x: Input, **outputs: bool) -> list[TensorHandle]:
    return apply_all(ops.unique, x, equal_nan=False, **outputs)


def unique_values(x: Input, /) -> TensorHandle:
    """The distinct elements, in order. Each NaN is distinct."""
    return _unique(x)[0]


def unique_counts(x: Input, /) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    return UniqueCountsResult(*_unique(x, return_counts=True))


def unique_inverse(x: Input, /) -> UniqueInverseResult:
    """The distinct elements, and the indices into them that give x back."""
    return UniqueInverseResult(*_unique(x, return_inverse=True))


def unique_all(x: Input, /) -> UniqueAllResult:
    """The distinct elements, where each first occurs, the inverse indices and the counts."""
    return UniqueAllResult(*_unique(x, return_index=True, return_inverse=True, return_counts=True))
