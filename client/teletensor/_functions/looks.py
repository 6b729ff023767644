"""Ways to look at a piece of Python state, and to tell whether it is as it was."""

import contextlib
import datetime
import decimal
import itertools
import operator
import pathlib
import threading
import types
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

Look: TypeAlias = Callable[[], Any]

MISSING = object()
NUMBERS = (int, float, complex, np.number, np.bool_)
# Immutable, and compared by value.
ATOMS = (
    *(type(None), str, bytes, range, np.dtype, np.datetime64, decimal.Decimal, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, *NUMBERS),
)
_ALWAYS_MISSING = itertools.repeat(MISSING)


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, float | complex | np.inexact):  # 0.0 equals -0.0, and a NaN nothing
        return repr(a) == repr(b)
    return isinstance(a, ATOMS) and bool(a == b)


def contents(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):  # it is empty
        return cell.cell_contents
    return MISSING


def item(items: list[Any], index: int) -> Any:
    return items[index] if index < len(items) else MISSING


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
    """Looks, with what each saw. They run at every call of a traced function."""

    def __init__(self, looks: Iterable[tuple[Look, Any]] = ()) -> None:
        # Most are look-ups in a dict, which can all be made without a Python loop.
        self._spaces: list[dict[Any, Any]] = []
        self._names: list[Any] = []
        self._values: list[Any] = []
        self._others: list[tuple[Look, Any]] = []
        for look, seen in looks:
            if getattr(look, "func", None) is dict.get:
                space, name, _ = look.args  # type: ignore[attr-defined]
                self._spaces.append(space)
                self._names.append(name)
                self._values.append(seen)
            else:
                self._others.append((look, seen))

    def hold(self) -> bool:
        if self._values:
            now = map(dict.get, self._spaces, self._names, _ALWAYS_MISSING)
            if not all(map(operator.is_, now, self._values)):
                now = map(dict.get, self._spaces, self._names, _ALWAYS_MISSING)
                if not all(map(same, now, self._values)):
                    return False
        for look, seen in self._others:
            if (found := look()) is not seen and not same(found, seen):
                return False
        return True
