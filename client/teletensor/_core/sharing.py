"""Cells that several threads or clients may update, and how an update stays whole among theirs."""

import functools
import threading
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

from teletensor._core.values import Cell, TapeKey, Target, Value, VariableCell
from teletensor_protocol.errors import UnsupportedError

T = TypeVar("T")


class NamedCell(Cell):
    """Holds what a name held when last fetched. Its first update makes it that array itself.

    `tape_keys` keeps its last key for the next cell, so that a tape follows `ctx[name][i] = x`.
    """

    __slots__ = ("_join", "_tape_keys", "name", "serial")

    def __init__(
        self,
        value: Value,
        name: str,
        serial: int,
        join: Callable[["NamedCell"], object],
        tape_keys: MutableMapping[tuple[str, int], TapeKey],
    ) -> None:
        super().__init__(value)
        self.name, self.serial = name, serial
        self._join, self._tape_keys = join, tape_keys
        value.tape_key = tape_keys.pop((name, serial), None)

    def __del__(self) -> None:
        if self.value.tape_key:
            self._tape_keys[self.name, self.serial] = self.value.tape_key

    def prepare_write(self) -> None:
        if not self.shared_key:
            self._join(self)

    def shadow(self, parameter: Value) -> Cell:
        return Cell(self.value).shadow(parameter)


class AliasCell(VariableCell):
    """A variable's cell once more. With a `tape_key`, tapes take it for another variable."""

    __slots__ = ("origin", "tape_key")

    def __init__(self, origin: Cell) -> None:
        self.origin = origin
        self.tape_key: TapeKey | None = None

    @property
    def value(self) -> Value:
        value = self.origin.value
        return value.alias(value.spec, self.tape_key or value.tape_key)

    @value.setter
    def value(self, value: Value) -> None:
        self.origin.value = value

    @property
    def shared_key(self) -> bytes:  # type: ignore[override]
        return self.origin.shared_key

    @property
    def readers(self) -> Any:
        return self.origin.readers

    @readers.setter
    def readers(self, readers: Any) -> None:
        self.origin.readers = readers

    def shadow(self, parameter: Value) -> Cell:
        return VariableCell(self.value).shadow(parameter)


def is_contended(cell: Cell) -> bool:
    """Whether its updates are promised to be atomic."""
    return bool(cell.shared_key) or isinstance(cell, VariableCell | NamedCell)


def storage_of(cell: Cell) -> object:
    """Equal for cells through which an update reaches the same array."""
    while isinstance(cell, AliasCell):
        cell = cell.origin
    return cell.shared_key or cell


def check_reached_once(updated: Sequence[Cell], used: Sequence[Cell]) -> None:
    """A function would take two cells of one array for two arrays, and lose an update."""
    written = {storage_of(cell): cell for cell in updated if is_contended(cell)}
    if written and any(written.get(storage_of(cell), cell) is not cell for cell in used):
        raise UnsupportedError(
            "a function updates an array that it reaches in two ways, such as an argument of "
            "tt.grad that is also a closure's variable: use only one of the handles"
        )


def atomically(cells: Sequence[Cell], target: Target, work: Callable[[], T]) -> T:
    """Runs `work`, which must not wait, with no other update of these cells between its ops."""
    shared = [cell for cell in cells if cell.shared_key]
    holding: Any = getattr(target, "holding", None)  # only a server has other clients
    return target.atomic(functools.partial(holding, shared, work) if shared and holding else work)


class _Writes(threading.local):
    def __init__(self) -> None:
        self.counts: weakref.WeakKeyDictionary[Cell, int] = weakref.WeakKeyDictionary()


_writes = _Writes()


def own_writes(cell: Cell) -> int:
    """A number that grows when this thread updates a contended cell."""
    return _writes.counts.get(cell, 0)


def begin_write(cell: Cell) -> None:
    if is_contended(cell):
        cell.prepare_write()
        _writes.counts[cell] = own_writes(cell) + 1
