"""Runs an op that has an input out of core, or that does not fit in memory.

Whatever fits runs on the ordinary device, and so gives the same bits as ever. Otherwise a small
result is computed at once, a large one stays a source if it can, and the rest go to disk.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import errors, ops, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import DiskFullError, OutOfMemoryError
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends import moving
from teletensor_server.backends.device import unplaced
from teletensor_server.backends.on_numpy.kernels.creation import allocate
from teletensor_server.backends.out_of_core.device import LazyArray, OutOfCoreDevice, is_lazy
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources import source
from teletensor_server.backends.sources.source import Source
from teletensor_server.ir.steps import Runner, Step, specs_of
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, can_reuse

_SELECTIONS = (ops.selection.gather, ops.selection.take, ops.selection.take_along_axis)
_SELECTION_BYTES = 1 << 20  # what could be read in the time that a selection takes to set up
_FITTING_SHARE = 0.75  # of the memory: up to that, an op's files are read into it
# A source is stored once it would hold on to too much memory, or cost too much to read again.
_HELD_SHARE = 0.25
_COST, _MAX_COST, _MAX_DEPTH = 48, 1000, 100


class Overflow(OutOfCoreDevice):
    def guarding(
        self, step: Step, inputs: Sequence[Spec], find_late: Callable[[], Runner]
    ) -> Runner:
        """For a step of the home device. A late runner prepares the op for what it is given.

        In a plan, a large operand may be out of core whatever its spec said, and no small one is.
        """
        op, attrs, outputs, inner = step.op, step.attrs, step.outputs, step.run
        if not any(x.is_known and x.nbytes > self.small_bytes for x in (*inputs, *outputs)):
            return inner
        nbytes = sum(x.nbytes for x in outputs if x.is_known) * (op.effect is Effect.NEW)
        late = find_late()

        def run(job: Job, operands: list[Any]) -> list[Value]:
            if any(map(is_lazy, operands)):
                return self.run_on_lazy(op, attrs, outputs, late, job, operands)
            if not self.is_automatic or ops.ERRSTATE in dict(attrs):
                return inner(job, operands)
            need = nbytes + _resident_bytes(operands)
            may_reuse = any(
                type(operands[i]) is Value and can_reuse(operands, i) for i in range(len(operands))
            )
            refusal = None
            if need <= self.memory_limit or (may_reuse and op.is_elementwise):
                try:
                    return inner(job, operands)
                except OutOfMemoryError as error:
                    refusal = errors.translate(error)
            try:
                is_crowded = need <= self.memory_limit and op.effect is Effect.NEW
                return self._run(op, attrs, outputs, job, operands, must_store=is_crowded)
            except (DeclinedError, DiskFullError, OutOfMemoryError) as error:
                excuse = _excuse(op, error)
            refusal = refusal or job.account.refusal(nbytes)
            raise OutOfMemoryError(f"{refusal}{excuse}")

        return run

    def leave_on_disk(self, step: Step, job: Job, operands: list[Any]) -> None:
        """Replaces inputs that fit one by one, but not together, with sources that read files."""
        large = {x for x in operands if type(x) is Value and x.used_at}
        nbytes, op = sum(x.spec.nbytes for x in large), step.op
        if len(large) < 2 or nbytes <= _FITTING_SHARE * self.memory_limit:
            return
        made = sum(x.nbytes for x in step.outputs if x.is_known)
        nbytes += made * (not op.is_elementwise)  # which may reuse an input
        relief = job.account.server.relief
        if op.effect is not Effect.NEW or not (relief and self.takes_from_disk(nbytes)):
            return
        for x in large:
            if found := relief.on_disk(x):
                lazy = self.lazy(job, LazyArray(found), x.spec)
                lazy.array.has_lazy_views = made > self.small_bytes  # as the step then expects
                operands[:] = [lazy if y is x else y for y in operands]

    def lazy(self, job: Job, array: LazyArray, spec: Spec) -> Value:
        value = Value(job.account, self.placed(unplaced(spec)), 0)
        value.array, job.has_lazy_values = array, True
        return value

    def run_on_lazy(
        self, op: Op, attrs: Attrs, outputs: list[Spec], late: Runner, job: Job, operands: list[Any]
    ) -> list[Value]:
        self.admit(op, outputs, job, operands)
        if any(map(is_lazy, operands)):
            try:
                return self._run(op, attrs, outputs, job, operands)
            except DiskFullError as error:
                raise OutOfMemoryError(f"it does not fit in memory{_excuse(op, error)}") from None
            except DeclinedError as error:
                excuse = _excuse(op, error)
            try:
                for x in filter(is_lazy, operands):
                    x.spec.device.bring_home(job, x)
                    del x
            except OutOfMemoryError as error:
                raise OutOfMemoryError(f"{error}{excuse}") from None
        return late(job, operands)

    def prepare(self, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Step:
        """For a window that is cut from one of its arrays."""

        def late(job: Job, operands: list[Any]) -> list[Value]:
            placed = list(map(self.home.placed, outputs))
            return self.home.prepare(op, attrs, specs_of(operands), placed).run(job, operands)

        return Step(op, outputs, functools.partial(self.run_on_lazy, op, attrs, outputs, late))

    def admit(self, op: Op, outputs: list[Spec], job: Job, operands: list[Any]) -> None:
        """Reads into memory the files that the op needs whole, or has read as much of as that."""
        made = sum(x.nbytes for x in outputs if x.is_known)
        lazy = {id(x): x for x in operands if is_lazy(x)}
        is_selection = op.is_view or op in _SELECTIONS
        if is_selection and type(first := operands[0].array) is LazyArray:
            first.read_bytes += max(made, _SELECTION_BYTES)
            if first.read_bytes < max(first.source.nbytes, 2 * _SELECTION_BYTES):
                del lazy[id(operands[0])]
        need = sum(x.spec.nbytes for x in lazy.values()) + _resident_bytes(operands)
        fits = need + made * (op.effect is Effect.NEW) <= _FITTING_SHARE * self.memory_limit
        small = [x for x in lazy.values() if x.spec.nbytes <= self.small_bytes]
        are_few = sum(x.spec.nbytes for x in small) <= _FITTING_SHARE * self.memory_limit / 2
        for x in lazy.values():
            if (x.spec.nbytes <= self.small_bytes and (are_few or fits)) or (
                fits and getattr(x.array, "is_file", False) and job.account.make_room(x.spec.nbytes)
            ):
                self._bring(job, x)

    def _bring(self, job: Job, x: Value) -> None:
        if isinstance(device := x.spec.device, OutOfCoreDevice):
            device.bring_home(job, x)

    def _run(
        self,
        op: Op,
        attrs: Attrs,
        outputs: list[Spec],
        job: Job,
        operands: list[Any],
        must_store: bool = False,
    ) -> list[Value]:
        if ops.ERRSTATE in dict(attrs):
            raise DeclinedError
        outputs = list(map(unplaced, outputs))
        if op.effect is not Effect.UPDATE and all(x.is_known and not x.nbytes for x in outputs):
            return [self.computed(job, self.local.adopt(np.empty(*x[:2])), x) for x in outputs]
        run = _Run(self, op, attrs, outputs, job, operands)
        try:
            return run.as_sources(must_store) or run.as_graphs()
        finally:
            del run  # an error can keep this frame


class _Run:
    def __init__(
        self,
        device: Overflow,
        op: Op,
        attrs: Attrs,
        outputs: list[Spec],
        job: Job,
        operands: list[Any],
    ) -> None:
        self._device, self._scheduler, self._job = device, device.scheduler, job
        self._op, self._attrs, self._outputs = op, attrs, outputs
        self._held: set[Value] = set()
        self._fetched: list[Value] = []
        self._stays_lazy = op.is_view and getattr(operands[0].array, "has_lazy_views", False)
        self._operands = [self._source(x) if type(x) is Value else x for x in operands]

    def _source(self, value: Value) -> Source:
        if type(array := value.array) is LazyArray:
            self._held |= array.held
            return array.source
        value = moving.on_host(value, self._job.account)
        adopted = self._scheduler.adopt(value.array)
        if not adopted.is_on_cluster:
            self._held.add(value)
        return adopted

    def _read(self, x: Any) -> Array:
        if x.nbytes > self._device.small_bytes:
            raise DeclinedError
        if getattr(x, "is_in_memory", False) and hasattr(x, "array"):
            return x.array  # type: ignore[no-any-return]
        self._fetched.append(Value(self._job.account, specs.UNKNOWN, x.nbytes))
        if isinstance(x, Source):
            return self._device.read(self._job, x)
        self._scheduler.compute(self._job, [x], [out := np.empty(x.shape, x.dtype)])
        return out

    def as_sources(self, must_store: bool) -> list[Value] | None:
        from teletensor_server.backends.sources import kernels

        small_bytes = self._device.small_bytes
        call = kernels.table.Call(self._op, self._attrs, self._outputs, small_bytes, self._read)
        try:
            if (kernel := kernels.find(self._op)) is None:
                return None
            results = kernels.table.listed(kernel(call, *self._operands))
        except DeclinedError:
            return None
        if call.kept_bytes:
            self._held.add(Value(self._job.account, specs.UNKNOWN, call.kept_bytes))
        must_store |= call.awaited_result is not None
        pairs = zip(results, self._outputs, strict=True)
        return [self._finish(x, _as_it_came_out(spec, x), must_store) for x, spec in pairs]

    def _finish(self, x: Source, spec: Spec, must_store: bool) -> Value:
        device, job = self._device, self._job
        if x.nbytes <= device.small_bytes and not self._stays_lazy:
            return device.computed(job, x, spec)
        if not self._op.is_view:  # a view may be of a part of a huge file
            self._scheduler.cut(x)
        middle = tuple(range(n // 2, n // 2 + 1) for n in x.shape)
        cost = sum(y.cost for y, _ in source.steps(x, middle, device.memory_limit))
        held_bytes = sum(y.nbytes for y in {y.base or y for y in self._held})
        must_store |= held_bytes > _HELD_SHARE * device.memory_limit and not self._op.is_view
        must_store |= cost > _MAX_COST or x.depth > _MAX_DEPTH
        if must_store or (cost > _COST and not self._op.is_view):
            try:
                return device.lazy(job, LazyArray(self._stored(x)), spec)
            except DiskFullError:
                if must_store:
                    raise
        return device.lazy(job, LazyArray(x, self._held), spec)

    def _stored(self, x: Source) -> Source:
        if self._scheduler is self._device.local:
            return self._device.local.settle(self._job, x)
        return self._scheduler.compute(self._job, [self._scheduler.graph(x)], [None])[0] or x

    def as_graphs(self) -> list[Value]:
        from teletensor_server.backends.chunked import kernels

        sources = [x for x in self._operands if isinstance(x, Source)]
        if (entry := kernels.find(self._op)) is None or not all(x.size for x in sources):
            raise DeclinedError
        try:
            arrays = self._build(entry.build, self._scheduler.chunk_bytes)
        except DeclinedError:  # a lane may fit in a larger block
            arrays = self._build(entry.build, self._scheduler.most_bytes)
        device, job = self._device, self._job
        found = list(map(_as_it_came_out, self._outputs, arrays))
        small = [
            Value(job.account, x, x.nbytes) if x.nbytes <= device.small_bytes else None
            for x in found
        ]
        for value in filter(None, small):
            value.array = allocate(np.empty, value.spec.shape, value.spec.dtype, value.spec.order)
        stored = self._scheduler.compute(job, arrays, [x.array if x else None for x in small])
        return [
            moving.to_device(value, device.home) if value else device.lazy(job, LazyArray(x), spec)  # type: ignore[arg-type]
            for value, x, spec in zip(small, stored, found, strict=True)
        ]

    def _build(self, build: Callable[..., Any], chunk_bytes: int) -> list[Any]:
        from teletensor_server.backends.chunked import graphs
        from teletensor_server.backends.chunked.chunking import Chunking
        from teletensor_server.backends.chunked.kernels.table import ChunkedCall
        from teletensor_server.backends.sources.kernels.table import listed

        small_bytes = self._device.small_bytes

        def settle(x: Any) -> Any:
            if x.nbytes <= small_bytes:
                return graphs.embedded(self._read(x), x.chunks)
            [stored] = self._scheduler.compute(self._job, [x], [None])
            assert stored
            return self._scheduler.graph(stored, x.chunks)

        given = self._op, self._attrs, self._outputs, small_bytes, self._read
        call = ChunkedCall(*given, chunking=Chunking(chunk_bytes), settle=settle)
        graph = functools.cache(self._scheduler.graph)
        return listed(
            build(call, *(graph(x) if isinstance(x, Source) else x for x in self._operands))
        )


def _resident_bytes(operands: Sequence[Any]) -> int:
    return sum(x.nbytes for x in {x.base or x for x in operands if type(x) is Value})


def _as_it_came_out(spec: Spec, result: Any) -> Spec:
    shape = tuple(result.shape)
    if spec.is_known and shape != spec.shape:
        raise errors.Error(f"the kernel gave shape {shape}, and the rule {spec.shape}")
    dtype = result.dtype if spec.dtype is None else spec.dtype  # a pack's op may leave it open
    return spec if spec.is_known else specs.dense(shape, dtype)._replace(form=spec.form)


def _excuse(op: Op, error: Exception) -> str:
    """Why it was not done in chunks either, as the end of a message."""
    if isinstance(error, DiskFullError):
        return f". Nor can its chunks go to disk: {error}"
    if not isinstance(error, DeclinedError):
        return f". In chunks, {error}" if "chunks" in str(error) else ""
    from teletensor_server.backends.chunked import kernels

    if scope := kernels.scope_of(op):
        return f". This op works in chunks only {scope}, and not under np.errstate"
    return ". This op needs its arrays whole"
