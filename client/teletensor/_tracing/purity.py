"""Which code is known to depend on nothing but its inputs. The rest is doubted."""

import enum
import functools
import sys
import types
from typing import Any, NamedTuple

from teletensor._transport.sites import Author, author_of
from teletensor_protocol.errors import UnsupportedError


class Origin(enum.Enum):
    """Whose Python code it is."""

    OWN = enum.auto()
    CONTEXT = enum.auto()  # teletensor's, which asks the server about something other than arrays
    SILENT = enum.auto()  # imports and warnings, which Python does not repeat either
    TRUSTED = enum.auto()  # it keeps nothing but caches, though it may open a file
    LIBRARY = enum.auto()
    USER = enum.auto()


class Doubt(NamedTuple):
    """Why a trace may not stand for a later run of its Python."""

    what: str  # it follows the function's name
    remedy: str
    varies: bool = False  # another run would compute with other values
    acts: bool = False  # another run would have an effect


def refusal(name: str, *doubts: Doubt) -> UnsupportedError:
    problems = ", and ".join(x.what for x in doubts)
    return UnsupportedError(f"{name} {problems}: " + "; or ".join(x.remedy for x in doubts))


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CONTEXT = _words("teletensor._session.context teletensor._files.files")
_SILENT = _words(
    "_frozen_importlib _frozen_importlib_external importlib._bootstrap warnings _py_warnings"
)
_TRUSTED = _words(
    "numpy einops opt_einsum array_api_compat pandas.core abc collections contextlib copy copyreg "
    "dataclasses enum fractions functools inspect numbers operator re sre_compile sre_parse "
    "statistics string textwrap types typing typing_extensions _weakrefset"
)
# Packages of compiled code, with the exceptions below.
_PURE = _words(
    "builtins math cmath operator itertools functools collections heapq bisect struct re sre "
    "string json abc weakref warnings array zlib hashlib blake2 binascii unicodedata statistics "
    "codecs types typing datetime contextvars numpy scipy ml_dtypes"
)
_PURE_CALLS = _words(
    "posix.fspath posix._path_normpath posix._path_splitroot_ex nt.fspath sys._getframe "
    "sys._getframemodulename sys.exc_info sys.intern thread.allocate_lock thread.acquire "
    "thread.release thread.__enter__ thread.__exit__ torch.numpy torch.item torch.tolist "
    "torch.detach torch.cpu torch.size torch.dim torch.numel"
)
_ACTING_CALLS = _words(
    "builtins.print builtins.input builtins.breakpoint numpy.fromfile numpy.tofile numpy.dump "
    "contextvars.copy_context time.sleep"
)
_OUTSIDE = _words("io posix nt socket mmap select time random")
_CLOCK_CALLS = _words("datetime.now datetime.utcnow datetime.today")
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_HEAP_TYPE = 1 << 9

_OUTSIDE_IT = "do that outside, and pass in the result"
DRAWS = Doubt("draws local random numbers", "use tt.random", varies=True, acts=True)
CLOCK = Doubt("reads the clock", _OUTSIDE_IT, varies=True)


def package_of(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


def origin_of(module_name: Any) -> Origin:
    package = package_of(module_name)
    path = getattr(sys.modules.get(package), "__dict__", {}).get("__file__")
    return _origin(str(module_name), str(path))


@functools.lru_cache(maxsize=4096)
def _origin(module: str, path: str) -> Origin:
    package, subpackage = package_of(module), ".".join(module.split(".")[:2])
    author = Author.USER if package == "__main__" else author_of(path)
    if package in sys.stdlib_module_names:
        if not path.endswith(".py"):  # it is built in, compiled or zipped
            author = Author.STANDARD
        elif author is Author.USER:  # such as a project's own statistics.py
            return Origin.USER
    if author is Author.OWN or package.startswith("namedtuple_"):
        return Origin.CONTEXT if module in _CONTEXT else Origin.OWN
    if subpackage in _SILENT or subpackage == "importlib._bootstrap_external":
        return Origin.SILENT
    if package in _TRUSTED or subpackage in _TRUSTED:
        return Origin.TRUSTED
    return Origin.USER if author is Author.USER else Origin.LIBRARY


def is_pure_package(module_name: Any) -> bool:
    return package_of(module_name).lstrip("_") in _PURE


def is_native(kind: type) -> bool:
    """Whether compiled code defines it, so that its objects can hold what no attribute shows."""
    if not kind.__flags__ & _HEAP_TYPE:
        return True
    return any(
        (isinstance(x, _NATIVE_METHODS) and x.__objclass__ is kind)
        or (isinstance(x, types.BuiltinFunctionType) and x.__self__ is kind)
        for x in list(vars(kind).values())
    )


def unknown(what: str) -> Doubt:
    return Doubt(f"uses {what}, which cannot be checked", _OUTSIDE_IT, varies=True, acts=True)


def doubt_of_call(function: Any, *, is_trusted: bool = False) -> Doubt | None:
    """For a compiled function. Trusted code is doubted only if it reaches outside the process."""
    module, name = function.__module__, function.__name__
    if module is None:
        owner = function.__self__
        kinds = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
        module = next((x.__module__ for x in kinds if name in vars(x)), "")
    return _doubt_of(package_of(module).lstrip("_"), name, is_trusted)


@functools.lru_cache(maxsize=4096)
def _doubt_of(package: str, name: str, is_trusted: bool) -> Doubt | None:
    call = f"{package}.{name}"
    shown = call.removeprefix("builtins.").removeprefix(".").replace("posix.", "os.")
    acting = Doubt(f"calls {shown}", "do that outside", acts=True)
    if call in _PURE_CALLS:
        return None
    if call in _ACTING_CALLS:
        return acting
    if package == "time" or call in _CLOCK_CALLS:
        return CLOCK
    if package == "random" or name in ("urandom", "getrandom"):
        return DRAWS._replace(acts=False)  # a generator that outlives the call is seen to change
    if package in _OUTSIDE:
        return acting
    return None if is_trusted or package in _PURE else unknown(shown)
