"""The threads that help with fused loops, and the scratch space that they work in.

All users share them, so together the loops never have more helpers than there are cores. They
sleep between loops, and call no BLAS.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy import options

_MAX_KEPT_BYTES = 4 << 20
_spare: list[Array] = []


@functools.cache
def _pool() -> ThreadPoolExecutor:
    quieten = functools.partial(np.seterr, all="ignore")
    return ThreadPoolExecutor(options.active.threads - 1, "teletensor-fusion", quieten)


def share(work: Callable[[bool], None], threads: int) -> None:
    """Calls `work(False)` here, and `work(True)` on the helpers that become free meanwhile."""
    helpers = []
    with contextlib.suppress(RuntimeError):  # the system has no more threads to give
        for _ in range(threads - 1):
            helpers.append(_pool().submit(work, True))
    work(False)
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@contextlib.contextmanager
def scratch(nbytes: int) -> Iterator[Array]:
    """Bytes that may hold anything. They are kept, since new pages cost more than a short loop."""
    try:
        space = _spare.pop()
    except IndexError:
        space = None
    if space is None or len(space) < nbytes:
        space = np.empty(nbytes, np.uint8)
    yield space
    if len(space) <= _MAX_KEPT_BYTES and len(_spare) < options.active.threads:
        _spare.append(space)
