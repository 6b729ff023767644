"""The device itself: its ops, and the ways that data gets to the workers and back."""

import asyncio
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_connect.formatting import show_size
from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error, UnsupportedError
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.chunked import graphs, kernels, reading
from teletensor_server.backends.chunked.chunking import Chunking
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall
from teletensor_server.backends.cluster import tasks
from teletensor_server.backends.cluster.connection import Connection
from teletensor_server.backends.cluster.results import Chunked, Results
from teletensor_server.backends.resident import DeclinedError, Kernel
from teletensor_server.backends.sources import cutting, views
from teletensor_server.backends.sources import kernels as source_kernels
from teletensor_server.backends.sources.cutting import Chunks
from teletensor_server.backends.sources.kernels.table import is_array, listed
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.picks import points_at
from teletensor_server.backends.sources.source import Ranges, Source
from teletensor_server.backends.spread import Scheduler, SpreadDevice
from teletensor_server.runtime import jobs
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value

_MAX_LOCAL_BYTES = 256  # less than the book-keeping for a task
_MAX_EMBEDDED_BYTES = 1 << 20
_TRANSFER_BYTES = 16 << 20  # at a time, if chunks are smaller: they pass through the scheduler


class ClusterDevice(SpreadDevice, Scheduler):
    def __init__(
        self, address: str, chunk_bytes: int, gather_bytes: int, *, may_be_away: bool = False
    ) -> None:
        super().__init__("cluster:0")
        self._connection = Connection(address, may_be_away)
        self._chunking = Chunking(chunk_bytes)
        self._results = Results(self._connection, self._chunking)
        self._gather_bytes = gather_bytes
        self.chunk_bytes, self.most_bytes = chunk_bytes, 2 * chunk_bytes

    def kernel(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Kernel | None:
        if not (kernels.find(op) or source_kernels.find(op, computes=False)):
            return None
        if all(x.is_known and not x.nbytes for x in outputs):
            if op.effect is not Effect.UPDATE and self._is_large(inputs):
                return lambda *_: [self.from_numpy(np.empty(*x[:2])) for x in outputs]
            return None
        return functools.partial(self._run, op, attrs, outputs)

    def _run(self, op: Op, attrs: Attrs, outputs: list[Spec], *operands: Any) -> list[Chunked]:
        for spec in outputs:
            cutting.check_count(spec.nbytes // self.chunk_bytes if spec.is_known else 0)
        held, entry = [x for x in operands if type(x) is Chunked], kernels.find(op)
        arrays = self._results.inputs(held, persisted=bool(entry and entry.reads))
        known = {x.name: source for x, source in zip(arrays, held, strict=True)}
        read = functools.partial(self._read_small, known, [])
        call = ChunkedCall(op, attrs, outputs, self._gather_bytes, read, chunking=self._chunking)
        remaining = iter(arrays)
        built = self._build(call, [next(remaining) if type(x) is Chunked else x for x in operands])
        results = [known.get(x.name) or self._results.add([x], held)[0] for x in built]
        if call.awaited_result is not None:
            self._results.wait(results[call.awaited_result])
        return results

    def _build(self, call: ChunkedCall, operands: list[Any]) -> list[DaskArray]:
        moving, entry = source_kernels.find(call.op, computes=False), kernels.find(call.op)
        if entry and all(x.size for x in operands if is_array(x)):
            try:
                return listed(entry.build(call, *operands))
            except DeclinedError:
                pass
        if moving is None:
            raise DeclinedError
        sources = [reading.as_source(x) if is_array(x) else x for x in operands]
        arrays = {x: y for x, y in zip(sources, operands, strict=True) if is_array(y)}
        read = call.read
        call.read = lambda x: read(arrays[x])
        return [arrays[x] if x in arrays else self.graph(x) for x in listed(moving(call, *sources))]

    def _read_small(self, known: dict[str, Chunked], held: list[Value], x: DaskArray) -> Array:
        if x.nbytes > self._gather_bytes:
            raise DeclinedError
        if job := jobs.current.get():
            held.append(Value(job.account, specs.UNKNOWN, x.nbytes))
        return self.to_numpy(known.get(x.name) or self._results.add([x])[0])

    def _is_large(self, arrays: Sequence[Spec]) -> bool:
        return any(x.is_known and x.nbytes > self._gather_bytes for x in arrays)

    def _refusal(self, problem: str, arrays: Sequence[Spec], advice: str) -> Error:
        largest = max((x for x in arrays if x.is_known), key=lambda x: x.nbytes)
        return UnsupportedError(
            f"{problem}, and {largest.describe()} is too large for the server to take over: it has "
            f"{show_size(largest.nbytes)}, and the limit is "
            f"{show_size(self._gather_bytes)} (--cluster-gather-limit). {advice}"
        )

    def excuse(self, error: Exception, subject: str) -> None:
        """Its tasks are NumPy's kernels, so their errors are the right ones."""
        if not isinstance(error, DeclinedError):
            raise error

    def check_fallback(self, op: Op, inputs: Sequence[Spec], outputs: list[Spec]) -> None:
        if self._is_large([*inputs, *outputs]):
            scope = kernels.scope_of(op)
            problem = f"distributes this op only {scope}" if scope else "cannot distribute this op"
            raise self._refusal(
                f"{self.name} {problem}",
                [*inputs, *outputs],
                "Work on a part, or copy it with to_device()",
            )

    def check_leaving(self, spec: Spec) -> None:
        if self._is_large([spec]):
            raise self._refusal(
                f"an input is on {self.name} but the op is not",
                [spec],
                f"Run the op on {self.name}, or copy the input with to_device()",
            )

    def from_numpy(self, array: Array) -> Chunked:
        array = np.asarray(array)
        chunks = self._chunking.choose(array.shape, array.dtype)
        if array.nbytes <= min(_MAX_LOCAL_BYTES, self._chunking.chunk_bytes):
            return Chunked(graphs.embedded(local := array.copy()), local)
        if array.nbytes <= _MAX_EMBEDDED_BYTES:
            return self._results.add([graphs.embedded(array.copy(), chunks)])[0]
        name, layer = graphs.new_name("upload"), {}
        for group in _groups(chunks, array.itemsize):
            blocks = {(name, *at): array[slices_of(ranges)] for at, ranges in group}
            layer.update(self._connection.scatter(blocks))
        result = Chunked(graphs.array(name, layer, chunks, array.dtype))
        result.futures = list(layer.values())
        return result

    def to_numpy(self, array: Chunked) -> Array:
        if array.local is not None:
            return array.local.copy()
        self._results.wait(array)
        result, futures = np.empty(array.shape, array.dtype), iter(array.futures)
        for group in _groups(array.array.chunks, result.itemsize):
            blocks = self._connection.gather([next(futures) for _ in group])
            for (_, ranges), block in zip(group, blocks, strict=True):
                result[slices_of(ranges)] = block
        return result

    def load(self, source: Source) -> Chunked:
        [result] = self._results.add([self.graph(source)])
        self._results.wait(result)
        return result

    def source_of(self, array: Chunked) -> Source:
        if array.local is not None:
            return InMemory(array.local)
        return reading.as_source(*self._results.inputs([array], persisted=True))

    def fetch(self, array: Chunked, ranges: Ranges) -> Array:
        if tuple(map(len, ranges)) == array.shape:
            return self.to_numpy(array)
        return self._computed(self.graph(views.sliced(self.source_of(array), ranges)))

    def take(self, array: Chunked, picks: Sequence[Any]) -> Chunked:
        points, shape = points_at(self.source_of(array), picks)
        found = self._computed(self.graph(points)).reshape(shape)
        return Chunked(graphs.embedded(found), found)

    def _computed(self, x: DaskArray) -> Array:
        return self.to_numpy(self._results.add([x])[0])

    def scheduler_for(self, folder: str) -> Scheduler | None:
        return self if self._connection.can_all_write(folder) else None

    # ---- As a scheduler

    def graph(self, source: Source, chunks: Chunks | None = None) -> DaskArray:
        if not source.size:
            return graphs.embedded(np.empty(source.shape, source.dtype))
        if chunks is None and not source.is_on_cluster and not source.file:
            chunks = self._chunking.choose(source.shape, source.dtype)
        chunks = chunks or self.cut(source)
        return reading.as_graph(source, chunks, 2 * self.most_bytes, tasks.read_block)

    def adopt(self, array: Array) -> Source:
        if array.nbytes <= _MAX_EMBEDDED_BYTES:
            return InMemory(array)
        return self.source_of(self.from_numpy(array))

    def compute(
        self, job: Job, arrays: Sequence[DaskArray], outs: Sequence[Array | None]
    ) -> list[Source | None]:
        results = self._results.add(arrays)
        for x, out in zip(results, outs, strict=True):
            self._results.wait(x)
            if out is not None:
                out[...] = self.to_numpy(x)
        return [
            self.source_of(x) if out is None else None for x, out in zip(results, outs, strict=True)
        ]

    def run(self, job: Job, collections: Sequence[Any]) -> None:
        self._results.run(list(collections))

    # ---- As any device

    def copy(self, array: Chunked, order: Ints | None) -> Chunked:
        return array

    def is_true(self, array: Chunked) -> bool:
        return bool(self.to_numpy(array))

    def wait(self) -> None:
        self._results.wait_for_own()

    def is_finished(self, array: Chunked) -> bool:
        return next(self._results.waiting_for(array), None) is None

    async def finish(self, array: Chunked) -> None:
        for pause in self._results.waiting_for(array):
            await asyncio.sleep(pause)

    def try_out(self) -> None:
        """A restart of the server would not mend the cluster, and would harm the other devices."""


def _groups(chunks: Chunks, itemsize: int) -> list[list[tuple[Ints, tuple[range, ...]]]]:
    count = max(_TRANSFER_BYTES // (itemsize * math.prod(map(max, chunks)) or 1), 1)
    blocks = list(cutting.blocks(chunks))
    return [blocks[start : start + count] for start in range(0, len(blocks), count)]
