"""Reductions, running totals and order statistics."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import DivisionByZeroError, InvalidTypeError, InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked
from teletensor_protocol.ops._op import Op, Rule, op
from teletensor_protocol.ops._traits import (
    Needs,
    ReductionTraits,
    Signals,
    can_raise,
    converting,
    has_optional_inputs,
    may_be,
)
from teletensor_protocol.specs import Spec

_Function: TypeAlias = Callable[..., Any]
_IF_ALL_NAN = can_raise(
    InvalidValueError, when=lambda inputs, _: may_be(inputs[0], "fc" + dtypes.TIMES)
)


def _result_dtype(function: _Function, x: Spec, dtype: DType | None) -> DType:
    # By name, since NumPy's float64 equals None.
    return _dtype_of_sample(function, x.dtype, None if dtype is None else dtypes.NAMES[dtype])


@functools.lru_cache(maxsize=4096)
def _dtype_of_sample(function: _Function, given: DType, name: str | None) -> DType:
    # NumPy warns when it discards imaginary parts, and the stand-in has none to discard.
    sample, dtype = np.ones(1, given), None if name is None else dtypes.named(name)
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


def _skips_nans(function: _Function) -> bool:
    return function.__name__.startswith("nan")


def _reducing(function: _Function, rule: Rule, reduction: ReductionTraits, **traits: Any) -> Op:
    return Op(
        function.__name__,
        rule,
        reference=function,
        reduction=reduction._replace(skips_nans=_skips_nans(function)),
        computes_in_out=True,
        **{"sizing": _sizing.reducing, "accepts": dtypes.ANY_KIND, **traits},
    )


def _folding(function: _Function, rule: Rule, combine: np.ufunc, **traits: Any) -> Op:
    """NumPy's function is the ufunc's `reduce`, and takes twice as long on a small array."""
    kernel = functools.partial(combine.reduce, axis=None)
    quick = None if _skips_nans(function) else kernel
    return _reducing(function, rule, ReductionTraits(combine), kernel=quick, **traits)


def _without_nans(x: Spec, function: _Function) -> Spec:
    """The functions that skip NaNs work on a copy, which has a memory order of its own."""
    return specs.compacted(x) if _skips_nans(function) and x.dtype.kind in "fc" else x


def _total(function: _Function, combine: np.ufunc) -> Op:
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

    return _folding(function, rule, combine, takes_any_shape=True, raises=converting("initial"))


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

    return _reducing(function, rule, ReductionTraits(np.add, averages=True), takes_any_shape=True)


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

    return _reducing(
        function, rule, ReductionTraits(), accepts=dtypes.NUMBERS, takes_any_shape=True
    )


def _extreme(function: _Function, combine: np.ufunc) -> Op:
    def rule(
        x: Spec,
        *,
        axis: Ints | None = None,
        keepdims: bool = False,
        initial: Spec | None = None,
        where: Spec | None = None,
    ) -> Spec:
        return reduced(x, x.dtype, axis, keepdims, where=where, initial=initial, has_identity=False)

    return _folding(function, rule, combine, raises=converting("initial"))


def _truth(function: _Function, combine: np.ufunc) -> Op:
    def rule(
        x: Spec, *, axis: Ints | None = None, keepdims: bool = False, where: Spec | None = None
    ) -> Spec:
        return reduced(x, dtypes.BOOL, axis, keepdims, where=where)

    return _folding(function, rule, combine, takes_any_shape=True)


def _position(function: _Function, **traits: Any) -> Op:
    def rule(x: Spec, *, axis: int | None = None, keepdims: bool = False) -> Spec:
        axes = None if axis is None else (axis,)
        row_major = specs.dense(x.shape, x.dtype)
        return reduced(row_major, dtypes.INT64, axes, keepdims, has_identity=False)

    return _reducing(function, rule, ReductionTraits(takes_one_axis=True), **traits)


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

    return Op(
        function.__name__,
        rule,
        reference=function,
        sizing=_sizing.running,
        accepts=dtypes.ANY_KIND,
        computes_in_out=True,
        takes_any_shape=True,
    )


def _median(function: _Function) -> Op:
    def rule(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> list[Spec]:
        return mirror(function, x, axis=axis, keepdims=keepdims)

    return _reducing(
        function, rule, ReductionTraits(), needs=Needs.RANKS, sizing=None, takes_any_shape=True
    )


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

    return ranked(
        function,
        function.__name__,
        accepts=dtypes.ANY_KIND,
        computes_in_out=True,
        raises=can_raise(InvalidValueError),
    )(rule)


sum, prod = _total(np.sum, np.add), _total(np.prod, np.multiply)
nansum, nanprod = _total(np.nansum, np.add), _total(np.nanprod, np.multiply)
mean, nanmean = _mean(np.mean), _mean(np.nanmean)
var, std = _spread(np.var), _spread(np.std)
nanvar, nanstd = _spread(np.nanvar), _spread(np.nanstd)
min, max = _extreme(np.min, np.minimum), _extreme(np.max, np.maximum)
nanmin, nanmax = _extreme(np.nanmin, np.fmin), _extreme(np.nanmax, np.fmax)
all, any = _truth(np.all, np.logical_and), _truth(np.any, np.logical_or)
argmin = _position(np.argmin, signals=Signals.NEVER)
argmax = _position(np.argmax, signals=Signals.NEVER)
nanargmin = _position(np.nanargmin, raises=_IF_ALL_NAN)
nanargmax = _position(np.nanargmax, raises=_IF_ALL_NAN)
cumsum, cumprod = _running(np.cumsum), _running(np.cumprod)
nancumsum, nancumprod = _running(np.nancumsum), _running(np.nancumprod)
median, nanmedian = _median(np.median), _median(np.nanmedian)
quantile, nanquantile = _quantile(np.quantile), _quantile(np.nanquantile)
percentile, nanpercentile = _quantile(np.percentile), _quantile(np.nanpercentile)


@op(
    reference=np.count_nonzero,
    accepts=dtypes.ANY_KIND,
    sizing=_sizing.reducing,
    reduction=ReductionTraits(np.add),
    takes_any_shape=True,
)
def count_nonzero(x: Spec, *, axis: Ints | None = None, keepdims: bool = False) -> Spec:
    x = x if x.dtype == dtypes.BOOL else specs.compacted(x)
    return reduced(x, dtypes.INT64, axis, keepdims)


@mirrored(np.average, raises=can_raise(DivisionByZeroError, when=has_optional_inputs))
def average(
    x: Spec,
    *,
    axis: Ints | None = None,
    weights: Spec | None = None,
    returned: bool = False,
    keepdims: bool = False,
) -> None:
    """The weighted mean and, if `returned`, the sum of the weights."""


@ranked(
    np.cov,
    raises=can_raise(
        InvalidValueError, InvalidTypeError, DivisionByZeroError, when=has_optional_inputs
    ),
)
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
