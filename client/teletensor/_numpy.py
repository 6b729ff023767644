"""Routes `np.f(handle)` to the server, so that nothing large moves unasked."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from teletensor import _dispatch, _reading
from teletensor._array import creation, elementwise, linear_algebra, manipulation
from teletensor._attachment import Attachment
from teletensor._handle import TensorHandle
from teletensor._values import View
from teletensor_protocol import ops, shapes
from teletensor_protocol.errors import InvalidTypeError, UnsupportedError, translating

_MAX_LOCAL_BYTES = 1 << 20
_UFUNCS = {**ops.elementwise.BY_UFUNC, np.matmul: ops.linear_algebra.matmul}


def _reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> TensorHandle:
    return creation.asarray(a).reshape(shape, order=order, copy=copy)


def _concatenate(arrays: Any, axis: int | None = 0) -> TensorHandle:
    return manipulation.concat(arrays, axis=axis)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return elementwise.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _overlap(test: Callable[..., bool], a: Any, b: Any, max_work: int | None = None) -> bool:
    """Asks NumPy about the same two windows on local memory, which it never reads."""
    if not (isinstance(a, TensorHandle) and isinstance(b, TensorHandle) and a._cell is b._cell):
        return False
    memory = np.empty(math.prod(a._cell.value.spec.shape), np.uint8)
    windows = (x._view or View(0, x._spec) for x in (a, b))
    return test(
        *(np.ndarray(w.spec.shape, "u1", memory, w.offset, w.spec.strides) for w in windows)
    )


def _result_type(*operands: Any) -> Any:
    return np.result_type(*(x.dtype if isinstance(x, TensorHandle) else x for x in operands))


# Each takes a part of the arguments that NumPy's function takes, with the same meaning.
_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.shares_memory: functools.partial(_overlap, np.shares_memory),
    np.may_share_memory: functools.partial(_overlap, np.may_share_memory),
    np.result_type: _result_type,
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.zeros_like: creation.zeros_like,
    np.ones_like: creation.ones_like,
    np.empty_like: creation.empty_like,
    np.full_like: creation.full_like,
    np.copy: lambda a, order="K": a.copy(order),
    np.astype: elementwise.astype,
    np.where: elementwise.where,
    np.clip: _clip,
    np.round: elementwise.round,
    np.around: elementwise.round,
    np.real: elementwise.real,
    np.imag: elementwise.imag,
    np.isclose: elementwise.isclose,
    np.dot: linear_algebra.dot,
    np.reshape: _reshape,
    np.ravel: TensorHandle.ravel,
    np.transpose: manipulation.permute_dims,
    np.matrix_transpose: manipulation.matrix_transpose,
    np.swapaxes: manipulation.swapaxes,
    np.moveaxis: manipulation.moveaxis,
    np.squeeze: manipulation.squeeze,
    np.expand_dims: manipulation.expand_dims,
    np.flip: manipulation.flip,
    np.broadcast_to: manipulation.broadcast_to,
    np.concatenate: _concatenate,
    np.stack: manipulation.stack,
    np.sum: TensorHandle.sum,
    np.prod: TensorHandle.prod,
    np.mean: TensorHandle.mean,
    np.var: TensorHandle.var,
    np.std: TensorHandle.std,
    np.min: TensorHandle.min,
    np.amin: TensorHandle.min,
    np.max: TensorHandle.max,
    np.amax: TensorHandle.max,
    np.all: TensorHandle.all,
    np.any: TensorHandle.any,
    np.argmin: TensorHandle.argmin,
    np.argmax: TensorHandle.argmax,
    np.cumsum: TensorHandle.cumsum,
}
_signature = functools.cache(inspect.signature)


def call_function(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    kwargs = {name: x for name, x in kwargs.items() if name != "out" or x is not None}
    remote = _FUNCTIONS.get(function)
    if remote is not None and _accepts(remote, args, kwargs):
        return remote(*args, **kwargs)
    name = f"{function.__module__}.{function.__name__}"
    return _run_locally(name + " with these arguments" * bool(remote), function, args, kwargs)


def _accepts(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    op = _UFUNCS.get(ufunc)
    if op is None or method != "__call__" or not kwargs.keys() <= {"out"}:
        name = f"numpy.{ufunc.__name__}" + (f".{method}" if method != "__call__" else "")
        if method == "at" and isinstance(inputs[0], TensorHandle):
            raise UnsupportedError(f"{name} is not supported on handles")
        name += " with these arguments" * (op is not None and method == "__call__")
        return _run_locally(name, getattr(ufunc, method), inputs, kwargs)
    outs = kwargs.get("out", (None,) * ufunc.nout)
    results = _dispatch.apply_on(_dispatch.find_target([*inputs, *outs]), op, (), inputs)
    written = [_write(op.name, result, out) for result, out in zip(results, outs, strict=True)]
    return written[0] if ufunc.nout == 1 else tuple(written)


def _write(name: str, result: TensorHandle, out: Any) -> Any:
    if out is None:
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise InvalidTypeError(
            f"{name}: cannot cast the output from {result.dtype} to {out.dtype} "
            "with casting rule 'same_kind'"
        )
    with translating(name):
        shapes.check_broadcast_to(result.shape, out.shape)
    out[...] = result if isinstance(out, TensorHandle) else result.resolve()
    return out


def _run_locally(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    handles: dict[int, TensorHandle] = {}
    _map_handles([args, kwargs], lambda x: handles.setdefault(id(x), x))
    if any(not isinstance(x._cell.value.owner, Attachment) for x in handles.values()):
        raise UnsupportedError(f"{name} does not run on the server, so a function cannot use it")
    size = sum(x.nbytes for x in handles.values())
    if size >= _MAX_LOCAL_BYTES or not handles:
        raise UnsupportedError(
            f"{name} does not run on the server, and its inputs take {size:,} bytes: "
            "call resolve() on them to run it here"
        )
    _map_handles(kwargs.get("out"), lambda _: _refuse_output(name))
    warnings.warn(f"{name} does not run on the server, so its inputs were fetched", stacklevel=4)
    arrays = dict(zip(handles, _reading.resolve(*handles.values()), strict=True))
    for array in arrays.values():
        array.flags.writeable = False  # a write into the copy would be lost without a word
    args, kwargs = _map_handles([args, kwargs], lambda x: arrays[id(x)])
    try:
        return function(*args, **kwargs)
    except ValueError as error:
        if "read-only" in str(error):
            _refuse_output(name)
        raise


def _refuse_output(name: str) -> NoReturn:
    raise UnsupportedError(
        f"{name} does not run on the server, so cannot write into a handle"
    ) from None


def _map_handles(item: Any, replace: Callable[[TensorHandle], Any]) -> Any:
    if isinstance(item, TensorHandle):
        return replace(item)
    if isinstance(item, dict):
        return {key: _map_handles(value, replace) for key, value in item.items()}
    if isinstance(item, list | tuple):
        mapped = [_map_handles(value, replace) for value in item]
        return mapped if isinstance(item, list) else tuple(mapped)
    return item
