"""Finds the Python state that a function can use, as its code is about to run.

From the function and its static arguments it follows globals, closures, defaults, the contents of
containers, and the attributes whose names the code mentions. What it cannot look into, it doubts.
"""

import builtins
import collections
import decimal
import functools
import gc
import io
import random
import sys
import threading
import types
import weakref
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from teletensor import _tree
from teletensor._array.variable import Variable
from teletensor._handles.handle import TensorHandle
from teletensor._tracing import compiled, guards, purity
from teletensor._tracing.bytecode import formats_attribute, names_in
from teletensor._tracing.findings import DRAWN, KEYS, SIZE, Findings
from teletensor._tracing.guards import ATOMS, MISSING
from teletensor._tracing.purity import Doubt, Origin
from teletensor.random import Generator

_MAX_ITEMS_APART = 64  # a longer dict is compared as a whole
# Compiled types whose objects show all that they hold as items or attributes.
_OPEN = frozenset(
    (
        *(object, tuple, frozenset, list, set, dict, types.SimpleNamespace, threading.local),
        *(collections.deque, collections.OrderedDict, collections.defaultdict),
    )
)
_CLOCK_READERS = frozenset(("datetime64", "to_datetime", "Timestamp"))
_APPLIERS = frozenset(("map", "filter", "iter", "partial", "starmap", "defaultdict"))
_NUMPY_FUNCTIONS = (np.ufunc, type(np.sum))
_NUMPY_SETTINGS = {
    **dict.fromkeys(("geterr", "seterr"), np.geterr),
    **dict.fromkeys(("get_printoptions", "set_printoptions"), np.get_printoptions),
}
_DEFAULTS = ("__defaults__", "__kwdefaults__")


class _Holder(NamedTuple):
    owner: Any
    space: Mapping[str, Any]
    origin: Origin
    is_hidden: bool
    bases: tuple[type, ...] = ()  # where a name that it lacks is looked up


class GuardBuilder(Findings):
    def __init__(self, roots: Iterable[Any]) -> None:
        super().__init__(roots)
        self.computed_with: set[str] = set()
        self.users_names: set[str] = set()
        self._functions: dict[types.CodeType, list[tuple[types.FunctionType, bool]]] = {}
        self._entered: dict[types.CodeType, dict[int, Origin]] = {}  # by the id of their globals
        self._holders: list[_Holder] = []
        self._strings: set[str] = set()
        self._takes_names = False  # whether any string may be used as an attribute's name
        self._has_reflected = False
        self._namespaces: set[int] = set()  # the ids of those that are not yet watched whole
        self._inspected: set[int] = set()  # of objects that were reached, and so stay alive
        for x, _ in self._waiting:
            self.doubt_if_compiled(x)
        self._spread(set())

    def knows(self, code: types.CodeType) -> bool:
        return code in self._functions

    def unseen_closures(self) -> list[str]:
        """The user's functions that have run, were made earlier, and were never reached."""
        inner = {x for code in self._entered for x in code.co_consts if type(x) is types.CodeType}
        return [
            code.co_name
            for code, origins in self._entered.items()
            if Origin.USER in origins.values() and set(code.co_freevars) - {"__class__"}
            if code not in self._functions and code not in inner
            if not code.co_filename.startswith("<string>")  # as a dataclass's methods have
        ]

    # ---- Code

    def enter(self, code: types.CodeType, space: dict[str, Any], origin: Origin) -> None:
        """That code is about to run with those globals."""
        origins = self._entered.setdefault(code, {})
        if id(space) in origins:
            return
        origins[id(space)] = origin
        if origin is Origin.TRUSTED:
            if space.get("__name__") in ("copy", "dataclasses"):
                self._spread(set(), reflects=True)
            elif str(space.get("__name__")).startswith(("pandas", "numpy.matlib")):
                self._waiting.append((np.random.random, False))  # they draw from it
                self._spread(set())
            elif settings := _NUMPY_SETTINGS.get(code.co_name):
                self.is_hidden = False
                self.watch(settings, "NumPy's settings", lambda: repr(settings()))
            return
        names, self.is_hidden = names_in(code), origin is not Origin.USER
        self.computed_with |= names.computed_with
        self._strings |= names.strings
        self.users_names.update(code.co_names if origin is Origin.USER else ())
        self.reached.setdefault(id(space), space)
        for name in names.globals:
            self.watch(space, name, partial(dict.get, space, name, MISSING))
            if name not in space and not _is_built_in(name):
                self.watch(builtins, name, partial(dict.get, vars(builtins), name, MISSING))
        if "globals" in names.globals:
            self._holders.append(_Holder(space, space, origin, self.is_hidden))
            self._visit_attributes(self._holders[-1], self.attributes)
        for name in names.modules:
            self._visit_import(name, str(space.get("__package__") or ""))
        if _CLOCK_READERS.intersection(code.co_names) and names.strings & {"now", "today"}:
            self.doubt(purity.CLOCK)
        for function, is_hidden in self._functions.get(code, ()):
            self.is_hidden = is_hidden
            self._visit_closure(function)
        self._takes_names |= names.takes_names
        # A user's code may build names. An operator runs its method without naming it.
        reflects = names.takes_all or (names.takes_names and origin is Origin.USER)
        self._spread({*names.attributes, code.co_name}, reflects=reflects)
        if origin is Origin.USER and {"import_module", "__import__"}.intersection(code.co_names):
            self.doubt(Doubt("imports a module by its name", "use an import statement"))
        if origin is Origin.USER and not _APPLIERS.isdisjoint(code.co_names):
            self._doubt_applied(code, space)

    def note_inspected(self, frame: types.FrameType) -> None:
        """A SimpleNamespace is compared and shown by compiled code, which names no attribute."""
        for name in names_in(frame.f_code).inspected if self._namespaces else ():
            space = frame.f_locals if name.is_local else frame.f_globals
            waiting, met = [name.follow(space.get(name.root))], set[int]()
            while waiting:
                if id(x := waiting.pop()) in met or id(x) in self._inspected:
                    continue
                (self._inspected if id(x) in self.reached else met).add(id(x))
                if id(x) in self._namespaces:
                    self._namespaces.remove(id(x))
                    self.watch(x, KEYS, partial(_keys, vars(x)), follows=False)
                    self._spread(set(vars(x)))
                if issubclass(type(x), tuple | list | dict | types.SimpleNamespace):
                    waiting += gc.get_referents(x)

    def _visit_import(self, name: str, package: str) -> None:
        """The import may be a relative one."""
        parts = package.split(".") if package else []
        near = (".".join([*parts[: n + 1], name]).rstrip(".") for n in range(len(parts)))
        for module in (name, purity.package_of(name), *near):
            guard = partial(dict.get, sys.modules, module, MISSING)
            self.watch(sys.modules, module, guard, is_cache=True)

    def _doubt_applied(self, code: types.CodeType, space: dict[str, Any]) -> None:
        """No hook shows a call that `map` or its kin make, so naming the function is enough."""
        for x in map(space.get, code.co_names):
            self.doubt_if_compiled(x)
            for name in code.co_names if isinstance(x, types.ModuleType) else ():
                self.doubt_if_compiled(vars(x).get(name))

    def _spread(self, names: set[str], *, reflects: bool = False) -> None:
        """Visits all that is waiting, and all that these attributes lead to."""
        self.reflects |= reflects
        while True:
            is_wider, self._has_reflected = self.reflects != self._has_reflected, self.reflects
            names |= self._strings if self.reflects or self._takes_names else set()
            names -= self.attributes
            if not (names or self._waiting or is_wider):
                return
            self.attributes |= names
            for holder in self._holders if names or is_wider else ():
                self._visit_attributes(holder, names)
            while self._waiting:
                x, self.is_hidden = self._waiting.pop()
                if type(x) is str:
                    self._strings.add(x)
                    self.reflects |= not self.is_hidden and formats_attribute(x)
                elif id(x) not in self.reached:
                    self.reached[id(x)] = x
                    try:
                        self._visit(x)
                    except Exception:  # a proxy may raise at anything that it is asked
                        self.doubt(purity.unknown(f"a {type(x).__name__}"))

    # ---- Objects

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if any("_sends_its_state" in vars(base) for base in kind.__mro__):
            self._visit_state(x)
        if x is decimal.Decimal or kind is decimal.Decimal:
            self.watch(decimal, "the decimal context", guards.decimal_context)
        elif kind is tuple:
            self.follow(x)
        elif issubclass(kind, TensorHandle):
            self._visit_handle(x)
        elif kind is types.FunctionType:
            self._visit_function(x)
        elif issubclass(kind, types.ModuleType):
            if (origin := purity.origin_of(vars(x).get("__name__"))) is not Origin.OWN:
                self.follow([vars(x).get("__getattr__")])
                is_hidden = self.is_hidden or origin is not Origin.USER
                self._hold(_Holder(x, vars(x), origin, is_hidden))
        elif issubclass(kind, type):
            self._visit_class(x)
            compiled.visit_class(self, x)
        elif x is sys.modules:
            self._hold(_Holder(x, x, Origin.LIBRARY, True))
            self.follow(map(x.get, self._strings))
        elif kind in _OPEN:
            self._visit_items(x)
            self._visit_instance(x)
        elif (origin := purity.origin_of(kind.__module__)) in (Origin.OWN, Origin.CONTEXT):
            self._visit_own(x)
        elif issubclass(kind, ATOMS):
            if origin is Origin.USER:
                self._visit_instance(x)
        elif kind in _NUMPY_FUNCTIONS:
            return
        elif compiled.visit_array(self, x):
            if kind is not np.ndarray and (hasattr(kind, "numpy") or issubclass(kind, np.ndarray)):
                self._visit_instance(x)  # for a mask, say
        elif issubclass(kind, random.SystemRandom):  # it draws by a call, which is doubted
            self._visit_class(kind)
        elif not compiled.visit_generator(self, x):
            self._visit_items(x)
            if any(base not in _OPEN and purity.is_native(base) for base in kind.__mro__):
                compiled.visit_object(self, x)
            self._visit_instance(x)

    def _visit_handle(self, x: TensorHandle) -> None:
        """Its value is read at each call. A hold on its cell would pass for a view's."""
        if type(x) is TensorHandle:
            self.watch(x, "view", lambda: (weakref.ref(x._cell), x._view), follows=False)
        elif "name" in self.attributes:
            self.watch(x, "name", partial(getattr, weakref.proxy(x), "name", None))
        if purity.origin_of(type(x).__module__) is not Origin.OWN:
            self._visit_instance(x)

    def _visit_function(self, function: types.FunctionType) -> None:
        origin = purity.origin_of(function.__globals__.get("__name__"))
        if origin in (Origin.TRUSTED, Origin.LIBRARY, Origin.USER):
            found = self._functions.setdefault(function.__code__, [])
            found.append((function, self.is_hidden))
        self._visit_callable(function, is_users=origin is Origin.USER)
        if origin in (Origin.LIBRARY, Origin.USER):
            if function.__code__ in self._entered:
                self._visit_closure(function)
        else:  # it may wrap a function of the user's
            self.follow(filter(callable, map(guards.contents, function.__closure__ or ())))
            if registry := vars(function).get("registry"):  # of `singledispatch`
                self.watch(function, "registry's items", lambda: tuple(registry.values()))

    def _visit_callable(self, x: Any, *, is_users: bool = False) -> None:
        """A function may be given attributes, such as a count of its calls."""
        origin = Origin.USER if is_users else Origin.LIBRARY
        self._hold(_Holder(x, vars(x), origin, self.is_hidden))

    def _visit_closure(self, function: types.FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            self.watch(cell, name, partial(guards.contents, cell))
        if purity.origin_of(function.__globals__.get("__name__")) is Origin.USER:
            for name in ("__code__", *(x for x in _DEFAULTS if getattr(function, x))):
                self.watch(function, name, partial(getattr, function, name))
        else:
            self.follow(getattr(function, name) for name in _DEFAULTS)

    def _visit_own(self, x: Any) -> None:
        """Nearly all of teletensor's state changes with every op."""
        if isinstance(x, Generator):
            self.watch(x, DRAWN, partial(guards.generator_state, x._bits), is_guard=False)
        elif _tree.is_node(x):
            self.watch(x, "data", x._state)
        elif callable(x) and hasattr(x, "__dict__"):
            self.follow(map(vars(x).get, ("_body", "_bound")))
            self._visit_callable(x)

    def _visit_state(self, x: Any) -> None:
        """For an interpolator, say, whose attributes teletensor reads where no hook shows it."""
        space, outer = vars(x), self.is_hidden
        for name in list(space):
            self.is_hidden = outer or space[name] is None  # perhaps a cache, yet to be filled
            self.watch(x, name, partial(dict.get, space, name, MISSING))
        self.is_hidden = outer
        self._visit_slots(x)

    def _visit_items(self, x: Any) -> None:
        if isinstance(x, tuple | frozenset):
            self.follow(x)
        elif isinstance(x, dict) and len(x) <= _MAX_ITEMS_APART:
            self.watch(x, KEYS, partial(tuple, x))
            for key in list(dict.keys(x)):
                self.watch(x, (key,), partial(dict.get, x, key, MISSING))
        elif isinstance(x, dict):
            self.watch(x, KEYS, lambda: (*x, *dict.values(x)))
        elif isinstance(x, list | set | collections.deque):
            self.watch(x, KEYS, partial(tuple, x))
        if isinstance(x, collections.defaultdict):
            self.doubt_if_compiled(x.default_factory)
            self.follow([x.default_factory])

    def _visit_instance(self, x: Any) -> None:
        kind = type(x)
        origin = purity.origin_of(kind.__module__)
        self._visit_class(kind)
        if issubclass(kind, types.SimpleNamespace):
            self._namespaces.add(id(x))
        if isinstance(x, threading.local):
            space: Mapping[str, Any] = guards.ThreadAttributes(x)
            self._hold(_Holder(x, space, origin, self.is_hidden, kind.__mro__[:-1]))
        elif kind.__dictoffset__ and not isinstance(x, io.IOBase):
            try:
                space = object.__getattribute__(x, "__dict__")
            except (AttributeError, TypeError):
                return  # it is compiled, and has been judged as that
            if origin is Origin.USER and kind.__weakrefoffset__:  # a trace ends with its object
                for name in ("__class__", "__dict__"):
                    guard = partial(getattr, weakref.proxy(x), name)
                    self.watch(x, name, guard, follows=False)
            self._hold(_Holder(x, space, origin, self.is_hidden, kind.__mro__[:-1]))
        self._visit_slots(x)

    def _visit_slots(self, x: Any) -> None:
        for base in type(x).__mro__:
            has_slots = "__slots__" in vars(base) and base not in (TensorHandle, Variable)
            for name, slot in vars(base).items() if has_slots else ():
                if isinstance(slot, types.MemberDescriptorType):
                    self.watch(x, name, partial(guards.slot, slot, x))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if -id(base) in self.reached:
                continue
            self.reached[-id(base)] = base
            origin = purity.origin_of(base.__module__)
            if origin in (Origin.USER, Origin.LIBRARY) and not purity.is_native(base):
                # Operators call these without naming them.
                special = (x for name, x in vars(base).items() if name.startswith("__"))
                self.follow([x for x in special if _is_method(x)])
                self._visit_class(type(base))
                is_hidden = self.is_hidden or origin is not Origin.USER
                self._hold(_Holder(base, vars(base), origin, is_hidden, base.__mro__[1:-1]))

    # ---- Attributes

    def _hold(self, holder: _Holder) -> None:
        self._holders.append(holder)
        self._visit_attributes(holder, self.attributes)

    def _visit_attributes(self, holder: _Holder, named: Collection[str]) -> None:
        owner, space, origin, is_hidden, bases = holder
        outer, self.is_hidden = self.is_hidden, is_hidden
        names = space.keys() & named
        is_shared = isinstance(owner, type | types.ModuleType | dict) and origin is not Origin.USER
        if not is_shared:
            is_data = origin is Origin.USER or _is_namespace(owner)
            # Trusted code is not read for the attributes that it names.
            takes_all = self.reflects if is_data else origin is Origin.TRUSTED
            self.watch(owner, KEYS, partial(_keys, space), follows=False, is_guard=takes_all)
            names.update(_keys(space) if takes_all else ())
            if bases or isinstance(owner, type | types.ModuleType):
                self.watch(owner, SIZE, partial(len, space))  # a new name may hide its class's
        elif not isinstance(owner, dict):  # a package may load a module when it is first named
            self.watch(owner, KEYS, partial(len, space), is_guard=self._takes_names)
        for name in names:
            get = partial(dict.get, space) if isinstance(space, dict) else space.get
            self.is_hidden = is_hidden or _is_cache(holder, name)
            self.watch(owner, name, partial(get, name, MISSING))
        self.is_hidden = outer


def _is_built_in(name: str) -> bool:
    """As against something that has been put among the built-ins."""
    return getattr(vars(builtins).get(name), "__module__", None) in ("builtins", "io", "_io")


def _is_private(name: Any) -> bool:
    return str(name).startswith("_")


def _keys(space: Mapping[str, Any]) -> tuple[str, ...]:
    """Python adds names of its own, such as `__warningregistry__`."""
    return tuple([name for name in list(space) if not str(name).startswith("__")])


def _is_method(x: Any) -> bool:
    return isinstance(x, types.FunctionType | staticmethod | classmethod | property) or (
        callable(x) and not isinstance(x, type)
    )


def _is_namespace(x: Any) -> bool:
    return type(x).__name__.endswith("Namespace") or type(x) is threading.local


def _is_cache(holder: _Holder, name: str) -> bool:
    if any(isinstance(vars(x).get(name), functools.cached_property) for x in holder.bases):
        return True
    is_private = holder.origin is not Origin.USER and _is_private(name)
    return is_private and not (isinstance(holder.owner, Collection) or _is_namespace(holder.owner))
