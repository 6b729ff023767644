"""Notices when something that a traced function can read has changed.

From the function and its static arguments it follows globals, closures, defaults, the contents of
containers, and the attributes whose names the code mentions. It runs none of the user's code.
"""

import collections
import contextlib
import dis
import functools
import operator
import sys
import types
import warnings
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor._handle import TensorHandle
from teletensor._wire import sites

Look: TypeAlias = Callable[[], Any]

_MISSING = object()
_NUMBERS = (int, float, complex, np.generic)
_ATOMS = (type(None), str, bytes, range, np.dtype, *_NUMBERS)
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


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]


_names: weakref.WeakKeyDictionary[types.CodeType, _Names] = weakref.WeakKeyDictionary()


def _names_in(code: types.CodeType) -> _Names:
    if code not in _names:
        used = [(x.opname, x.argval) for x in dis.get_instructions(code) if x.opcode in dis.hasname]
        inner = [_names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
        reads = frozenset(name for op, name in used if op in ("LOAD_GLOBAL", "LOAD_NAME"))
        others = (name for op, name in used if op not in ("LOAD_GLOBAL", "LOAD_NAME"))
        attributes = frozenset(others).union(*(x.attributes for x in inner))
        _names[code] = _Names(reads.union(*(x.globals for x in inner)), attributes)
    return _names[code]


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_same, a, b)))
    return repr(a) == repr(b) if isinstance(a, _NUMBERS) else isinstance(a, _ATOMS) and a == b


def _contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is empty
        return cell.cell_contents
    return _MISSING


def _item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else _MISSING


def _checksum(source: Any) -> tuple[Any, ...]:
    array = np.asarray(source)
    stored = array.T if array.flags.f_contiguous else np.ascontiguousarray(array)
    if array.dtype.hasobject:
        return tuple(stored.flat)
    return array.shape, array.dtype, zlib.crc32(stored.reshape(-1).view(np.uint8).data)


def _is_frozen(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return False
        array = array.base
    return True


def _local_generators(objects: Iterable[Any]) -> list[Look]:
    """Looks at the state of Python's and NumPy's own sources of random numbers."""
    looks: list[Look] = []
    if random := sys.modules.get("random"):
        looks += [x.getstate for x in (random, *objects) if x is random or type(x) is random.Random]
    if "numpy.random" in sys.modules:
        legacy = [np.random, *(x for x in objects if isinstance(x, np.random.RandomState))]
        looks += [lambda x=x: (x.get_state()[1].tobytes(), *x.get_state()[2:]) for x in legacy]
        modern = [x for x in objects if isinstance(x, np.random.Generator)]
        looks += [lambda x=x: repr(x.bit_generator.state) for x in modern]
    return looks


class _Survey:
    """Everything that can be reached from the roots, and how to look at each place again."""

    def __init__(self, roots: list[Any]) -> None:
        self.looks: dict[tuple[int, Hashable], tuple[Look, Any]] = {}  # by holder and name
        self.reached: dict[int, Any] = {}
        self._home = str(getattr(roots[0], "__module__", "")).partition(".")[0] if roots else ""
        self._waiting = list(roots)
        self._attributes: set[str] = set()
        self._holders: list[tuple[Any, Mapping[str, Any], bool]] = []
        while self._waiting:
            while self._waiting:
                x = self._waiting.pop()
                if not isinstance(x, _ATOMS) and id(x) not in self.reached:
                    self.reached[id(x)] = x
                    self._visit(x)
            for holder in self._holders:  # the code that was found may have named more
                self._visit_attributes(*holder)

    def _watch(self, holder: Any, name: Hashable, look: Look, *, follows: bool = True) -> None:
        if (id(holder), name) not in self.looks:
            self.looks[id(holder), name] = look, (seen := look())
            if follows:
                self._waiting.append(seen)

    def _is_users(self, module_name: Any) -> bool:
        """Only the user's own modules are expected to change."""
        package = str(module_name).partition(".")[0]
        path = getattr(sys.modules.get(package), "__file__", None) or ""
        is_installed = "site-packages" in path or "dist-packages" in path
        return package not in _OPAQUE and (package == self._home or not is_installed)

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
        if str(module).partition(".")[0] in _OPAQUE:  # it may wrap a function of the user's
            self._waiting += [_contents(cell) for _, cell in cells]
            return
        names = _names_in(code)
        self._attributes |= names.attributes | (names.globals & _REFLECTION)
        self._holders.append((function, vars(function), True))
        for name, cell in cells:
            self._watch(cell, name, functools.partial(_contents, cell))
        if self._is_users(module):
            definition = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")
            self._watch(function, "definition", functools.partial(definition, function))
            for name in names.globals:
                look = functools.partial(function.__globals__.get, name, _MISSING)
                self._watch(function.__globals__, name, look)

    def _visit_items(self, x: Any) -> None:
        if isinstance(x, tuple | frozenset):
            self._waiting += x
        elif isinstance(x, dict) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, ("keys",), functools.partial(tuple, x))
            for key in x:
                self._watch(x, key, functools.partial(dict.get, x, key, _MISSING))
        elif isinstance(x, list) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, "length", x.__len__)
            for index in range(len(x)):
                self._watch(x, index, functools.partial(_item, x, index))
        elif isinstance(x, dict):
            self._watch(x, "items", lambda: (*x, *x.values()))
        elif isinstance(x, list | set | bytearray | collections.deque):
            self._watch(x, "items", functools.partial(tuple, x))

    def _visit_object(self, x: Any) -> None:
        kind = type(x)
        if kind.__module__.partition(".")[0] in _OPAQUE and (callable(x) or kind in _DESCRIPTORS):
            self._waiting += [getattr(x, field, None) for field in _WRAPPER_FIELDS]
            return
        self._visit_class(kind)
        if kind.__dictoffset__:
            self._holders.append((x, object.__getattribute__(x, "__dict__"), True))
        for base in kind.__mro__:
            if "__slots__" in vars(base) and base.__module__.partition(".")[0] not in _OPAQUE:
                for name, slot in vars(base).items():
                    if isinstance(slot, types.MemberDescriptorType):
                        self._watch(x, name, functools.partial(getattr, x, name, _MISSING))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base.__module__.partition(".")[0] not in _OPAQUE and -id(base) not in self.reached:
                self.reached[-id(base)] = base
                self._holders.append((base, vars(base), self._is_users(base.__module__)))
                # Operators call these without naming them.
                special = (name for name in vars(base) if name.startswith("__"))
                methods = (vars(base)[name] for name in special if name not in _NOT_OPERATORS)
                self._waiting += [x for x in methods if callable(x)]

    def _visit_attributes(self, holder: Any, space: Mapping[str, Any], may_change: bool) -> None:
        is_instance = not isinstance(holder, type | types.ModuleType)
        names = space.keys() & self._attributes
        if is_instance:
            # A name that is not there yet could come to hide one of its class's.
            names |= {name for name in self._attributes if _is_class_value(holder, name)}
            if not self._attributes.isdisjoint(_REFLECTION):
                names |= space.keys()
        for name in names:
            if may_change:
                self._watch(
                    space if is_instance else holder,
                    name,
                    functools.partial(space.get, name, _MISSING),
                )
            elif id(space[name]) not in self.reached and not isinstance(space[name], _ATOMS):
                self._waiting.append(space[name])


_DESCRIPTORS = (property, classmethod, functools.cached_property)
_NOT_OPERATORS = ("__init__", "__post_init__", "__new__", "__repr__", "__str__", "__del__")


def _is_class_value(instance: Any, name: str) -> bool:
    return any(name in vars(base) for base in type(instance).__mro__[:-1])


def _is_traced(x: Any) -> bool:
    return isinstance(x, TensorHandle) and not x._cell.value.owner.has_data


class Watch:
    """Make it before the function is traced, and `finish` it afterwards."""

    def __init__(self, name: str, roots: list[Any]) -> None:
        self._name = name
        self._roots = roots
        self._before = _Survey(roots)
        generators = _local_generators(self._before.reached.values()) if roots else []
        self._generators = [(look, look()) for look in generators]
        self._looks: list[tuple[Look, Any]] = []

    def finish(self) -> bool:
        """Returns whether the trace can be used again."""
        before, after = self._before.looks, _Survey(self._roots).looks
        holders = {holder for holder, _ in before}
        for key, (look, seen) in after.items():
            old = before.get(key, (look, _MISSING))[1]
            if _is_traced(seen) and isinstance(old, TensorHandle) and not _is_traced(old):
                self._warn(
                    f"binds {key[1]!r} to a traced array, which later calls will not do again: "
                    "make it a tt.Variable, update it in place, or return the new array"
                )
            # A counter or a log that the function itself keeps would be stale at once.
            is_own = key[0] in holders and not _same(old, seen)
            if not (is_own and (isinstance(seen, (tuple, *_ATOMS)) or _is_traced(seen))):
                self._looks.append((look, seen))
        drew = any(look() != state for look, state in self._generators)
        if drew:
            self._warn("draws local random numbers, so it is traced at each call: use tt.random")
        del self._before, self._roots, self._generators  # they would keep a method's object alive
        return not drew

    def _warn(self, problem: str) -> None:
        warnings.warn(f"the traced function {self._name} {problem}", stacklevel=sites.level())

    def holds(self) -> bool:
        for look, seen in self._looks:
            if (now := look()) is not seen and not _same(now, seen):
                return False
        return True
