"""Where a call runs: where its arrays are. If it has none, the arrays that it makes are handles."""

import array
import collections
import functools
import mmap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor import _modes, _tree
from teletensor._array import creation, fallback
from teletensor._array.fallback import Declined
from teletensor._array.table import CREATORS, FUNCTIONS, Function, call_function
from teletensor._handles import blocks, known, views
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import scalars
from teletensor._session import session
from teletensor._workarounds import libraries
from teletensor_protocol import dtypes

_NESTING = (list, tuple, dict, collections.deque)
_BUFFERS = (bytearray, memoryview, mmap.mmap, array.array)
_INERT = frozenset([*np.sctypeDict.values(), int, float, bool, complex, str, type(None), type])
# Beside a handle, these say nothing about where a call runs.
_PLAIN = frozenset([TensorHandle, int, float, bool, type(None), tuple, type])
_MAX_DEPTH = 65  # a list may hold itself
# Their results can be far larger than their arguments, so those are made on the server.
_EXPANDING = CREATORS | {
    *(np.broadcast_to, np.diag, np.geomspace, np.kron, np.linspace, np.logspace, np.meshgrid),
    *(np.outer, np.pad, np.repeat, np.resize, np.tile, np.vander),
}


class Holdings(NamedTuple):
    """What there is among some arguments, or in their lists."""

    handles: bool
    ndarrays: bool
    others: bool  # arrays of another class, which may want to take the call
    matrices: bool  # handles that stand for `np.matrix`, and have their own `__array_function__`

    @property
    def local_arrays(self) -> bool:
        return self.ndarrays or self.others


def holdings(items: Iterable[Any]) -> Holdings:
    kinds: set[type] = set()
    _add_kinds(items, kinds, _MAX_DEPTH)
    handles = others = False
    for kind in kinds - _INERT:
        if issubclass(kind, TensorHandle):
            handles = True
        elif kind is not np.ndarray:
            others |= hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
            others |= issubclass(kind, _BUFFERS)
    matrices = handles and any(
        issubclass(kind, _tree.Node) for kind in kinds if issubclass(kind, TensorHandle)
    )
    return Holdings(handles, np.ndarray in kinds, others, matrices)


def _add_kinds(items: Any, kinds: set[type], depth: int) -> None:
    found = set(map(type, items))
    kinds |= found
    if depth and any(issubclass(kind, _NESTING) for kind in found):
        for x in items:
            if issubclass(type(x), _NESTING):
                _add_kinds(x.values() if isinstance(x, dict) else x, kinds, depth - 1)


def with_numbers(items: Sequence[Any]) -> Any:
    """Known scalars need no server. They are looked for at the top, and in one level of lists."""
    return [
        type(x)(map(known.plain, x))
        if type(x) in (list, tuple) and known.Known in map(type, x)
        else known.plain(x)
        for x in items
    ]


def can_upload(x: Any) -> bool:
    is_supported = type(x) is np.ndarray and dtypes.is_supported(x.dtype) and not x.dtype.metadata
    return is_supported and not makes_local_arrays()


def makes_local_arrays() -> bool:
    """A forked child has no server."""
    return session.is_forked or libraries.is_in_a_solver()


def uploaded(result: Any) -> Any:
    """A result that was made here, with handles for the arrays that the server can hold."""
    if can_upload(result):
        x = creation.asarray(result)
        blocks.remember(x._cell.value, result)
        return x if result.flags.writeable else views.read_only(x, "NumPy's would be, or be a view")
    if isinstance(result, list | tuple) and any(type(x) in (np.ndarray, list) for x in result):
        return getattr(type(result), "_make", type(result))(map(uploaded, result))
    return result


def _names_other_byte_order(x: Any) -> bool:
    if type(x) is str:
        return x.startswith(">" if np.little_endian else "<")
    return issubclass(type(x), np.dtype) and not x.isnative


def run(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    args = with_numbers(args)
    if type(kwargs.get("like")) in (TensorHandle, np.ndarray):
        del kwargs["like"]
    given = (*args, *kwargs.values())
    held = holdings(given)
    if held.others or (held.ndarrays and not held.handles):
        return function(*args, **kwargs)
    is_served = function in FUNCTIONS and not any(map(_names_other_byte_order, given))
    if held.handles:
        if held.matrices and function not in CREATORS:
            return function(*args, **kwargs)
        if is_served:
            result = call_function(None, function, (), args, kwargs)
        else:
            result = fallback.run_locally(function.__name__, function, args, kwargs)
        return result if held.ndarrays else uploaded(result)
    if is_served and function in _EXPANDING and not makes_local_arrays():
        try:
            return FUNCTIONS[function](*args, **kwargs)
        except (Declined, TypeError, ValueError, OverflowError):
            pass  # NumPy has the dtype, or its own words for the mistake
    return uploaded(function(*args, **kwargs))


def named_like(function: Function, original: Any, module: str = "teletensor.numpy") -> Function:
    functools.update_wrapper(function, original, ("__name__", "__doc__"), ())
    function.__module__, function.__qualname__ = module, function.__name__
    return function


@functools.cache
def routed(function: Function, module: str = "teletensor.numpy") -> Function:
    is_served = function in FUNCTIONS and function not in CREATORS

    is_plain = _PLAIN.issuperset

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_served and args and type(args[0]) is TensorHandle:  # noqa: SIM102
            if is_plain(map(type, (*args, *kwargs.values()) if kwargs else args)):
                result = call_function(None, function, (), args, kwargs)
                if type(result) is not TensorHandle:
                    return uploaded(result)
                return scalars.real(result) if _modes.has_real_scalars else result
        result = run(function, args, kwargs)
        return scalars.real(result) if _modes.has_real_scalars else result

    return named_like(call, function, module)
