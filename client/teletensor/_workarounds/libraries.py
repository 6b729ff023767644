"""Corrections for libraries that would misread a handle, and have no protocol to tell them better.

Each recognises its caller by name, so tests/arrays/test_misreadings.py runs the real libraries.
"""

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._transport import sites
from teletensor._workarounds import callers
from teletensor_protocol import specs
from teletensor_protocol.errors import Error, ExportError, UnsupportedError

_CONVERTERS = frozenset(["pandas", "scipy", "sklearn", *callers.GO_BETWEENS])
_AS_STRIDED = np.lib.stride_tricks.as_strided.__code__
# These never fill an argument for their caller, yet some of their routines refuse a read-only one.
_SCIPY_READERS = (
    *("scipy.cluster", "scipy.fft", "scipy.integrate", "scipy.interpolate", "scipy.optimize"),
    *("scipy.signal", "scipy.spatial._kdtree", "scipy.spatial.transform"),
)
_SCIPY_SOLVERS = ("scipy.integrate", "scipy.optimize")
_BLAS_IN_PLACE = (
    *("axpy", "scal"),
    *(kind + routine for kind in "sdcz" for routine in ("axpy", "scal", "swap")),
)
_BLAS_OVERWRITES = tuple(f"overwrite_{name}" for name in "abcxy")
_NDIMAGE_OUTPUTS = ("output", "distances", "indices")
_PANDAS_INFERENCE = ("maybe_convert_objects", "map_infer")
_SKLEARN_IN_PLACE = ("sklearn.preprocessing", "sklearn.impute")
# Their callers, or they themselves, count on a conversion that shares its argument's memory.
_SKLEARN_SHARING = ("sklearn.utils.validation", "sklearn.utils.extmath")


# ---- Writes


def may_write(x: Any) -> bool:
    """Whether the library that is converting x keeps its writes to itself.

    Raises if its user has asked for a write into x that a read-only copy would not stop.
    """
    frame = sites.outside()
    if "xarray" in sys.modules:
        _warn_of_interp()
    if sites.package_of(frame) not in _CONVERTERS:
        _check_blas(frame)
        return False
    if frames := callers.frames_in("pandas"):
        check_label(x)
        # Unless told not to, pandas copies an ndarray too. It sets the flag to False itself.
        entry, user = frames[-1], frames[-1].f_back or frames[-1]
        return not (entry.f_locals.get("copy") is False and callers.has_keyword(user, "copy"))
    frames = callers.frames_in("scipy", "sklearn")
    if not frames:
        check_numpy()
        _check_blas(frame)
        return False
    module = sites.module_of(frames[-1])
    if module.startswith("sklearn."):
        _check_sklearn(frames)
        return not module.startswith(_SKLEARN_SHARING)
    if module.startswith("scipy.ndimage"):  # parts of it take any other `output` for a dtype
        for frame in reversed(frames):
            _check_outputs(frame, *_NDIMAGE_OUTPUTS)
    return module.startswith(_SCIPY_READERS)


def check_numpy() -> None:
    frame = sites.outside()
    if sites.package_of(frame) != "numpy":
        return
    if frame.f_code.co_name == "require" and "W" in frame.f_locals.get("requirements", ()):
        raise UnsupportedError(
            "np.require cannot give a local array whose writes reach a handle: write into the "
            "handle itself, or into x.resolve()"
        )
    if frame.f_code.co_name in ("_mean", "_var", "_std"):  # they would leave the sum there
        _check_outputs(frame, "out")


def _check_blas(frame: FrameType) -> None:
    """SciPy's wrappers of BLAS and LAPACK write even into an array that is read-only."""
    if "scipy.linalg" not in sys.modules:
        return
    if callers.mentions(frame, *_BLAS_IN_PLACE) or callers.has_keyword(frame, *_BLAS_OVERWRITES):
        raise UnsupportedError(
            "BLAS and LAPACK run here, so cannot write into a handle: pass x.resolve(), and "
            "assign the result with `x[...] = result`"
        )


def _check_outputs(frame: FrameType, *names: str) -> None:
    for name in names:
        if hasattr(frame.f_locals.get(name), "resolve"):
            raise UnsupportedError(
                f"{frame.f_code.co_name.lstrip('_')} runs here, so cannot write into a handle: "
                f"leave out `{name}`, and assign the result with `x[...] = result`"
            )


def _check_sklearn(frames: list[FrameType]) -> None:
    """scikit-learn quietly copies a read-only input, though it was told to work in place."""
    for frame in reversed(frames):
        if sites.module_of(frame).startswith(_SKLEARN_IN_PLACE):
            copy = frame.f_locals.get("copy")
            if copy is None:
                copy = getattr(frame.f_locals.get("self"), "copy", None)
            if copy is False and frame.f_code.co_name not in ("fit", "partial_fit"):
                raise UnsupportedError(
                    "scikit-learn works on a local copy, so copy=False cannot reach a handle: "
                    "leave it out, and assign the result with `x[...] = result`"
                )
            return


def needs_whole_base() -> bool:
    """For `__array__`. NumPy does not dispatch `as_strided`, which reads outside a compact copy."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code is _AS_STRIDED


def check_bytearray() -> None:
    """It asks for an index, and then for a buffer, and failing both takes an element for a byte."""
    if callers.mentions(sites.outside(), "bytearray"):
        raise ExportError("a handle has no buffer for bytearray: use x.tobytes()")


def is_shared_with_torch() -> bool:
    """Whether torch would have shared an ndarray's memory. It ignores DLPack's read-only flag."""
    frames = callers.frames_in("torch")
    user = frames[-1].f_back if frames else None
    return user is not None and callers.mentions(user, "from_dlpack", "as_tensor", "asarray")


def is_shuffling() -> bool:
    """For `x[i] = x[j]` on rows: whether it is half of a swap in NumPy's compiled `shuffle`.

    That takes anything but an ndarray for a list, whose items are no views.
    """
    frame = sys._getframe(1)
    while sites.is_own(frame) and not callers.is_assigning_item(frame) and frame.f_back:
        frame = frame.f_back
    if callers.is_assigning_item(frame) or callers.mentions(frame, "setitem", "__setitem__"):
        return False
    if callers.mentions(frame, "shuffle"):
        return True
    raise UnsupportedError(
        "compiled code is moving a handle's rows as if it were a list, which would lose some. To "
        "shuffle it, write `x[...] = x[rng.permutation(len(x))]`"
    )


# ---- SciPy's solvers


def is_in_a_solver() -> bool:
    """Whether one is calling back. It hands what it gets to compiled code, unconverted."""
    frame: FrameType | None = sys._getframe(1) if "scipy" in sys.modules else None
    while frame and not sites.module_of(frame).startswith(_SCIPY_SOLVERS):
        frame = frame.f_back
    return frame is not None


def is_from_a_solver() -> bool:
    return _modes.is_numpy and sites.module_of(sites.outside()).startswith(_SCIPY_SOLVERS)


# ---- pandas


def pandas_type(x: Any) -> str:
    """The tag by which pandas knows its own classes. This one is a wrapper around an ndarray."""
    check_label(x)
    askers = {frame.f_code.co_name for frame in callers.frames_in("pandas")[:3]}
    if "_isna" in askers and _is_for_xarray():
        return "extension"  # so that it asks for `x.isna()`, and downloads nothing
    # Else `.iloc[rows, columns] = ...` writes points for a block, and pandas 2 misreads a mask.
    return "series" if askers & {"maybe_convert_ix", "is_bool_indexer"} else "npy_extension"


def class_of(x: Any) -> type:
    """A failing `isinstance` reads `__class__`, and pandas' compiled inference reads nothing else.

    It would make a column of objects of 0-d handles, in which NaN is not missing. And ndimage's
    morphology passes over an output that is no ndarray.
    """
    frame = sys._getframe(1)
    if sites.IS_OWN[frame.f_code.co_filename]:
        return type(x)
    if on_meeting_xarray and sites.package_of(frame) == "xarray":
        on_meeting_xarray.pop()()
    if "ndimage" in frame.f_code.co_filename and sites.package_of(frame) == "scipy":
        _check_outputs(frame, *_NDIMAGE_OUTPUTS)
    if frame.f_code.co_name == "isdense" and _is_sparse_equality():
        raise UnsupportedError(
            "SciPy's sparse arrays cannot be compared with a handle: import teletensor.scipy.sparse"
        )
    is_pandas = x._spec.shape == () and sites.package_of(frame) == "pandas"
    if is_pandas and callers.mentions(frame, *_PANDAS_INFERENCE):
        raise UnsupportedError("pandas cannot keep a 0-d handle as a number: use x.item()")
    if _modes.is_numpy and x._spec.form == specs.NUMPY_SCALAR and _is_users_test(frame):
        return x.dtype.type  # type: ignore[no-any-return]
    return type(x)


def _is_sparse_equality() -> bool:
    """It would give way, and Python would go on to compare identities."""
    return any(x.f_code.co_name in ("__eq__", "__ne__") for x in callers.frames_in("scipy"))


def _is_users_test(frame: FrameType) -> bool:
    """For `isinstance(x.sum(), float)`. A library that is told so would read it as a C double."""
    if sites.module_of(frame) == "abc":
        frame = frame.f_back or frame
    is_users = sites.author_of(frame.f_code.co_filename) is sites.Author.USER
    return is_users and callers.mentions(frame, "isinstance")


def check_label(x: Any, error: type[Error] = UnsupportedError) -> None:
    """pandas takes a 0-d handle for a label that it does not have, and adds a row for it."""
    if x._spec.shape == () and (frames := callers.frames_in("pandas")):
        key = frames[-1].f_locals.get("key")
        if any(part is x for part in (key if isinstance(key, tuple) else [key])):
            raise error("pandas cannot look up a 0-d handle: use x.item()")


# ---- xarray

# A failing `isinstance` is the first that a handle hears of being wrapped. It is called once.
on_meeting_xarray: list[Callable[[], None]] = []


def _is_for_xarray() -> bool:
    frames = callers.frames_in("pandas")
    caller = frames[-1].f_back if frames else None
    return caller is not None and sites.module_of(caller) == "xarray.core.nputils"


def isna(x: Any) -> Callable[[], Any]:
    """pandas' name for it. `first` and `last` ask pandas, and can go on with a handle."""
    if not _is_for_xarray():
        raise AttributeError("isna")
    return lambda: x != x


def is_xarrays_fit(function: Any) -> bool:
    """`polyfit` would call it for each column that has a NaN, and it waits several times."""
    module, name = (getattr(function, key, "") for key in ("__module__", "__name__"))
    return (module, name) == ("xarray.core.nputils", "_nanpolyfit_1d")


def is_xarrays_mask() -> bool:
    """`polyfit` indexes a local array with its mask of columns, and would wait for it each time."""
    frame = sites.outside()
    return (frame.f_code.co_name, sites.module_of(frame)) == (
        "least_squares",
        "xarray.core.nputils",
    )


def _warn_of_interp() -> None:
    """xarray hands the data to SciPy."""
    frames = callers.frames_in("xarray", "scipy")
    if any(frame.f_code.co_name == "_interpnd" for frame in frames):
        user = frames[-1].f_back or frames[-1]
        warnings.warn_explicit(
            "xarray's interp downloads its data: x.tt.interp(...) keeps them on the server",
            UserWarning,
            user.f_code.co_filename,
            user.f_lineno,
            registry=user.f_globals.setdefault("__warningregistry__", {}),
        )


# ---- The Array API


class HiddenFromXarrayIndexing:
    """Wraps `__array_namespace__`, so that xarray indexes a handle as it does an ndarray.

    Its adapter for the Array API writes points for blocks, and gives copies for views.
    """

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, x: Any, kind: type | None = None) -> Any:
        frame = sys._getframe(1)
        if frame.f_code.co_name == "as_indexable" and sites.package_of(frame) == "xarray":
            raise AttributeError("__array_namespace__")
        return self._method.__get__(x, kind)


def xarray_needs_numpy() -> bool:
    """Text and the dates of other calendars cannot be uploaded, so work with them is done here."""
    for frame in callers.frames_in("xarray")[:4]:
        if frame.f_code.co_name in ("get_array_namespace", "to_like_array"):
            others = frame.f_locals.get("values", [frame.f_locals.get("array")])
            if any(isinstance(x, np.ndarray) and x.dtype.kind in "OSUT" for x in others):
                return True
    return False


def is_scipys_look_at_dtype() -> bool:
    """With SCIPY_ARRAY_API, `scipy.special` converts a DataArray, and then uses the DataArray."""
    frames = callers.frames_in("xarray", "scipy") if "xarray" in sys.modules else []
    names = [(sites.package_of(frame), frame.f_code.co_name) for frame in frames]
    if ("scipy", "array_namespace") not in names or names[0][0] != "xarray":
        return False
    caller = frames[names.index(("scipy", "array_namespace"))].f_back
    return sites.module_of(caller or frames[0]) == "scipy.special._support_alternative_backends"


def scipy_needs_numpy() -> bool:
    """Above one dimension, scipy.stats applies its `nan_policy` to NumPy's arrays alone."""
    for frame in callers.frames_in("scipy"):
        if frame.f_code.co_name != "array_namespace":
            break
    else:
        return False
    if frame.f_code.co_name != "axis_nan_policy_wrapper":
        return False
    names = frame.f_locals
    samples = [x for x in names.get("samples", ()) if hasattr(x, "dtype")]
    axis = names.get("kwds", {}).get("axis", names.get("default_axis", 0))
    if axis is None or all(x.ndim < 2 for x in samples):
        return False
    return any(x.dtype.kind in "fc" and np.isnan(x).any() for x in samples)
