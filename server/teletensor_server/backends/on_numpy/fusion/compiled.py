"""Runs a loop whose ops are all machine code, straight on its tensors' buffers.

All that does not change from turn to turn is worked out once. What is left for a turn is to check
that the arrays and offsets are what the layout was made for, so that every access is in bounds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import layout, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import steps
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


class _Place(NamedTuple):
    """The elements of an array that the loop goes through."""

    tensor: int  # a position among the operands, or -1 for a result that is all of its array
    offset: int  # the position of its offset, or -1
    offsets: range  # those that keep it in bounds
    itemsize: int
    strides: Ints  # in bytes, along the loop's axes


class _Result(NamedTuple):
    spec: Spec
    nbytes: int
    order: Ints | None
    donors: list[int]  # the operands whose buffers it may take
    is_partial: bool  # it needs the rest of its donor's elements
    readers: list[int]  # the places in an update's base, which may overlap what it writes


class _Detour(NamedTuple):
    """A place in the base of an update, and the copy that the loop reads or writes instead."""

    view: Array
    copy: Value


class CompiledLoop:
    """It declines until its code is ready, and whenever it meets something out of the ordinary."""

    def __init__(self, program: Program, options: Options) -> None:
        parts, kept = program.instructions, program.results
        assert options.compiler
        self._first, self._options, self._compiler = parts[0], options, options.compiler
        self.inputs = read_before_written(parts)
        position = {slot: i for i, slot in enumerate(self.inputs)}
        updates = {x.outputs[0]: x for x in parts if x.step.op.effect is Effect.UPDATE}
        made = [x.outputs[0] for x in parts if x.outputs[0] in kept]
        # Updates come first, to have the first pick of buffers.
        self.outputs = sorted(made, key=lambda slot: slot not in updates)
        formula = Formula(parts, self.outputs, program)
        self._scalars = [position[slot] for slot in formula.scalars]
        self._integers, self._dtypes = formula.integers, formula.dtypes
        self._can_stop = not updates

        is_partial = {slot: x.step.traits.is_partial for slot, x in updates.items()}
        written = [updates[s].inputs[0] if is_partial.get(s) else Operand(s) for s in self.outputs]
        touched = [*formula.arrays, *written]
        grid: Grid = parts[0].step.traits.grid
        self._size, self._work = grid.size, grid.size * len(parts)
        self._shape, strides = grid.collapse(list(map(program.spec_of, touched)))
        self._places = [
            _Place(
                position.get(x.slot, -1),
                position.get(x.offset, -1),
                x.window.offsets_in(program.specs[x.slot]) if x.window else range(1),
                program.specs[x.slot].dtype.itemsize,
                along,
            )
            for x, along in zip(touched, strides, strict=True)
        ]
        self._read = self._places[: len(formula.arrays)]
        self._spans = [layout.reach(self._shape, x) for x in strides]
        self._compact_shapes = [
            [n if stride else 1 for n, stride in zip(self._shape, x, strict=True)] for x in strides
        ]
        self._layouts: dict[Ints, bytes] = {(): source.pack_layout(self._shape, strides)}

        self._results = []
        for slot in self.outputs:
            spec, base = program.specs[slot], slot
            while base in updates:
                base = updates[base].inputs[0].slot
            if base in position:
                is_alike = is_partial[slot] or program.specs[base] == spec
                donors = [base] if is_alike else []
            else:
                viewed = {x.slot for x in touched if x.window}
                donors = [s for s in position if program.specs[s] == spec and s not in viewed]
            positions, partial = [position[s] for s in donors], is_partial.get(slot, False)
            readers = [
                i for i, x in enumerate(formula.arrays) if x.slot == base and (x.window or partial)
            ]
            self._results.append(
                _Result(spec, spec.nbytes, spec.order, positions, partial, readers)
            )

        self._written = list(zip(self._results, self._places[len(self._read) :], strict=True))
        expected = {(x.slot, _strides_for(x, program)) for x in touched if x.slot in position}
        for result in self._results:
            expected.update((self.inputs[i], result.spec.strides) for i in result.donors)
        self._expected = [
            (position[slot], spec.shape, tuple(n * spec.dtype.itemsize for n in along), spec.dtype)
            for slot, along in expected
            for spec in [program.specs[slot]]
        ]
        self._kernel = self._compiler.kernel_for(code := formula.source(strides))
        self._pack = source.operand_format((*code.inputs, *code.outputs)).pack

    def run(self, job: Job, operands: list[Any]) -> list[Value]:
        function = self._compiler.function_of(self._kernel, self._work)
        if function is None:
            return DECLINED
        origins = {}
        for i, shape, strides, dtype in self._expected:
            array = operands[i].array
            if array.shape != shape or array.dtype != dtype:
                return DECLINED
            if array.strides != strides and not _has_strides(array, strides):
                return DECLINED
            origins[i] = array.ctypes.data
        words = [operands[i] for i in self._scalars]
        for i, exact in self._integers:
            if words[i] not in exact:
                return DECLINED
        addresses = []
        for tensor, at, offsets, itemsize, _ in self._read:
            offset = 0 if at < 0 else operands[at]
            if offset not in offsets:
                return DECLINED
            addresses.append(origins[tensor] + offset * itemsize)

        results: list[Value] = []
        detours: dict[int, _Detour] = {}  # by place
        try:
            for result, (_, at, offsets, itemsize, _) in self._written:
                offset = 0 if at < 0 else operands[at]
                if offset not in offsets:
                    return DECLINED
                origin = self._add_result(job, operands, result, origins, results)
                addresses.append(origin + offset * itemsize)
                if result.readers and result.donors and results[-1] is operands[result.donors[0]]:
                    for i in self._overlapping(result.readers, addresses):
                        detours[i] = self._detour(job, i, results[-1].array, addresses[i] - origin)
                        addresses[i] = detours[i].copy.array.ctypes.data
        except MemoryError:  # nothing is written yet, and one by one the right op will fail
            return DECLINED
        packed = self._layouts.get((*detours,)) or self._layout_with(detours)
        self._call(function, packed, self._pack(*words, *addresses), job)
        for i, (view, copy) in detours.items():
            if i >= len(self._read):
                view[...] = copy.array
        return results

    def _add_result(
        self,
        job: Job,
        operands: list[Any],
        result: _Result,
        origins: dict[int, int],
        results: list[Value],
    ) -> int:
        """Gives the address of its buffer."""
        for i in result.donors:
            if can_reuse(operands, i):
                results.append(operands[i])  # so it is alone no longer
                return origins[i]
        if result.is_partial:
            value = steps.copy(job, operands[result.donors[0]], result.order)
        else:
            value = Value(job.account, result.spec, result.nbytes)
            value.array = allocate(np.empty, result.spec.shape, result.spec.dtype, result.order)
        results.append(value)
        return value.array.ctypes.data  # type: ignore[no-any-return]

    def _overlapping(self, readers: list[int], addresses: list[int]) -> list[int]:
        """The places to copy, so that the last one overwrites nothing before that is read."""
        written = len(addresses) - 1
        (lowest, highest), strides = self._spans[written], self._places[written].strides
        found, size = [], 0
        for i in readers:
            gap, (low, high) = addresses[i] - addresses[written], self._spans[i]
            is_same = not gap and self._places[i].strides == strides
            if not is_same and gap + low <= highest and gap + high >= lowest:
                found.append(i)
                size += math.prod(self._compact_shapes[i])
        return found if size < self._size else [written]

    def _detour(self, job: Job, place: int, base: Array, start: int) -> _Detour:
        shape, strides = self._compact_shapes[place], self._places[place].strides
        view = np.ndarray(shape, base.dtype, base.ravel("K"), start, strides)
        copy = Value(job.account, specs.UNKNOWN, view.nbytes)
        copy.array = view.copy() if place < len(self._read) else np.empty(shape, base.dtype)
        return _Detour(view, copy)

    def _layout_with(self, detours: dict[int, _Detour]) -> bytes:
        strides = [x.strides for x in self._places]
        for i, detour in detours.items():
            pairs = zip(detour.copy.array.strides, strides[i], strict=True)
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


def _strides_for(x: Operand, program: Program) -> Ints:
    """Those that its tensor must have."""
    spec = program.specs[x.slot]
    return layout.dense_strides(spec.shape, x.window.order) if x.window else spec.strides


def _has_strides(array: Array, strides: Ints) -> bool:
    pairs = zip(array.shape, array.strides, strides, strict=True)
    return all(n == 1 or a == b for n, a, b in pairs)
