"""Guards, which each read a piece of Python state, and ways to tell whether it is as it was."""

import contextlib
import datetime
import decimal
import functools
import operator
import pathlib
import threading
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Guard: TypeAlias = Callable[[], Any]

MISSING = object()
NUMBERS = (int, float, complex, np.number, np.bool_)
# Immutable, and compared by value.
ATOMS = (
    *(type(None), str, bytes, range, np.dtype, np.datetime64, decimal.Decimal, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, *NUMBERS),
)
# 0.0 equals -0.0, a minute 60 seconds, and a NaN nothing.
TOLD_APART_BY_TEXT = (float, complex, np.inexact, np.datetime64, np.timedelta64)
_MIN_GROUP = 8


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, TOLD_APART_BY_TEXT):
        return repr(a) == repr(b)
    return isinstance(a, ATOMS) and bool(a == b)


def contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is empty
        return cell.cell_contents
    return MISSING


def slot(descriptor: types.MemberDescriptorType, x: Any) -> Any:
    try:
        return descriptor.__get__(x)
    except AttributeError:
        return MISSING


def checksum(source: Any) -> tuple[Any, ...]:
    x = np.asarray(source)
    shape = x.shape
    if 0 in x.strides:  # a broadcast may be far larger than its data
        x = x[tuple(slice(None if stride else 1) for stride in x.strides)]
    stored = x.T if x.flags.f_contiguous else np.ascontiguousarray(x)
    if x.dtype.hasobject:
        return shape, *stored.ravel().tolist()
    return shape, x.dtype, zlib.crc32(stored.reshape(-1).view(np.uint8).data)


def table(x: Any) -> tuple[Any, ...]:
    """For pandas, whose axes are replaced but never changed, apart from their names."""
    axes = getattr(x, "axes", [x])
    is_frame = len(axes) > 1
    columns = [column for _, column in x.items()] if is_frame else [x]
    names = [name for axis in axes for name in axis.names], None if is_frame else x.name
    described = repr((names, [column.dtype for column in columns], getattr(x, "attrs", None)))
    return *map(checksum, columns), *axes, described


def tensor(x: Any) -> Any:
    """For another library's array, which may have gone where NumPy cannot see it."""
    try:
        return checksum(x)
    except (RuntimeError, TypeError):
        return MISSING


def generator_state(x: Any) -> Any:
    """For NumPy's generators. Their arrays' `repr` would be cut short."""

    def frozen(state: Any) -> Any:
        if isinstance(state, dict):
            return tuple(map(frozen, state.values()))
        return state.tobytes() if isinstance(state, np.ndarray) else state

    if isinstance(x, np.random.RandomState):
        return frozen(x.get_state(legacy=False))
    bits = getattr(x, "bit_generator", x)
    spawned = getattr(getattr(bits, "seed_seq", bits), "n_children_spawned", 0)
    return frozen(bits.state), spawned


def decimal_context() -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding


class ThreadAttributes(Mapping[str, Any]):
    """Those that a `threading.local` has in whichever thread looks."""

    def __init__(self, local: threading.local) -> None:
        self._local = local

    def _own(self) -> dict[str, Any]:
        return threading.local.__getattribute__(self._local, "__dict__")  # type: ignore[no-any-return]

    def __getitem__(self, name: str) -> Any:
        return self._own()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._own())

    def __len__(self) -> int:
        return len(self._own())


class Guards:
    """Guards, with what each read. They run at every call of a traced function."""

    def __init__(self, guards: Iterable[tuple[Guard, Any]] = ()) -> None:
        # Most guards call one of a few built-ins, and `map` makes those with no Python loop.
        groups: dict[Any, list[tuple[Any, ...]]] = {dict.get: [], getattr: [], len: []}
        self._single: list[tuple[Guard, Any]] = []
        for guard, seen in guards:
            if isinstance(guard, functools.partial) and guard.func in groups:
                groups[guard.func].append((seen, *guard.args))
            else:
                self._single.append((guard, seen))
        self._groups = []
        for function, rows in groups.items():
            if len(rows) < _MIN_GROUP:
                self._single += [(functools.partial(function, *x[1:]), x[0]) for x in rows]
            else:
                values, *columns = zip(*rows, strict=True)
                self._groups.append((functools.partial(map, function, *columns), values))

    def hold(self) -> bool:
        try:
            for guard, seen in self._single:
                if (found := guard()) is not seen and not same(found, seen):
                    return False
            for guards, seen in self._groups:
                if not (all(map(operator.is_, guards(), seen)) or all(map(same, guards(), seen))):
                    return False
        except ReferenceError:  # an object has gone
            return False
        return True
