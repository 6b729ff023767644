"""The functions and index tricks that need more than `routing`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor import _modes, _tree, fft
from teletensor._array import creation, fallback
from teletensor._array.table import Function
from teletensor._handles import conversions, lending, printing, views
from teletensor._handles.handle import TensorHandle
from teletensor._numpy import iterating, routing
from teletensor_protocol import layout
from teletensor_protocol.errors import InvalidValueError

# They take no array, or ask it only what a handle knows.
_OWN = frozenset(
    """add_docstring add_newdoc base_repr binary_repr broadcast_shapes can_cast common_type
    datetime_data frompyfunc get_include get_printoptions getbufsize geterr geterrcall info
    iscomplexobj isdtype isfortran isrealobj issubdtype iterable may_share_memory mintypecode ndim
    printoptions promote_types result_type set_default_printstyle set_printoptions setbufsize seterr
    seterrcall shape shares_memory show_config show_runtime size test typename""".split()  # noqa: SIM905
)
_EVALUATORS = ("chebval", "hermeval", "hermval", "lagval", "legval", "polyval")
_SPECIAL: dict[Any, Function] = {}


def is_numpys_own(module: str, name: str) -> bool:
    if module == "numpy.testing":
        return not any(word in name for word in ("equal", "close", "array"))
    return name in _OWN


def special(module: str, name: str, x: Any) -> Any:
    if module == "numpy" and name in _TRICKS:
        return _TRICKS[name]
    if module.startswith("numpy.polynomial.") and name in _EVALUATORS:
        return routing.named_like(_bound(_evaluate, x), x, f"teletensor.{module}")
    return _SPECIAL.get(x) if callable(x) else None


def _replaces(*originals: Any, module: str = "teletensor.numpy") -> Callable[[Function], Function]:
    """The decorated function gets NumPy's as its first argument."""

    def register(function: Function) -> Function:
        for original in originals:
            _SPECIAL[original] = routing.named_like(_bound(function, original), original, module)
        return function

    return register


def _bound(function: Function, original: Function) -> Function:
    return lambda *args, **kwargs: function(original, *args, **kwargs)


def _is_handle(x: Any) -> bool:
    return issubclass(type(x), TensorHandle)


# ---- Conversions


@_replaces(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
def _convert(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """These put a local array on the server too."""
    args = tuple(routing.with_numbers(args))
    source = args[0] if args else kwargs.get("object", kwargs.get("a"))
    held = routing.holdings([source])
    if held.handles:
        x = routing.run(function, args, kwargs)
        keeps_class = _tree.is_node(source) and kwargs.get("subok", function is np.asanyarray)
        return source._joined([x], None) if keeps_class else x  # type: ignore[union-attr]
    kwargs.pop("like", None)
    local = function(*args, **kwargs)
    if not routing.can_upload(local):
        return local
    is_copy = function is np.array and kwargs.get("copy", True)
    is_copy = is_copy or not held.local_arrays or isinstance(source, list | tuple)
    if is_copy or not np.may_share_memory(local, source):
        return routing.uploaded(local)
    if _modes.is_script or kwargs.get("copy") is False:  # whoever has it may go on to change it
        return local
    return lending.upload(local, routing.uploaded)


@_replaces(np.asarray_chkfinite)
def _finite_array(_: Function, a: Any, dtype: Any = None, order: Any = None) -> Any:
    a = _convert(np.asarray, a, dtype, order)
    if a.dtype.kind in "fc" and not np.isfinite(a).all():
        raise InvalidValueError("array must not contain infs or NaNs")
    return a


@_replaces(np.require)
def _require(function: Function, a: Any, dtype: Any = None, requirements: Any = None) -> Any:
    if not _is_handle(a):
        return routing.run(function, (a, dtype, requirements), {})
    function(np.empty(0), None, requirements)  # NumPy's checks
    wanted = {word.upper()[0] for word in requirements or ()}
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    a = routing.run(np.asarray, (a, dtype, order), {})
    falls_short = ("W" in wanted and not a.flags.writeable) or (
        "O" in wanted and a.base is not None
    )
    return a.copy(order) if falls_short else a


@_replaces(np.frombuffer, np.from_dlpack)
def _from_memory(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if args and _is_handle(args[0]) and function is np.from_dlpack:
        return creation.from_dlpack(*args, **kwargs)
    local = function(*args, **kwargs)
    return routing.uploaded(local) if type(local.base) is bytes else local


@_replaces(np.asmatrix)
def _as_matrix(function: Function, data: Any, dtype: Any = None) -> Any:
    if _is_handle(data):
        return conversions.local_view(data, lambda local: function(local, dtype))
    return routing.run(function, (data, dtype), {})


@_replaces(np.isscalar)
def _is_scalar(function: Function, element: Any) -> Any:
    return views.is_scalar(element) if _is_handle(element) else function(element)


@_replaces(np.lib.stride_tricks.as_strided, module="teletensor.numpy.lib.stride_tricks")
def _as_strided(
    function: Function,
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
) -> Any:
    if not _is_handle(x):
        return routing.run(function, (x, shape, strides, subok, writeable), {})
    window = views.window_of(x)
    lengths = x.shape if shape is None else tuple(map(int, shape))
    size = x._cell.value.spec.dtype.itemsize
    if strides is None and x.flags.c_contiguous:
        strides = [n * size for n in layout.dense_strides(lengths, None)]
    strides = x.strides if strides is None else tuple(map(int, strides))
    if (
        len(strides) != len(lengths)
        or min(lengths, default=0) < 0
        or any(n % size for n in strides)
    ):
        raise InvalidValueError(f"as_strided: each length needs a stride, a multiple of {size}")
    steps = tuple([n // size for n in strides])
    low, high = (window.offset + n for n in layout.reach(lengths, steps))
    if 0 not in lengths and (low < 0 or high >= math.prod(x._cell.value.spec.shape)):
        raise InvalidValueError("as_strided: that view reaches outside the array")
    result = views.view(x, lengths, steps)
    if not _is_one_to_one(lengths, steps):
        return views.read_only(result, "its elements overlap")
    return result if writeable else views.read_only(result, "as_strided made it so")


def _is_one_to_one(lengths: tuple[int, ...], steps: tuple[int, ...]) -> bool:
    reach = 0
    for step, n in sorted(zip(map(abs, steps), lengths, strict=True)):
        if n > 1 and step <= reach:
            return False
        reach += step * max(n - 1, 0)
    return True


# ---- Text and local files


@_replaces(np.array2string, np.array_repr, np.array_str)
def _text(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if args and _is_handle(args[0]):
        return _PRINTERS[function](*args, **kwargs)
    return routing.run(function, args, kwargs)


_PRINTERS: dict[Function, Function] = {
    np.array2string: printing.array2string,
    np.array_repr: printing.array_repr,
    np.array_str: printing.array_str,
}


@_replaces(np.save, np.savetxt, np.savez, np.savez_compressed)
def _save(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Saving is asking, so no limit applies."""
    return fallback.run_on_fetched(function, args, kwargs)


class _Archive(np.lib.npyio.NpzFile):
    def __getitem__(self, key: str) -> Any:
        return routing.uploaded(super().__getitem__(key))


@_replaces(np.load)
def _load(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = function(*args, **kwargs)
    if type(result) is np.lib.npyio.NpzFile:
        result.__class__ = _Archive
    return routing.uploaded(result) if type(result) is np.ndarray else result


# ---- Results that are far larger than their arguments


@_replaces(np.indices)
def _indices(function: Function, dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    axes = function(tuple(dimensions), dtype, sparse=True)
    if sparse:
        return routing.uploaded(axes)
    return _dense(axes) if axes else function(dimensions, dtype)


def _dense(axes: Any) -> Any:
    return np.stack(np.broadcast_arrays(*routing.uploaded(axes))).copy()


@_replaces(np.fft.fftfreq, np.fft.rfftfreq, module="teletensor.numpy.fft")
def _frequencies(function: Function, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    if _is_handle(d):
        return (fft.fftfreq if function is np.fft.fftfreq else fft.rfftfreq)(n, d)
    return routing.run(function, (n, d, device), {})


def _evaluate(function: Function, x: Any, c: Any, tensor: bool = True) -> Any:
    """A series at many points. NumPy's code needs only arithmetic of x."""
    if _is_handle(x) and np.ndim(c) == 1:
        return function(x, np.asarray(c), tensor)
    return routing.run(function, (x, c, tensor), {})


# ---- Index tricks


class _Grid:
    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Any:
        is_dense = self._original is np.mgrid and isinstance(key, tuple | list)
        key = tuple(map(_with_numbers, key)) if type(key) in (tuple, list) else _with_numbers(key)
        return _dense(np.ogrid[key]) if is_dense else routing.uploaded(self._original[key])


def _with_numbers(term: Any) -> Any:
    if type(term) is not slice:
        return term
    bounds = term.start, term.stop, term.step
    return slice(*[np.asarray(x)[()] if _is_handle(x) else x for x in bounds])


class _Joiner:
    def __init__(self, original: Any) -> None:
        self._original, self.__doc__ = original, original.__doc__

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._original[key]
        parts = routing.with_numbers(list(map(_with_numbers, key if type(key) is tuple else [key])))
        held = routing.holdings(parts)
        if held.handles and not (held.others or any(isinstance(x, str) for x in parts)):
            return self._join(parts)
        return routing.run(self._original.__getitem__, [tuple(parts)], {})

    def _join(self, parts: list[Any]) -> Any:
        parts = [np.r_[x] if type(x) is slice else x for x in parts]
        parts = [_convert(np.array, x) if type(x) in (list, tuple, range) else x for x in parts]
        dtype = np.result_type(*parts)  # of which Python's numbers have no say
        arrays = [np.atleast_1d(x if _is_handle(x) else np.asarray(x, dtype)) for x in parts]
        if self._original is np.c_:
            arrays = [x[:, None] if x.ndim == 1 else x for x in arrays]
        return np.concatenate(arrays, self._original.axis, dtype=dtype)


_TRICKS = {
    "ndenumerate": routing.named_like(iterating.ndenumerate, np.ndenumerate),
    "nditer": routing.named_like(iterating.nditer, np.nditer),
    "mgrid": _Grid(np.mgrid),
    "ogrid": _Grid(np.ogrid),
    "r_": _Joiner(np.r_),
    "c_": _Joiner(np.c_),
}
