"""Gradients of reductions. Running totals are in `running`, and quantiles in `quantiles`."""

from typing import Any

from teletensor._array import creation, manipulation, statistical
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import Rule, gradient, no_gradient
from teletensor._gradients.rules._arithmetic import (
    along,
    at_least,
    axes_of,
    cast_like,
    count_of,
    divided,
    masked,
    nonzero,
    with_axes,
)
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import other_axes
from teletensor._gradients.shaping import broadcast_like, conj, reshape_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import layout, shapes
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import statistical as ops

no_gradient(ops.all, ops.any, ops.count_nonzero)
no_gradient(ops.argmax, ops.argmin, ops.nanargmax, ops.nanargmin)


@gradient(ops.sum)
def of_sum(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    where: Any = None,
    **_: Any,
) -> Any:
    return lambda: masked(with_axes(g, axis, keepdims), where), g, None


@gradient(ops.mean)
def _mean(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    where: Any = None,
    **_: Any,
) -> Any:
    count = at_least(count_of(x, axis, where), 1)
    if isinstance(count, int):  # dividing first saves reading a view
        return with_axes(divided(g, count), axis, keepdims), None
    return masked(divided(with_axes(g, axis, keepdims), count), where), None


def _product_before(x: TensorHandle, axis: int) -> TensorHandle:
    running = statistical.cumulative_prod(x, axis=axis, include_initial=True)
    return along(running, axis, slice(-1))


@gradient(ops.prod)
def of_product(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    **_: Any,
) -> Any:
    """Each factor's is the product of the others, which `y / x` would not give at a zero."""
    g, factors = with_axes(g, axis, keepdims), cast_like(x, y)
    factors = factors if where is None else xp.where(where, factors, 1)
    of_x = g if initial is None else g * conj(cast_like(initial, y))
    for a in axes_of(x, axis):
        after = manipulation.flip(_product_before(manipulation.flip(factors, a), a), a)
        of_x = of_x * conj(_product_before(factors, a) * after)
        factors = factors.prod(a, keepdims=True)
    return masked(of_x, where), lambda: g * conj(factors), None


@gradient(ops.max, ops.min)
def of_extreme(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    **_: Any,
) -> Any:
    """The elements that tie share the gradient."""
    y = with_axes(y, axis, keepdims)
    wins = (cast_like(x, y) == y) | xp.isnan(x)
    wins = wins if where is None else wins & where
    ties = wins.sum(axis, keepdims=axis is not None)
    initial_wins = None if initial is None else y == cast_like(initial, y)
    ties = ties if initial is None else ties + initial_wins
    ties = ties if where is None else at_least(ties, 1)
    share = divided(with_axes(g, axis, keepdims), ties)
    return lambda: masked(share, wins), lambda: masked(share, initial_wins), None


@gradient(ops.var)
def _var(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    correction: float = 0,
    keepdims: bool = False,
    where: Any = None,
    mean: Any = None,
    **_: Any,
) -> Any:
    if mean is None:
        mean = apply(ops.mean, x, axis=axis, keepdims=True, where=where)
    g = xp.real(with_axes(g + g, axis, keepdims))
    scale = divided(g, at_least(count_of(x, axis, where), 1), correction)
    of_x = masked(scale * masked(x - mean, where), where)
    return of_x, None, lambda: -of_x


@gradient(ops.std)
def _std(g: TensorHandle, y: TensorHandle, x: TensorHandle, **attrs: Any) -> Any:
    return _var(g / nonzero(y + y), y, x, **attrs)


def skipping_nans(rule: Rule) -> Rule:
    def skipping(g: Any, y: Any, x: TensorHandle, *, where: Any = None, **attrs: Any) -> Any:
        is_number = x == x
        return rule(g, y, x, where=is_number if where is None else is_number & where, **attrs)

    return skipping


gradient(ops.nansum, skipping_nans(of_sum))
gradient(ops.nanmean, skipping_nans(_mean))
gradient(ops.nanprod, skipping_nans(of_product))
gradient(ops.nanmax, ops.nanmin, skipping_nans(of_extreme))
gradient(ops.nanvar, skipping_nans(_var))
gradient(ops.nanstd, skipping_nans(_std))


@gradient(ops.average)
def _average(
    g: Any,
    y: Any,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    weights: Any = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    gs, result = (g, y[0]) if returned else ([g, None], y)
    if weights is None:
        return None if gs[0] is None else _mean(gs[0], result, x, axis=axis, keepdims=keepdims)

    def average(x: TensorHandle, weights: Any) -> list[TensorHandle]:
        weights = cast_like(weights, result)
        if not shapes.compatible(weights._spec.shape, x._spec.shape):  # they are in `axis` order
            axes = axes_of(x, axis)
            weights = weights.transpose(layout.inverse([sorted(axes).index(a) for a in axes]))
            weights = manipulation.expand_dims(weights, other_axes(x, *axes))
        total = broadcast_like(weights, x).sum(axis, keepdims=keepdims)
        return [(x * weights).sum(axis, keepdims=keepdims) / total, total]

    return through(average, gs, x, weights)


@gradient(ops.cov)
def _cov(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    ddof: int = 1,
    fweights: Any = None,
    aweights: Any = None,
    **_: Any,
) -> Any:
    def cov(x: TensorHandle, *given: Any) -> TensorHandle:
        ones = creation.ones_like(x.any(0), y.dtype)
        counts, trust = (ones if w is None else cast_like(w, y) for w in given)
        x, weights = cast_like(x, y), counts * trust
        total = weights.sum()
        deviations = x - (x * weights).sum(1, keepdims=True) / total
        freedom = total - ddof * (weights * trust).sum() / total
        return reshape_like(deviations @ conj(deviations * weights).T / freedom, y)

    return through(cov, g, x, fweights, aweights)


@gradient(ops.corrcoef)
def _corrcoef(g: TensorHandle, y: TensorHandle, x: TensorHandle, **_: Any) -> Any:
    def corrcoef(x: TensorHandle) -> TensorHandle:
        deviations = x - x.mean(1, keepdims=True)
        directions = deviations / xp.sqrt((deviations * conj(deviations)).sum(1, keepdims=True))
        return reshape_like(directions @ conj(directions).T, y)

    return through(corrcoef, g, cast_like(x, y))
