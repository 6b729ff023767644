"""Random draws. A generator's state is a tensor, and each op gives the next state and a sample.

The state is that of NumPy's PCG64, so a seed gives the numbers that NumPy gives.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from teletensor_protocol import shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    LinearAlgebraError,
    NumberOverflowError,
    quote,
)
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._guards import check_decomposable
from teletensor_protocol.ops._mirror import identities, mirror, ranked
from teletensor_protocol.ops._traits import Signals, can_raise, has_optional_inputs, is_array
from teletensor_protocol.specs import Spec

_STATE = specs.dense((6,), np.dtype(np.uint64))
_WORD = 2**64
# By name, with the number of parameters. Each draws one number for each element of those.
ELEMENTWISE = {
    **dict.fromkeys(("random", "standard_cauchy", "standard_exponential", "standard_normal"), 0),
    **dict.fromkeys(("chisquare", "exponential", "geometric", "logseries", "pareto"), 1),
    **dict.fromkeys(("poisson", "power", "rayleigh", "standard_gamma", "standard_t"), 1),
    **dict.fromkeys(("weibull", "zipf"), 1),
    **dict.fromkeys(("beta", "binomial", "f", "gamma", "gumbel", "integers", "laplace"), 2),
    **dict.fromkeys(("logistic", "lognormal", "negative_binomial", "noncentral_chisquare"), 2),
    **dict.fromkeys(("normal", "uniform", "vonmises", "wald"), 2),
    **dict.fromkeys(("hypergeometric", "noncentral_f", "triangular"), 3),
}
_VECTORS = {"dirichlet": 1, "multinomial": 2, "multivariate_normal": 2}
_COUNTS = {"binomial", "geometric", "hypergeometric", "integers", "logseries", "multinomial"}
_COUNTS |= {"negative_binomial", "poisson", "zipf"}


def pack_state(state: Mapping[str, Any]) -> Array:
    words = [*divmod(state["state"]["state"], _WORD), *divmod(state["state"]["inc"], _WORD)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64)


def _drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    def reference(state: Array, *inputs: Any, **options: Any) -> tuple[Array, Any]:
        high, low, step_high, step_low, has_spare, spare = state.tolist()
        bits = np.random.PCG64(0)
        bits.state = {
            "bit_generator": "PCG64",
            # With an even step the sequence can be constant, and a rejection loop endless.
            "state": {"state": high * _WORD + low, "inc": step_high * _WORD + step_low | 1},
            "has_uint32": has_spare,
            "uinteger": spare,
        }
        sample = draw(np.random.Generator(bits), *inputs, **options)
        return pack_state(bits.state), sample

    return reference


def _with_state(state: Spec, sample: Spec) -> list[Spec]:
    if state[:2] != _STATE[:2]:
        raise InvalidTypeError(f"a generator's state is {_STATE.describe()}")
    return [_STATE, sample]


def _sample(rng: Any, *parameters: Any, distribution: str, **options: Any) -> Any:
    if distribution == "multivariate_normal":
        check_decomposable(parameters[1])
    return _methods()[distribution](rng, *parameters, **options)


@functools.cache
def _methods() -> dict[str, Callable[..., Any]]:
    """Bound from the tables above, never from a name on the wire. `numpy.random` loads late."""
    return {name: getattr(np.random.Generator, name) for name in (*ELEMENTWISE, *_VECTORS)}


@ranked(
    _drawing(_sample),
    signals=Signals.NEVER,
    raises=can_raise(
        InvalidValueError,
        LinearAlgebraError,
        NumberOverflowError,
        when=lambda inputs, _: any(map(is_array, inputs[1:])),
    ),
)
def random_sample(
    state: Spec,
    *parameters: Spec,
    distribution: str,
    size: Ints | None = None,
    dtype: DType | None = None,
    endpoint: bool | None = None,
    method: str | None = None,
) -> list[Spec]:
    """`distribution` is the name of a method of NumPy's Generator."""
    if {**ELEMENTWISE, **_VECTORS}.get(distribution) != len(parameters):
        raise InvalidValueError(f"no distribution {quote(distribution)} has such parameters")
    batches, vector = [x.shape for x in parameters], ()
    if distribution in _VECTORS:
        if not parameters[-1].shape:
            raise InvalidValueError("the last parameter must not be a single number")
        vector = parameters[-1].shape[-1:]
        batches = [batches[0], batches[1][:-1]] if distribution == "multinomial" else []
    if distribution == "multivariate_normal" and all(x.is_known for x in parameters):
        mirror(np.random.default_rng(0).multivariate_normal, *parameters, fill=identities)
    shape = shapes.broadcast(*batches) or ()
    if size is not None:
        shapes.check_broadcast_to(shape, size)
    shape = (*(shape if size is None else size), *vector)
    natural = np.dtype(np.int64 if distribution in _COUNTS else np.float64)
    make = specs.computed if size is None else specs.dense
    return _with_state(state, make(shape, natural if dtype is None else dtype))


@ranked(
    _drawing(lambda rng, population, **options: rng.choice(population, **options)),
    signals=Signals.NEVER,
    raises=can_raise(InvalidValueError, when=has_optional_inputs),
)
def random_choice(
    state: Spec,
    *,
    population: int,
    size: Ints | None = None,
    replace: bool = True,
    p: Spec | None = None,
    shuffle: bool = True,
) -> list[Spec]:
    """Positions in a population."""
    shapes.check(size or ())
    count = math.prod(size or ())
    if population <= 0 < count:
        raise InvalidValueError("cannot take a sample from an empty population")
    if not replace and count > population:
        raise InvalidValueError("cannot take a sample larger than the population without replacing")
    if p is not None and not shapes.compatible(p.shape, (population,)):
        raise InvalidValueError(f"p has shape {p.shape}, and the population {population} members")
    make = specs.computed if size is None else specs.dense
    return _with_state(state, make(size or (), np.dtype(np.int64)))


@ranked(_drawing(lambda rng, x, axis=None: rng.permuted(x, axis=axis)), signals=Signals.NEVER)
def random_permuted(state: Spec, x: Spec, *, axis: int | None = None) -> list[Spec]:
    """Shuffles each lane along the axis by itself; with no axis, all the elements."""
    if axis is not None:
        shapes.axis_index(axis, len(x.shape))
    return _with_state(state, specs.compacted(x._replace(form=specs.ARRAY)))
