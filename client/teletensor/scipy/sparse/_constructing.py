"""The constructors of the sparse classes."""

import operator
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._array import creation, matrices
from teletensor._handles.apply import handles_in, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse import _calling, _changing, _held
from teletensor.scipy.sparse._held import is_held
from teletensor.scipy.sparse._probing import Probe
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import InvalidValueError, translating
from teletensor_protocol.packs import sparse


def _is_shape(x: Any) -> bool:
    return all(np.isscalar(n) or getattr(n, "ndim", None) == 0 for n in x)


def construct(kind: str, arg1: Any, shape: Any, dtype: Any, copy: bool) -> Any:
    with translating(kind):
        shape = None if shape is None else tuple(map(operator.index, shape))
        if isinstance(arg1, tuple) and _is_shape(arg1):
            arg1 = tuple(map(operator.index, arg1))
        if not (is_held(arg1) or is_remote(arg1)):
            local = sparse.CLASSES[kind](
                arg1, shape=shape, dtype=dtype, copy=copy and _modes.is_script
            )
            # A script that has made one of local data has not asked to move it.
            return local if _modes.is_script else _held.uploaded(local)
        dtype = None if dtype is None else dtypes.canonical(dtype)
        if is_held(arg1):
            x = _converted(kind, arg1, dtype, copy)
        elif isinstance(arg1, tuple):
            return _from_tuple(kind, arg1, shape, dtype, copy)
        else:
            x = _from_dense(kind, matrices.plain(_calling.operand(arg1)), dtype)
        if shape is not None and shape != x.shape:
            raise InvalidValueError(f"inconsistent shapes: {shape} != {x.shape}")
        return x


def _converted(kind: str, x: Any, dtype: Any, copy: bool) -> Any:
    x = x.asformat(kind[:3], copy=copy)
    sparse.check_shape(kind, (1,) * x.ndim)
    data, *index = x._arrays
    return _held.made(
        kind, x._lengths, [data if dtype is None else data.astype(dtype, copy=False), *index]
    )


def _from_dense(kind: str, x: TensorHandle, dtype: Any) -> Any:
    probe = Probe()
    outcome = probe.run(kind, sparse.CLASSES[kind], probe.sample(x), dtype=dtype)
    return _changing.note_canonical(_calling.issue("from_dense", outcome, kind, x, dtype=dtype))


def _from_tuple(kind: str, given: tuple[Any, ...], shape: Any, dtype: Any, copy: bool) -> Any:
    format = kind[:3]
    if len(given) == 2 and format in sparse.COMPRESSED:
        return _from_tuple(f"coo{kind[3:]}", given, shape, dtype, False).asformat(format)
    if len(given) != (3 if format in sparse.COMPRESSED else 2):
        raise InvalidValueError(f"a tuple of {len(given)} is none of the constructor's inputs")
    listed = [given[0], *(given[1] if format == "coo" else given[1:])]
    near = handles_in(listed)
    data, *index = (creation.as_handle(matrices.plain(x), *near) for x in listed)
    if format == "dia":
        if shape is None:
            raise InvalidValueError("expected a shape argument")
        data = data if data.ndim == 2 else data.reshape(1, -1)
        narrow = np.int32 if max(shape) < 2**31 else np.int64
        index = [(x if x.ndim else x[None]).astype(narrow, copy=False) for x in index]
    if any(x.ndim != 1 for x in index) or data.ndim != 1 + (format == "dia"):
        raise InvalidValueError("data and indices should be 1-D")
    data = data if dtype is None else data.astype(dtype, copy=False)
    data = data.copy() if copy else data
    if shape is None:
        shape = (None,) * len(index)
    else:
        sparse.check_shape(kind, shape)
    # SciPy keeps the very arrays if they have the dtype that it would choose.
    is_small = None in shape or max(shape) < 2**31
    kept = {dtypes.INT64} if kind.endswith("_array") else set()
    kept |= {np.dtype(np.int32)} if is_small else set()
    found = {x._spec.dtype for x in index}
    are_kept = len(found) == 1 and found <= kept and not copy
    checked = [] if are_kept else [specs.dense(x._spec.shape, None) for x in index]
    results = checked, [_calling.RULER] * shape.count(None)
    new, rulers = _calling.send("indices", [kind, shape, [data, *index], not are_kept], {}, results)
    return _held.made(kind, _calling.measured(shape, rulers), [data, *(new or index)])
