"""The targets that hold data, one for each device, and a context's table of them."""

import collections
import enum
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from teletensor._core.values import Cell, Operand, Value
from teletensor_protocol import devices
from teletensor_protocol.devices import DeviceName
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    AlreadyExistsError,
    Error,
    InvalidValueError,
    NotFoundError,
    quote,
)
from teletensor_protocol.ops import Attrs, Op

if TYPE_CHECKING:
    from teletensor._transport.link import Link
    from teletensor._transport.outbox import Outbox
    from teletensor_protocol.functions import Function

T = TypeVar("T")

_MAX_REMEMBERED_NAMES = 256


class PlacementPriority(enum.IntEnum):
    """An op goes to the device of the first of its inputs with the highest priority."""

    PLAIN = 0
    CLUSTER = 1  # its arrays may fit nowhere else
    CUSTOM = 2


class DeviceTarget:
    """A plain class, since an ABC would slow every `isinstance`."""

    has_data = True
    spans_contexts = False  # whether it takes arrays from any context
    takes_windows = False
    free: Callable[[int], object]

    def __init__(self, name: str, home: "ServerTarget", priority: PlacementPriority) -> None:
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
    def hand_over(self, value: Value, taker: "ServerTarget") -> Value:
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


class ContextSettings(Protocol):
    """What the lower layers read from a `tt.Context`."""

    @property
    def name(self) -> str | None: ...

    @property
    def download_limit(self) -> float: ...


class ServerTarget(DeviceTarget):
    """A device of a server, as the layers under `_remote` see an `Attachment`."""

    takes_windows = True
    link: "Link"
    outbox: "Outbox"
    context: ContextSettings
    devices: "DeviceTable"
    blocks: dict[int, Any]  # the elements that have been read ahead, by `id(value)`

    @abstractmethod
    def resolve(self, values: Sequence[Value]) -> list[Array]:
        """Waits for the values, and copies them back in one round trip."""


def _fits(constraint: DeviceName, name: DeviceName) -> bool:
    return all(want in (None, have) for want, have in zip(constraint[:5], name, strict=False))


class DeviceTable:
    """A context's devices by name: the server's, and those that were registered here."""

    def __init__(self, served: Sequence[DeviceTarget]) -> None:
        self.served = served
        self.registered: list[DeviceTarget] = []
        self._targets: dict[DeviceName, DeviceTarget] = {
            devices.place(DeviceName(), [x.name])._replace(is_short=False): x for x in served
        }
        self._found: dict[str, list[DeviceTarget]] = {}
        self._lock = threading.Lock()

    def matching(self, name: str) -> list[DeviceTarget]:
        found = self._found.get(name) if isinstance(name, str) else None
        if found is None:
            constraint = devices.parse(name)
            with self._lock:
                if len(self._found) >= _MAX_REMEMBERED_NAMES:
                    self._found.clear()
                found = [x for full, x in self._targets.items() if _fits(constraint, full)]
                self._found[name] = found
        return found

    def find(self, name: str, near: DeviceTarget | None = None) -> DeviceTarget:
        """`near` if it fits the name, and else the first device that does."""
        found = self.matching(name)
        if near is not None and (near in found or name in (near.name, "", "/")):
            return near
        if not found:
            custom = ", ".join(x.name for x in self.registered)
            raise NotFoundError(
                f"no device matches {quote(name)}; the server has "
                + ", ".join(x.name for x in self.served)
                + (custom and f", and this client has {custom}")
            )
        return found[0]

    def full_name(self, target: DeviceTarget) -> DeviceName:
        known = (full for full, x in list(self._targets.items()) if x is target)
        return next(known, None) or devices.parse(target.name)

    def register(self, name: DeviceName, target: DeviceTarget) -> None:
        if None in name[:5]:
            raise InvalidValueError(
                "a device is registered under a full name, such as "
                f"'/job:localhost/replica:0/task:0/device:CUSTOM:0', not {quote(str(name))}"
            )
        with self._lock:
            if name in self._targets:
                raise AlreadyExistsError(f"there is already a device named {quote(str(name))}")
            self._targets[name] = target
            self.registered.append(target)
            self._found.clear()
