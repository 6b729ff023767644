"""Gives freed memory back to the system, without stopping everyone for long."""

import asyncio
import gc
import time

from teletensor_server.contexts.registry import Registry

_PAUSE_SECONDS = 0.5  # workers free an attachment's arrays a moment after it has ended
_REST_FACTOR = 100
_NEVER = 2**31 - 1


async def collect(registry: Registry) -> None:
    """A full collection stops every thread, so these get a hundredth of the time at most."""
    import psutil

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
        # glibc keeps what arrays of up to 32 MiB have freed. psutil has this only where it helps.
        if has_garbage and hasattr(psutil, "heap_trim"):
            await asyncio.to_thread(psutil.heap_trim)
        await asyncio.sleep(rest)
