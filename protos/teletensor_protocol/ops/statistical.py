"""Reductions, running totals and order statistics."""

import builtins
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked
from teletensor_protocol.ops._op import Op, op
from teletensor_protocol.specs import Spec

_Function: TypeAlias = Callable[..., Any]


def _result_dtype(function: _Function, x: Spec, dtype: DType | None = None) -> DType:
    # NumPy warns when it discards imaginary parts, and the stand-in has none to discard.
    sample = np.ones(1, x.dtype)
    sample = sample if dtype is None or dtype.kind == "c" else sample.real
    return dtypes.canonical(function(sample, dtype=dtype).dtype)


def reduced(
    x: Spec,
    dtype: DType,
    axis: Ints | None,
    keepdims: bool,
    *,
    where: Spec | None = None,
    initial: Spec | None = None,
    has_identity: bool = True,
) -> Spec:
    if where is not None:
        if where.dtype != dtypes.BOOL:
            raise InvalidTypeError(f"`where` must be an array of bools, not of {where.dtype}")
        shapes.check_broadcast_to(where.shape, x.shape)
        if not has_identity and initial is None:
            raise InvalidValueError("this reduction has no identity, so `where` needs `initial`")
    if initial is not None and initial.shape:
        raise InvalidValueError("`initial` must be one number")
    if x.shape is None:
        return specs.computed(() if axis is None and not keepdims else None, dtype)
    rank = len(x.shape)
    gone = range(rank) if axis is None else shapes.axis_indices(axis, rank)
    if not has_identity and initial is None and builtins.any(x.shape[a] == 0 for a in gone):
        raise InvalidValueError("zero-size array to a reduction operation which has no identity")
    kept = [a for a in range(rank) if keepdims or a not in gone]
    order = specs.iteration_order(x.shape, x, *([where] if where else []))
    return specs.computed(
        tuple(1 if a in gone else x.shape[a] for a in kept),
        dtype,
        order and tuple(kept.index(a) for a in order if a in kept),
    )


def _without_nans(x: Spec, function: _Function) -> Spec:
    """The functions that skip NaNs work on a copy, which has a memory order of its own."""
    return specs.compacted(x) if "nan" in function.__name__ and x.dtype.kind in "fc" else x


def _total(function: _Function) -> Op:
    def rule(
        x: Spec,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        initial: Spec | None = None,
        where: Spec | None = None,
    ) -> Spec:
        x, dtype = _without_nans(x, function), _result_dtype(function, x, dtype)
        return reduced(x, dtype, axis, keepdims, where=where, initial=initial)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _mean(function: _Function) -> Op:
    def rule(
        x: Spec,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        keepdims: bool = False,
        where: Spec | None = None,
    ) -> Spec:
        x, dtype = _without_nans(x, function), _result_dtype(function, x, dtype)
        return reduced(x, dtype, axis, keepdims, where=where)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _spread(function: _Function) -> Op:
    def rule(
        x: Spec,
        *,
        axis: Ints | None = None,
        dtype: DType | None = None,
        correction: float = 0.0,
        keepdims: bool = False,
        where: Spec | None = None,
        mean: Spec | None = None,
    ) -> Spec:
        if mean is not None:
            shapes.check_broadcast_to(mean.shape, x.shape)
            if x.shape is not None:
                options: dict[str, Any] = {"axis": axis, "dtype": dtype, "keepdims": keepdims}
                return mirror(function, x, where=where or True, mean=mean, **options)[0]
        if 0 in (x.shape or ()):  # its deviations are an array with no order of its own
            x = specs.dense(x.shape, x.dtype)
        x, dtype = _without_nans(x, function), _result_dtype(function, x, dtype)
        return reduced(x, dtype, axis, keepdims, where=where)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _extreme(function: _Function) -> Op:
    def rule(
        x: Spec,
        *,
        axis: Ints | None = None,
        keepdims: bool = False,
        initial: Spec | None = None,
        where: Spec | None = None,
    ) -> Spec:
        return reduced(x, x.dtype, axis, keepdims, where=where, initial=initial, has_identity=False)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _truth(function: _Function) -> Op:
    def rule(
        x: Spec, *, axis: Ints | None = None, keepdims: bool = False, where: Spec | None = None
    ) -> Spec:
        return reduced(x, dtypes.BOOL, axis, keepdims, where=where)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _position(function: _Function) -> Op:
    def rule(x: Spec, *, axis: int | None = None, keepdims: bool = False) -> Spec:
        axes = None if axis is None else (axis,)
        row_major = specs.dense(x.shape, x.dtype)
        return reduced(row_major, dtypes.INT64, axes, keepdims, has_identity=False)

    return op(function.__name__, reference=function, sizing=_sizing.reducing)(rule)


def _running(function: _Function) -> Op:
    def rule(x: Spec, *, axis: int | None = None, dtype: DType | None = None) -> Spec:
        """With no axis, the array is flattened first."""
        x, dtype = _without_nans(x, function), _result_dtype(function, x, dtype)
        if axis is None or x.shape == ():
            shapes.axis_index(axis or 0, 1)
            whole = shapes.known(x.shape)
            return specs.dense((None if whole is None else math.prod(whole),), dtype)
        if x.shape is not None:
            shapes.axis_index(axis, len(x.shape))
        return specs.dense(x.shape, dtype, specs.iteration_order(x.shape, x))

    return op(function.__name__, reference=function, sizing=_sizing.running)(rule)


def _median(function: _Function) -> Op:
    def rule(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> list[Spec]:
        return mirror(function, x, axis=axis, keepdims=keepdims)

    return ranked(function, function.__name__)(rule)


def _quantile(function: _Function) -> Op:
    def rule(
        x: Spec,
        q: Spec,
        *,
        axis: Ints | None = None,
        method: str = "linear",
        keepdims: bool = False,
        weights: Spec | None = None,
    ) -> list[Spec]:
        options: dict[str, Any] = {"method": method, "keepdims": keepdims, "weights": weights}
        return mirror(function, x, q, axis=axis, rank=len(x.shape + q.shape), **options)

    return ranked(function, function.__name__)(rule)


sum, prod = _total(np.sum), _total(np.prod)
nansum, nanprod = _total(np.nansum), _total(np.nanprod)
mean, nanmean = _mean(np.mean), _mean(np.nanmean)
var, std = _spread(np.var), _spread(np.std)
nanvar, nanstd = _spread(np.nanvar), _spread(np.nanstd)
min, max = _extreme(np.min), _extreme(np.max)
nanmin, nanmax = _extreme(np.nanmin), _extreme(np.nanmax)
all, any = _truth(np.all), _truth(np.any)
argmin, argmax = _position(np.argmin), _position(np.argmax)
nanargmin, nanargmax = _position(np.nanargmin), _position(np.nanargmax)
cumsum, cumprod = _running(np.cumsum), _running(np.cumprod)
nancumsum, nancumprod = _running(np.nancumsum), _running(np.nancumprod)
median, nanmedian = _median(np.median), _median(np.nanmedian)
quantile, nanquantile = _quantile(np.quantile), _quantile(np.nanquantile)
percentile, nanpercentile = _quantile(np.percentile), _quantile(np.nanpercentile)
TAKING_OUT = (
    *(sum, prod, nansum, nanprod, mean, nanmean, var, std, nanvar, nanstd),
    *(min, max, nanmin, nanmax, all, any, argmin, argmax, nanargmin, nanargmax),
    *(cumsum, cumprod, nancumsum, nancumprod, median, nanmedian),
    *(quantile, nanquantile, percentile, nanpercentile),
)


@op(reference=np.count_nonzero, sizing=_sizing.reducing)
def count_nonzero(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    x = x if x.dtype == dtypes.BOOL else specs.compacted(x)
    return reduced(x, dtypes.INT64, axis, keepdims)


@mirrored(np.average)
def average(
    x: Spec,
    *,
    axis: Ints | None = None,
    weights: Spec | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> None:
    """The weighted mean and, if `returned`, the sum of the weights."""


@ranked(np.cov)
def cov(
    variables: Spec,
    *,
    ddof: int = 1,
    fweights: Spec | None = None,
    aweights: Spec | None = None,
    dtype: DType | None = None,
) -> list[Spec]:
    """Each row is a variable."""
    _check_variables(variables)
    return mirror(np.cov, variables, fweights=fweights, aweights=aweights, dtype=dtype)


@mirrored(np.corrcoef)
def corrcoef(variables: Spec, *, dtype: DType | None = None) -> None:
    _check_variables(variables)


def _check_variables(variables: Spec) -> None:
    """NumPy's result for one variable is 0-d, so their number decides the rank."""
    if len(variables.shape) != 2:
        raise InvalidValueError(f"expected a row per variable, not shape {variables.shape}")
