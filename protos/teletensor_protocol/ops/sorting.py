"""Sorting, searching and sets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked
from teletensor_protocol.ops._op import Op
from teletensor_protocol.ops._traits import Signals, can_raise, has_optional_inputs
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec


@mirrored(np.sort, signals=Signals.NEVER, takes_any_shape=True, accepts=dtypes.ANY_KIND)
def sort(x: Spec, *, axis: int = -1, kind: str | None = None) -> None:
    """NaNs come last."""


@mirrored(np.argsort, signals=Signals.NEVER, takes_any_shape=True, accepts=dtypes.ANY_KIND)
def argsort(x: Spec, *, axis: int = -1, kind: str | None = None) -> None:
    """The indices that would sort x."""


def _partition(function: Callable[..., Any]) -> Op:
    def rule(x: Spec, *, kth: Ints, axis: int = -1) -> list[Spec]:
        n = x.shape[shapes.axis_index(axis, len(x.shape))]
        if n and not all(-n <= k < n for k in kth):
            raise InvalidValueError(f"kth {kth} is out of bounds for an axis of {n}")
        return mirror(function, x, 0, axis=axis)

    return ranked(function, function.__name__, accepts=dtypes.ANY_KIND, signals=Signals.NEVER)(rule)


partition, argpartition = map(_partition, (np.partition, np.argpartition))


@mirrored(
    lambda *keys, axis=-1: np.lexsort(keys, axis), accepts=dtypes.ANY_KIND, signals=Signals.NEVER
)
def lexsort(*keys: Spec, axis: int = -1) -> None:
    """The last key comes first."""


@mirrored(
    np.searchsorted,
    accepts=dtypes.ANY_KIND,
    fill=np.zeros,
    raises=can_raise(InvalidValueError, when=has_optional_inputs),
    signals=Signals.NEVER,
)
def searchsorted(x: Spec, values: Spec, *, side: str = "left", sorter: Spec | None = None) -> None:
    """Where each of the values would go in x."""


@ranked(np.nonzero, accepts=dtypes.ANY_KIND, signals=Signals.NEVER, takes_any_shape=True)
def nonzero(x: Spec) -> list[Spec]:
    if not x.shape:
        raise InvalidValueError("cannot take a 0-d array: use atleast_1d")
    return [specs.dense((None,), dtypes.INT64)] * len(x.shape)


@ranked(np.argwhere, accepts=dtypes.ANY_KIND)
def argwhere(x: Spec) -> Spec:
    return specs.dense((None, len(x.shape)), dtypes.INT64)


_EXTRA_RESULTS = ("return_index", "return_inverse", "return_counts")


def _unique(x: Array, *, axis: int | None = None, **options: Any) -> Any:
    if np.result_type(x).kind in "iuc" and not any(options.get(key) for key in _EXTRA_RESULTS):
        # Without counts NumPy would use a hash table, which is slower, and holds the GIL.
        return np.unique(x, axis=axis, **{**options, "return_counts": True})[0]
    results = np.unique(x, axis=axis, **options)
    if options.get("return_inverse"):  # its shape has changed between versions of NumPy
        results, at = list(results), 1 + options.get("return_index", False)
        results[at] = results[at].reshape(np.shape(x) if axis is None else -1)
    return results


@ranked(_unique, accepts=dtypes.ANY_KIND, signals=Signals.NEVER, takes_any_shape=True)
def unique(
    x: Spec,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
) -> list[Spec]:
    """The values are always sorted."""
    positions = specs.dense((None,), dtypes.INT64)
    shape: Dims
    if axis is None:
        shape, inverse = (None,), x.shape
    else:
        axis = shapes.axis_index(axis, len(x.shape))
        shape, inverse = (*x.shape[:axis], None, *x.shape[axis + 1 :]), (x.shape[axis],)
    return [
        specs.dense(shape, x.dtype),
        *[positions] * return_index,
        *[specs.dense(inverse, dtypes.INT64)] * return_inverse,
        *[positions] * return_counts,
    ]


@mirrored(np.isin, accepts=dtypes.ANY_KIND)
def isin(
    x: Spec,
    members: Spec,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    kind: str | None = None,
) -> None:
    """Whether each element is among the members."""


def _joined(x1: Spec, x2: Spec) -> DType:
    return dtypes.canonical(np.concatenate([np.empty(0, x1.dtype), np.empty(0, x2.dtype)]).dtype)


@ranked(np.intersect1d, accepts=dtypes.ANY_KIND)
def intersect1d(
    x1: Spec, x2: Spec, *, assume_unique: bool = False, return_indices: bool = False
) -> list[Spec]:
    values = specs.dense((None,), _joined(x1, x2))
    return [values, *[specs.dense((None,), dtypes.INT64)] * (2 * return_indices)]


@ranked(np.setdiff1d, accepts=dtypes.ANY_KIND)
def setdiff1d(x1: Spec, x2: Spec, *, assume_unique: bool = False) -> Spec:
    return specs.dense((None,), x1.dtype)


@ranked(np.setxor1d, accepts=dtypes.ANY_KIND)
def setxor1d(x1: Spec, x2: Spec, *, assume_unique: bool = False) -> Spec:
    return specs.dense((None,), _joined(x1, x2))
