"""Sampled functions and polynomials."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidValueError, LinearAlgebraError
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked, sized
from teletensor_protocol.ops._op import Op
from teletensor_protocol.ops._traits import can_raise, has_optional_inputs
from teletensor_protocol.shapes import Dims
from teletensor_protocol.specs import Spec


@mirrored(np.gradient, accepts=dtypes.ANY_KIND)
def gradient(x: Spec, *spacing: Spec, axis: int, edge_order: int = 1) -> None:
    """The derivative along one axis. The spacing is a step, or the samples' coordinates."""


@mirrored(np.trapezoid, accepts=dtypes.ANY_KIND)
def trapezoid(y: Spec, *, x: Spec | None = None, dx: Spec | None = None, axis: int = -1) -> None:
    """The integral along an axis."""


@mirrored(np.interp, raises=can_raise(InvalidValueError, when=has_optional_inputs))
def interp(
    x: Spec,
    xp: Spec,
    fp: Spec,
    *,
    left: Spec | None = None,
    right: Spec | None = None,
    period: Spec | None = None,
) -> None:
    """Linear interpolation."""


@mirrored(np.unwrap)
def unwrap(
    x: Spec, *, discont: Spec | None = None, axis: int = -1, period: Spec | None = None
) -> None:
    """Takes jumps of a whole period out of a phase."""


def _sliding(function: Callable[..., Any]) -> Op:
    def rule(x1: Spec, x2: Spec, *, mode: str) -> list[Spec]:
        short, long = sorted((*x.shape, 1)[0] for x in (x1, x2))
        lengths = {"full": long + short - 1, "same": long, "valid": long - short + 1}
        if mode not in lengths:
            raise InvalidValueError("the mode must be 'full', 'same' or 'valid'")
        return mirror(function, x1, x2, mode, shapes=[(lengths[mode],)])

    return sized(function, function.__name__)(rule)


convolve, correlate = map(_sliding, (np.convolve, np.correlate))


@mirrored(np.polyval)
def polyval(coefficients: Spec, x: Spec) -> None:
    """The highest power comes first."""


def _polyfit(x: Any, y: Any, **options: Any) -> Any:
    """NumPy divides the powers of x by their norms, and LAPACK may never return if that fails."""
    try:
        with np.errstate(divide="raise", invalid="raise"):
            return np.polyfit(x, y, **options)
    except FloatingPointError:
        raise LinearAlgebraError(
            "SVD did not converge: the points or weights are out of range"
        ) from None


@ranked(_polyfit, raises=can_raise(LinearAlgebraError))
def polyfit(
    x: Spec,
    y: Spec,
    *,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Spec | None = None,
    cov: str | None = None,
) -> list[Spec]:
    """`cov` is "scaled" or "unscaled"."""
    count, columns = deg + 1, y.shape[1:]
    shapes: list[Dims] = [(count, *columns)]
    points = x.shape[0] if x.shape else 0
    if full:
        shapes += [(None,), (), (points and min(points, count),), ()]
    elif cov:
        shapes += [(count, count, *columns)]
        if cov != "unscaled" and points and points <= count:
            raise InvalidValueError("scaling the covariance takes more points than coefficients")
    return mirror(np.polyfit, x, y, min(deg, 0), rcond, full, w, cov, shapes=shapes)


@ranked(np.roots, raises=can_raise(LinearAlgebraError))
def roots(coefficients: Spec) -> Spec:
    mirror(np.roots, coefficients)
    return Spec((None,), None, None)


@ranked(
    lambda zeros: np.atleast_1d(np.poly(zeros)),
    raises=can_raise(LinearAlgebraError, when=lambda inputs, _: len(inputs[0].shape or ()) != 1),
)
def poly_from_roots(zeros: Spec) -> Spec:
    mirror(np.poly, zeros)
    return Spec((None,), None, None)


@ranked(np.polymul)
def polymul(x1: Spec, x2: Spec) -> list[Spec]:
    """Leading zeros are dropped."""
    return mirror(np.polymul, x1, x2, shapes=[(None,)])


@ranked(np.polydiv)
def polydiv(x1: Spec, x2: Spec) -> list[Spec]:
    if len(x1.shape) > 1 or len(x2.shape) > 1:
        raise InvalidValueError("the coefficients must be 1-D")
    return mirror(np.polydiv, x1, x2, shapes=[(None,), (None,)])


@ranked(np.vander)
def vander(x: Spec, *, N: int | None = None, increasing: bool = False) -> list[Spec]:
    shape = (*x.shape[:1], *(x.shape[:1] if N is None else (N,)))
    return mirror(np.vander, x, N and min(N, 2), increasing, shapes=[shape])
