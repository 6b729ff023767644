"""Lets another user's worker map a published array, so that it is in memory once."""

import asyncio
import contextlib
import mmap
import os
import secrets
import weakref
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, layout, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import LimitError, quote
from teletensor_server.backends import moving
from teletensor_server.runtime import pages
from teletensor_server.runtime.memory import Value, fetch
from teletensor_server.runtime.shared_slots import SharedSlot
from teletensor_server.storage import spill
from teletensor_server.worker.hosting import Host
from teletensor_server.worker.lines import Line


class _Shared(mmap.mmap):
    """An array's memory, in a file that others can map."""

    descriptor: int
    id: str


def mapped(descriptor: int, offer: dict[str, Any]) -> Array:
    """Nothing can write through it."""
    shape, dtype = offer["shape"], dtypes.canonical(np.dtype(offer["dtype"]))
    memory = _Shared(descriptor, max(offer["nbytes"], 1), access=mmap.ACCESS_READ)
    return np.ndarray(shape, dtype, memory, strides=offer["strides"])


async def lend(host: Host, line: Line, name: str) -> None:
    """The line stays open for as long as the owner and the reader both hold the array."""
    slot = host.registry.publications.own_slot(name)
    if slot is None:
        await line.write_json(None)
        return
    async with host.lending:
        owned, array = await asyncio.to_thread(_share, host, slot, name)
    del slot
    loop, dropped = asyncio.get_running_loop(), asyncio.Event()
    memory: Any = array.base
    # An array that is on another device is lent as a copy, which nobody here keeps.
    offer = {**_offer(array), "id": memory.id, "is_copy": owned is None}
    watch = owned and weakref.finalize(owned, loop.call_soon_threadsafe, dropped.set)
    del owned
    try:
        await line.write_json(offer, [memory.descriptor])
        if watch:
            await dropped.wait()  # `array` keeps it from being spilled meanwhile
    finally:
        if watch:
            watch.detach()


def _offer(array: Array) -> dict[str, Any]:
    order = layout.copy_order(array.shape, array.strides)
    strides = [n * array.itemsize for n in layout.dense_strides(array.shape, order)]
    return {
        "shape": array.shape,
        "dtype": array.dtype.str,
        "strides": strides,
        "nbytes": array.nbytes,
    }


def _share(host: Host, slot: SharedSlot, name: str) -> tuple[Value | None, Array]:
    fetch([value := slot.read()])
    if not moving.is_on_host(value):
        try:
            moving.device_of(value).check_leaving(value.spec)
        except Exception:
            raise LimitError(
                f"{quote(name)} is on the cluster, and too large for another user to fetch "
                "(--cluster-gather-limit): save it to a root that they can read"
            ) from None
        local = moving.on_host(value, host.user.account)
        return None, _moved(local.array, may_destroy=False)
    if not isinstance(value.array.base, _Shared):
        held, can_destroy = weakref.ref(value), value.array.flags.writeable
        del value
        is_moved = can_destroy and host.spiller.move(held, lambda x: _moved(x, may_destroy=True))
        if (found := held()) is None or found is not slot.read():
            return _share(host, slot, name)  # it has been updated meanwhile
        fetch([value := found])
        if not (is_moved and isinstance(value.array.base, _Shared)):
            # An op is using it, so both copies count until that has ended.
            room = Value(value.account, specs.UNKNOWN, value.nbytes)
            weakref.finalize(value.array, room.charge, -room.nbytes)
            value.array = _moved(value.array, may_destroy=False)
    return value, value.array


def _moved(array: Array, *, may_destroy: bool) -> Array:
    """The same elements, in shared memory. It can free the old pages as it goes."""
    data = pages.bytes_of(np.asarray(spill.in_memory_order(array), order="C"))
    with contextlib.ExitStack() as undo:
        undo.callback(os.close, descriptor := pages.anonymous_file())
        os.ftruncate(descriptor, max(len(data), 1))
        shared = mapped(descriptor, _offer(array))
        done = 0
        try:
            while done < len(data):
                piece = data[done : done + pages.PIECE_BYTES]
                count = os.pwrite(descriptor, piece.data, done)
                if may_destroy:
                    pages.give_back(piece[:count])
                done += count
        except OSError:
            if may_destroy:
                data[:done] = pages.bytes_of(spill.in_memory_order(shared))[:done]
            raise
        undo.pop_all()
    memory: Any = shared.base
    memory.descriptor, memory.id = descriptor, secrets.token_hex(8)
    weakref.finalize(memory, os.close, descriptor)
    return shared
