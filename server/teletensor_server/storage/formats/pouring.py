"""Values as graphs whose blocks are whole chunks of a new file, for Dask to write in parallel."""

import functools
from typing import Any

from teletensor_protocol.layout import Ints
from teletensor_server.backends import moving
from teletensor_server.backends.sources import cutting
from teletensor_server.backends.sources.leaves import InMemory, Made
from teletensor_server.backends.sources.source import Source
from teletensor_server.backends.spread import Scheduler, SpreadDevice
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.formats import blocks

_MAX_CHUNK_BYTES = 16 << 20


def source_of(value: Value, scheduler: Scheduler | None, held: list[Value], job: Job) -> Source:
    """For that scheduler's tasks, or else for this thread. `held` gains what has to outlast it."""
    device, array = value.spec.device, value.array
    if not isinstance(device, SpreadDevice):
        held.append(moving.on_host(value, job.account))
        return scheduler.adopt(held[-1].array) if scheduler else InMemory(held[-1].array)
    source = device.source_of(array)
    if source.is_on_cluster and not isinstance(scheduler, SpreadDevice):
        return Made(source.shape, source.dtype, functools.partial(device.fetch, array))
    return source


def graph_of(source: Source, scheduler: Scheduler) -> tuple[Any, Ints]:
    """With the shape of the file's chunks."""
    sizes = scheduler.chunk_bytes, scheduler.most_bytes
    lengths = cutting.block_shape(
        source, min(sizes[0], blocks.BLOCK_BYTES), min(sizes[1], _MAX_CHUNK_BYTES)
    )
    # As many, but with no sliver at the end, which would take a whole chunk's room.
    unit = tuple(-(-n // -(-n // length)) for n, length in zip(source.shape, lengths, strict=True))
    return scheduler.graph(source, cutting.in_multiples(source, unit, *sizes)), unit
