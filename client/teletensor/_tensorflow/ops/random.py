"""Random numbers. Seeds make them repeatable, but they are NumPy's and not TensorFlow's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise
from teletensor._tensorflow import values
from teletensor._tensorflow.data_types import FLOAT, INTEGER, TypeName
from teletensor._tensorflow.ops._op import op
from teletensor._tensorflow.ops.creation import check_scalars
from teletensor._tensorflow.values import Kept, Value, known_ints
from teletensor.random import Generator
from teletensor_protocol.layout import Ints

# A draw lies beyond two standard deviations with probability 0.046, and this many all do so for
# fewer than one element in 10**10.
_TRUNCATED_DRAWS = 8


def _generator(kept: Kept, seed: int, seed2: int) -> Generator:
    """The node's own, so that each call goes on where the last one stopped."""

    def make() -> Generator:
        seeds = [seed % 2**64, seed2 % 2**64] if seed or seed2 else None
        generator = Generator(np.random.PCG64(seeds), is_seeded=False)  # it outlives any trace
        generator.permuted(creation.zeros(0, device=values.device()))  # ties it to the context
        return generator

    return kept.get(make)


def _floats(name: str, draw: Callable[[Generator, Ints, str], Any]) -> None:
    @op(name, "$shape: T -> output: dtype", is_stateful=True, dtype=FLOAT)
    def kernel(
        shape: Value, *, dtype: TypeName, seed: int = 0, seed2: int = 0, kept: Kept
    ) -> Value:
        return draw(_generator(kept, seed, seed2), known_ints(shape), dtype)


def _uniform(generator: Generator, shape: Ints, dtype: str) -> Value:
    if dtype == "float16":  # rounding a wider float could give 1
        return generator.integers(1024, size=shape, dtype=np.int16) / 1024
    return generator.random(shape, dtype)


def _normal(generator: Generator, shape: Ints, dtype: str) -> Value:
    return generator.standard_normal(shape, np.promote_types(dtype, np.float32))


def _truncated_normal(generator: Generator, shape: Ints, dtype: str) -> Value:
    sample: Value = 0
    for _ in range(_TRUNCATED_DRAWS):
        draw = _normal(generator, shape, dtype)
        sample = elementwise.where(abs(draw) < 2, draw, sample)
    return sample


_floats("RandomUniform", _uniform)
_floats("RandomStandardNormal", _normal)
_floats("TruncatedNormal", _truncated_normal)


@op(
    "RandomUniformInt",
    "$shape: T, minval: Tout, maxval: Tout -> output: Tout",
    is_stateful=True,
    Tout=INTEGER,
)
def _uniform_int(
    shape: Value, low: Value, high: Value, *, seed: int = 0, seed2: int = 0, kept: Kept
) -> Value:
    check_scalars(low, high)
    return _generator(kept, seed, seed2).integers(low, high, known_ints(shape), low.dtype)
