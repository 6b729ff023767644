"""Ops that compute in their `out` array, so that its dtype and memory order change the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import fourier, ufunc_methods
from teletensor_protocol.ops._mirror import mirror, ranked
from teletensor_protocol.ops._op import CATALOGUE, Op
from teletensor_protocol.ops._traits import Errors, Keywords
from teletensor_protocol.specs import Spec


def unwrap(function: str, axes: Ints | None = None, **options: Any) -> tuple[Op, dict[str, Any]]:
    """The op that `with_out` stands for, and its keywords."""
    op = CATALOGUE.get(function)
    if op is None or not op.computes_in_out:
        raise InvalidValueError(f"{quote(function)} is not an op that computes in `out`")
    if axes is not None:
        options["axes" if "axes" in op.keywords else "axis"] = axes
    return op, {key: x for key, x in options.items() if x is not None}


def _with_out(out: Array, *inputs: Any, **options: Any) -> Array:
    op, keywords = unwrap(**options)
    result = np.zeros_like(out)
    returned = (op.reference or np.round)(*inputs, out=result, **keywords)
    if returned is not result:  # `hfft` takes no notice of it
        result[...] = returned
    return result


def _raised_by_function(inputs: Sequence[Spec], attrs: Keywords) -> Errors:
    return unwrap(attrs["function"])[0].raises(inputs[1:], attrs)


@ranked(_with_out, accepts=dtypes.ANY_KIND, raises=_raised_by_function)
def with_out(
    out: Spec,
    *inputs: Spec,
    function: str,
    combine: str | None = None,
    axis: int | None = None,
    axes: Ints | None = None,
    dtype: DType | None = None,
    correction: float | None = None,
    decimals: int | None = None,
    method: str | None = None,
    keepdims: bool | None = None,
    n: int | None = None,
    s: Ints | None = None,
    norm: str | None = None,
    subscripts: str | None = None,
    optimize: str | None = None,
    path: Ints | None = None,
    casting: str | None = None,
    initial: Spec | None = None,
    where: Spec | None = None,
    mean: Spec | None = None,
    weights: Spec | None = None,
) -> Spec:
    """What `function(*inputs, out=...)` leaves in a new array like `out`.

    The other keywords are that op's own. `axes` is its `axis`, where that is a list.
    """
    if out.form == specs.PYTHON_SCALAR:
        raise InvalidTypeError("`out` must be a tensor")
    options: dict[str, Any] = {"combine": combine, "axis": axis, "axes": axes, "dtype": dtype}
    options |= {"correction": correction, "decimals": decimals, "method": method}
    options |= {"keepdims": keepdims, "initial": initial, "where": where}
    options |= {"mean": mean, "weights": weights, "n": n, "s": s, "norm": norm}
    options |= {"subscripts": subscripts, "optimize": optimize, "path": path, "casting": casting}
    op, keywords = unwrap(function, **options)
    [result] = op.infer(op.line_up(inputs, keywords), op.bind(keywords))
    if not shapes.compatible(result.shape, out.shape):
        raise InvalidValueError(f"`out` has shape {out.shape}, and the result {result.shape}")
    if op not in fourier.TRANSFORMS:
        fill = np.zeros if op is ufunc_methods.reduceat else np.ones
        mirror(
            _with_out, out, *inputs, shapes=[()], fill=fill, limit=1, function=function, **options
        )
    elif 0 in inputs[0].shape:  # NumPy can pad it with old bytes
        raise InvalidValueError(f"{function} of an empty array takes only an `out` like its result")
    elif not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise InvalidTypeError(f"cannot cast the output from {result.dtype} to {out.dtype}")
    return specs.dense(out.shape, out.dtype, out.order)
