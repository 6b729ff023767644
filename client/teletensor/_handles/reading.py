"""The calls that wait for a handle's value, or for news of it."""

import functools
from collections.abc import Coroutine
from typing import Any

import numpy as np

from teletensor._core import dispatch
from teletensor._core.device_target import DeviceTarget
from teletensor._core.elements import Element
from teletensor._core.operands import is_at_hand
from teletensor._core.values import Cell, DeferredView, Value
from teletensor._handles import blocks, foreseen
from teletensor._handles.apply import read
from teletensor._handles.handle import TensorHandle, method
from teletensor._handles.status import Status
from teletensor._transport import sites
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import ops
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, InvalidTypeError

_MAX_DEBUG_CHARACTERS = 100
_MAX_COPIED_BYTES = 1 << 16


@method("_device_target")
def device_target_of(x: TensorHandle) -> DeviceTarget:
    if not isinstance(x, TensorHandle):
        raise InvalidTypeError(f"expected a TensorHandle, not {type(x).__name__}")
    owner = x._cell.value.owner
    if not isinstance(owner, DeviceTarget):
        raise InvalidTypeError(owner.explain(x._cell.value, "has no value to read"))
    if (trace := dispatch.active_trace.get()) is not None:
        trace.note_read(x._cell)
        for part in x._view.inputs if isinstance(x._view, DeferredView) else ():
            if isinstance(part, TensorHandle):
                device_target_of(part)
    return owner


def _to_fetch(x: TensorHandle, home: DeviceTarget) -> Value:
    """A small window is copied, since that op is the same for all lengths."""
    if x._view is None or not is_at_hand(x, home) or x._spec.nbytes > _MAX_COPIED_BYTES:
        return read(x, home)
    return dispatch.dispatch(home, ops.manipulation.copy, (), [x])[0]


def resolve(*handles: TensorHandle) -> tuple[Array, ...]:
    """Copies the handles' values back, as NumPy arrays of the caller's own.

    It takes one round trip for each context.
    """
    homes = [device_target_of(x).home for x in handles]
    values = [_to_fetch(x, home) for x, home in zip(handles, homes, strict=True)]
    arrays = {
        home: iter(home.resolve([x for x, at in zip(values, homes, strict=True) if at is home]))
        for home in dict.fromkeys(homes)
    }
    return tuple(next(arrays[home]) for home in homes)


def summarize(x: TensorHandle) -> tuple[str, Error | None]:
    target = device_target_of(x)
    return target.summarize(read(x, target))


@method("debug_string")
def _debug_string(x: TensorHandle) -> str:
    try:
        text, error = summarize(x)
    except Error as unreachable:
        text, error = "", unreachable
    if error is not None:
        text = f"<{error}>"
    elif len(text) > _MAX_DEBUG_CHARACTERS:
        text = f"{text[:_MAX_DEBUG_CHARACTERS]} [...]"
    return x._outline().replace("(", f"({text}, ", 1)


def _is_plain(cell: Cell) -> bool:
    return type(cell) is Cell and not cell.shared_key and type(cell.value) is Value


@method("resolve")
def _resolve(self: TensorHandle) -> Array:
    try:
        attachment = device_target_of(self).home
        local = None if self._ahead is None else self._ahead()
        if local is None and type(self._cell.value) is Element:
            local = foreseen.number_of(self)
        elif local is None and (self._view or attachment.blocks) and _is_plain(self._cell):
            # A loop that reads one window goes on to others, but a whole array is read once.
            patience = blocks.SOON if self._view else blocks.NEVER
            local = blocks.read_window(self._cell.value, self._view, patience=patience)
        if local is not None:
            attachment.check_usable()
            return np.array(local)
        return attachment.resolve([_to_fetch(self, attachment)])[0]
    except (Error, KeyboardInterrupt) as error:
        hide_own_frames(error)
        raise


@method("resolve_async")
def _resolve_async(self: TensorHandle) -> Coroutine[Any, Any, Array]:
    from teletensor._transport import awaiting  # asyncio is slow to load

    attachment = device_target_of(self).home
    resolve = functools.partial(attachment.resolve, [_to_fetch(self, attachment)])
    return awaiting.on_a_thread(attachment.outbox, sites.users_own(), lambda: resolve()[0])


@method("status")
def _status(self: TensorHandle) -> Status:
    return Status(summarize(self)[1])


@method("summarize_value")
def _summarize_value(self: TensorHandle) -> str:
    text, error = summarize(self)
    if error is not None:
        raise error
    return text


@method("recover")
def _recover(self: TensorHandle) -> TensorHandle:
    device_target_of(self).recover(self._cell)
    self._ahead = None
    return self
