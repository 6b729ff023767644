"""Finds the Python state that a function can read.

From the function and its static arguments it follows globals, closures, defaults, the contents of
containers, and the attributes whose names the code mentions.
"""

import array
import collections
import contextlib
import functools
import operator
import sys
import types
import zlib
from collections.abc import Callable, Hashable, ItemsView, KeysView, Mapping, ValuesView
from typing import Any, TypeAlias

import numpy as np

from teletensor._functions.bytecode import names_in
from teletensor._handles.handle import TensorHandle

Look: TypeAlias = Callable[[], Any]

MISSING = object()
KEYS = object()  # names the look at which items or attributes a holder has
NUMBERS = (int, float, complex, np.generic)
ATOMS = (type(None), str, bytes, range, np.dtype, *NUMBERS)
_MAX_ITEMS_APART = 64  # a longer container is compared as a whole
_OPAQUE = frozenset({"numpy", "teletensor", "teletensor_protocol", *sys.stdlib_module_names})
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})
_WRAPPER_FIELDS = (
    "__wrapped__",
    "_bound",
    "__func__",
    "__self__",
    "fget",
    "func",
    "args",
    "keywords",
)
_DESCRIPTORS = (property, classmethod, functools.cached_property)
_MAPPINGS = (dict, collections.UserDict, collections.ChainMap, types.MappingProxyType)
_COLLECTIONS = (
    list,
    set,
    bytearray,
    array.array,
    collections.deque,
    collections.UserList,
    KeysView,
    ValuesView,
    ItemsView,
)
_NOT_OPERATORS = ("__init__", "__post_init__", "__new__", "__repr__", "__str__", "__del__")


def _package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    return repr(a) == repr(b) if isinstance(a, NUMBERS) else isinstance(a, ATOMS) and a == b


def _contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is empty
        return cell.cell_contents
    return MISSING


def _item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else MISSING


def _checksum(source: Any) -> tuple[Any, ...]:
    x = np.asarray(source)
    stored = x.T if x.flags.f_contiguous else np.ascontiguousarray(x)
    if x.dtype.hasobject:
        return tuple(stored.flat)
    return x.shape, x.dtype, zlib.crc32(stored.reshape(-1).view(np.uint8).data)


def _is_frozen(x: Any) -> bool:
    while isinstance(x, np.ndarray):
        if x.flags.writeable:
            return False
        x = x.base
    return True


def named_by(function: Any) -> list[Any]:
    """The globals and closure values that a function itself names."""
    if not isinstance(function, types.FunctionType):
        return []
    found = map(function.__globals__.get, names_in(function.__code__).globals)
    return [*found, *map(_contents, function.__closure__ or ())]


class Survey:
    """Everything that can be reached from the roots, and how to look at each place again."""

    def __init__(self, roots: list[Any]) -> None:
        self.looks: dict[tuple[int, Hashable], tuple[Look, Any]] = {}  # by holder and name
        self.reached: dict[int, Any] = {}
        self.computed_with: set[str] = set()
        self._home = _package(getattr(roots[0], "__module__", "")) if roots else ""
        self._waiting = list(roots)
        self._attributes: set[str] = set()
        self._reflects = False  # whether the code can read attributes without naming them
        self._holders: list[tuple[Any, Mapping[str, Any], bool]] = []
        while self._waiting:
            while self._waiting:
                x = self._waiting.pop()
                if self._is_new(x):
                    self.reached[id(x)] = x
                    self._visit(x)
            for holder in self._holders:  # the code that was found may have named more
                self._visit_attributes(*holder)

    def _is_new(self, x: Any) -> bool:
        return not isinstance(x, ATOMS) and id(x) not in self.reached

    def _watch(self, holder: Any, name: Hashable, look: Look, *, follows: bool = True) -> None:
        if (id(holder), name) not in self.looks:
            self.looks[id(holder), name] = look, (seen := look())
            if follows:
                self._waiting.append(seen)

    def _is_users(self, module_name: Any) -> bool:
        """Only the user's own modules are expected to change."""
        package = _package(module_name)
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = "site-packages" in path or "dist-packages" in path
        return package not in _OPAQUE and (package in (self._home, "__main__") or not is_installed)

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if issubclass(kind, TensorHandle):  # its value is read at each call
            if kind is TensorHandle:
                self._watch(x, "view", lambda: (x._cell, x._view), follows=False)
        elif issubclass(kind, np.ndarray) or hasattr(kind, "iloc"):
            if not (isinstance(x, np.ndarray) and _is_frozen(x)):
                self._watch(x, "data", functools.partial(_checksum, x), follows=False)
        elif kind is types.FunctionType:
            self._visit_function(x)
        elif issubclass(kind, types.ModuleType):
            if self._is_users(x.__name__):
                self._holders.append((x, vars(x), True))
        elif issubclass(kind, type):
            self._visit_class(x)
            self._waiting += [vars(base).get("__init__") for base in x.__mro__]
        else:
            self._visit_items(x)
            self._visit_object(x)

    def _visit_function(self, function: types.FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if _package(module) in _OPAQUE:  # it may wrap a function of the user's
            self._waiting += [_contents(cell) for _, cell in cells]
            return
        names = names_in(code)
        self._attributes |= names.attributes
        self._holders.append((function, vars(function), True))
        for name, cell in cells:
            self._watch(cell, name, functools.partial(_contents, cell))
        if self._is_users(module):
            self._reflects |= not _REFLECTION.isdisjoint(names.attributes | names.globals)
            definition = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
            self._watch(function, "definition", functools.partial(definition, function))
            self.computed_with |= names.computed_with
            self._waiting += map(sys.modules.get, names.modules)
            for name in names.globals | (names.strings if "globals" in names.globals else set()):
                look = functools.partial(function.__globals__.get, name, MISSING)
                self._watch(function.__globals__, name, look)

    def _visit_items(self, x: Any) -> None:
        if isinstance(x, tuple | frozenset):
            self._waiting += x
        elif isinstance(x, dict) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, KEYS, functools.partial(tuple, x))
            for key in x:
                self._watch(x, key, functools.partial(dict.get, x, key, MISSING))
        elif isinstance(x, list) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, KEYS, x.__len__)
            for index in range(len(x)):
                self._watch(x, index, functools.partial(_item, x, index))
        elif isinstance(x, _MAPPINGS):
            self._watch(x, "items", lambda: (*x, *x.values()))
        elif isinstance(x, _COLLECTIONS):
            self._watch(x, "items", functools.partial(tuple, x))

    def _visit_object(self, x: Any) -> None:
        kind = type(x)
        is_wrapper = callable(x) or kind in _DESCRIPTORS
        if is_wrapper and _package(kind.__module__) in _OPAQUE and not hasattr(kind, "__getattr__"):
            self._waiting += [getattr(x, field, None) for field in _WRAPPER_FIELDS]
        if _package(kind.__module__) == "teletensor":  # its state changes with every op
            return
        self._visit_class(kind)
        if kind.__dictoffset__:
            self._holders.append((x, object.__getattribute__(x, "__dict__"), True))
        for base in kind.__mro__:
            if "__slots__" in vars(base) and _package(base.__module__) not in _OPAQUE:
                for name, slot in vars(base).items():
                    if isinstance(slot, types.MemberDescriptorType):
                        self._watch(x, name, functools.partial(getattr, x, name, MISSING))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _package(base.__module__) not in _OPAQUE and -id(base) not in self.reached:
                self.reached[-id(base)] = base
                self._holders.append((base, vars(base), self._is_users(base.__module__)))
                # Operators call these without naming them.
                special = (name for name in vars(base) if name.startswith("__"))
                methods = (vars(base)[name] for name in special if name not in _NOT_OPERATORS)
                self._waiting += [x for x in methods if callable(x)]

    def _visit_attributes(self, holder: Any, space: Mapping[str, Any], may_change: bool) -> None:
        names = space.keys() & self._attributes
        if not may_change:
            self._waiting += [x for x in map(space.get, names) if self._is_new(x)]
            return
        if not isinstance(holder, type | types.ModuleType):
            # A name that is not there yet could come to hide one of its class's.
            names |= {name for name in self._attributes if _is_class_value(holder, name)}
            kind = type(holder)
            is_data = kind.__name__.endswith("Namespace") or self._is_users(kind.__module__)
            if self._reflects and is_data:
                self._watch(holder, KEYS, functools.partial(tuple, space), follows=False)
                names |= space.keys()
        for name in names:
            self._watch(holder, name, functools.partial(space.get, name, MISSING))


def _is_class_value(instance: Any, name: str) -> bool:
    return any(name in vars(base) for base in type(instance).__mro__[:-1])
