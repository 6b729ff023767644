"""Finds the Python state that a function can use, as its code is about to run.

From the function and its static arguments it follows globals, closures, defaults, the contents of
containers, and the attributes whose names the code mentions. What it cannot look into, it doubts.
"""

import array
import builtins
import collections
import contextvars
import decimal
import functools
import gc
import io
import mmap
import operator
import random
import re
import struct
import sys
import threading
import types
import weakref
import zlib
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from teletensor._functions import looks, purity
from teletensor._functions.bytecode import names_in
from teletensor._functions.looks import ATOMS, MISSING, Look
from teletensor._functions.purity import Doubt, Origin
from teletensor._handles.handle import TensorHandle
from teletensor.random import Generator

KEYS = object()  # names the look at which items or attributes a holder has
SIZE = object()  # names a guard that tells the function's own changes no better than KEYS
DRAWN = object()  # names the look at a generator's state
_MAX_ITEMS_APART = 64  # a longer container is compared as a whole
_PLAIN = frozenset((type(None), bool, int, float, complex, bytes))
_LRU_CACHE = type(functools.cache(int))
_LOCK = type(threading.Lock())
# They never change, and show the collector all that they hold.
_WRAPPERS: tuple[type, ...] = (
    *(partial, property, classmethod, staticmethod, slice, operator.itemgetter),
    *(types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())),
    *(operator.attrgetter, operator.methodcaller),
)
_INERT = (
    *(types.CodeType, types.EllipsisType, types.NotImplementedType, types.GenericAlias),
    *(types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType, re.Pattern),
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType),
    *(struct.Struct, type(threading.RLock()), BaseException, tuple, np.ufunc, type(np.sum)),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)
# Compiled types whose objects show all that they hold as items or attributes.
_OPEN = frozenset(
    (
        *(object, tuple, frozenset, list, set, dict, types.SimpleNamespace, threading.local),
        *(collections.deque, collections.OrderedDict, collections.defaultdict),
    )
)
_FUNCTION_TYPES = ("cython_function_or_method", "fused_cython_function", "fortran")
_CLOCK_READERS = frozenset(("datetime64", "to_datetime", "Timestamp"))
_RESEEDING = ("seed", "get_state", "set_state", "getstate", "setstate")
_APPLIERS = frozenset(("map", "filter", "iter", "partial", "starmap", "defaultdict"))
_NUMPY_SETTINGS = {
    **dict.fromkeys(("geterr", "seterr"), np.geterr),
    **dict.fromkeys(("get_printoptions", "set_printoptions"), np.get_printoptions),
}
_DEFINITION = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")


class Seen(NamedTuple):
    look: Look
    value: Any
    is_hidden: bool  # it is a library's own, or a cache
    is_guard: bool  # otherwise it only shows whether the function itself changes something


class _Holder(NamedTuple):
    owner: Any
    space: Mapping[str, Any]
    origin: Origin
    is_hidden: bool
    bases: tuple[type, ...] = ()  # where a name that it lacks is looked up


class Survey:
    """What has been reached from the roots, and how to look at each place again."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.seen: dict[tuple[int, Hashable], Seen] = {}  # by holder and name
        self.reached: dict[int, Any] = {}
        self.opaque: list[Any] = []
        self.doubts: dict[Doubt, None] = {}
        self.computed_with: set[str] = set()
        self.users_names: set[str] = set()
        self._waiting = [(x, False) for x in roots]
        self._functions: dict[types.CodeType, list[tuple[types.FunctionType, bool]]] = {}
        self._entered: dict[types.CodeType, dict[int, Origin]] = {}  # by the id of their globals
        self._holders: list[_Holder] = []
        self._attributes: set[str] = set()
        self._strings: set[str] = set()
        self._takes_names = False  # whether any string may be used as an attribute's name
        self._reflects = self._has_reflected = False  # whether any attribute may be used
        self._is_hidden = False  # of the object that is being visited
        for x, _ in self._waiting:
            self._doubt_if_compiled(x)
        if "numpy.random" in sys.modules:  # trusted code draws from it too
            self._waiting.append((np.random.random, False))
        self._spread(set())

    def doubt(self, doubt: Doubt | None) -> None:
        if doubt is not None:
            self.doubts[doubt] = None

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
            elif settings := _NUMPY_SETTINGS.get(code.co_name):
                self._is_hidden = False
                self._watch(settings, "NumPy's settings", lambda: repr(settings()))
            return
        names, self._is_hidden = names_in(code), origin is not Origin.USER
        self.computed_with |= names.computed_with
        self._strings |= names.strings
        self.users_names.update(code.co_names if origin is Origin.USER else ())
        self.reached.setdefault(id(space), space)
        for name in names.globals:
            self._watch(space, name, partial(dict.get, space, name, MISSING))
            if name not in space and not _is_built_in(name):
                self._watch(builtins, name, partial(dict.get, vars(builtins), name, MISSING))
        if "globals" in names.globals:
            self._holders.append(_Holder(space, space, origin, self._is_hidden))
            self._visit_attributes(self._holders[-1], self._attributes)
        for name in names.modules:
            self._visit_import(name, str(space.get("__package__") or ""))
        if _CLOCK_READERS.intersection(code.co_names) and names.strings & {"now", "today"}:
            self.doubt(purity.CLOCK)
        for function, is_hidden in self._functions.get(code, ()):
            self._is_hidden = is_hidden
            self._visit_closure(function)
        self._takes_names |= names.takes_names
        # A user's code may build names. An operator runs its method without naming it.
        reflects = names.takes_all or (names.takes_names and origin is Origin.USER)
        self._spread({*names.attributes, code.co_name}, reflects=reflects)
        if origin is Origin.USER and {"import_module", "__import__"}.intersection(code.co_names):
            self.doubt(Doubt("imports a module by its name", "use an import statement"))
        if origin is Origin.USER and not _APPLIERS.isdisjoint(code.co_names):
            self._doubt_applied(code, space)

    def _visit_import(self, name: str, package: str) -> None:
        """The import may be a relative one."""
        parts = package.split(".") if package else []
        near = (".".join([*parts[: n + 1], name]).rstrip(".") for n in range(len(parts)))
        for module in (name, purity.package_of(name), *near):
            look = partial(dict.get, sys.modules, module, MISSING)
            self._watch(sys.modules, module, look, is_cache=True)

    def _doubt_applied(self, code: types.CodeType, space: dict[str, Any]) -> None:
        """No hook shows a call that `map` or its kin make, so naming the function is enough."""
        for x in map(space.get, code.co_names):
            self._doubt_if_compiled(x)
            for name in code.co_names if isinstance(x, types.ModuleType) else ():
                self._doubt_if_compiled(vars(x).get(name))

    def _doubt_if_compiled(self, x: Any) -> None:
        if isinstance(x, types.BuiltinFunctionType):
            self.doubt(purity.doubt_of_call(x))

    def _spread(self, names: set[str], *, reflects: bool = False) -> None:
        """Visits all that is waiting, and all that these attributes lead to."""
        self._reflects |= reflects
        while True:
            is_wider, self._has_reflected = self._reflects != self._has_reflected, self._reflects
            names |= self._strings if self._reflects or self._takes_names else set()
            names -= self._attributes
            if not (names or self._waiting or is_wider):
                return
            self._attributes |= names
            for holder in self._holders if names or is_wider else ():
                self._visit_attributes(holder, names)
            while self._waiting:
                x, self._is_hidden = self._waiting.pop()
                if type(x) is str:
                    self._strings.add(x)
                elif id(x) not in self.reached:
                    self.reached[id(x)] = x
                    self._visit(x)

    def _follow(self, found: Iterable[Any]) -> None:
        self._waiting += [(x, self._is_hidden) for x in found if type(x) not in _PLAIN]

    def _watch(
        self,
        holder: Any,
        name: Hashable,
        look: Look,
        *,
        follows: bool = True,
        is_cache: bool = False,
        is_guard: bool = True,
    ) -> None:
        known = self.seen.get((id(holder), name))
        if known is None:
            seen = Seen(look, look(), is_cache or self._is_hidden, is_guard)
            self.seen[id(holder), name] = seen
            self._follow([seen.value] if follows else ())
        elif is_guard and not known.is_guard:
            self.seen[id(holder), name] = known._replace(is_guard=True)

    # ---- Objects

    def _visit(self, x: Any) -> None:
        kind = type(x)
        if x is decimal.Decimal or kind is decimal.Decimal:
            self._watch(decimal, "the decimal context", looks.decimal_context)
        elif kind is tuple:
            self._follow(x)
        elif issubclass(kind, TensorHandle):  # its value is read at each call
            if kind is TensorHandle:
                self._watch(x, "view", lambda: (x._cell, x._view), follows=False)
        elif kind is types.FunctionType:
            self._visit_function(x)
        elif issubclass(kind, types.ModuleType):
            if (origin := purity.origin_of(vars(x).get("__name__"))) is not Origin.OWN:
                self._follow([vars(x).get("__getattr__")])
                is_hidden = self._is_hidden or origin is not Origin.USER
                self._hold(_Holder(x, vars(x), origin, is_hidden))
        elif issubclass(kind, type):
            self._visit_class(x)
            self._doubt_if_foreign(x)
        elif x is sys.modules:
            self._hold(_Holder(x, x, Origin.LIBRARY, True))
            self._follow(map(x.get, self._strings))
        elif kind in _OPEN:
            self._visit_items(x)
            self._visit_instance(x)
        elif (origin := purity.origin_of(kind.__module__)) in (Origin.OWN, Origin.CONTEXT):
            self._visit_own(x)
        elif issubclass(kind, ATOMS):
            if origin is Origin.USER:
                self._visit_instance(x)
        elif not self._visit_array(x) and not self._visit_generator(x):
            self._visit_items(x)
            if any(base not in _OPEN and purity.is_native(base) for base in kind.__mro__):
                self._visit_native(x)
            self._visit_instance(x)

    def _visit_function(self, function: types.FunctionType) -> None:
        origin = purity.origin_of(function.__globals__.get("__name__"))
        if origin in (Origin.TRUSTED, Origin.LIBRARY, Origin.USER):
            found = self._functions.setdefault(function.__code__, [])
            found.append((function, self._is_hidden))
        if origin in (Origin.LIBRARY, Origin.USER):
            is_hidden = self._is_hidden or origin is Origin.LIBRARY
            self._hold(_Holder(function, vars(function), origin, is_hidden))
            if function.__code__ in self._entered:
                self._visit_closure(function)
        else:  # it may wrap a function of the user's
            self._follow(filter(callable, map(looks.contents, function.__closure__ or ())))
            self._follow(vars(function).get("registry", {}).values())  # of `singledispatch`

    def _visit_closure(self, function: types.FunctionType) -> None:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        for name, cell in cells:
            self._watch(cell, name, partial(looks.contents, cell))
        if purity.origin_of(function.__globals__.get("__name__")) is Origin.USER:
            self._watch(function, "definition", partial(_DEFINITION, function))
        else:
            self._follow(_DEFINITION(function)[1:])

    def _visit_own(self, x: Any) -> None:
        """Nearly all of teletensor's state changes with every op."""
        if isinstance(x, Generator):
            self._watch(x, DRAWN, partial(looks.generator_state, x._bits), is_guard=False)
        elif callable(x):
            self._follow(getattr(x, "__dict__", {}).get(name) for name in ("_body", "_bound"))

    def _visit_items(self, x: Any) -> None:
        if isinstance(x, tuple | frozenset):
            self._follow(x)
        elif isinstance(x, dict) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, KEYS, partial(tuple, x))
            for key in list(dict.keys(x)):
                self._watch(x, (key,), partial(dict.get, x, key, MISSING))
        elif isinstance(x, list) and len(x) <= _MAX_ITEMS_APART:
            self._watch(x, KEYS, partial(len, x))
            for index in range(len(x)):
                self._watch(x, (index,), partial(looks.item, x, index))
        elif isinstance(x, dict):
            self._watch(x, KEYS, lambda: (*x, *dict.values(x)))
        elif isinstance(x, list | set | collections.deque):
            self._watch(x, KEYS, partial(tuple, x))
        if isinstance(x, collections.defaultdict):
            self._doubt_if_compiled(x.default_factory)
            self._follow([x.default_factory])

    def _visit_array(self, x: Any) -> bool:
        kind = type(x)
        packages = {purity.package_of(base.__module__) for base in kind.__mro__}
        if issubclass(kind, np.ndarray):
            base = x
            while isinstance(base, np.ndarray) and not base.flags.writeable:
                base = base.base
            if isinstance(base, mmap.mmap):  # it may be far too large to read at each call
                self.doubt(Doubt("reads a mapped file", "capture tt.asarray() of what it needs"))
            elif not isinstance(base, bytes):
                self._watch(x, "data", partial(looks.checksum, x), follows=x.dtype.hasobject)
            if kind is not np.ndarray:
                self._visit_instance(x)
        elif issubclass(kind, np.generic | memoryview):
            self._follow([x.obj if isinstance(x, memoryview) else x.base])
        elif issubclass(kind, bytearray | array.array):
            self._watch(x, "data", partial(zlib.crc32, x))
        elif "pandas" in packages and (hasattr(kind, "iloc") or hasattr(kind, "get_loc")):
            self._watch(x, "data", partial(looks.table, x), follows=False)
        elif "torch" in packages and hasattr(kind, "numpy") and looks.tensor(x) is not MISSING:
            self._watch(x, "data", partial(looks.tensor, x), follows=False)
            self._hold(_Holder(x, vars(x), Origin.LIBRARY, self._is_hidden))
        else:
            return "jaxlib" in packages and hasattr(kind, "__array__")  # it is immutable
        return True

    def _visit_generator(self, x: Any) -> bool:
        """One that the function does not draw from may be drawn from between its calls."""
        if isinstance(x, random.SystemRandom):  # it draws by a call, which is doubted
            self._visit_class(type(x))
            return True
        if isinstance(x, random.Random):
            self._watch(x, DRAWN, x.getstate, follows=False, is_guard=False)
            return True
        if "numpy.random" not in sys.modules:
            return False
        kinds = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)
        if not isinstance(x, (*kinds, np.random.SeedSequence)):
            return False
        is_global = x is getattr(np.random.random, "__self__", None)
        look = partial(looks.generator_state, x)
        is_read = (self._reflects or "bit_generator" in self._attributes) and not is_global
        self._watch(x, DRAWN, look, follows=False, is_guard=is_read)
        return True

    def _visit_native(self, x: Any) -> None:
        kind = type(x)
        self._reflects |= kind in (operator.attrgetter, operator.methodcaller) or x is getattr
        if "numpy.random" in sys.modules and x is np.random.seed:
            self._visit_native(np.random.set_state)
        elif kind in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
            owner = x.__self__
            self._follow([getattr(x, "__func__", None)])
            self._follow([] if isinstance(owner, types.ModuleType) else [owner])
            # Seeding can leave it as it was this time, and not the next.
            if getattr(x, "__name__", "") in _RESEEDING and self._visit_generator(owner):
                self._watch(owner, DRAWN, self.seen[id(owner), DRAWN].look)
        elif issubclass(kind, _WRAPPERS):
            held = [y for y in gc.get_referents(x) if y is not kind]
            self._follow(held)
            for y in held if isinstance(x, partial) else ():
                self._doubt_if_compiled(y)
        elif kind is _LRU_CACHE:
            self._visit_cache(x)
        elif kind is contextvars.ContextVar:
            self._watch(x, x.name, partial(x.get, MISSING))
            self._follow(gc.get_referents(x))  # its default
        elif issubclass(kind, weakref.ref):
            self._watch(x, "target", partial(weakref.ref.__call__, x))
        elif kind is _LOCK:
            self._watch(x, "a lock", x.locked, is_guard=False)
        elif kind.__name__ in _FUNCTION_TYPES:
            if kind.__name__ != "fortran" and not purity.is_pure_package(x.__module__):
                self.doubt(purity.unknown(f"{x.__module__}.{x.__name__}"))
        elif not (issubclass(kind, _INERT) or _is_output(x) or kind.__module__ == "typing"):
            self.opaque.append(x)
            if hasattr(kind, "__next__"):
                what = f"uses an iterator ({kind.__name__}) that was made outside it"
                self.doubt(Doubt(what, "pass in each item", varies=True, acts=True))
            else:
                self.doubt(purity.unknown(f"a {kind.__module__}.{kind.__name__}"))

    def _visit_cache(self, x: Any) -> None:
        """An `lru_cache` gives the same results for as long as it has the same entries."""
        held = gc.get_referents(x)
        cache = next(y for y in reversed(held) if type(y) is dict and y is not vars(x))
        self._watch(x, KEYS, lambda: x.cache_info().misses, is_cache=True, is_guard=False)
        self._follow([x.__wrapped__])
        is_bounded = x.cache_info().maxsize is not None  # then its values are links
        for key in list(cache):
            look = partial(dict.get, cache, key, MISSING)
            self._watch(cache, (key,), look, follows=not is_bounded, is_cache=True)
        self._follow(y for y in held if is_bounded and y is not cache and y is not vars(x))

    def _visit_instance(self, x: Any) -> None:
        kind = type(x)
        origin = purity.origin_of(kind.__module__)
        self._visit_class(kind)
        if isinstance(x, threading.local):
            space: Mapping[str, Any] = looks.ThreadAttributes(x)
            self._hold(_Holder(x, space, origin, self._is_hidden, kind.__mro__[:-1]))
        elif kind.__dictoffset__ and kind is not _LRU_CACHE and not isinstance(x, io.IOBase):
            try:
                space = object.__getattribute__(x, "__dict__")
            except (AttributeError, TypeError):
                return  # it is compiled, and has been judged as that
            if origin is Origin.USER and kind.__weakrefoffset__:  # a trace ends with its object
                for name in ("__class__", "__dict__"):
                    look = partial(getattr, weakref.proxy(x), name)
                    self._watch(x, name, look, follows=False)
            self._hold(_Holder(x, space, origin, self._is_hidden, kind.__mro__[:-1]))
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    self._watch(x, name, partial(looks.slot, slot, x))

    def _visit_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if -id(base) in self.reached:
                continue
            self.reached[-id(base)] = base
            origin = purity.origin_of(base.__module__)
            if origin in (Origin.USER, Origin.LIBRARY) and not purity.is_native(base):
                # Operators call these without naming them.
                special = (x for name, x in vars(base).items() if name.startswith("__"))
                self._follow([x for x in special if _is_method(x)])
                self._visit_class(type(base))
                is_hidden = self._is_hidden or origin is not Origin.USER
                self._hold(_Holder(base, vars(base), origin, is_hidden, base.__mro__[1:-1]))

    def _doubt_if_foreign(self, kind: type) -> None:
        """No hook shows a call of a compiled class, or of the methods that Cython gives it."""
        package = purity.package_of(kind.__module__)
        is_known = package in sys.stdlib_module_names or purity.is_pure_package(package)
        if not (is_known or issubclass(kind, BaseException)) and purity.is_native(kind):
            self.doubt(purity.unknown(f"{kind.__module__}.{kind.__name__}"))

    # ---- Attributes

    def _hold(self, holder: _Holder) -> None:
        self._holders.append(holder)
        self._visit_attributes(holder, self._attributes)

    def _visit_attributes(self, holder: _Holder, named: Collection[str]) -> None:
        owner, space, origin, is_hidden, bases = holder
        outer, self._is_hidden = self._is_hidden, is_hidden
        names = space.keys() & named
        # A name that is not there yet could come to hide one of its class's.
        for base in bases if not is_hidden else ():
            names |= vars(base).keys() & named
        is_shared = isinstance(owner, type | types.ModuleType | dict) and origin is not Origin.USER
        if not is_shared:
            is_data = origin is Origin.USER or _is_namespace(owner)
            # Trusted code is not read for the attributes that it names.
            takes_all = self._reflects if is_data else origin is Origin.TRUSTED
            self._watch(owner, KEYS, partial(_keys, space), follows=False, is_guard=takes_all)
            names.update(_keys(space) if takes_all else ())
            if not (is_hidden or isinstance(owner, types.FunctionType)):
                self._watch(owner, SIZE, partial(len, space))  # it may have missed a name
        elif self._takes_names and not _is_private(getattr(owner, "__name__", "_")):
            self._watch(owner, KEYS, partial(len, space))
        for name in names:
            get = partial(dict.get, space) if isinstance(space, dict) else space.get
            self._is_hidden = is_hidden or _is_cache(holder, name)
            self._watch(owner, name, partial(get, name, MISSING))
        self._is_hidden = outer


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


def _is_output(x: Any) -> bool:
    """Writing to it is a call, which is doubted if it happens."""
    return x is sys.stdout or x is sys.stderr
