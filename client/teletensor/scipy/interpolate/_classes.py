"""Subclasses of SciPy's interpolators.

Made from local arrays, one is SciPy's own until it is called on a handle. Made from a handle, it is
one of `_remote`'s instead, which passes for an instance all the same.
"""

import functools
import hashlib
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import interpolate

from teletensor._array.fallback import Declined
from teletensor._handles.apply import as_whole, find_target, upload
from teletensor._transport.tracebacks import hide_own_frames
from teletensor.scipy import _fetching
from teletensor.scipy._serving import Call, Function, Server, is_remote
from teletensor.scipy.interpolate._remote import Interpolator, Polynomial, Spline
from teletensor_protocol.errors import Error, UnsupportedDTypeError, UnsupportedError, translating
from teletensor_protocol.packs.arguments import NotDataError

_EVALUATING = ("__call__", "ev", "integrate", "integral")
_WORTH_KEEPING_BYTES = 1 << 12
_SUBCLASSES: dict[type, Any] = {}  # by SciPy's class
# A local interpolator's arrays that are on a server already, by their digests.
_UPLOADS: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


class _StandsIn(type):
    """As a type to test for, each subclass stands for SciPy's class."""

    def __instancecheck__(cls, x: Any) -> bool:
        kind = getattr(interpolate, x._name) if isinstance(x, Interpolator) else type(x)
        return issubclass(kind, cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return type.__subclasscheck__(vars(cls).get("_original", cls), kind)


def adopted(x: Any) -> Any:
    """What SciPy has made becomes an instance of the subclass."""
    if type(x) is tuple:
        return tuple(map(adopted, x))
    if type(x) in _SUBCLASSES:
        x.__class__ = _SUBCLASSES[type(x)]
    return x


def adopting(function: Function) -> Function:
    return functools.wraps(function)(lambda *args, **kwargs: adopted(function(*args, **kwargs)))


def _local(x: Any) -> Any:
    if not isinstance(x, Interpolator):
        return x
    if not isinstance(x, Polynomial | Spline):
        raise UnsupportedError(f"SciPy cannot take a {x._name} that is on a server")
    state = {field: getattr(x, field) for field in x._fields}
    build = _bernstein if x._name == "BPoly" else getattr(interpolate, x._name).construct_fast
    return adopted(_fetching.call(build, (), state))


def _bernstein(axis: int, **state: Any) -> Any:
    """In SciPy 1.18, `BPoly.construct_fast` gives a polynomial in the power basis."""
    made = interpolate.BPoly(**state)
    made.axis = axis
    return made


def run_here(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Fetches the handles and the splines among the arguments, up to the download limit."""
    if any(map(is_remote, (*args, *kwargs.values()))):
        args, kwargs = list(map(_local, args)), {name: _local(x) for name, x in kwargs.items()}
        return adopted(_fetching.call(function, args, kwargs))
    return adopted(function(*args, **kwargs))


def _on_server(local: Any, remote: Interpolator, beside: Sequence[Any]) -> Interpolator:
    """Sends only the arrays that have changed since the last call, which SciPy lets them do."""
    target, before, now = find_target(beside), _UPLOADS.get(local, {}), {}

    def sent(x: Any) -> Any:
        if isinstance(x, dict):
            return {key: sent(y) for key, y in x.items()}
        if type(x) is tuple:
            return tuple(map(sent, x))
        if not (isinstance(x, np.ndarray) and x.nbytes >= _WORTH_KEEPING_BYTES):
            return x
        digest = hashlib.sha256(np.ascontiguousarray(x).data).digest()
        key = id(target), digest, x.shape, x.dtype.str
        now[key] = before[key] if key in before else (target, as_whole(upload(x, target)))
        return now[key][1]

    if target.has_data:
        vars(remote).update(sent(vars(remote)))
        _UPLOADS[local] = now
    return remote


def _changes_kernel(kind: type, ours: type) -> bool:
    """Whether a user's subclass replaces something that SciPy's methods call."""
    added = {name for base in kind.__mro__ if base not in ours.__mro__ for name in vars(base)}
    return any(x[0] == "_" != x[1:2] and hasattr(ours, x) for x in added)


def _method(original: type, name: str, family: type[Interpolator]) -> Function:
    inherited = getattr(original, name)

    @functools.wraps(inherited)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = (*args, *kwargs.values())
        is_served = name in _EVALUATING and any(map(is_remote, given))
        if not is_served or _changes_kernel(type(self), _SUBCLASSES[original]):
            return run_here(inherited.__get__(self), args, kwargs)
        remote = _on_server(self, family._of(original.__name__, self), given)
        return getattr(remote, name)(*args, **kwargs)

    return method


def _constructor(original: type, fit: Server) -> Callable[..., Any]:
    name = original.__name__
    signature = functools.cache(lambda: inspect.signature(original))

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        # A user's subclass has its own methods, and so has to be a local object.
        if cls is _SUBCLASSES[original] and any(map(is_remote, (*args, *kwargs.values()))):
            try:
                with translating(name):
                    bound = signature().bind(*args, **kwargs)
                return fit(Call(f"scipy.interpolate.{name}", original, bound))
            except (Declined, NotDataError, UnsupportedDTypeError):
                pass  # `__init__` fetches the handles
            except Error as error:
                hide_own_frames(error)
                raise
        return object.__new__(cls)

    return __new__


def subclass(original: Any, family: type[Interpolator], fit: Server | None) -> Any:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        run_here(original.__init__.__get__(self), args, kwargs)

    space: dict[str, Any] = {
        "__doc__": original.__doc__,
        "__module__": "teletensor.scipy.interpolate",
        "__init__": functools.wraps(original.__init__)(__init__),
        "_original": original,
        "_sends_its_state": True,  # so a traced function has to watch all of it
    }
    if fit:
        space["__new__"] = functools.wraps(original.__init__)(_constructor(original, fit))
    for name in dir(original):
        member = inspect.getattr_static(original, name)
        if isinstance(member, classmethod) and not name.startswith("_"):
            space[name] = classmethod(_fetching.wrap(member.__func__, run_here))
        elif inspect.isfunction(member) and (name == "__call__" or not name.startswith("_")):
            space[name] = _method(original, name, family)
    _SUBCLASSES[original] = _StandsIn(original.__name__, (original,), space)
    return _SUBCLASSES[original]
