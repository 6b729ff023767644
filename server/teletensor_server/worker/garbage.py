"""Gives freed memory back to the system, and counts what the process holds beside its arrays."""

import asyncio
import gc
import sys
import time

from teletensor_protocol import specs
from teletensor_server.contexts.registry import Registry
from teletensor_server.runtime import pages
from teletensor_server.runtime.memory import Value

_PAUSE_SECONDS = 0.5  # threads free an attachment's arrays a moment after it has ended
_REST_FACTOR = 100
_NEVER = 2**31 - 1
# How far a worker may grow uncounted. The other back ends' libraries compile, and keep caches.
_ALLOWED_BYTES, _ALLOWED_WITH_LIBRARY = 128 << 20, 1 << 30
_ALLOWED_WITH_DASK = 128 << 20  # its code, and that of xarray and pandas


async def collect(registry: Registry) -> None:
    """A full collection stops every thread, so these get a hundredth of the time at most."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    gc.freeze()  # the modules would be most of its work
    while True:
        is_due = registry.has_garbage or gc.get_count()[2] > old
        has_garbage, registry.has_garbage = registry.has_garbage, False
        await asyncio.sleep(_PAUSE_SECONDS)
        if not is_due:
            continue
        began = time.thread_time()
        gc.collect()
        rest = _REST_FACTOR * (time.thread_time() - began)
        if has_garbage:
            await asyncio.to_thread(pages.trim_heap)
        await asyncio.sleep(rest)


async def count_overhead(registry: Registry) -> None:
    """Handles, functions, compiled code and a fragmented heap are measured, and not estimated."""
    await asyncio.sleep(0)
    import psutil

    process, account, backend = psutil.Process(), registry.user.account, registry.backend
    overhead = Value(account, specs.UNKNOWN, 0)

    def uncounted() -> int:
        used = account.server.used
        found = process.memory_info()
        private: int = found.rss - getattr(found, "shared", 0)
        return private - max(used, account.server.used) + overhead.nbytes

    is_plain = all(backend.find(name).is_numpy for name in backend.names)
    at_first = max(uncounted(), 0) + (_ALLOWED_BYTES if is_plain else _ALLOWED_WITH_LIBRARY)
    last = 0
    while True:
        await asyncio.sleep(_PAUSE_SECONDS)
        account.server.shrink()
        allowed = at_first + _ALLOWED_WITH_DASK * (is_plain and "dask" in sys.modules)
        if uncounted() - allowed > overhead.nbytes:
            await asyncio.to_thread(pages.trim_heap)
        excess = max(uncounted() - allowed, 0)
        overhead.charge(min(excess, last) - overhead.nbytes)  # what is passing is left out
        last = excess
        if not account.has_room(0):
            await asyncio.to_thread(account.make_room, 0)
