"""The sparse classes, with the methods that this machine's SciPy gives each."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._array import creation, matrices
from teletensor._handles.apply import has_data
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor._transport.tracebacks import hide_own_frames
from teletensor._workarounds import inspectors
from teletensor.scipy.sparse import (
    _calling,
    _constructing,
    _held,
    _indexing,
    _lending,
)
from teletensor.scipy.sparse._arithmetic import Arithmetic
from teletensor.scipy.sparse._held import CLASSES as CLASSES
from teletensor.scipy.sparse._held import Held, is_held
from teletensor.scipy.sparse._probing import Probe
from teletensor.scipy.sparse._rearranging import Rearranging
from teletensor_protocol import dtypes, specs
from teletensor_protocol.errors import (
    Error,
    InvalidTypeError,
    InvalidValueError,
)
from teletensor_protocol.packs import sparse

_OUTLINE = frozenset(["shape", "ndim", "dtype", "format", "nnz", "size", "__array_priority__"])
# A library that calls one of these needs no local copy.
_UNLENT = frozenset(
    f"__{x}__" for x in ("getattribute", "setattr", "len", "repr", "copy", "deepcopy", "reduce_ex")
)
_OF_INSTANCES = {"coo": ["coords", "has_canonical_format"], "dia": ["offsets"]}


@functools.cache
def _names(kind: str) -> frozenset[str]:
    """The attributes of SciPy's objects."""
    own = _OF_INSTANCES.get(kind[:3], ["indices", "indptr"])
    return frozenset([*dir(sparse.CLASSES[kind]), *own, "data", "maxprint", "_shape"])


def _first(x: Any) -> Any:
    return next(iter(x))


def _part(position: int, doc: str) -> property:
    def put(self: Any, value: Any) -> None:
        arrays = list(self._arrays)
        arrays[position] = creation.as_handle(matrices.plain(value), arrays[0])
        self._arrays = tuple(arrays)

    return property(lambda self: self._arrays[position], put, doc=doc)


def _flag(name: str) -> property:
    """The server looks for itself, so a claim changes nothing."""
    result = specs.dense((), dtypes.BOOL)
    return property(lambda self: bool(_calling.send(name, [self], {}, result)), lambda *_: None)


class Sparse(Arithmetic, Rearranging):
    """A sparse array on the server. Its ops return at once, and `resolve()` copies it back."""

    __array_priority__ = 10.1  # an ndarray's operators give way to it, as they do to SciPy's
    __hash__ = None  # type: ignore[assignment]
    maxprint = 50

    def __getattribute__(self, name: str) -> Any:
        kind, frame = type(self)._class, sys._getframe(1)
        if name == "__class__":
            return sparse.CLASSES[kind] if _lending.is_taken_for_local(frame) else type(self)
        if name in ("_arrays", "_lengths"):
            loan = object.__getattribute__(self, "__dict__").get("_loan")
            if loan and loan.is_out and not _lending.is_library(sites.outside()):
                loan.settle(self)
        elif name not in _names(kind):
            if name in _MEMBERS and name[0] != "_":
                raise AttributeError(f"{kind!r} object has no attribute {name!r}")
        elif name not in _OUTLINE and _lending.is_library(frame):
            return getattr(_lending.lend(self), name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if _lending.is_library(sys._getframe(1)):
            setattr(_lending.lend(self), name, value)
        else:
            object.__setattr__(self, name, value)

    # ---- Parts

    data = _part(0, "The stored values, as a handle whose updates change this array.")
    indices = offsets = _part(1, "The first of the index arrays.")
    indptr = _part(2, "Where each row of CSR, or column of CSC, starts.")
    col = _part(-1, "The column of each stored value.")
    has_canonical_format = _flag("has_canonical_format")
    has_sorted_indices = _flag("has_sorted_indices")

    @property
    def row(self) -> Any:
        return self._arrays[1] if self.ndim == 2 else np.zeros_like(self.col)

    @row.setter
    def row(self, value: Any) -> None:
        self.coords = value, self.col

    @property
    def coords(self) -> tuple[Any, ...]:
        return self._arrays[1:]

    @coords.setter
    def coords(self, index: Any) -> None:
        if len(index) != self.ndim:
            raise InvalidValueError(f"there are {self.ndim} axes, and not {len(index)}")
        self._arrays = (self.data, *(creation.as_handle(x, self.data) for x in index))

    @property
    def nnz(self) -> Any:
        """It waits if the count depends on data. In a function's definition it is then a handle."""
        count = self._getnnz(None) if self.format == "dia" else np.size(self.data, 0)
        return int(count) if isinstance(count, TensorHandle) and has_data(count) else count

    size = nnz

    def _getnnz(self, axis: Any) -> Any:
        probe = Probe()
        whole = probe.sample(self)
        if self.ndim == 2:
            whole = whole._replace(kind=f"{self.format}_matrix")
        outcome = probe.run("getnnz", _calling.method("_getnnz"), whole, axis=axis)
        return _calling.issue("getnnz", outcome, self, axis=axis)

    def getnnz(self, axis: Any = None) -> Any:
        return self.nnz if axis is None else self._getnnz(operator.index(axis))

    def get_shape(self) -> tuple[Any, ...]:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        self._take_state(self.reshape(shape).asformat(self.format))

    def getformat(self) -> str:
        return self.format

    def check_format(self, full_check: bool = True) -> None:
        """Waits for the server's check, which is always a full one."""
        bool(_calling.send("check_format", [self], {}, specs.dense((), dtypes.BOOL)))

    # ---- Python's protocols

    def __repr__(self) -> str:
        if _modes.is_numpy and has_data(self.data) and not inspectors.is_asking():
            empty = repr(sparse.CLASSES[self._class](self.shape, dtype=self.dtype))
            return empty.replace("with 0 stored", f"with {self.nnz} stored")
        count = None if self.format == "dia" else self.data._spec.shape[0]
        return (
            f"{self._class}(shape={self._known_shape()}, dtype={self.data._spec.dtype}, "
            f'nnz={count}, device="{self.data.device}")'
        )

    def __str__(self) -> str:
        if _modes.is_numpy and has_data(self.data) and not inspectors.is_asking():
            return str(_lending.fetched(self))
        return repr(self)

    def __len__(self) -> int:
        raise InvalidTypeError("sparse array length is ambiguous; use getnnz() or shape[0]")

    def __bool__(self) -> bool:
        if self.shape != (1, 1):
            raise InvalidValueError("the truth value of an array of several elements is ambiguous")
        return bool(self.nnz)

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 1 or not self.shape[0]:
            return (self[i] for i in range(self.shape[0]))
        probe = Probe()
        outcome = probe.run("iter", _first, probe.sample(self))
        rows = self.asformat("csr")
        return (
            _calling.issue("getitem", outcome, rows, (slice(i, i + 1),))
            for i in range(self.shape[0])
        )

    def __copy__(self) -> Any:
        return _held.made(self._class, self._lengths, self._arrays)

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not _modes.is_script:
            raise InvalidTypeError("a sparse array on the server cannot be pickled: use resolve()")
        return operator.getitem, ([self.resolve()], 0)

    _lent = _lending.lend
    __getitem__ = _indexing.get
    __setitem__ = _indexing.put


def _entered(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Python looks an operator up on the class, where `__getattribute__` has no say."""

    def call(self: Sparse, *args: Any, **kwargs: Any) -> Any:
        if _held.is_local(self):  # as in `csr_array.sum(x)`
            return getattr(sparse.CLASSES[sparse.kind_of(self)], name)(self, *args, **kwargs)
        if name.startswith("__") and _lending.is_library(sys._getframe(1)):
            local = _lending.lend(self)
            others = [_lending.lend(x) if is_held(x) else x for x in args]
            return getattr(local, name)(*others, **kwargs)
        try:
            return function(self, *args, **kwargs)
        except Error as error:
            hide_own_frames(error)
            raise

    call.__name__ = call.__qualname__ = name
    call.__doc__ = function.__doc__ or getattr(sparse.CLASSES["csr_matrix"], name, function).__doc__
    return call


_MEMBERS = {**vars(Arithmetic), **vars(Rearranging), **vars(Sparse)}
for _name, _member in _MEMBERS.items():
    is_public = not _name.startswith("_") or _name.endswith("__")
    if inspect.isfunction(_member) and is_public and _name not in _UNLENT:
        setattr(Sparse, _name, _entered(_name, _member))


class _Class(type):
    """SciPy's objects of the same kind count as instances, since a program may get either."""

    _class: str

    def __new__(cls, name: str, bases: tuple[type, ...], space: dict[str, Any], **kw: Any) -> Any:
        """A user's subclass is one of SciPy's class, and its arrays are local."""
        if bases == (Sparse,):
            return super().__new__(cls, name, bases, space)
        bases = tuple(sparse.CLASSES[x._class] if isinstance(x, _Class) else x for x in bases)
        return type(name, bases, space, **kw)

    def __instancecheck__(cls, x: Any) -> bool:
        return issubclass(type(x), cls)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, sparse.CLASSES[cls._class])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is sparse.CLASSES[cls._class]

    def __hash__(cls) -> int:
        return hash(sparse.CLASSES[cls._class])

    def __call__(
        cls,
        arg1: Any,
        shape: Any = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        maxprint: int | None = None,
    ) -> Any:
        if _lending.is_library(sys._getframe(1)):  # as in `type(x)(...)`
            return sparse.CLASSES[cls._class](arg1, shape=shape, dtype=dtype, copy=copy)
        try:
            return _constructing.construct(cls._class, arg1, shape, dtype, copy)
        except Error as error:
            hide_own_frames(error)
            raise


for _name, _original in sparse.CLASSES.items():
    _members = {"_class": _name, "__module__": "teletensor.scipy.sparse"}
    _members["__doc__"] = f"{Sparse.__doc__}\n\n{inspect.getdoc(_original)}"
    _members["__init__"] = _original.__init__  # only a subclass calls it
    if _original.shape.fset:
        _members["shape"] = Held.shape.setter(Sparse.set_shape)  # type: ignore[attr-defined]
    CLASSES[_name] = _Class(_name, (Sparse,), _members)
