"""Random draws. NumPy casts the parameters, and checks them with masks."""

import math
from typing import Any

from teletensor_protocol.dtypes import FLOAT64
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.scratch.decompositions import svd_work
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    Operand,
    SizedCall,
    broadcast_size,
    estimates,
)

# Arrays of doubles that the checks make, in the shape of all the parameters together.
_CHECKS = {"integers": 3, "uniform": 1, "negative_binomial": 4, "hypergeometric": 1}


@estimates("random_sample")
def _sample(
    call: SizedCall, state: Operand, *parameters: Operand, distribution: str, **_: Any
) -> float:
    casts = sum(x.packed(FLOAT64) for x in parameters)
    if distribution == "multivariate_normal":
        matrix = parameters[1]
        return 3 * call.out + 4 * matrix.copy_as(FLOAT64) + svd_work(matrix, is_full=True)
    if distribution == "multinomial":
        return call.out + casts + 3 * sum(x.size for x in parameters)
    checks = 3 + 8 * _CHECKS.get(distribution, 0)
    return call.out + casts + checks * broadcast_size(*parameters)


@estimates("random_choice")
def _choice(
    call: SizedCall,
    state: Operand,
    *,
    population: int,
    size: Ints | None = None,
    replace: bool = True,
    p: Operand | None = None,
    shuffle: bool = True,
) -> float:
    if p:
        weights = p.packed(FLOAT64) + p.size * (9 if replace else 25)
        return weights + call.out * (2 if replace else 8)
    if replace:
        return call.out
    # NumPy shuffles the whole population, unless a hash table of the sample is much smaller.
    is_shuffled = math.prod(size or ()) > population // (50 if shuffle else 20)
    return call.out + (population * INDEX if is_shuffled else 2.4 * call.out)


@estimates("random_permuted")
def _permuted(call: SizedCall, state: Operand, x: Operand, *, axis: int | None = None) -> float:
    return call.out + (x.packed() if axis is None else 0)
