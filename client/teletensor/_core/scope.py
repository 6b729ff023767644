"""Where work goes that names no device: the scope of `tt.device`, or the default context."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from teletensor._core.device import Device
from teletensor._core.device_target import ServerTarget
from teletensor_protocol import devices

P = ParamSpec("P")
T = TypeVar("T")

active_device: contextvars.ContextVar[str | None] = contextvars.ContextVar("device", default=None)
# The first device of the default context, which it may have to open. The session sets this.
default_target: Callable[[], ServerTarget]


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
