"""What a handle is made of, and what an op can be handed to."""

import weakref
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from teletensor._core.layouts import View as View
from teletensor._transport.sites import Site
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec

T = TypeVar("T")


class TapeKey:
    """What tapes know a value by, so that they need not keep it alive.

    All the values that a variable takes have the same one.
    """

    __slots__ = ("__weakref__", "is_trainable")

    def __init__(self, *, is_trainable: bool = False) -> None:
        self.is_trainable = is_trainable  # tapes watch it without being asked


class Value:
    """An immutable array that its owner holds under an id, until this is collected."""

    __slots__ = ("__del__", "__weakref__", "id", "owner", "site", "spec", "tape_key")

    def __init__(
        self, owner: "Target", value_id: int, spec: Spec, site: Site | None = None
    ) -> None:
        self.owner = owner
        self.id = value_id
        self.spec = spec
        self.site = site  # the line that made it
        self.tape_key: TapeKey | None = None
        # The finalizer can run anywhere, so it only appends the free's record to a list. It is
        # no Python function, because a Ctrl-C that lands in one of those is swallowed.
        self.__del__: Any = MethodType(owner.free, -value_id)

    def ensure_tape_key(self) -> TapeKey:
        if self.tape_key is None:
            self.tape_key = TapeKey()
        return self.tape_key

    def alias(self, spec: Spec, tape_key: TapeKey | None) -> "Value":
        """The same array under the same id. It costs no op."""
        twin = self.without_data()
        twin.spec, twin.tape_key = spec, tape_key
        twin.__del__ = self.__del__ if self.__del__.__func__ is id else MethodType(id, self)
        return twin

    def without_data(self) -> "Value":
        """The spec without the array, which may then be freed or written over."""
        twin = Value.__new__(Value)
        twin.owner, twin.id, twin.spec, twin.tape_key = (
            self.owner,
            self.id,
            self.spec,
            self.tape_key,
        )
        twin.site, twin.__del__ = self.site, MethodType(int, 0)
        return twin


class Reader(Protocol):
    """Holds a local copy of some of a cell's elements."""

    def forget(self, written: "View | None") -> None:
        """That window, or with None anything, is about to change."""

    def follow(self, written: "View | None") -> None:
        """It has changed, by an update that may wait."""


class Cell:
    """What views of the same data share. An update points it at a new value."""

    __slots__ = ("__weakref__", "readers", "shared_key", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        self.readers: weakref.WeakSet[Reader] | None = None
        self.shared_key = b""  # if set, its ids stand for an array that other clients can change

    def prepare_write(self) -> None:
        """Called before each update, and before the update reads the cell."""

    def warn_readers(self, written: "View | None" = None) -> None:
        for reader in self.readers or ():
            reader.forget(written)

    def shadow(self, parameter: Value) -> "Cell":
        """What stands for this cell in a function that captures it."""
        parameter.tape_key = self.value.ensure_tape_key()
        return type(self)(parameter)


class VariableCell(Cell):
    """Each of its values has the spec and the tape key of the first.

    With a `shared_key`, their ids stand for a variable on the server, which others can change.
    """

    __slots__ = ("_value",)

    def __init__(self, value: Value, shared_key: bytes = b"") -> None:
        self._value = value
        self.shared_key = shared_key
        self.readers = None

    @property
    def value(self) -> Value:
        return self._value

    @value.setter
    def value(self, value: Value) -> None:
        self._value = value.alias(self._value.spec, self._value.tape_key)


class StateCell(Cell):
    """A generator's state. A draw that fails leaves it as it was, so later draws go on."""

    __slots__ = ()


class DeferredView(NamedTuple):
    """A view whose place in its cell depends on data. Reading it runs an op on its parent."""

    spec: Spec
    op: Op
    attrs: Attrs
    inputs: tuple[Any, ...]  # the parent handle, then the op's other inputs
    locate: Callable[[], Any] | None  # waits, and gives the same view as a plain window
    key: tuple[Any, ...] | None = None  # if the view is `parent[key]`


Operand: TypeAlias = Value | Scalar


class Target(Protocol):
    """Runs ops (a `DeviceTarget`) or records them (a graph)."""

    @property
    def free(self) -> Callable[[int], object]:
        """Takes the negated id of a value that was collected."""

    @property
    def priority(self) -> int: ...

    @property
    def has_data(self) -> bool: ...

    @property
    def takes_windows(self) -> bool:
        """If not, `dispatch` makes each of them an op of its own."""

    def check_usable(self, value: Value | None = None) -> None:
        """`value` is the one that is about to be used, for the error to name."""

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]: ...

    def put(self, array: Array, dtype: DType) -> Value:
        """Takes a snapshot of a local array."""

    def infer_shape(self, value: Value) -> None:
        """Waits to learn a shape or dtype that depends on data, if there is any data."""

    def adopt(self, cell: Cell) -> Cell:
        """Stands in for a cell that has another owner, or raises."""

    def explain(self, value: Value, problem: str) -> str:
        """The message for a misuse of one of its values, saying where that was made."""

    def atomic(self, work: Callable[[], T]) -> T:
        """Runs `work`, which must not wait, with no other thread's op between its own."""

    def in_place(self, work: Callable[[], T]) -> T:
        """The same for one update, which the free of the old value has to follow closely."""

    def rebind(self, cell: Cell, value: Value) -> None:
        """Completes an update of one of its cells."""
