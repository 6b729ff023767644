"""Runs a loop whose ops are all machine code, straight on its tensors' buffers.

All that does not change from turn to turn is worked out once. What is left for a turn is to check
that the arrays and offsets are what the layout was made for, so that every access is in bounds.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from teletensor_protocol import layout, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import scratch, steps
from teletensor_server.backends.on_numpy.compiler import source
from teletensor_server.backends.on_numpy.compiler.source import Function
from teletensor_server.backends.on_numpy.fusion.blocks import Grid
from teletensor_server.backends.on_numpy.fusion.formulas import Formula
from teletensor_server.backends.on_numpy.kernels.creation import allocate
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.program import (
    DECLINED,
    InstructionError,
    Operand,
    Program,
    read_before_written,
)
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, can_reuse

_BLOCKS_PER_CLAIM = 4

# By place: its elements, the copy that the loop has instead, and the memory reserved for that.
_Detours: TypeAlias = dict[int, tuple[Array, Array, Value | None]]


class _Place(NamedTuple):
    """The elements of an array that the loop goes through."""

    tensor: int  # a position among the operands, or -1 for a result that is all of its array
    offset: int  # the position of its offset, or -1
    offsets: range  # those that keep it in bounds
    itemsize: int
    strides: Ints  # in bytes, along the loop's axes
    shape: Ints  # the loop's, with 1 where it repeats itself


class _Reader(NamedTuple):
    """A place in an update's base, which may overlap the one that is written."""

    place: int
    gaps: range  # from the written place's address to this one's, at which they may overlap
    is_alike: bool  # with no gap, they are the same elements
    size: int


class _Result(NamedTuple):
    spec: Spec
    nbytes: int
    order: Ints | None
    donors: list[int]  # the operands whose buffers it may take
    is_partial: bool  # it needs the rest of its donor's elements
    readers: list[_Reader]
    place: _Place


class CompiledLoop:
    """It declines until its code is ready, and whenever it meets something out of the ordinary."""

    def __init__(self, program: Program, options: Options) -> None:
        assert options.compiler
        parts, slot_specs = program.instructions, program.specs
        self._first, self._options, self._compiler = parts[0], options, options.compiler
        self.inputs = read_before_written(parts)
        position = {slot: i for i, slot in enumerate(self.inputs)}
        updates = {x.outputs[0]: x for x in parts if x.step.op.effect is Effect.UPDATE}
        # Updates come first, to have the first pick of buffers.
        self.outputs = sorted(program.results, key=lambda slot: slot not in updates)
        self._can_stop = not updates
        formula = Formula(parts, self.outputs, program)
        self._scalars = [position[slot] for slot in formula.scalars]
        self._integers = formula.integers

        windows = {s: x.inputs[0] for s, x in updates.items() if x.step.traits.is_partial}
        touched = [*formula.arrays, *(windows.get(s, Operand(s)) for s in self.outputs)]
        grid: Grid = parts[0].step.traits.grid
        self._size, self._work = grid.size, grid.size * len(parts)
        self._shape, strides = grid.collapse(list(map(program.spec_of, touched)))
        self._places = [
            _Place(
                position.get(x.slot, -1),
                position.get(x.offset, -1),
                x.window.offsets_in(slot_specs[x.slot]) if x.window else range(1),
                slot_specs[x.slot].dtype.itemsize,
                along,
                tuple(n if stride else 1 for n, stride in zip(self._shape, along, strict=True)),
            )
            for x, along in zip(touched, strides, strict=True)
        ]
        self._read = self._places[: len(formula.arrays)]
        self._layouts: dict[Ints, bytes] = {(): source.pack_layout(self._shape, strides)}
        self._kernel = self._compiler.kernel_for(code := formula.source(strides))
        self._pack = source.operand_format((*code.inputs, *code.outputs)).pack

        layouts = {(x.slot, _strides_for(x, program)) for x in touched if x.slot in position}
        unviewed = position.keys() - {x.slot for x in touched if x.window}
        self._results = []
        for slot, place in zip(self.outputs, self._places[len(self._read) :], strict=True):
            spec, base, is_partial = slot_specs[slot], slot, slot in windows
            while base in updates:
                base = updates[base].inputs[0].slot
            candidates = [base] if base in position else sorted(unviewed)
            donors = [s for s in candidates if is_partial or slot_specs[s] == spec]
            layouts.update((s, spec.strides) for s in donors)
            readers = [
                self._reader(i, place)
                for i, x in enumerate(formula.arrays)
                if donors and x.slot == base and (x.window or is_partial)
            ]
            positions = [position[s] for s in donors]
            self._results.append(
                _Result(spec, spec.nbytes, spec.order, positions, is_partial, readers, place)
            )
        self._expected = [
            (position[slot], spec.shape, tuple(n * spec.dtype.itemsize for n in along), spec.dtype)
            for slot, along in layouts
            for spec in [slot_specs[slot]]
        ]

    def _reader(self, index: int, written: _Place) -> _Reader:
        read = self._places[index]
        low, high = layout.reach(self._shape, read.strides)
        lowest, highest = layout.reach(self._shape, written.strides)
        gaps = range(lowest - high, highest - low + 1)
        return _Reader(index, gaps, read.strides == written.strides, math.prod(read.shape))

    def run(self, job: Job, operands: list[Any]) -> list[Value]:
        function = self._compiler.function_of(self._kernel, self._work)
        if function is None:
            return DECLINED
        origins = {}  # the addresses of the operands' buffers
        for i, shape, strides, dtype in self._expected:
            array = operands[i].array
            if array.shape != shape or array.dtype != dtype:
                return DECLINED
            if array.strides != strides and not _has_strides(array, strides):
                return DECLINED
            origins[i] = array.ctypes.data
        scalars = list(map(operands.__getitem__, self._scalars))
        for i, exact in self._integers:
            if scalars[i] not in exact:
                return DECLINED
        addresses = []
        for tensor, at, offsets, itemsize, _, _ in self._read:
            offset = 0 if at < 0 else operands[at]
            if offset not in offsets:
                return DECLINED
            addresses.append(origins[tensor] + offset * itemsize)

        results: list[Value] = []
        detours: _Detours = {}
        try:
            for result in self._results:
                _, at, offsets, itemsize, _, _ = result.place
                offset = 0 if at < 0 else operands[at]
                if offset not in offsets:
                    return DECLINED
                for i in result.donors:
                    if can_reuse(operands, i):
                        results.append(operands[i])  # so it is alone no longer
                        addresses.append(origins[i] + offset * itemsize)
                        if readers := result.readers:
                            base = operands[i].array
                            self._avoid_overlap(job, base, origins[i], readers, addresses, detours)
                        break
                else:
                    results.append(_new_buffer(job, result, operands))
                    addresses.append(results[-1].array.ctypes.data + offset * itemsize)
        except MemoryError:  # nothing is written yet, and one by one the right op will fail
            return DECLINED
        packed = self._layouts.get((*detours,)) or self._layout_with(detours)
        self._call(function, packed, self._pack(*scalars, *addresses), job)
        for i, (view, copy, _) in detours.items():
            if i >= len(self._read):
                view[...] = copy
        return results

    def _avoid_overlap(
        self,
        job: Job,
        base: Array,
        origin: int,
        readers: list[_Reader],
        addresses: list[int],
        detours: _Detours,
    ) -> None:
        """Keeps the last address from overwriting anything before that is read, as NumPy does.

        Either the readers get copies, or the result goes by way of one: whichever is smaller.
        """
        written, places, size = addresses[-1], [], 0
        for i, gaps, is_alike, count in readers:
            gap = addresses[i] - written
            if gap in gaps and (gap or not is_alike):
                places.append(i)
                size += count
        for i in places if size < self._size else [len(addresses) - 1]:
            _, _, _, _, strides, shape = self._places[i]
            view = np.ndarray(shape, base.dtype, base.ravel("K"), addresses[i] - origin, strides)
            is_counted = view.nbytes >= scratch.NEGLIGIBLE_BYTES
            reserved = Value(job.account, specs.UNKNOWN, view.nbytes) if is_counted else None
            copy = view.copy() if i < len(self._read) else np.empty(shape, base.dtype)
            detours[i], addresses[i] = (view, copy, reserved), copy.ctypes.data

    def _layout_with(self, detours: _Detours) -> bytes:
        strides = [x.strides for x in self._places]
        for i, (_, copy, _) in detours.items():
            pairs = zip(copy.strides, strides[i], strict=True)
            strides[i] = tuple(new if old else 0 for new, old in pairs)
        packed = source.pack_layout(self._shape, strides)
        self._layouts = {(): self._layouts[()], (*detours,): packed}
        return packed

    def _call(self, function: Function, packed: bytes, words: bytes, job: Job) -> None:
        """An update that has begun is finished, so that its tensor is either old or new."""
        size, claim = self._size, _BLOCKS_PER_CLAIM * self._options.block_size
        if size < 2 * claim:
            return function(packed, words, 0, size)
        starts = iter(range(0, size, claim))

        def work(is_helper: bool) -> None:
            for start in starts:
                function(packed, words, start, min(start + claim, size))
                if job.cancelled and self._can_stop:
                    return

        self._options.pool.share(work, min(self._options.threads, size // claim))
        if next(starts, None) is not None:
            raise InstructionError(self._first, CancelledError("the op was cancelled"))
        return None


def _new_buffer(job: Job, result: _Result, operands: list[Any]) -> Value:
    if result.is_partial:
        return steps.copy(job, operands[result.donors[0]], result.order)
    value = Value(job.account, result.spec, result.nbytes)
    value.array = allocate(np.empty, result.spec.shape, result.spec.dtype, result.order)
    return value


def _strides_for(x: Operand, program: Program) -> Ints:
    """Those that its tensor must have."""
    spec = program.specs[x.slot]
    return layout.dense_strides(spec.shape, x.window.order) if x.window else spec.strides


def _has_strides(array: Array, strides: Ints) -> bool:
    pairs = zip(array.shape, array.strides, strides, strict=True)
    return all(n == 1 or a == b for n, a, b in pairs)
