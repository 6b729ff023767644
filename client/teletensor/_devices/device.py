"""A device's name together with its context, and the scope that selects one."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from teletensor._core.place import Place
from teletensor._core.values import Target
from teletensor_protocol import devices

P = ParamSpec("P")
T = TypeVar("T")

active_device: contextvars.ContextVar[str | None] = contextvars.ContextVar("device", default=None)


class Device(str):
    """Equal to its name, such as "cpu:0", but not to a device of another context."""

    target: Target

    def __new__(cls, name: str, target: Target) -> "Device":
        device = super().__new__(cls, name)
        device.target = target
        return device

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device) and other.target is not self.target:
            return False
        return super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, memo: object) -> "Device":
        """A copy of a model keeps its device, which a bare name might not find."""
        return self

    __hash__ = str.__hash__


def device_of(target: Target) -> Device:
    """Where the target's arrays are."""
    name = target.name if isinstance(target, Place) else target.device_name  # type: ignore[attr-defined]
    return name if isinstance(name, Device) and name.target is target else Device(name, target)


def target_of(device: str, near: Target) -> Target:
    """A bare name is looked up in the context of `near`, and means `near` itself if that fits."""
    if isinstance(device, Device):
        return device.target
    if isinstance(near, Place):
        return near.home.devices.find(device, near)
    devices.parse(device)  # a function runs wherever it is called
    return near


@contextlib.contextmanager
def device(name: str | None, /) -> Iterator[None]:
    """A `with` block whose ops and new arrays go to that device, in this thread or task only.

    An array that is updated in place stays where it is. None sets an outer block aside.
    """
    if name is not None and not isinstance(name, Device):
        devices.parse(name)
    token = active_device.set(name)
    try:
        yield
    finally:
        active_device.reset(token)


def overrides_scope(function: Callable[P, T]) -> Callable[P, T]:
    """For a function of several ops whose `device=` reaches only the first."""

    @functools.wraps(function)
    def placed(*args: P.args, **kwargs: P.kwargs) -> T:
        if kwargs.get("device") is None or active_device.get() is None:
            return function(*args, **kwargs)
        with device(None):
            return function(*args, **kwargs)

    return placed
