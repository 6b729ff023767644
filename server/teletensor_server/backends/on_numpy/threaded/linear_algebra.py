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
from teletensor_server.backends.on_numpy.threaded.table import Call, first_input, kernel, size_of
from teletensor_server.backends.on_numpy.threaded.team import Team, require

_LEAST_RESULT = 512  # for fewer elements of a result, NumPy keeps the GIL
# For each matrix OpenBLAS takes one lock, at which the threads of too many small ones would queue.
_ELEMENTS_PER_THREAD = 64
_MAX_CALLERS = 64  # it has buffers for no more, beside its own threads'
# From these sizes on it has threads of its own.
_THREADED_MATRIX = 100**2
_THREADED_PRODUCT = 64**3 + 1
_TERMS_PER_ELEMENT = 8  # so many terms of a product take as long as other ops' elements


def _share_blas(team: Team, elements: int) -> None:
    team.threads = min(team.threads, elements // _ELEMENTS_PER_THREAD, _MAX_CALLERS)
    require(team.threads > 1)


@kernel("cholesky qr svd eigh eigvalsh det slogdet inv pinv solve matrix_power matrix_rank")
def _of_each_matrix(call: Call, x: Array, *others: Array, **_: Any) -> list[Any]:
    require(x.ndim > 2 and len(call.arrays) == 1 + len(others))
    size = max(math.prod(y.shape[-2:]) for y in call.arrays)
    require(size < _THREADED_MATRIX)
    _share_blas(call.team, size)
    axes = slices.broadcast_axes([y.shape[:-2] for y in call.arrays])
    return slices.run(call, axes, least_size=_LEAST_RESULT)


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
        require(left.dtype == right.dtype and m * k * n < _THREADED_PRODUCT)
        _share_blas(call.team, max(m * k, k * n, m * n))
    elif left.shape[-2] > 1:
        axes.append(Axis([left.ndim - 2 + transpose_a, None], len(spec.shape) - 2))
    return slices.run(call, axes, least_size=_LEAST_RESULT)


@kernel("dot inner_product", _terms)
def _dot(call: Call, x1: Array, x2: Array) -> list[Any]:
    [spec] = call.outputs
    require({np.ndim(x1), np.ndim(x2)} <= {1, 2} and spec.dtype.char not in "fdFD")
    if spec.dtype == np.float16:
        return [halves.product(call.team, x1, x2 if call.op.name == "dot" else x2.T, spec)]
    require(x1.ndim == 2 and x1.dtype == x2.dtype)
    return slices.run(call, [Axis([0, None], 0)], least_size=_LEAST_RESULT)
