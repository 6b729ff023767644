"""Stacks of matrices, and the products that BLAS has no routine for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded import halves, slices
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import (
    Call,
    first_input,
    kernel,
    size_of,
    weighted,
)
from teletensor_server.backends.on_numpy.threaded.team import Team, cut, require

_LEAST_RESULT = 512  # for fewer elements of a result, NumPy keeps the GIL
_MAX_CALLERS = 64  # OpenBLAS has buffers for no more, beside its own threads'
# For an LU or a product it takes one lock, at which the threads of small matrices would queue.
_ELEMENTS_PER_THREAD = 64
# Beyond these sizes it has threads of its own, and callers would wait for those in turn.
_MAX_LU = 99**2
_MAX_FOR_VALUES = 48**2
_MAX_FOR_VECTORS = 25**2
_MAX_PRODUCT = 64**3
_TERMS_PER_ELEMENT = 8  # so many terms of a product take as long as other ops' elements
_DECOMPOSED = weighted(first_input, 8)


def _limit(team: Team, threads: int = _MAX_CALLERS) -> None:
    team.threads = min(team.threads, threads, _MAX_CALLERS)
    require(team.threads > 1)


def _matrix_size(call: Call) -> int:
    require(call.arrays[0].ndim > 2)
    return max(math.prod(np.shape(x)[-2:]) for x in call.arrays)


@kernel("cholesky det slogdet inv solve matrix_power", weighted(first_input, 2))
def _by_elimination(call: Call, *arrays: Array, **_: Any) -> list[Any]:
    require(_matrix_size(call) <= _MAX_LU)
    _limit(call.team, _matrix_size(call) // _ELEMENTS_PER_THREAD)
    axes = slices.broadcast_axes([np.shape(x)[:-2] for x in arrays])
    return slices.run(call, axes, least_size=_LEAST_RESULT)


@kernel("qr svd eigh eigvalsh pinv matrix_rank", _DECOMPOSED)
def _decomposing(call: Call, x: Array, **_: Any) -> list[Any]:
    has_vectors = call.op.name != "qr" and any(len(y.shape) == x.ndim for y in call.outputs)
    require(len(call.arrays) == 1)
    require(_matrix_size(call) <= (_MAX_FOR_VECTORS if has_vectors else _MAX_FOR_VALUES))
    _limit(call.team)
    return slices.run(call, slices.broadcast_axes([x.shape[:-2]]), least_size=_LEAST_RESULT)


@kernel("eig eigvals", _DECOMPOSED)
def _eig(call: Call, x: Array) -> list[Any]:
    """Its results are complex if those of any slice are, as joining them makes them."""
    team, function, has_vectors = call.team, call.op.reference, len(call.outputs) > 1
    require(_matrix_size(call) <= (_MAX_FOR_VECTORS if has_vectors else _MAX_FOR_VALUES))
    require(x.flags.c_contiguous)
    _limit(team)
    assert function
    team.reserve(2 * call.peak_bytes())
    step = -(-team.stretch_size(x.size) * len(x) // x.size)
    parts = team.map(lambda part: function(x[part]), cut(0, len(x), step))
    return list(map(np.concatenate, zip(*parts, strict=True) if has_vectors else [parts]))


def _terms(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    left = inputs[0]
    if outputs[0].dtype.char in "fdFD":
        is_stack = any(len(x.shape) > 2 for x in inputs)
        return is_stack * max(first_input([x], outputs, options) for x in (*inputs, *outputs))
    terms = size_of(outputs[0]) * math.prod(left.shape[-1:])
    if outputs[0].dtype == np.float16 and terms >= options.block_size:  # one thread gains too
        return max(terms // _TERMS_PER_ELEMENT, options.min_threaded_size)
    return terms // _TERMS_PER_ELEMENT * (options.threads > 1)


@kernel("matmul", _terms)
def _matmul(
    call: Call, x1: Array, x2: Array, *, transpose_a: bool = False, transpose_b: bool = False
) -> list[Any]:
    left, right = x1.mT if transpose_a else x1, x2.mT if transpose_b else x2
    [spec] = call.outputs
    if spec.dtype == np.float16:
        return [halves.product(call.team, left, right, spec)]
    require(min(left.ndim, right.ndim) > 1)
    axes = slices.broadcast_axes([left.shape[:-2], right.shape[:-2]])
    if spec.dtype.kind in "fc":
        (m, k), n = left.shape[-2:], right.shape[-1]
        require(left.dtype == right.dtype and m * k * n <= _MAX_PRODUCT)
        _limit(call.team, max(m * k, k * n, m * n) // _ELEMENTS_PER_THREAD)
    elif left.shape[-2] > 1:
        axes.append(Axis([left.ndim - 2 + transpose_a, None], len(spec.shape) - 2))

    def multiply(a: Array, b: Array, out: Array) -> None:
        np.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b, out=out)

    return slices.run(call, axes, least_size=_LEAST_RESULT, into=multiply)


@kernel("dot inner_product", _terms)
def _dot(call: Call, x1: Array, x2: Array) -> list[Any]:
    [spec] = call.outputs
    require({np.ndim(x1), np.ndim(x2)} <= {1, 2} and spec.dtype.char not in "fdFD")
    if spec.dtype == np.float16:
        return [halves.product(call.team, x1, x2 if call.op.name == "dot" else x2.T, spec)]
    require(x1.ndim == 2 and x1.dtype == x2.dtype)
    return slices.run(call, [Axis([0, None], 0)], least_size=_LEAST_RESULT)
