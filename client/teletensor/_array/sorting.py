"""Sorting, searching and set functions. The Array API's sorts are stable, and its sets sorted."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from teletensor._array import manipulation
from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import flat
from teletensor._array.outputs import one_or_tuple
from teletensor._array.table import implements
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops import Op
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


def _order(op: Op, a: Input, axis: Any, fields: Any, **attrs: Any) -> TensorHandle:
    if fields is not None:
        raise InvalidValueError("cannot specify an order when the array has no fields")
    x = as_handle(a)
    if axis is None or (op in (ops.argsort, ops.argpartition) and x._spec.shape == ()):
        x, axis = flat(x), axis or 0
    return apply(op, x, axis=axis, **attrs)


def _kind(kind: str | None, stable: bool | None) -> str | None:
    if kind is not None and stable is not None:
        raise InvalidValueError("`kind` and `stable` cannot both be given")
    return "stable" if stable else kind


def sort(
    x: Input, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> TensorHandle:
    """A copy that is sorted along an axis. With `axis=None` it is flattened."""
    if not descending:
        return numpy_sort(x, axis, stable=stable)
    x, axis = (flat(x), 0) if axis is None else (x, axis)
    return manipulation.flip(numpy_sort(manipulation.flip(x, axis), axis, stable=stable), axis)


def argsort(
    x: Input, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> TensorHandle:
    """The indices that sort x along an axis or, with `axis=None`, flattened."""
    if not descending:
        return numpy_argsort(x, axis, stable=stable)
    x, axis = (flat(x), 0) if axis is None else (as_handle(x), axis)
    # Sorting the reversed array, and reversing again, keeps equal elements in their order.
    backwards = numpy_argsort(manipulation.flip(x, axis), axis, stable=stable)
    return x.shape[axis] - 1 - manipulation.flip(backwards, axis)


@implements
def numpy_sort(
    a: Input, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TensorHandle:
    return _order(ops.sort, a, axis, order, kind=_kind(kind, stable))


@implements
def numpy_argsort(
    a: Input, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TensorHandle:
    return _order(ops.argsort, a, axis, order, kind=_kind(kind, stable))


@implements
def partition(
    a: Input, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> TensorHandle:
    return _order(ops.partition, a, axis, order, kth=kth)


@implements
def argpartition(
    a: Input, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> TensorHandle:
    return _order(ops.argpartition, a, axis, order, kth=kth)


@implements
def sort_complex(a: Input) -> TensorHandle:
    x = numpy_sort(a)
    return x.astype(np.sort_complex(np.empty(0, x.dtype)).dtype, copy=False)


@implements
def lexsort(keys: Any, axis: int = -1) -> TensorHandle:
    return apply(ops.lexsort, *manipulation.members(keys), axis=axis)


@implements
def searchsorted(a: Input, v: Any, side: str = "left", sorter: Any = None) -> TensorHandle:
    """Where each value would go in the sorted array."""
    return apply(ops.searchsorted, a, v, side=side, sorter=sorter)


@implements
def unique(
    ar: Input,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    results = apply_all(
        ops.unique,
        ar,
        return_index=return_index,
        return_inverse=return_inverse,
        return_counts=return_counts,
        axis=axis,
        equal_nan=bool(equal_nan),
    )
    return one_or_tuple(results)


def _unique(x: Input, **outputs: bool) -> list[TensorHandle]:
    return apply_all(ops.unique, x, equal_nan=False, **outputs)


@implements
def unique_values(x: Input) -> TensorHandle:
    """The distinct elements, in order. Each NaN is distinct."""
    return _unique(x)[0]


@implements
def unique_counts(x: Input) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs."""
    return UniqueCountsResult(*_unique(x, return_counts=True))


@implements
def unique_inverse(x: Input) -> UniqueInverseResult:
    """The distinct elements, and the indices into them that give x back."""
    return UniqueInverseResult(*_unique(x, return_inverse=True))


@implements
def unique_all(x: Input) -> UniqueAllResult:
    """The distinct elements, where each first occurs, the inverse indices and the counts."""
    return UniqueAllResult(*_unique(x, return_index=True, return_inverse=True, return_counts=True))


@implements
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> TensorHandle:
    """Whether each element is among the test elements."""
    options = {"assume_unique": assume_unique, "invert": invert, "kind": kind}
    return apply(ops.isin, element, test_elements, **options)


@implements
def in1d(ar1: Input, ar2: Input, *args: Any, **kwargs: Any) -> TensorHandle:
    return isin(flat(ar1, ar2), ar2, *args, **kwargs)


@implements
def union1d(ar1: Input, ar2: Input) -> Any:
    return unique(manipulation.concat([ar1, ar2], None))


@implements
def intersect1d(
    ar1: Input, ar2: Input, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    options = {"assume_unique": assume_unique or None, "return_indices": return_indices or None}
    return one_or_tuple(apply_all(ops.intersect1d, ar1, ar2, **options))


@implements
def setdiff1d(ar1: Input, ar2: Input, assume_unique: bool = False) -> TensorHandle:
    return apply(ops.setdiff1d, ar1, ar2, assume_unique=assume_unique or None)


@implements
def setxor1d(ar1: Input, ar2: Input, assume_unique: bool = False) -> TensorHandle:
    return apply(ops.setxor1d, ar1, ar2, assume_unique=assume_unique or None)
