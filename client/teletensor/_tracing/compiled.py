"""What a `GuardBuilder` can tell of objects whose state is in compiled code. It doubts the rest."""

import array
import collections
import contextvars
import functools
import gc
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
from functools import partial
from typing import Any

import numpy as np
import numpy.random  # or its first draw would come before any guard on its state

from teletensor._tracing import guards, purity
from teletensor._tracing.findings import DRAWN, KEYS, Findings
from teletensor._tracing.guards import MISSING
from teletensor._tracing.purity import Doubt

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
    *(struct.Struct, type(threading.RLock()), tuple),
    type(vars(collections.namedtuple("Pair", "first"))["first"]),
)
_FUNCTION_TYPES = ("cython_function_or_method", "fused_cython_function", "fortran")
_RESEEDING = ("seed", "get_state", "set_state", "getstate", "setstate")


def visit_array(found: Findings, x: Any) -> bool:
    """Returns whether x is one, of any library."""
    kind = type(x)
    packages = {purity.package_of(base.__module__) for base in kind.__mro__}
    if issubclass(kind, np.ndarray):
        base = x
        while isinstance(base, np.ndarray) and not base.flags.writeable:
            base = base.base
        if isinstance(base, mmap.mmap):  # it may be far too large to read at each call
            found.doubt(Doubt("reads a mapped file", "capture tt.asarray() of what it needs"))
        elif not isinstance(base, bytes):
            found.watch(x, "data", partial(guards.checksum, x), follows=x.dtype.hasobject)
    elif issubclass(kind, np.generic | memoryview):
        found.follow([x.obj if isinstance(x, memoryview) else x.base])
    elif issubclass(kind, bytearray | array.array):
        found.watch(x, "data", partial(zlib.crc32, x))
    elif "pandas" in packages and (hasattr(kind, "iloc") or hasattr(kind, "get_loc")):
        found.watch(x, "data", partial(guards.table, x), follows=False)
    elif "torch" in packages and hasattr(kind, "numpy") and guards.tensor(x) is not MISSING:
        found.watch(x, "data", partial(guards.tensor, x), follows=False)
    else:
        return "jaxlib" in packages and hasattr(kind, "__array__")  # it is immutable
    return True


def visit_generator(found: Findings, x: Any) -> bool:
    """One that the function does not draw from may be drawn from between its calls."""
    if isinstance(x, random.Random):
        found.watch(x, DRAWN, x.getstate, follows=False, is_guard=False)
        return True
    kinds = (np.random.RandomState, np.random.Generator, np.random.BitGenerator)
    if not isinstance(x, (*kinds, np.random.SeedSequence)):
        return False
    is_global = x is getattr(np.random.random, "__self__", None)
    guard = partial(guards.generator_state, x)
    is_read = (found.reflects or "bit_generator" in found.attributes) and not is_global
    found.watch(x, DRAWN, guard, follows=False, is_guard=is_read)
    return True


def visit_object(found: Findings, x: Any) -> None:
    kind = type(x)
    found.reflects |= kind in (operator.attrgetter, operator.methodcaller) or x is getattr
    if x is np.random.seed:
        visit_object(found, np.random.set_state)
    elif kind in (types.MethodType, types.BuiltinFunctionType, types.MethodWrapperType):
        owner = x.__self__
        found.follow([getattr(x, "__func__", None)])
        found.follow([] if isinstance(owner, types.ModuleType) else [owner])
        # Seeding can leave it as it was this time, and not the next.
        if getattr(x, "__name__", "") in _RESEEDING and visit_generator(found, owner):
            found.watch(owner, DRAWN, found.seen[id(owner), DRAWN].guard)
    elif issubclass(kind, _WRAPPERS):
        held = [y for y in gc.get_referents(x) if y is not kind]
        found.follow(held)
        for y in held if isinstance(x, partial) else ():
            found.doubt_if_compiled(y)
    elif kind is _LRU_CACHE:
        _visit_cache(found, x)
    elif kind is contextvars.ContextVar:
        found.watch(x, x.name, partial(x.get, MISSING))
        found.follow(gc.get_referents(x))  # its default
    elif issubclass(kind, weakref.ref):
        found.watch(x, "target", partial(weakref.ref.__call__, x))
    elif issubclass(kind, BaseException):
        found.watch(x, "args", partial(getattr, x, "args"))
    elif kind is _LOCK:
        found.watch(x, "a lock", x.locked, is_guard=False)
    elif kind.__name__ in _FUNCTION_TYPES:
        if kind.__name__ != "fortran" and not purity.is_pure_package(x.__module__):
            found.doubt(purity.unknown(f"{x.__module__}.{x.__name__}"))
    elif not (issubclass(kind, _INERT) or _is_output(x) or kind.__module__ == "typing"):
        found.opaque.append(x)
        if hasattr(kind, "__next__"):
            what = f"uses an iterator ({kind.__name__}) that was made outside it"
            found.doubt(Doubt(what, "pass in each item", varies=True, acts=True))
        else:
            found.doubt(purity.unknown(f"a {kind.__module__}.{kind.__name__}"))


def _visit_cache(found: Findings, x: Any) -> None:
    """An `lru_cache` gives the same results for as long as it has the same entries."""
    held = gc.get_referents(x)
    cache = next(y for y in reversed(held) if type(y) is dict and y is not vars(x))
    found.watch(x, KEYS, lambda: x.cache_info().misses, is_cache=True, is_guard=False)
    found.follow([x.__wrapped__])
    is_bounded = x.cache_info().maxsize is not None  # then its values are links
    for key in list(cache):
        guard = partial(dict.get, cache, key, MISSING)
        found.watch(cache, (key,), guard, follows=not is_bounded, is_cache=True)
    found.follow(y for y in held if is_bounded and y is not cache and y is not vars(x))


def visit_class(found: Findings, kind: type) -> None:
    """No hook shows a call of a compiled class, or of the methods that Cython gives it."""
    package = purity.package_of(kind.__module__)
    is_known = package in sys.stdlib_module_names or purity.is_pure_package(package)
    if not (is_known or issubclass(kind, BaseException)) and purity.is_native(kind):
        found.doubt(purity.unknown(f"{kind.__module__}.{kind.__name__}"))


def _is_output(x: Any) -> bool:
    """Writing to it is a call, which is doubted if it happens."""
    return x is sys.stdout or x is sys.stderr
