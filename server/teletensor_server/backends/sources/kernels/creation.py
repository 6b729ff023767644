"""Ops that make arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_server.backends.sources import formulas, tasks, views
from teletensor_server.backends.sources.kernels.table import Call, is_array, kernel, require
from teletensor_server.backends.sources.leaves import Made
from teletensor_server.backends.sources.source import Source

_MAX_DIAGONAL = 2**62


def _made(call: Call, make: Callable[..., Any], *arguments: Any) -> Source:
    return Made(call.shape, call.dtype, functools.partial(make, *arguments))


@kernel("zeros ones")
def _constant(call: Call) -> Source:
    return _made(call, tasks.filled, getattr(np, call.op.name)((), call.dtype))


@kernel("full full_like")
def _full(call: Call, *operands: Any) -> Source:
    if is_array(fill := operands[-1]):
        return views.broadcast(formulas.cast(fill, call.dtype), call.shape)
    one = tasks.OpKernel("full", (("shape", ()), ("dtype", call.dtype)))(fill)
    return _made(call, tasks.filled, one)


@kernel("arange")
def _arange(call: Call) -> Source:
    require(call.shape[0] > 2 and call.dtype.kind in "iufc")
    start, step = call.options.get("start", 0), call.options.get("step", 1)
    return _made(call, tasks.counted, np.array([start, start + step], call.dtype))


@kernel("linspace")
def _linspace(call: Call, *ends: Any) -> Source:
    require(all(type(x) in (int, float) for x in ends) and call.dtype.kind == "f")
    require(call.shape[0] > 2)
    last = call.shape[0] - call.options.get("endpoint", True)
    return _made(call, tasks.spaced, *map(float, ends), last, call.dtype)


@kernel("eye")
def _eye(call: Call) -> Source:
    k = call.options.get("k", 0)
    require(abs(k) < _MAX_DIAGONAL)
    return _made(call, tasks.diagonal, k, call.dtype)
