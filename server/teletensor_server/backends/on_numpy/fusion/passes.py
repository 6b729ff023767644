"""Runs a loop over the blocks of its operands."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import CancelledError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy import steps
from teletensor_server.backends.on_numpy.fusion import blocks, formulas
from teletensor_server.backends.on_numpy.fusion.blocks import Grid
from teletensor_server.backends.on_numpy.fusion.loop import Loop, getter
from teletensor_server.backends.on_numpy.fusion.reductions import BlockReduction
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.program import DECLINED, InstructionError
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, can_reuse

_CACHE_LINE = 64
# Neighbouring blocks share pages, which two threads should not both be the first to touch.
_MAX_BLOCKS_PER_CLAIM = 16
_MIN_CLAIMS_PER_THREAD = 8
_MIN_BLOCKS_PER_THREAD = 4
# A loop takes turns as small ops do: beside them, each of its kernels would wait for the GIL.
_OPS_PER_KERNEL = 100


def run(loop: Loop, options: Options, job: Job, operands: list[Any]) -> list[Value]:
    """A loop that fails halfway may have written over inputs that only it held."""
    count = len(operands)
    try:
        operands += [steps.cut(job, operands[i], x, operands[at]) for i, x, at in loop.windows]
        reduced = [index for _, index, _ in loop.reducers if index < len(operands)]
        are_dense = all(loop.grid.flatten(operands[i].array) is not None for i in reduced)
        one_pass = _Pass(loop, job, operands, options) if are_dense else None
    except MemoryError:  # one by one they may need less, and if not, the right one fails
        one_pass = None
    if one_pass is None:
        del operands[count:]
        return DECLINED
    return one_pass.run()


def _bounds(
    grid: Grid, shape: Ints, reductions: Sequence[BlockReduction], block_size: int
) -> list[int]:
    strictest = max(reductions, key=lambda x: (x.accumulator.has_own_bounds, x.unit), default=None)
    if strictest and (strictest.accumulator.has_own_bounds or strictest.unit > 1):
        return strictest.accumulator.bounds(strictest, block_size)
    return blocks.even_bounds(grid.size, blocks.row_size(shape, block_size), block_size)


class _Pass:
    """It has all its memory before it writes anything."""

    def __init__(self, loop: Loop, job: Job, operands: list[Any], options: Options) -> None:
        self._loop, self._job, self._pool = loop, job, options.pool
        self._given = [x.array if type(x) is Value else x for x in operands]
        cut = [i for i in loop.read if type(operands[i]) is Value and operands[i].array.ndim]
        self._shape, views = loop.grid.align([self._given[i] for i in cut])
        self._views = list(zip(cut, views, strict=True))
        self._bounds = _bounds(
            loop.grid, self._shape, [x for x, _, _ in loop.reducers], options.block_size
        )
        self._block_size = max(b - a for a, b in itertools.pairwise(self._bounds))
        self._count = count = len(self._bounds) - 1
        self._threads = max(min(options.block_threads, count // _MIN_BLOCKS_PER_THREAD), 1)

        self._scratch_bytes = sum(map(self._room_for, loop.scratch_dtypes)) + _CACHE_LINE
        self._reserved = Value(job.account, specs.UNKNOWN, self._threads * self._scratch_bytes)
        self._results: list[Value] = []
        self._stored = [self._store(operands, i) for i in range(len(loop.donors))]
        for spec in loop.output_specs[len(self._stored) :]:
            self._results.append(Value(job.account, spec, spec.nbytes))
        self._accumulators = [
            (reduction.accumulator(reduction, self._bounds), index, self._flat_input(index), x)
            for reduction, index, x in loop.reducers
        ]

        self._code = loop.code.copy()
        for lines, formula, scalars, arrays in reversed(loop.stretches):
            given = dict(self._views)
            # Registers that are no inputs are gapless, and an input that is not cut is 0-d.
            inputs = [given.get(i, self._given[i]) if i < len(operands) else None for i in arrays]
            numbers, work = [operands[i] for i in scalars], loop.grid.size * len(loop.code[lines])
            if call := formulas.on_blocks(
                formula, numbers, inputs, len(self._shape), options, work
            ):
                *others, last = arrays
                self._code[lines] = [(call, getter(others), last, loop.code[lines.start][-1])]

        self._per_claim = count // (self._threads * _MIN_CLAIMS_PER_THREAD)
        if job.is_alerted or any(accumulator.is_in_order for accumulator, *_ in self._accumulators):
            self._per_claim = 1
        self._per_claim = min(max(self._per_claim, 1), _MAX_BLOCKS_PER_CLAIM)
        self._claims = iter(range(0, count, self._per_claim))
        self._failure: InstructionError | None = None

    def _room_for(self, dtype: DType) -> int:
        """With a gap, since NumPy 2.0 takes arrays that touch for overlapping."""
        return (self._block_size * dtype.itemsize // _CACHE_LINE + 2) * _CACHE_LINE

    def _flat_input(self, register: int) -> Array | None:
        is_input = register < len(self._given)
        return self._loop.grid.flatten(self._given[register]) if is_input else None

    def _store(self, operands: list[Any], position: int) -> Array:
        """Adds a result, in an input's buffer if nobody else can see that, and gives it flat."""
        for i in self._loop.donors[position]:
            if can_reuse(operands, i) and (flat := self._flat_input(i)) is not None:
                self._results.append(operands[i])  # so it is alone no longer
                return flat
        spec = self._loop.output_specs[position]
        self._results.append(Value(self._job.account, spec, spec.nbytes))
        flat = np.empty(self._loop.grid.size, spec.dtype)
        self._results[-1].array = self._loop.grid.arrange(flat)
        return flat

    def run(self) -> list[Value]:
        try:
            self._pool.share(self._work, self._threads)
            if self._failure:
                raise self._failure
            reduced = self._results[len(self._stored) :]
            for value, (accumulator, *_) in zip(reduced, self._accumulators, strict=True):
                value.array = accumulator.result()
            return self._results
        finally:
            vars(self).clear()  # a helper that never began may hold this for a while

    def _work(self, is_helper: bool) -> None:
        try:
            with self._pool.scratch(self._scratch_bytes) as space:
                registers = self._carve(space)
                for first in self._claims:
                    for index in range(first, min(first + self._per_claim, self._count)):
                        if self._job.cancelled or self._failure:
                            raise CancelledError("the op was cancelled")
                        self._run_block(index, registers, is_helper)
        except InstructionError as error:
            self._stop(error)
        except Exception as error:
            self._stop(InstructionError(self._loop.parts[0], error))

    def _stop(self, failure: InstructionError) -> None:
        self._failure = self._failure or failure
        for accumulator, *_ in self._accumulators:
            accumulator.abandon()

    def _carve(self, space: Array) -> list[Array]:
        offset, registers = -space.ctypes.data % _CACHE_LINE, []
        for dtype in self._loop.scratch_dtypes:
            registers.append(np.ndarray(self._block_size, dtype, space, offset))
            offset += self._room_for(dtype)
        return registers

    def _run_block(self, index: int, scratch: list[Array], is_helper: bool) -> None:
        job, shape, (start, stop) = self._job, self._shape, self._bounds[index : index + 2]
        made = [x[start:stop] for x in self._stored] + [x[: stop - start] for x in scratch]
        x, offset = self._loop.parts[0], 0
        try:
            for key, box in blocks.pieces(shape, start, stop):
                r = self._given.copy()
                for register, view in self._views:
                    r[register] = view[key]
                if len(shape) == 1:
                    r += made
                else:
                    end = offset + math.prod(box)
                    r += [flat[offset:end].reshape(box) for flat in made]
                    offset = end
                is_single = math.prod(box) == 1  # see `can_write_over`
                for into, inputs, out, x in self._code:
                    if job.is_alerted and not is_helper:
                        job.check_cancelled(_OPS_PER_KERNEL)
                    copies = is_single and into is x.step.traits.into  # machine code has no need
                    into(*(map(copy.copy, inputs(r)) if copies else inputs(r)), out=r[out])
            for accumulator, register, whole, x in self._accumulators:  # noqa: B007
                block = made[register - len(self._given)] if whole is None else whole[start:stop]
                accumulator.add(index, block)
        except Exception as error:
            raise InstructionError(x, error) from None
