"""NumPy's sorting, searching and set functions."""

from typing import Any

import numpy as np

from teletensor._array import manipulation, sorting
from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import flat
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._numpy.joining import concatenate
from teletensor._numpy.table import forward, implements, register
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import sorting as ops

forward(ops.intersect1d, ops.setdiff1d, ops.setxor1d)
register("unique_all", sorting.unique_all)
register("unique_counts", sorting.unique_counts)
register("unique_inverse", sorting.unique_inverse)
register("unique_values", sorting.unique_values)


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


@implements
def sort(
    a: Input, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TensorHandle:
    return _order(ops.sort, a, axis, order, kind=_kind(kind, stable))


@implements
def argsort(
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
    x = sort(a)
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
    return results[0] if len(results) == 1 else tuple(results)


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
    return unique(concatenate([ar1, ar2], None))
