"""Picking elements by arrays of indices or by masks.

In an `index` attribute, "@" stands for the next of the index inputs. Other terms are spelt as
in Python: "1::2", "None" or "...".
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, indexing, shapes, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import check_small, mirror, mirrored, ranked
from teletensor_protocol.ops._traits import Signals, can_raise, checks_bounds, may_be
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec

_ALL = slice(None)


def _is_mask(term: Any) -> bool:
    return isinstance(term, Spec) and term.dtype.kind == "b"


def picked(x: Spec, index: Strings, indices: Sequence[Spec]) -> Spec:
    """The spec of `x[index]`."""
    terms = indexing.fill_in(index, indices)
    if not indices or any(type(term) is int for term in terms):
        raise InvalidValueError("integers are index inputs, and there is at least one of those")
    if any(x.dtype.kind not in "biu" for x in indices):
        raise InvalidIndexError("arrays used as indices must be of integer (or boolean) type")
    if any(x.shape is None for x in (x, *indices)):
        return specs.dense(None, x.dtype)
    # First the slices, with the axes that the arrays will index left whole.
    widths = [len(t.shape) if _is_mask(t) else 1 for t in terms]
    basic: list[Any] = []
    for term, width in zip(terms, widths, strict=True):
        basic += [_ALL] * width if isinstance(term, Spec) else [term]
    _, shape, strides = indexing.select(x.shape, x.strides or (0,) * len(x.shape), basic)
    spare = len(shape) - len(basic) + 1  # what an ellipsis covers
    taken: list[int] = []
    arrays: list[Spec] = []
    axis = 0
    for term, width in zip(terms, widths, strict=True):
        width = spare if term is ... else width
        if isinstance(term, Spec):
            arrays.append(_positions(term, shape[axis : axis + width]))
            taken += range(axis, axis + width)
        axis += width
    try:
        common = shapes.broadcast(*(array.shape for array in arrays)) or ()
    except InvalidValueError as error:
        raise InvalidIndexError(f"shape mismatch among the index arrays: {error}") from None

    # The arrays' dimensions take their place if they stand together, and else come first.
    array_terms = [i for i, term in enumerate(terms) if isinstance(term, Spec)]
    together = array_terms[-1] - array_terms[0] == len(array_terms) - 1
    start = sum(spare if t is ... else 1 for t in terms[: array_terms[0]]) if together else 0
    rest = [axis for axis in range(len(shape)) if axis not in taken]
    result = (*(shape[a] for a in rest[:start]), *common, *(shape[a] for a in rest[start:]))
    if not result:
        return specs.dense((), x.dtype) if ... in terms else specs.computed((), x.dtype)
    outer = specs.iteration_order(common, *arrays) or range(len(common))
    inner = sorted(range(len(rest)), key=lambda i: -abs(strides[rest[i]]))
    order = (*(start + i for i in outer), *(i + len(common) * (i >= start) for i in inner))
    return specs.dense(result, x.dtype, order)


def _positions(term: Spec, covered: Dims) -> Spec:
    if not _is_mask(term):
        return term
    if not shapes.compatible(term.shape, covered):
        raise InvalidIndexError(
            f"a boolean index of shape {term.shape} does not match axes of shape {covered}"
        )
    return specs.dense((None,), dtypes.INT64)


def can_miss(indices: Sequence[Spec]) -> bool:
    """Whether a position can be out of range, or a mask pick another number of elements."""
    return any(may_be(x, "iu") or (len(indices) > 1 and may_be(x, "b")) for x in indices)


def _gather(x: Array, *indices: Any, index: Strings) -> Any:
    return np.asarray(x)[indexing.fill_in(index, indices)]


@ranked(
    _gather,
    sizing=_sizing.gather,
    accepts=dtypes.ANY_KIND,
    raises=can_raise(InvalidIndexError, when=lambda inputs, _: can_miss(inputs[1:])),
    signals=Signals.NEVER,
)
def gather(x: Spec, *indices: Spec, index: Strings) -> Spec:
    return picked(x, index, indices)


def _wrapped(indices: Any, length: int, mode: str) -> Any:
    """NumPy wraps an index round by subtracting the length, however many times that takes."""
    is_refused = isinstance(indices, np.ndarray) and indices.dtype.kind not in "biu"
    if mode != "wrap" or not length or is_refused:
        return indices
    wrapped = np.array(indices, np.intp)
    wrapped %= length
    return wrapped


def _take(x: Array, indices: Any, *, axis: int | None = None, mode: str = "raise") -> Any:
    shape = np.shape(x) or (1,)
    length = math.prod(shape) if axis is None else shape[shapes.axis_index(axis, len(shape))]
    return np.take(x, _wrapped(indices, length, mode), axis, mode=mode)  # type: ignore[call-overload]


@ranked(
    _take,
    accepts=dtypes.ANY_KIND,
    raises=can_raise(InvalidIndexError, when=checks_bounds),
    signals=Signals.NEVER,
)
def take(x: Spec, indices: Spec, *, axis: int | None = None, mode: str = "raise") -> list[Spec]:
    """With no axis, the array is flattened first."""
    if None in indices.shape and 0 in x.shape:  # no indices may come, which an empty axis allows
        taken = range(len(x.shape)) if axis is None else [shapes.axis_index(axis, len(x.shape))]
        x = specs.dense(tuple(1 if i in taken else n for i, n in enumerate(x.shape)), x.dtype)
    rank = len(x.shape + indices.shape) - 1
    return mirror(_take, x, indices, fill=np.zeros, rank=max(rank, 0), axis=axis, mode=mode)


@mirrored(
    np.take_along_axis,
    accepts=dtypes.ANY_KIND,
    fill=np.zeros,
    raises=can_raise(InvalidIndexError),
    signals=Signals.NEVER,
)
def take_along_axis(x: Spec, indices: Spec, *, axis: int) -> None:
    """Picks from each lane of x by the matching lane of `indices`."""


def _choose(which: Any, *choices: Any, mode: str = "raise") -> Any:
    return np.choose(_wrapped(which, len(choices), mode), choices, mode=mode)  # type: ignore[call-overload]


@mirrored(
    _choose,
    accepts=dtypes.ANY_KIND,
    fill=np.zeros,
    raises=can_raise(InvalidValueError, when=checks_bounds),
)
def choose(which: Spec, *choices: Spec, mode: str = "raise") -> None:
    """Each element from the choice that `which` names."""


@ranked(np.unravel_index, raises=can_raise(InvalidValueError))
def unravel_index(indices: Spec, *, shape: Ints, order: str = "C") -> list[Spec]:
    def unravel(miniature: Any) -> Any:
        check_small((*np.shape(miniature), len(shape)))
        return np.unravel_index(miniature, shape, order)  # type: ignore[call-overload]

    return mirror(unravel, indices, fill=np.zeros)


@mirrored(
    lambda *indices, **options: np.ravel_multi_index(indices, **options),
    fill=np.zeros,
    raises=can_raise(InvalidValueError, when=checks_bounds),
)
def ravel_multi_index(*indices: Spec, dims: Ints, mode: Strings, order: str = "C") -> None:
    """There is a mode for each dimension."""
