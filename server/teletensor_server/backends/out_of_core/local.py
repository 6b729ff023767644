"""Dask's scheduler for threads, within the limit on memory. It opens no port."""

import concurrent.futures
import contextlib
import functools
import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from teletensor_protocol import errors, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import DiskFullError
from teletensor_protocol.indexing import slices_of
from teletensor_server.backends.sources import cutting, joins, open_files, unpacked
from teletensor_server.backends.sources.cutting import Chunks
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.source import Ranges, Reading, Source, read
from teletensor_server.backends.spread import Scheduler
from teletensor_server.runtime import halting, jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

_CHUNKS_IN_MEMORY, _LARGEST_IN_MEMORY = 64, 32
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 16 << 10, 16 << 20  # malloc keeps and reuses such blocks
_MAX_BLOCK_BYTES = 256 << 20
_BLOCKS_PER_THREAD = 6  # a task's inputs, its result, and a kernel's copies
_CACHED_BLOCKS_PER_THREAD = 4  # of results that wait for their users; more go to disk
_BYTES_PER_CHUNK, _UNCOUNTED_GRAPH_BYTES = 6000, 64 << 20  # of Dask's tasks
_POLL_SECONDS = 0.05


class Disk(Protocol):
    @property
    def free_bytes(self) -> int: ...

    def store(self, block: Array) -> Source: ...


class LocalScheduler(Scheduler):
    """Dask is imported with the first graph."""

    def __init__(self, memory_limit: int, threads: int, disk: Disk) -> None:
        share = memory_limit // _CHUNKS_IN_MEMORY
        self.chunk_bytes = min(max(share, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
        share = memory_limit // _LARGEST_IN_MEMORY
        self.most_bytes = min(max(share, _MIN_CHUNK_BYTES), _MAX_BLOCK_BYTES)
        graph_bytes = _UNCOUNTED_GRAPH_BYTES + memory_limit // 8
        self.most_chunks = min(graph_bytes // _BYTES_PER_CHUNK, cutting.MAX_CHUNKS)
        self._threads, self.disk = threads, disk

    def adopt(self, array: Array) -> Source:
        return InMemory(array)

    def graph(self, source: Source, chunks: Chunks | None = None) -> Any:
        from teletensor_server.backends.chunked import reading

        chunks = chunks or self.cut(source)
        x = reading.as_graph(source, chunks, 2 * self.most_bytes)
        layer = x.dask.layers[x.name]
        layer.recut = functools.partial(self.graph, source)
        size = math.prod(x.chunksize)  # a block whose steps are heavy is read in parts
        layer.block_bytes = int(max(min(size * source.weight, self.most_bytes), size * x.itemsize))
        return x

    def compute(
        self, job: Job, arrays: Sequence[Any], outs: Sequence[Array | None]
    ) -> list[Source | None]:
        from teletensor_server.backends.chunked import graphs

        stored: list[dict[Ranges, Source]] = [{} for _ in arrays]

        def put(out: Array | None, tiles: dict[Ranges, Source], ranges: Ranges, x: Array) -> None:
            if out is None:
                tiles[ranges] = self.disk.store(x)
            else:
                out[slices_of(ranges)] = x

        sinks = map(functools.partial, [put] * len(outs), outs, stored)
        to_disk = sum(x.nbytes for x, out in zip(arrays, outs, strict=True) if out is None)
        try:
            self.run(job, list(map(graphs.poured, arrays, sinks)), to_disk)
            return [
                joins.tiled(x.chunks, {at: tiles[y] for at, y in cutting.blocks(x.chunks)})
                if tiles
                else None
                for x, tiles in zip(arrays, stored, strict=True)
            ]
        finally:
            for tiles in stored:  # an error can keep this frame
                tiles.clear()

    def settle(self, job: Job, source: Source) -> Source:
        """The same elements from files alone. Blocks that are in one already stay there."""
        chunks = self.cut(source)
        tiles = {at: joins.pruned(source, ranges) for at, ranges in cutting.blocks(chunks)}

        def store(at: Any) -> None:
            reading = Reading(job)
            tiles[at] = self.disk.store(
                read(tiles[at], tiles[at].whole, 2 * self.most_bytes, reading)
            )

        work = {
            f"store-{at}": (functools.partial(store, at),)
            for at, x in tiles.items()
            if not x.is_stored
        }
        to_disk = sum(x.nbytes for x in tiles.values() if not x.is_stored)
        block_bytes = math.prod(map(max, chunks)) * max(source.weight, source.dtype.itemsize)
        try:
            self._run(job, int(block_bytes), to_disk, lambda get: get(work, list(work)))
            return joins.tiled(chunks, dict(tiles))
        finally:
            tiles.clear()

    def run(self, job: Job, collections: Sequence[Any], to_disk: int = 0) -> None:
        import dask

        layers = (layer for x in collections for layer in getattr(x.dask, "layers", {}).values())
        block_bytes = max((getattr(x, "block_bytes", 0) for x in layers), default=0)
        self._run(job, block_bytes, to_disk, lambda get: dask.compute(*collections, scheduler=get))

    def _run(self, job: Job, block_bytes: int, to_disk: int, compute: Callable[[Any], Any]) -> None:
        """On a thread of its own, so that a cancelled job need not wait for a task."""
        import dask.local

        if to_disk > (free := self.disk.free_bytes):
            raise DiskFullError(
                f"they take {to_disk:,} bytes, and {free:,} are left (--spill-limit)"
            )
        chunks = unpacked.Unpacked(self.disk.store, (free - to_disk) // 2, self.chunk_bytes)
        files = open_files.OpenFiles(self._threads)
        block_bytes = max(block_bytes, self.chunk_bytes)
        each = block_bytes * (_BLOCKS_PER_THREAD + _CACHED_BLOCKS_PER_THREAD)
        job.account.make_room(min(2, self._threads) * each)
        threads = max(min(self._threads, job.account.free_bytes // 2 // each), 1)
        reserved = [Value(job.account, specs.UNKNOWN, threads * each)]
        done: concurrent.futures.Future[None] = concurrent.futures.Future()

        def begin() -> None:
            open_files.current.set(files)
            unpacked.current.set(chunks)

        def work() -> None:
            cache = self._cache(threads * block_bytes * _CACHED_BLOCKS_PER_THREAD)
            failure = None
            try:
                pool = concurrent.futures.ThreadPoolExecutor(threads, "teletensor-chunks", begin)
                with contextlib.closing(files), contextlib.closing(chunks), pool:
                    submit: Any = pool.submit
                    submit = functools.partial(submit, _on_behalf, job)
                    compute(functools.partial(dask.local.get_async, submit, threads, cache=cache))
            except Exception as error:
                failure = errors.translate(error)  # with no frames to keep blocks alive
            cache.clear()
            reserved.clear()
            done.set_exception(failure) if failure else done.set_result(None)

        threading.Thread(target=work, name="teletensor-dask", daemon=True).start()
        with halting.resting():
            while not concurrent.futures.wait([done], _POLL_SECONDS).done:
                stop_if_cancelled(job)
        if isinstance(failure := done.exception(), Exception):
            raise errors.translate(failure)

    def _cache(self, nbytes: int) -> Any:
        import zict

        def dump(x: Any) -> Any:
            if type(x) is tuple or type(x) is list:
                return list(map(dump, x))
            return _Spilled(self.disk.store(x)) if _weight(None, x) else x

        def load(x: Any) -> Any:
            if type(x) is _Spilled:
                return read(x.source, x.source.whole, sys.maxsize, Reading(jobs.unlimited()))
            return tuple(map(load, x)) if type(x) is list else x

        return zict.Buffer({}, zict.Func(dump, load, {}), nbytes, _weight)


class _Spilled(NamedTuple):
    source: Source


def _weight(key: Any, x: Any) -> int:
    if type(x) is tuple or type(x) is list:
        return sum(_weight(key, y) for y in x)
    if not isinstance(x, np.ndarray) or not x.size:
        return 0
    low, high = np.lib.array_utils.byte_bounds(x)  # sliding windows share their elements
    return int(min(x.nbytes, high - low))


def _on_behalf(job: Job, task: Callable[..., Any], *arguments: Any) -> Any:
    stop_if_cancelled(job)
    jobs.current.set(job)
    with halting.computing(job), np.errstate(all="ignore"):
        return task(*arguments)
