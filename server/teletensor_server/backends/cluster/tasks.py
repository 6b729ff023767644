"""How a worker reads a source."""

import functools
import sys
import zlib
from collections.abc import Sequence
from typing import Any

import distributed
import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import StateError
from teletensor_server.backends.sources import source
from teletensor_server.backends.sources.source import Ranges, Reading, Source
from teletensor_server.runtime import jobs


def read_block(
    ranges: Ranges, most_bytes: int, keys: Sequence[Any], x: Source, *parts: Array
) -> Array:
    """A file that would take more than the worker has is refused, and does not kill it."""
    worker = distributed.get_worker()
    job = jobs.unlimited(worker.memory_manager.memory_limit or sys.maxsize)
    block = source.read(x, ranges, most_bytes, Reading(job, dict(zip(keys, parts, strict=True))))
    if x.file and x.is_stored:
        _check_same(worker, x.file, block)
    owner: Any = block
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    return block.copy() if getattr(owner, "nbytes", 0) > 2 * block.nbytes else block


def _check_same(worker: Any, file: str, block: Array) -> None:
    """A lost chunk is read again, and sizes and times do not show every change to a file.

    The scheduler keeps the first reading's sum for as long as it keeps the task.
    """
    key = [worker.get_current_task()]
    checksum = f"{block.dtype} {zlib.crc32(block.ravel('K').view(np.uint8).data)}"
    ask = functools.partial(distributed.utils.sync, worker.loop)
    first = ask(worker.scheduler.get_metadata, keys=key, default=None)
    if first is None:
        ask(worker.scheduler.set_metadata, keys=key, value=checksum)
    elif first != checksum:
        raise StateError(f"{file} has changed since it was loaded: load it again")
