"""Issues the ops of the server's sparse packs."""

import functools
import inspect
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from teletensor._array import creation, matrices
from teletensor._handles.apply import handles_in
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor._transport import sites
from teletensor.scipy.sparse import _held
from teletensor.scipy.sparse._held import Held, Length, is_held
from teletensor.scipy.sparse._probing import Outcome, Probe
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import Error, UnsupportedError
from teletensor_protocol.packs import sparse
from teletensor_protocol.shapes import Dims

INDEX = specs.dense((None,), None)  # SciPy chooses its dtype by the values
RULER = specs.dense((None, 0), dtypes.BOOL)


@functools.cache
def method(name: str) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


@functools.cache
def signature(kind: str, name: str) -> inspect.Signature:
    return inspect.signature(getattr(sparse.CLASSES[kind], name))


def operand(x: Any, *beside: Any) -> Any:
    """A sparse array on the server, a handle, an ndarray, or what is no array."""
    if _held.is_local(x):
        return _held.uploaded(x, *beside)
    if is_held(x) or isinstance(x, TensorHandle | np.ndarray | np.generic):
        return x
    if handles_in(x):
        return creation.asarray(x)
    return np.asarray(x) if isinstance(x, list | tuple | range) or hasattr(x, "__array__") else x


def _encoded(x: Any) -> Any:
    if is_held(x):
        return {"kind": x._class, "shape": x._lengths, "parts": x._arrays}
    if type(x) in (list, tuple):
        return type(x)(map(_encoded, x))
    return matrices.plain(x)


def send(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], results: Any, like: Any = None
) -> Any:
    """For results that are described by specs."""
    options = {key: _encoded(x) for key, x in kwargs.items()}
    return calling.call(f"scipy.sparse.{name}", [like, *_encoded(list(args))], options, results)


def issue(name: str, outcome: Outcome, /, *args: Any, **kwargs: Any) -> Any:
    kind, shape, dtype = outcome[:3]
    if kind == "constant":
        return outcome.constant
    like = {"kind": kind if kind in sparse.CLASSES else None, "shape": shape, "dtype": dtype}
    if like["kind"] is None:
        spec = specs.dense(
            shape, dtype, (1, 0) if outcome.is_column_major and len(shape) == 2 else None
        )
        x = send(
            name,
            args,
            kwargs,
            spec._replace(form=specs.NUMPY_SCALAR) if kind == "scalar" else spec,
            like,
        )
        return matrices.wrapped(x) if kind == "matrix" else x
    if len(shape) > 2:
        raise UnsupportedError(f"{name}: a sparse array on the server has one axis or two")
    parts = [specs.dense((None,) * (1 + (kind[:3] == "dia")), dtype)]
    parts += [INDEX] * sparse.index_count(kind, len(shape))
    if kind[:3] in sparse.COMPRESSED and (lines := sparse.extents(kind, shape)[0]) is not None:  # type: ignore[arg-type]
        parts[2] = specs.dense((lines + 1,), None)
    arrays, rulers = send(name, args, kwargs, (parts, [RULER] * shape.count(None)), like)
    return _held.made(kind, measured(shape, rulers), arrays)


def measured(shape: Dims, rulers: list[TensorHandle]) -> list[Length]:
    remaining = iter(rulers)
    return [next(remaining) if n is None else n for n in shape]


def foresee(ask: Callable[[Probe], Outcome], arrays: Sequence[Any]) -> Outcome:
    """It waits only if SciPy refuses the lengths that are known so far."""
    probe = Probe()
    try:
        return ask(probe)
    except Error as error:
        if probe.is_sure:
            raise
        shapes = [x.shape for x in arrays if is_held(x) or isinstance(x, TensorHandle)]
        if not any(None in shape for shape in shapes):
            return ask(Probe())
        refusal = error
    # In a function's definition, where the server will compare them.
    known = {n for shape in shapes for n in shape if n is not None and n > 1}
    for n in sorted(known):
        try:
            outcome = ask(Probe(assumed=n))
        except Error:
            continue
        return outcome._replace(shape=tuple(None if m == n else m for m in outcome.shape))
    raise refusal


def run(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a function whose result's lengths are among those of its arguments."""
    given = [operand(x, *args) for x in args]
    if not all(is_held(x) or np.isscalar(x) or hasattr(x, "ndim") for x in given):
        return NotImplemented
    number = int(function not in (operator.add, operator.sub))

    def ask(probe: Probe) -> Outcome:
        return probe.run(name, function, *[probe.sample(x, number) for x in given], **kwargs)

    outcome = foresee(ask, given)
    if not any(isinstance(x, TensorHandle) and not x.ndim for x in given):
        for text in outcome.warnings:
            warnings.warn(text, scipy.sparse.SparseEfficiencyWarning, stacklevel=sites.level())
    return issue(name, outcome, *given, **kwargs)


def like(x: Held, shape: Dims | None = None) -> Outcome:
    return Outcome(x._class, x._known_shape() if shape is None else shape, x.dtype)
