"""What all targets that hold data have in common. There is one for each device."""

import collections
import enum
import weakref
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from teletensor._core.values import Cell, Frees, Operand, Value
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error, InvalidValueError
from teletensor_protocol.ops import Attrs, Op

if TYPE_CHECKING:
    from teletensor._remote.attachment import Attachment
    from teletensor_protocol.functions import Function

T = TypeVar("T")


class PlacementPriority(enum.IntEnum):
    """An op goes to the device of the first of its inputs that pull hardest."""

    PLAIN = 0
    CLUSTER = 1  # its arrays may fit nowhere else
    CUSTOM = 2


class DeviceTarget:
    """It is no `ABC`, which would slow every `isinstance`."""

    has_data = True
    spans_contexts = False  # whether it takes arrays from any context
    plans: Mapping[Any, Any] | None = None  # the ops that a server's device has been sent
    dropped: Frees

    def __init__(self, name: str, home: "Attachment", priority: PlacementPriority) -> None:
        self.name = name
        self.home = home  # its context's first device
        self.priority = priority
        self.key = object()  # for caches, which must not keep the context alive
        # So that `cond` in a Python loop registers its branches once.
        self.recent_functions: collections.deque[Function] = collections.deque(maxlen=64)
        # The local arrays that functions have captured, by their contents.
        self.constants: weakref.WeakValueDictionary[object, Cell] = weakref.WeakValueDictionary()

    def adopt(self, cell: Cell) -> Cell:
        value = self.receive(cell.value)
        return cell if value is cell.value else Cell(value)

    def receive(self, value: Value) -> Value:
        """What can stand for any value among the inputs of an op that runs here."""
        owner = value.owner
        if owner is self:
            return value
        owner.check_usable(value)
        if not isinstance(owner, DeviceTarget):
            problem = "cannot be mixed with a context's handles: pass those as parameters"
            raise InvalidValueError(owner.explain(value, problem))
        return self._take(value, owner)

    def explain(self, value: Value, problem: str) -> str:
        return f"a context's handle {problem}"

    # ---- For a device each of whose values stands for several arrays

    @property
    def part_count(self) -> int:
        return 1

    def put_parts(self, arrays: Sequence[Array]) -> Value:
        [array] = arrays
        return self.put(array, array.dtype)

    def one_part(self, value: Value, taker: "DeviceTarget") -> Value:
        """Any one of them, for `taker` to receive."""
        return value

    # ---- What each kind of device does in its own way

    @abstractmethod
    def _take(self, value: Value, owner: "DeviceTarget") -> Value: ...

    @abstractmethod
    def hand_over(self, value: Value, taker: "Attachment") -> Value:
        """One of its values, as an input for an op on a server's device."""

    @abstractmethod
    def summarize(self, value: Value) -> tuple[str, Error | None]: ...

    @abstractmethod
    def recover(self, cell: Cell) -> None: ...

    # ---- The rest of `Target`

    @abstractmethod
    def check_usable(self, value: Value | None = None) -> None: ...

    @abstractmethod
    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]: ...

    @abstractmethod
    def put(self, array: Array, dtype: DType) -> Value: ...

    @abstractmethod
    def infer_shape(self, value: Value) -> None: ...

    @abstractmethod
    def atomic(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    def in_place(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    def rebind(self, cell: Cell, value: Value) -> None: ...
