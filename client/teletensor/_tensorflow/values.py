"""What flows between ops: handles, and local arrays for what is known without the server.

TensorFlow passes shapes, axes and permutations as tensors, where teletensor's ops take numbers.
So constants, shapes and small arrays that are computed from them stay here, as NumPy arrays.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._array.variable import Variable
from teletensor._core import dispatch
from teletensor._core.device import Device, device_of
from teletensor._core.device_target import DeviceTarget, ServerTarget
from teletensor._core.values import Target
from teletensor._handles.apply import apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.layout import Ints

Value: TypeAlias = Any
T = TypeVar("T")

MAX_SMALL_SIZE = 256

_target: contextvars.ContextVar[Target] = contextvars.ContextVar("target")


class NeedsValues(UnsupportedError):
    """A trace cannot go on without knowing some values.

    On its way out of a function, `values` become the arguments that they are computed from.
    There are none if no argument settles them.
    """

    def __init__(self, message: str, values: Sequence[Value] = ()) -> None:
        super().__init__(message)
        self.values = values


@dataclass(frozen=True, eq=False)
class Packed:
    """A vector of integers of which some are known, such as the `begin` of `x[i, 1:]`."""

    elements: tuple[Value, ...]


@contextlib.contextmanager
def placed_on(target: Target) -> Iterator[None]:
    """Says where arrays go that are made from no handle."""
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


def device() -> Device:
    return device_of(_target.get())


def is_tracing() -> bool:
    return dispatch.active_trace.get() is not None or not _target.get().has_data


def is_local(x: Value) -> bool:
    return isinstance(x, np.ndarray)


def is_small(x: Value) -> bool:
    return isinstance(x, np.ndarray) and x.size <= MAX_SMALL_SIZE


def is_array(x: Value) -> bool:
    """Whether the server can hold it: it is no string, list, optional or variable."""
    if isinstance(x, np.ndarray):
        return bool(x.dtype != object)
    return isinstance(x, TensorHandle | Packed) and not isinstance(x, Variable)


def remote(x: Value) -> Any:
    """x as a handle."""
    if isinstance(x, TensorHandle):
        return x
    if isinstance(x, Packed):
        return manipulation.stack([remote(element) for element in x.elements])
    x = np.asarray(x)
    if x.size > MAX_SMALL_SIZE and 0 in x.strides:  # what repeats is sent once
        once = x[tuple(slice(None if stride else 1) for stride in x.strides)]
        return creation.full(x.shape, remote(once), x.dtype, device=device())
    return creation.asarray(x, device=device())


def remote_if_large(x: Value, size: int) -> Any:
    """For the input of an op that makes `size` elements of it."""
    return remote(x) if size > MAX_SMALL_SIZE else x


def unpacked(x: Value) -> Any:
    """x as a local array or a handle."""
    return remote(x) if isinstance(x, Packed) else x


def snapshot(x: Value) -> Any:
    """A writable handle that shares its updates with no other. The server copies nothing."""
    x = remote(x)
    return apply_all(ops.control.identity, x)[0]


def known(x: Value) -> Array:
    """x's value. Outside a trace that may take a round trip."""
    if isinstance(x, np.ndarray):
        return x
    if is_tracing():
        raise NeedsValues(
            "a shape, an axis or a bound depends on data, so this cannot be part of a traced "
            "function: call it outside, or pass the integers that decide it as local values",
            [x],
        )
    return remote(x).resolve()  # type: ignore[no-any-return]


def known_int(x: Value) -> int:
    value = known(x)
    if value.size != 1:
        raise InvalidValueError(f"expected one integer, not an array of shape {value.shape}")
    return int(value.item())


def known_ints(x: Value) -> Ints:
    value = known(x)
    if value.ndim > 1:
        raise InvalidValueError(f"expected a vector, not an array of shape {value.shape}")
    return tuple(value.ravel().tolist())


def known_shape(x: Value) -> Ints:
    shape = (len(x.elements),) if isinstance(x, Packed) else shapes.known(x.shape)
    if shape is None:
        raise NeedsValues(f"it needs a fully known shape, not {x.shape}")
    return shape


def elements(x: Value) -> list[Value]:
    """A vector's members: local arrays where they are known, and else handles."""
    if isinstance(x, Packed):
        return list(x.elements)
    if x.ndim != 1:
        raise InvalidValueError(f"expected a vector, not an array of shape {x.shape}")
    return [x[i, ...] for i in range(len(x))]


def require(condition: Value, message: str, data: Sequence[Value] = ()) -> None:
    """Has the server fail unless it holds. It may sit in a branch that is never taken."""
    if isinstance(condition, TensorHandle) or not np.all(condition):
        inputs = map(remote, (condition, *data))
        apply_all(ops.control.assert_, *inputs, message=message)


class Kept:
    """What one node keeps from call to call, in each context."""

    def __init__(self) -> None:
        self._made: dict[ServerTarget, Any] = {}
        self._lock = threading.Lock()

    def get(self, make: Callable[[], T]) -> T:
        """Makes it on first use, outside any trace."""
        target = _target.get()
        device_target = target if isinstance(target, DeviceTarget) else target.device_target  # type: ignore[attr-defined]
        if device_target is None:  # a definition that belongs to no context
            return make()
        home = device_target.home
        with self._lock:
            if home not in self._made:
                self._made = {a: x for a, x in self._made.items() if a.outbox.error is None}
                self._made[home] = contextvars.Context().run(_make_on, home, make)
            return self._made[home]  # type: ignore[no-any-return]


def _make_on(home: ServerTarget, make: Callable[[], T]) -> T:
    with placed_on(home):
        return make()
