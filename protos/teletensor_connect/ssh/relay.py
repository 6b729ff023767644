"""Copies bytes both ways, as each end of a tunnel does."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import TypeAlias

_PIECE_BYTES = 1 << 18

# A function that reads into a buffer and gives the count, and one that writes all that it is given.
Route: TypeAlias = tuple[Callable[[memoryview], int | None], Callable[[memoryview], object]]


def until_one_ends(*routes: Route) -> None:
    """The others go on until the caller closes what they wait for."""
    ended: queue.SimpleQueue[None] = queue.SimpleQueue()

    def carry(route: Route) -> None:
        read_into, write = route
        buffer = memoryview(bytearray(_PIECE_BYTES))
        with contextlib.suppress(OSError):
            while count := read_into(buffer):
                write(buffer[:count])
        ended.put(None)

    for route in routes:
        threading.Thread(target=carry, args=[route], name="teletensor-relay", daemon=True).start()
    ended.get()
