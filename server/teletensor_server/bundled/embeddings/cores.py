"""Spreads work that is made of many small matrix products."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

from threadpoolctl import threadpool_limits

from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.runtime import machine

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


@contextlib.contextmanager
def on_all_cores(seconds: float) -> Iterator[Map]:
    """BLAS's own threads would wait for each other at each product, so it is kept to one.

    That holds for the whole process, and an op that takes so long has one to itself.
    """
    if seconds < NOTICEABLE_SECONDS:
        yield map
        return
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(machine.cores()) as pool:
        yield pool.map
