"""The calls that wait for a handle's value, or for news of it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from teletensor._core import dispatch
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import DeferredView
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, InvalidTypeError

if TYPE_CHECKING:
    import grpc

_MAX_DEBUG_CHARACTERS = 100


@dataclass(frozen=True)
class Status:
    """Whether a handle's value could be computed. It is true if so."""

    error: Error | None = None

    @property
    def ok(self) -> bool:
        """Whether there is no `error`."""
        return self.error is None

    @property
    def code(self) -> "grpc.StatusCode":
        """The error's `grpc.StatusCode`, or OK."""
        import grpc  # it loads with the first connection

        return grpc.StatusCode.OK if self.error is None else self.error.code

    @property
    def message(self) -> str:
        """The error's text, which is empty if there is none."""
        return "" if self.error is None else str(self.error)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "OK" if self.ok else f"{self.code.name}: {self.message}"


def place_of(x: TensorHandle) -> DeviceTarget:
    if not isinstance(x, TensorHandle):
        raise InvalidTypeError(f"expected a TensorHandle, not {type(x).__name__}")
    owner = x._cell.value.owner
    if not isinstance(owner, DeviceTarget):
        raise InvalidTypeError(owner.explain(x._cell.value, "has no value to read"))
    if (trace := dispatch.active_trace.get()) is not None:
        trace.note_read(x._cell)
        for part in x._view.inputs if isinstance(x._view, DeferredView) else ():
            if isinstance(part, TensorHandle):
                place_of(part)
    return owner


def resolve(*handles: TensorHandle) -> tuple[Array, ...]:
    """Copies the handles' values back, as NumPy arrays of the caller's own.

    It takes one round trip for each context.
    """
    homes = [place_of(x).home for x in handles]
    values = [dispatch.read(x, home) for x, home in zip(handles, homes, strict=True)]
    arrays = {
        home: iter(home.resolve([x for x, at in zip(values, homes, strict=True) if at is home]))
        for home in dict.fromkeys(homes)
    }
    return tuple(next(arrays[home]) for home in homes)


def summarize(x: TensorHandle) -> tuple[str, Error | None]:
    place = place_of(x)
    return place.summarize(dispatch.read(x, place))


def debug_string(x: TensorHandle) -> str:
    try:
        text, error = summarize(x)
    except Error as unreachable:
        text, error = "", unreachable
    if error is not None:
        text = f"<{error}>"
    elif len(text) > _MAX_DEBUG_CHARACTERS:
        text = f"{text[:_MAX_DEBUG_CHARACTERS]} [...]"
    return x._outline().replace("(", f"({text}, ", 1)
