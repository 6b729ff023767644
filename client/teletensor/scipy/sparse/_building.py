"""The functions of `scipy.sparse` that make a sparse array of numbers, or of other arrays."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from teletensor import _modes
from teletensor._array import matrices
from teletensor._handles.apply import is_remote
from teletensor._handles.handle import TensorHandle
from teletensor._transport.tracebacks import hide_own_frames
from teletensor.scipy.sparse import _calling
from teletensor.scipy.sparse._held import is_held
from teletensor.scipy.sparse._probing import Outcome, Probe, Sample, known_shape
from teletensor_protocol import dtypes
from teletensor_protocol.errors import Error, InvalidValueError, translating
from teletensor_protocol.packs import sparse

Function = Callable[..., Any]
FUNCTIONS: dict[str, Function] = {}


def holds_remote(x: Any) -> bool:
    if isinstance(x, list | tuple) or (type(x) is np.ndarray and x.dtype == object and x.ndim):
        return any(map(holds_remote, x))
    return is_held(x) or is_remote(x)


def _serves(names: str, *, creates: bool = False) -> Callable[[Function], Function]:
    """One that `creates` needs no handle to run on the server, except in a script."""

    def add(server: Function) -> Function:
        for name in names.split():
            FUNCTIONS[name] = _served(name, vars(scipy.sparse)[name], server, creates)
        return server

    return add


def _served(name: str, original: Function, server: Function, creates: bool) -> Function:
    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def function(*args: Any, **kwargs: Any) -> Any:
        if not (holds_remote([*args, *kwargs.values()]) or (creates and not _modes.is_script)):
            return original(*args, **kwargs)
        try:
            with translating(name):
                given = inspect.signature(original).bind(*args, **kwargs).arguments
                format, dtype = given.pop("format", None), given.pop("dtype", ...)
                options = (
                    {}
                    if format is None
                    else {"format": format if format in sparse.FORMATS else "csr"}
                )
                if dtype is not ...:
                    options["dtype"] = None if dtype is None else dtypes.canonical(dtype)
            x = server(name, options, **given)
        except Error as error:
            hide_own_frames(error)
            raise
        return x if format is None else x.asformat(format)

    function.__module__ = "teletensor.scipy.sparse"
    return function


def _foreseen(name: str, *args: Any, **kwargs: Any) -> Outcome:
    """All but its shape."""
    return Probe().run(name, vars(scipy.sparse)[name], *args, **kwargs)


def _small(x: Any) -> Any:
    if isinstance(x, list):
        return list(map(_small, x))
    sample = Probe().sample(x)
    return sample._replace(shape=(2,) * x.ndim) if isinstance(sample, Sample) else sample


@_serves("eye eye_array identity", creates=True)
def _eye(name: str, options: dict[str, Any], m: Any = None, n: Any = None, k: Any = 0) -> Any:
    m, n, k = map(operator.index, (n if m is None else m, m if n is None else n, k))
    if min(m, n) < 0:
        raise InvalidValueError(f"{name}: negative dimensions are not allowed")
    outcome = _foreseen(name, 2, **options)._replace(shape=(m, n))
    return _calling.issue("eye_array", outcome, m, n=n, k=k, **options)


@_serves("diags diags_array", creates=True)
def _diags(
    name: str, options: dict[str, Any], diagonals: Any, offsets: Any = 0, shape: Any = None
) -> Any:
    offsets = np.asarray(offsets)
    if offsets.ndim:
        given = [matrices.plain(_calling.operand(x)) for x in diagonals]
        given = [x if isinstance(x, TensorHandle) else np.asarray(x) for x in given]
    else:
        given = [matrices.plain(_calling.operand(diagonals))]
        if not np.ndim(given[0]) and not isinstance(given[0], TensorHandle):
            given = [np.asarray(given[0])]
    if len(given) != offsets.size or any(x.ndim > 1 for x in given):
        raise InvalidValueError(f"{name}: different number of diagonals and offsets")
    samples = [Sample("ndarray", (1,), dtype) for dtype in dict.fromkeys(x.dtype for x in given)]
    count = len(samples)
    outcome = _foreseen(
        name, samples, offsets=list(range(count)), shape=(count + 1,) * 2, **options
    )
    if shape is None:
        length = (known_shape(given[0]) or (1,))[0]
        lengths = (None if length is None else length + abs(int(offsets.flat[0])),) * 2
    else:
        lengths = shape = tuple(map(operator.index, shape))
    options |= {"offsets": offsets.ravel(), "shape": shape, "dtype": outcome.dtype}
    return _calling.issue("diags_array", outcome._replace(shape=lengths), given, **options)


def _blocks(blocks: Any, depth: int, near: list[Any]) -> Any:
    if depth:
        return [_blocks(x, depth - 1, near) for x in blocks]
    return matrices.plain(_calling.operand(blocks, *near))


def _remote_in(x: Any) -> list[Any]:
    if is_held(x) or isinstance(x, TensorHandle):
        return [x]
    return [z for y in x for z in _remote_in(y)] if holds_remote(x) else []


@_serves("hstack vstack")
def _stack(name: str, options: dict[str, Any], blocks: Any) -> Any:
    given = _blocks(blocks, 1, _remote_in(blocks))
    samples = list(dict.fromkeys(_small(given)))
    outcome = _foreseen(name, samples * min(len(given), 2), **options)
    shapes, axis = [known_shape(x) for x in given], int(name == "hstack")
    lengths: list[Any] = [None] * len(outcome.shape)
    if all(len(x) == 2 for x in shapes):
        if len(across := {x[1 - axis] for x in shapes} - {None}) > 1:
            raise InvalidValueError(f"{name}: the blocks have incompatible shapes {shapes}")
        along: list[Any] = [x[axis] for x in shapes]
        lengths[axis], lengths[1 - axis] = (
            None if None in along else sum(along),
            next(iter(across), None),
        )
    return _calling.issue(name, outcome._replace(shape=tuple(lengths)), given, **options)


@_serves("bmat block_array block_diag")
def _arrange(name: str, options: dict[str, Any], blocks: Any = None, mats: Any = None) -> Any:
    listed = mats if blocks is None else blocks
    given = _blocks(listed, 1 + (name != "block_diag"), _remote_in(listed))
    outcome = _foreseen(name, _small(given), **options)
    return _calling.issue(name, outcome._replace(shape=(None, None)), given, **options)


@_serves("kron kronsum")
def _kron(name: str, options: dict[str, Any], A: Any, B: Any) -> Any:
    given = _blocks([A, B], 1, _remote_in([A, B]))
    outcome = _foreseen(name, *_small(given), **options)
    pairs = zip(*[(1, 1, *known_shape(x))[-2:] for x in given], strict=True)
    shape = tuple(None if m is None or n is None else m * n for m, n in pairs)
    outcome = outcome._replace(shape=shape[-len(outcome.shape) :])
    if name == "kron" and "format" not in options:  # SciPy's is BSR or COO, by B's density
        outcome, options["format"] = outcome._replace(kind=f"coo{outcome.kind[3:]}"), "coo"
    return _calling.issue(name, outcome, *given, **options)


@_serves("tril triu")
def _triangle(name: str, options: dict[str, Any], A: Any, k: Any = 0) -> Any:
    return _calling.run(name, vars(scipy.sparse)[name], A, k=operator.index(k), **options)


@_serves("find")
def _find(name: str, options: dict[str, Any], A: Any) -> Any:
    x = _calling.operand(A)
    values = _calling.INDEX._replace(dtype=x.dtype)
    return _calling.send(name, [x], {}, (_calling.INDEX, _calling.INDEX, values))
