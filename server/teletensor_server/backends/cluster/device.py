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
from teletensor_server.backends.cluster import graphs, kernels, tasks
from teletensor_server.backends.cluster.chunking import Chunking, check_count
from teletensor_server.backends.cluster.connection import Connection
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels import selection, views
from teletensor_server.backends.cluster.kernels.table import ClusterCall, ClusterKernel
from teletensor_server.backends.cluster.results import Chunked, Results, embedded
from teletensor_server.backends.resident import DeclinedError, Kernel
from teletensor_server.backends.spread import Reader, SpreadDevice
from teletensor_server.runtime import jobs
from teletensor_server.runtime.memory import Value

_MAX_LOCAL_BYTES = 256  # less than the book-keeping for a task
_MAX_EMBEDDED_BYTES = 1 << 20
_TRANSFER_BYTES = 16 << 20  # at a time, if chunks are smaller: they pass through the scheduler


class ClusterDevice(SpreadDevice):
    def __init__(
        self, address: str, chunk_bytes: int, gather_bytes: int, *, may_be_away: bool = False
    ) -> None:
        super().__init__("cluster:0")
        self._connection = Connection(address, may_be_away)
        self._chunking = Chunking(chunk_bytes)
        self._results = Results(self._connection, self._chunking)
        self._gather_bytes = gather_bytes

    def kernel(
        self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]
    ) -> Kernel | None:
        if (entry := kernels.find(op)) is None:
            return None
        if all(x.is_known and not x.nbytes for x in outputs):
            if op.effect is not Effect.UPDATE and self._is_large(inputs):
                return lambda *_: [self.from_numpy(np.empty(*x[:2])) for x in outputs]
            return None
        if not entry.takes_empty and not all(x.nbytes for x in inputs):
            return None
        return functools.partial(self._run, entry, op, attrs, outputs)

    def _run(
        self, entry: ClusterKernel, op: Op, attrs: Attrs, outputs: list[Spec], *operands: Any
    ) -> list[Chunked]:
        for spec in outputs:
            check_count(spec.nbytes // self._chunking.chunk_bytes if spec.is_known else 0)
        held = [x for x in operands if type(x) is Chunked]
        arrays = self._results.inputs(held, persisted=entry.reads)
        known = {x.name: source for x, source in zip(arrays, held, strict=True)}
        read = functools.partial(self._read_small, known, [])
        call = ClusterCall(op, attrs, outputs, self._chunking, self._gather_bytes, read)
        remaining = iter(arrays)
        built = entry.build(call, *(next(remaining) if type(x) is Chunked else x for x in operands))
        results = [
            known.get(x.name) or self._results.add([x], held)[0]
            for x in (built if isinstance(built, list) else [built])
        ]
        if call.awaited_result is not None:
            self._results.wait(results[call.awaited_result])
        return results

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
            entry = kernels.find(op)
            scope = f" only {entry.scope}" if entry and entry.scope else ""
            problem = f"{self.name} distributes this op{scope}"
            raise self._refusal(
                problem if scope else f"{self.name} cannot distribute this op",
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
            return Chunked(embedded(local := array.copy()), local)
        if array.nbytes <= _MAX_EMBEDDED_BYTES:
            return self._results.add([embedded(array.copy(), chunks)])[0]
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

    def load(self, spec: Spec, unit: Ints | None, read: Reader) -> Chunked:
        chunks = self._chunking.choose(spec.shape, spec.dtype, unit)
        make = functools.partial(tasks.loaded, read)
        [result] = self._results.add([graphs.generated("load", make, chunks, spec.dtype)])
        self._results.wait(result)
        return result

    def _computed(self, x: DaskArray) -> Array:
        return self.to_numpy(self._results.add([x])[0])

    def fetch(self, array: Chunked, ranges: Sequence[range]) -> Array:
        [x] = self._results.inputs([array], persisted=True)
        part = views.sliced(x, ranges)
        return self.to_numpy(array) if part is x else self._computed(part)

    def take(self, array: Chunked, picks: Sequence[Any]) -> Chunked:
        [x] = self._results.inputs([array], persisted=True)
        if array.local is not None:
            return self.from_numpy(array.local[tuple(picks)])
        points, order = selection.points(x, picks)
        return Chunked(embedded(local := self._computed(points)[order]), local)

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


def _groups(chunks: graphs.Chunks, itemsize: int) -> list[list[tuple[Ints, tuple[range, ...]]]]:
    count = max(_TRANSFER_BYTES // (itemsize * math.prod(map(max, chunks)) or 1), 1)
    blocks = list(graphs.blocks(chunks))
    return [blocks[start : start + count] for start in range(0, len(blocks), count)]
