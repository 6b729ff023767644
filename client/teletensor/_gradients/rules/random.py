"""Gradients of random draws: a sample is a function of its parameters and of fixed noise."""

import functools
from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import nonzero
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import moved_back
from teletensor._gradients.transforms import stop_gradient
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import NoGradientError

no_gradient(ops.random.random_choice)


@gradient(ops.random.random_permuted)
def _permuted(
    g: list[Any], y: Any, state: TensorHandle, x: TensorHandle, *, axis: int | None = None
) -> Any:
    def shuffled(numbers: TensorHandle) -> TensorHandle:
        # The draw depends on the memory order, which only this op copies on the server.
        numbers = apply(ops.creation.full_like, x, numbers, dtype=np.int64)
        return apply_all(ops.random.random_permuted, state, numbers, axis=axis)[1]

    return None, moved_back(g[1], x, shuffled)


@gradient(ops.random.random_sample)
def _sample(
    g: list[Any],
    y: list[TensorHandle],
    state: TensorHandle,
    *parameters: Any,
    distribution: str,
    method: str | None = None,
    **_: Any,
) -> Any:
    return None, *_of_parameters(distribution, g[1], y[1], state, parameters, method)


def _of_parameters(
    name: str,
    g: TensorHandle,
    y: TensorHandle,
    state: TensorHandle,
    parameters: tuple[Any, ...],
    method: str | None,
) -> Any:
    def noise(name: str, first: Any, *rest: Any) -> TensorHandle:
        """The same draw with other parameters. Working it out from y fails at a scale of 0."""
        standard = creation.full_like(y, first), *rest
        return apply_all(ops.random.random_sample, state, *standard, distribution=name)[1]

    def refuse(parameter: str, advice: str = "pass it through tt.stop_gradient") -> None:
        raise NoGradientError(f"a draw from {name} has no gradient for {parameter}: {advice}")

    match name:
        case "normal" | "gumbel" | "laplace" | "logistic":
            return g, lambda: g * noise(name, 0, 1)
        case "lognormal":
            return lambda: g * y, lambda: g * y * noise("normal", 0, 1)
        case "uniform":
            of_high = g * noise(name, 0, 1)
            return lambda: g - of_high, of_high
        case "exponential" | "rayleigh":
            return [g * noise(name, 1)]
        case "weibull" | "power":  # each is `noise ** (1 / a)`
            return [-g * y * xp.log(nonzero(y)) / parameters[0]]
        case "pareto":
            return [-g * (1 + y) * xp.log1p(y) / parameters[0]]
        case "triangular":
            return through(functools.partial(_triangular, noise("uniform", 0, 1)), g, *parameters)
        case "gamma":
            return (
                lambda: refuse("its shape"),
                lambda: g * noise(name, stop_gradient(parameters[0]), 1),
            )
        case "vonmises":
            return g, lambda: refuse("kappa")
        case "multivariate_normal" if method == "cholesky":

            def spread(cov: TensorHandle) -> Any:
                factor = apply(ops.decompositions.cholesky, cov)
                return noise("normal", 0, 1) @ factor.T

            return g, *through(spread, g, parameters[1])
        case "multivariate_normal":  # singular vectors jump where singular values meet
            return g, lambda: refuse(f"cov with method {method!r}", "use method='cholesky'")
    return [functools.partial(refuse, f"its parameter {i}") for i in range(len(parameters))]


def _triangular(u: TensorHandle, left: Any, mode: Any, right: Any) -> TensorHandle:
    """The inverse of the distribution function."""
    width = right - left
    is_low = u * width <= mode - left
    reach = xp.sqrt(width * xp.where(is_low, u * (mode - left), (1 - u) * (right - mode)))
    return xp.where(is_low, left + reach, right - reach)
