"""Random draws. A generator's state is a tensor, and each op gives the next state and a sample.

The state is that of a Generator's PCG64 or of a RandomState's MT19937, so a seed gives the numbers
that NumPy gives.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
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
_KEY_LENGTH = 624
_LEGACY_STATE = specs.dense((_KEY_LENGTH + 3,), np.dtype(np.uint64))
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
    inner = state["state"]
    if state["bit_generator"] == "MT19937":
        rest = inner["pos"], state["has_gauss"], np.float64(state["gauss"]).view(np.uint64).item()
        return np.concatenate([inner["key"], np.array(rest, np.uint64)])
    words = [*divmod(inner["state"], _WORD), *divmod(inner["inc"], _WORD)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64)


def unpack_state(packed: Array) -> dict[str, Any]:
    """It rules out the constant sequences, on which a rejection loop would be endless."""
    if packed.shape == _LEGACY_STATE.shape:
        key, (position, has_gauss, _) = packed[:_KEY_LENGTH].astype(np.uint32), packed[-3:].tolist()
        if position > _KEY_LENGTH or not (key[0] >> 31 or key[1:].any()):
            raise InvalidValueError("that is no state of MT19937")
        gauss = {"has_gauss": bool(has_gauss), "gauss": packed[-1].view(np.float64).item()}
        return {"bit_generator": "MT19937", "state": {"key": key, "pos": position}, **gauss}
    high, low, step_high, step_low, has_spare, spare = packed.tolist()
    return {
        "bit_generator": "PCG64",
        "state": {"state": high * _WORD + low, "inc": step_high * _WORD + step_low | 1},
        "has_uint32": has_spare,
        "uinteger": spare,
    }


def _drawing(draw: Callable[..., Any]) -> Callable[..., Any]:
    def reference(state: Array, *inputs: Any, **options: Any) -> tuple[Array, Any]:
        if state.shape == _LEGACY_STATE.shape:
            legacy = np.random.RandomState(0)
            legacy.set_state(unpack_state(state))
            sample = draw(legacy, *inputs, **options)
            return pack_state(legacy.get_state(legacy=False)), sample
        bits = np.random.PCG64(0)
        bits.state = unpack_state(state)  # type: ignore[assignment]
        sample = draw(np.random.Generator(bits), *inputs, **options)
        return pack_state(bits.state), sample

    return reference


def _with_state(state: Spec, sample: Spec, *, may_be_legacy: bool = False) -> list[Spec]:
    if may_be_legacy and state[:2] == _LEGACY_STATE[:2]:
        return [_LEGACY_STATE, sample]
    if state[:2] != _STATE[:2]:
        raise InvalidTypeError(f"a generator's state is {_STATE.describe()}")
    return [_STATE, sample]


def _sample(rng: Any, *parameters: Any, distribution: str, **options: Any) -> Any:
    if isinstance(rng, np.random.RandomState):
        size, dtype = options.get("size"), options.get("dtype", np.int64)
        if distribution == "integers":
            return rng.randint(*parameters, size=size, dtype=dtype)  # type: ignore[call-overload]
        return _legacy_methods()[distribution](rng, *parameters, size=size)
    if distribution == "multivariate_normal":
        check_decomposable(parameters[1])
    return _methods()[distribution](rng, *parameters, **options)


@functools.cache
def _methods() -> dict[str, Callable[..., Any]]:
    """Bound from the tables above, never from a name on the wire. `numpy.random` loads late."""
    return {name: getattr(np.random.Generator, name) for name in (*ELEMENTWISE, *_VECTORS)}


@functools.cache
def _legacy_methods() -> dict[str, Callable[..., Any]]:
    return {
        name: getattr(np.random.RandomState, name) for name in ELEMENTWISE.keys() - {"integers"}
    }


def _permuted(rng: Any, x: Any, axis: int | None = None) -> Any:
    is_legacy = isinstance(rng, np.random.RandomState)
    return rng.permutation(x) if is_legacy else rng.permuted(x, axis=axis)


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
    sample = make(shape, natural if dtype is None else dtype)
    is_plain = distribution == "integers" or sample.dtype == natural
    may_be_legacy = distribution in ELEMENTWISE and is_plain and not endpoint
    return _with_state(state, sample, may_be_legacy=may_be_legacy)


@ranked(
    _drawing(lambda rng, population, **options: rng.choice(population, **options)),
    signals=Signals.NEVER,
    raises=can_raise(InvalidValueError, when=has_optional_inputs),
    accepts=dtypes.ANY_KIND,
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


@ranked(_drawing(_permuted), accepts=dtypes.ANY_KIND, signals=Signals.NEVER)
def random_permuted(state: Spec, x: Spec, *, axis: int | None = None) -> list[Spec]:
    """Shuffles each lane along the axis by itself; with no axis, all the elements."""
    if axis is not None:
        shapes.axis_index(axis, len(x.shape))
    result = specs.compacted(x._replace(form=specs.ARRAY))
    return _with_state(state, result, may_be_legacy=len(x.shape) == 1)
