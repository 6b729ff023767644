"""Says whether a caller could catch an op's error, in which case the op has to wait.

A handler that names the error counts wherever it is. One for any error counts in the user's code,
and in a library that the user's code has called, but not in whatever runs that code.
"""

import builtins
import contextvars
import enum
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, GeneratorType
from typing import Any, TypeAlias

from teletensor._core import clauses
from teletensor._core.clauses import Clause, Name
from teletensor._transport import sites

Types: TypeAlias = tuple[type[BaseException], ...]
_Lookup: TypeAlias = Callable[[Name], Any]

_CATCH_ALLS = (Exception, BaseException)
_HAS_NO_TABLES = sys.version_info < (3, 11)
# Of a frame's `f_locals` in `_forget_snapshot`. Python 3.10 also keeps an argument on its stack.
_SNAPSHOT_HOLDERS = 5 if sys.version_info < (3, 11) else 4
_MAX_SITES = 4096
_MAX_MANAGER_DEPTH = 4
_RUNNERS = ("_pytest", "pluggy", "IPython", "ipykernel", "tornado", "debugpy", "pydevd", "_pydev")
# The methods by which a pool's caller gets its workers' errors.
_COLLECTING = frozenset(("result", "map"))


class _AnyError(BaseException):
    """Stands for a catch-all in a context manager of the user's, whoever enters it."""


class _Author(enum.Enum):
    USER = enum.auto()
    LIBRARY = enum.auto()
    RUNNER = enum.auto()  # the standard library too
    POOL = enum.auto()  # a runner that hands the error to another thread


# By a code's id and an offset: what is caught there, the clauses whose names have to be looked up
# each time, who wrote them, and the code, so that its id is not used again.
_Site: TypeAlias = tuple[Types, list[Clause], _Author | None, CodeType]
_sites: dict[tuple[int, int], _Site] = {}
_ruled_out = contextvars.ContextVar[Types]("ruled_out", default=())


def would_catch(errors: Types, below: CodeType | None = None) -> bool:
    """The search stops at a frame of the code `below`."""
    if impossible := _ruled_out.get():
        errors = tuple([error for error in errors if error not in impossible])
    frame: FrameType | None = sys._getframe(1) if errors else None
    while frame is not None and (code := frame.f_code) is not below:
        if _HAS_NO_TABLES or code.co_exceptiontable:
            caught, changing, author, _ = _sites.get((id(code), frame.f_lasti)) or _learn(frame)
            if changing:
                caught += _caught_in(frame, changing)
            for kind in caught:
                if _takes_any(kind, errors) and (
                    kind not in _CATCH_ALLS or _is_meant(frame, author)
                ):
                    return True
            if author is _Author.POOL:
                return _would_catch_from_pool(errors)
        frame = frame.f_back
    return False


def _would_catch_from_pool(errors: Types) -> bool:
    """Nothing says which thread will ask for the result, and it may not have asked yet."""
    frame: FrameType | None
    for frame in sys._current_frames().values():
        collects = False
        while frame is not None:
            code, space = frame.f_code, frame.f_globals
            may_count = collects or not _COLLECTING.isdisjoint(code.co_names)
            if may_count and _author_of(code, space) is _Author.USER:
                collects = True
                look_up = functools.partial(_global_named, space)  # its locals are changing
                for clause in clauses.around_uses(code, frame.f_lasti, _COLLECTING):
                    if any(_takes_any(kind, errors) for kind in _caught_by(clause, look_up, 0)):
                        return True
            frame = frame.f_back
    return False


class ruled_out:
    """The ops inside are known not to raise these, so do not wait for their handlers."""

    __slots__ = ("_errors", "_token")

    def __init__(self, *errors: type[BaseException]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        self._token = _ruled_out.set(self._errors)

    def __exit__(self, *_: object) -> None:
        _ruled_out.reset(self._token)


def _takes_any(kind: type[BaseException], errors: Types) -> bool:
    for error in errors:
        # Any large op can run out of memory, and ops that wait cannot be fused.
        is_too_wide = issubclass(error, MemoryError) and not issubclass(kind, MemoryError)
        if not is_too_wide and (kind is _AnyError or issubclass(error, kind)):
            return True
    return False


def _is_meant(holder: FrameType, author: _Author | None) -> bool:
    """Whether that frame's catch-all was written with this op in mind."""
    if author is not _Author.LIBRARY:
        return author is _Author.USER
    frame: Any = sys._getframe(1)
    while frame is not holder and _author_of(frame.f_code, frame.f_globals) is not _Author.USER:
        frame = frame.f_back
    return frame is holder


def _author_of(code: CodeType, space: dict[str, Any]) -> _Author | None:
    """None is teletensor."""
    author = sites.author_of(code.co_filename)
    if author is sites.Author.OWN:
        return None
    module = str(space.get("__name__"))
    if module == "concurrent.futures.thread" and code.co_name == "_worker":
        return _Author.POOL
    if module.startswith(_RUNNERS):
        return _Author.RUNNER
    if author is sites.Author.USER:
        return _Author.USER
    is_standard = author is sites.Author.STANDARD or module == "__main__"
    return _Author.RUNNER if is_standard else _Author.LIBRARY


def _learn(frame: FrameType) -> _Site:
    """Most of a deep stack is libraries' code, whose clauses need looking at only once."""
    code = frame.f_code
    author, fixed, changing = _author_of(code, frame.f_globals), [], []
    for clause in clauses.around(code, frame.f_lasti) if author else ():
        caught = _caught_in(frame, [clause])
        may_name_errors = caught or (author is _Author.LIBRARY and not clause.is_with)
        if author is _Author.USER or (may_name_errors and any(x.is_local for x in clause.names)):
            changing.append(clause)
        else:
            fixed += [x for x in caught if author is _Author.LIBRARY or x not in _CATCH_ALLS]
    if len(_sites) >= _MAX_SITES:
        _sites.clear()
    site = _sites[id(code), frame.f_lasti] = tuple(fixed), changing, author, code
    return site


def _caught_in(frame: FrameType, found: list[Clause], depth: int = 0) -> Types:
    def look_up(name: Name) -> Any:
        if name.is_local and name.root in variables:
            return variables[name.root]
        return _global(frame.f_globals, name.root)

    has_locals = any(x.is_local for clause in found for x in clause.names)
    variables = frame.f_locals if has_locals else {}
    caught = tuple([kind for clause in found for kind in _caught_by(clause, look_up, depth)])
    if has_locals and sys.version_info < (3, 13):
        _forget_snapshot(frame, variables)
    return caught


def _forget_snapshot(frame: FrameType, variables: dict[str, Any]) -> None:
    """The copy of a function's variables that `f_locals` leaves would keep their arrays alive."""
    code = frame.f_code
    # With one more holder it is the function's own `locals()`.
    if code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(variables) <= _SNAPSHOT_HOLDERS:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)


def _global(space: dict[str, Any], name: str) -> Any:
    return space[name] if name in space else vars(builtins).get(name)


def _global_named(space: dict[str, Any], name: Name) -> Any:
    return _global(space, name.root)


def _as_types(x: Any) -> Types | None:
    kinds = x if type(x) is tuple else (x,)
    are_errors = all(isinstance(y, type) and issubclass(y, BaseException) for y in kinds)
    return kinds if are_errors else None


def _caught_by(clause: Clause, look_up: _Lookup, depth: int) -> Iterator[type[BaseException]]:
    values = [name.follow(look_up(name)) for name in clause.names]
    named = list(map(_as_types, values))
    for kinds in named:  # those of a `with` are the arguments of `suppress`, `raises` and the like
        yield from kinds or ()
    if not clause.is_with:
        if not named or None in named:
            yield BaseException
    elif values and not any(named) and depth < _MAX_MANAGER_DEPTH:
        yield from _caught_by_manager(values[0], depth + 1)


def _caught_by_manager(manager: Any, depth: int) -> Iterator[type[BaseException]]:
    """It may also be the class or the function that makes one."""
    kind = manager if issubclass(type(manager), type) else type(manager)
    if kind is FunctionType:
        body = vars(manager).get("__wrapped__")  # by `contextmanager`
        if type(body) is FunctionType and body.__code__.co_flags & inspect.CO_GENERATOR:
            code, space = body.__code__, body.__globals__
            for clause in clauses.around_yields(code):
                caught = _caught_by(clause, functools.partial(_global_named, space), depth)
                yield from _as_written_in(code, space, tuple(caught))
        return
    leave = getattr(kind, "__exit__", None)
    if type(leave) is not FunctionType or not clauses.may_return_true(leave.__code__):
        return
    yield from _as_written_in(leave.__code__, leave.__globals__, (BaseException,))
    for x in list(getattr(manager, "__dict__", {}).values()) if kind is not manager else ():
        if type(x) is GeneratorType and (frame := x.gi_frame) is not None:
            caught_there = _caught_in(frame, clauses.around(x.gi_code, frame.f_lasti), depth)
            yield from _as_written_in(x.gi_code, frame.f_globals, caught_there)
        else:
            yield from _as_types(x) or ()


def _as_written_in(code: CodeType, space: dict[str, Any], caught: Types) -> Types:
    """A library's manager that sees every error is an ordinary one."""
    named = tuple([x for x in caught if x not in _CATCH_ALLS])
    is_users = len(named) < len(caught) and _author_of(code, space) is _Author.USER
    return (*named, _AnyError) if is_users else named
