"""Matches a call's arguments with a model's inputs, and works out what it will give."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from teletensor._array.variable import as_fitting
from teletensor._handles.apply import handles_in
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.packs.models import Port, Signature
from teletensor_protocol.specs import Spec


def bind(ports: Sequence[Port], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Handles and NumPy's arrays by name. The last of `args` may be a dict of inputs."""
    named = list(kwargs.items())
    if args and isinstance(args[-1], Mapping):
        args, named = args[:-1], [*args[-1].items(), *named]
    by_name = {x.name: x for x in ports}
    if len(args) > len(ports):
        raise InvalidTypeError(f"it takes the inputs {quote(list(by_name))}, and got {len(args)}")
    given = dict(zip(by_name, args, strict=False))
    for name, x in named:
        if name not in by_name:
            raise InvalidTypeError(f"it has no input {quote(name)}, only {quote(list(by_name))}")
        if name in given:
            raise InvalidTypeError(f"the input {quote(name)} is given twice")
        given[name] = x
    if missing := [x.name for x in ports if not x.is_optional and given.get(x.name) is None]:
        raise InvalidTypeError(f"it also needs {', '.join(map(quote, missing))}")
    return {x.name: _conforming(x, given[x.name]) for x in ports if given.get(x.name) is not None}


def _conforming(port: Port, x: Any) -> Any:
    wanted = f"the input {quote(port.name)} is {port.describe()}"
    if not port.is_array:
        raise InvalidTypeError(f"{wanted}, which no handle can hold: leave it out")
    dtype = dtypes.named(port.dtype)
    if handles_in(x):
        x = np.stack(x)
    elif not isinstance(x, TensorHandle | np.ndarray):
        x = np.asarray(x) if hasattr(type(x), "__array__") else as_fitting(x, dtype)
    shape, given = _outline(x)
    if given is not None and given.newbyteorder("=") != dtype:
        raise InvalidTypeError(f"{wanted}, not {given}: convert it with .astype({port.dtype!r})")
    if not shapes.compatible(shape, port.shape):
        raise InvalidValueError(f"{wanted}, and cannot have shape {shape}")
    return x


def _outline(x: Any) -> tuple[Any, Any]:
    """The shape and the dtype, as far as they are known without waiting."""
    return x._spec[:2] if isinstance(x, TensorHandle) else (x.shape, x.dtype)


def result_specs(signature: Signature, feeds: Mapping[str, Any]) -> list[Spec]:
    seen = collections.defaultdict(set)
    for port in signature.inputs:
        if port.name in feeds and port.derived:
            shape = _outline(feeds[port.name])[0] or [None] * len(port.derived)
            for name, n in zip(port.derived, shape, strict=True):
                seen[name].add(n)
    # onnxruntime lets axes of one name differ, and to `Reshape` a length of 0 means something else.
    is_usual = not any(0 in x or len(x - {None}) > 1 for x in seen.values())
    lengths = {name: x.pop() for name, x in seen.items() if len(x) == 1}

    def length(n: int | str | None) -> int | None:
        return None if not is_usual else n if isinstance(n, int) else lengths.get(n)

    return [
        specs.dense(
            None if x.derived is None else tuple(map(length, x.derived)), dtypes.named(x.dtype)
        )
        for x in signature.results
    ]
