"""Gradients of `ufunc.reduce` and `ufunc.reduceat`. That of `accumulate` is in `running`."""

import math
from collections.abc import Callable
from typing import Any

from teletensor._array import creation, manipulation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import (
    axes_of,
    cast_like,
    count_of,
    masked,
    nonzero,
    with_axes,
)
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import (
    as_lanes,
    indices_along,
    other_axes,
    picked_slices,
)
from teletensor._gradients.rules.statistical import of_extreme, of_product, of_sum, skipping_nans
from teletensor._gradients.shaping import reshape_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import NoGradientError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import elementwise, strided
from teletensor_protocol.ops import ufunc_methods as ops

_REDUCTIONS = {
    "add": of_sum,
    "multiply": of_product,
    **dict.fromkeys(("maximum", "minimum"), of_extreme),
    **dict.fromkeys(("fmax", "fmin"), skipping_nans(of_extreme)),
}
# The slope of a result y in one of the elements x that it combines.
_SLOPES: dict[str, Callable[[TensorHandle, TensorHandle], TensorHandle]] = {
    "hypot": lambda x, y: x / nonzero(y),
    "logaddexp": lambda x, y: xp.exp(_gap(x, y)),
    "logaddexp2": lambda x, y: apply(elementwise.exp2, _gap(x, y)),
}
_IDENTITIES = {"add": 0, "multiply": 1, "maximum": -math.inf, "minimum": math.inf}
_IDENTITIES |= {"fmax": math.nan, "fmin": math.nan}


def _gap(x: TensorHandle, y: TensorHandle) -> TensorHandle:
    return xp.where((x == y) & xp.isinf(y), 0, x - y)


@gradient(ops.reduce)
def _reduce(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, *, combine: str, **attrs: Any
) -> Any:
    if combine in _REDUCTIONS:
        return _REDUCTIONS[combine](g, y, x, **attrs)
    return (_by_slopes if combine in _SLOPES else _in_order)(g, y, x, combine, **attrs)


def _by_slopes(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    combine: str,
    axis: Ints | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    **_: Any,
) -> Any:
    g, y = with_axes(g, axis, keepdims), with_axes(y, axis, keepdims)
    slopes = masked(_SLOPES[combine](x, y), where)
    initial_slope: Any = 0 if initial is None else _SLOPES[combine](cast_like(initial, y), y)
    if combine != "hypot":  # they add up to 1, unless y is too large to show the smaller terms
        g = g / nonzero(slopes.sum(axis, keepdims=axis is not None) + initial_slope)
    return lambda: masked(g * slopes, where), lambda: g * initial_slope, None


def _in_order(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    combine: str,
    axis: Ints | None = None,
    initial: Any = None,
    where: Any = None,
    **_: Any,
) -> Any:
    if where is not None:
        raise NoGradientError(
            f"{combine}.reduce has no gradient rule with `where`: select the elements first"
        )

    def last_result(x: TensorHandle, initial: Any) -> TensorHandle:
        lanes = cast_like(as_lanes(x, axes_of(x, axis)), y)
        if initial is not None:
            first = creation.full_like(lanes.any(-1, keepdims=True), initial, y.dtype)
            lanes = manipulation.concat([first, lanes], -1)
        results = apply(ops.accumulate, lanes, combine=combine, axis=-1)
        return reshape_like(results.take(-1, -1), y)

    return through(last_result, g, x, initial)


@gradient(ops.reduceat)
def _reduceat(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    starts: TensorHandle,
    *,
    combine: str,
    axis: int = 0,
    **_: Any,
) -> Any:
    if starts._spec.shape == (0,):  # no segments, and nothing to take their members from
        return creation.zeros_like(x)
    axis, starts = axis % x.ndim, starts.astype(int, copy=False)
    end = creation.full_like(starts[:1], count_of(indices_along(x, axis), None))
    lengths = xp.maximum(manipulation.concat([starts[1:], end]) - starts, 1)
    # Segments can overlap, so their members are listed one segment after another.
    owners = indices_along(starts, 0).repeat(lengths)
    turns = indices_along(owners, 0) - (lengths.cumsum() - lengths).take(owners)
    members = starts.take(owners) + turns
    if combine in _SLOPES:
        slopes = _SLOPES[combine](x.take(members, axis), y.take(owners, axis))
        return picked_slices(cast_like(g.take(owners, axis) * slopes, x), members, axis)
    plain = {"subtract": "add", "divide": "multiply"}.get(combine, combine)
    if plain not in _IDENTITIES:
        raise NoGradientError(
            f"{combine}.reduceat has no gradient rule: reduce each segment, or use "
            "tt.custom_gradient"
        )

    def scattered(x: TensorHandle) -> TensorHandle:
        terms = cast_like(x.take(members, axis), y)
        if plain != combine:
            is_first = manipulation.expand_dims(turns == 0, other_axes(x, axis))
            inverses = -terms if plain == "add" else 1 / xp.where(is_first, 1, terms)
            terms = xp.where(is_first, terms, inverses)
        blank = creation.full_like(y, _IDENTITIES[plain])
        index = picked_slices(g, owners, axis).terms
        return apply(strided.scatter, blank, 0, terms, owners, combine=plain, index=index)

    return through(scattered, g, x)
