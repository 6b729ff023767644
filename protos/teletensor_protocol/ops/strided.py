"""Reading and writing through a handle's offset, shape and strides.

These ops see `base` as one run of elements, with its axes taken in `order`. The offset
is an input and not an attribute, so that a loop over `x[i]` is one numbered op. An update
with no `order`, `shape` and `strides` works on all of `base`, whose shape may be unknown.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.errors import (
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
    quote,
)
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing, elementwise, linear_algebra, selection
from teletensor_protocol.ops._op import accept_scalars, op
from teletensor_protocol.ops._traits import Effect, Keywords, any_of, can_raise, may_be
from teletensor_protocol.specs import Spec

# Writing through a window that overlaps itself takes time, but no memory.
_MAX_OVERLAPPING = 1 << 26
# What an update can combine the old and new elements with.
COMBINERS = {
    **{op.name: op for ufunc, op in elementwise.BY_UFUNC.items() if ufunc.nout == 1},
    "matmul": linear_algebra.matmul,
}


def _window(
    base: Spec,
    offset: Spec,
    order: Ints | None,
    shape: Ints | None,
    strides: Ints | None,
    part: str = "",
) -> Spec:
    if base.form == specs.PYTHON_SCALAR:
        raise InvalidTypeError("the base must be a tensor")
    if offset != specs.SCALAR_SPECS[int]:
        raise InvalidTypeError("the offset must be a bare integer")
    if part and (part not in ("real", "imag") or base.dtype.kind != "c"):
        raise InvalidValueError(f"an array of {base.dtype} has no part {quote(part)}")
    dtype = base.stand_in().real.dtype if part else base.dtype
    if order is None and shape is None and strides is None:
        return base._replace(dtype=dtype)
    if order is None or shape is None or strides is None or len(strides) != len(shape):
        raise InvalidValueError(f"strides {quote(strides)} do not match shape {shape}")
    if base.shape is not None:
        shapes.permutation(order, len(base.shape))
    shapes.check(shape, base.dtype.itemsize)
    return Spec(shape, dtype, strides)


def _updated(base: Spec, order: Ints | None, window: Spec) -> Spec:
    whole, part = shapes.known(base.shape), shapes.known(window.shape)
    if part and whole is not None and math.prod(part) > max(math.prod(whole), _MAX_OVERLAPPING):
        raise LimitError(f"a window of shape {part} overlaps itself too often to be written")
    if base.shape is None or order is None:
        return specs.compacted(base)
    updated = specs.dense(base.shape, base.dtype, shapes.permutation(order, len(base.shape)))
    return updated._replace(form=base.form)


def _combined(combine: str, old: Spec, operand: Spec) -> Spec:
    if combine not in COMBINERS:
        raise InvalidValueError(f"cannot combine with {quote(combine)}")
    combiner = COMBINERS[combine]
    return combiner.infer([old, operand][: len(combiner.inputs)], ())[0]


@op(effect=Effect.DENSE_VIEW, probe=accept_scalars)
def strided_view(base: Spec, offset: Spec, *, order: Ints, shape: Ints, strides: Ints) -> Spec:
    return _window(base, offset, order, shape, strides)


def _probe_update(
    base: Any, offset: int, operand: Any, combine: str = "", part: str = "", **_: Any
) -> None:
    base = base.real if part else base
    if not combine:
        base[...] = operand
    elif (combiner := COMBINERS[combine]).probe and len(combiner.inputs) == 2:
        combiner.probe(base, operand)


@op(
    effect=Effect.UPDATE,
    probe=_probe_update,
    sizing=_sizing.update,
    accepts=dtypes.ANY_KIND,
    raises=elementwise.raised_by_combiner,
    label="update in place",
)
def strided_update(
    base: Spec,
    offset: Spec,
    operand: Spec,
    *,
    order: Ints | None = None,
    shape: Ints | None = None,
    strides: Ints | None = None,
    part: str = "",
    combine: str = "",
) -> Spec:
    """`base` after `window[...] = operand`, or `combine(window, operand, out=window)`."""
    window = _window(base, offset, order, shape, strides, part)
    if not combine:
        shapes.check_assignable(operand.shape, window.shape)
        return _updated(base, order, window)
    result = _combined(combine, window, operand)
    if not np.can_cast(result.dtype, window.dtype, "same_kind"):
        raise InvalidTypeError(
            f"cannot cast the output of {combine} from {result.dtype} to {window.dtype} "
            "with casting rule 'same_kind'"
        )
    if not shapes.compatible(result.shape, window.shape):
        raise InvalidValueError(
            f"the output of {combine} has shape {result.shape}, which does not fit {window.shape}"
        )
    return _updated(base, order, window)


def _fills_a_mask(inputs: Sequence[Spec], attrs: Keywords) -> bool:
    """The number of values has to be the number of true elements."""
    is_one_value = inputs[2].shape is not None and set(inputs[2].shape) <= {1}
    return not is_one_value and any(may_be(x, "b") for x in inputs[3:])


@op(
    effect=Effect.UPDATE,
    probe=accept_scalars,
    accepts=dtypes.ANY_KIND,
    raises=any_of(
        can_raise(InvalidIndexError, when=lambda inputs, _: selection.can_miss(inputs[3:])),
        can_raise(InvalidValueError, when=_fills_a_mask),
        elementwise.raised_by_combiner,
    ),
)
def scatter(
    base: Spec,
    offset: Spec,
    operand: Spec,
    *indices: Spec,
    order: Ints | None = None,
    shape: Ints | None = None,
    strides: Ints | None = None,
    part: str = "",
    combine: str = "",
    index: Strings,
) -> Spec:
    """`base` after `window[index] = operand`, or `combine.at(window, index, operand)`."""
    window = _window(base, offset, order, shape, strides, part)
    covered = selection.picked(window, index, indices)
    if combine == "matmul":
        raise InvalidTypeError("matmul has no `at` method")
    if combine:
        shapes.check_broadcast_to(operand.shape, covered.shape)
        _combined(combine, covered, operand)
    else:
        is_whole_mask = (
            index == (ARRAY_TERM,) and indices[0].dtype.kind == "b" and covered.shape == (None,)
        )
        if is_whole_mask and len(operand.shape or ()) > 1:
            raise InvalidTypeError("assignment through a mask takes a 0-d or 1-D value")
        shapes.check_assignable(operand.shape, covered.shape)
    return _updated(base, order, window)
