"""Decides which large ops share a loop, and in what order the rest run."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from teletensor_protocol.ops import Effect
from teletensor_server.backends.on_numpy.fusion import passes
from teletensor_server.backends.on_numpy.fusion.loop import Loop
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.program import Instruction, Program, live_after, merged

_MAX_LOOP_OPS = 128
# A loop holds all its inputs and results at once, so unrelated work does not pile into one.
_MAX_RESULTS = 2
# An op on its own gains only the threads, which take a while to wake.
_LONE_OP_FACTOR = 4


def merge(program: Program, options: Options) -> Program:
    """The same program, with each loop as one instruction."""
    if not any(x.step.traits and x.step.traits.is_large for x in program.instructions):
        return program
    stretches, instructions = list(_stretches(program, options)), []
    for stretch, kept in zip(stretches, live_after(stretches, program.results), strict=True):
        if len(stretch) > 1 or _is_worth_a_loop(stretch[0], options):
            loop = Loop(stretch, program, kept)
            run = functools.partial(passes.run, loop, options)
            instructions.append(merged(stretch, run, loop.inputs, loop.outputs, program))
        else:
            instructions += stretch
    return program._replace(instructions=instructions)


def _stretches(program: Program, options: Options) -> Iterator[list[Instruction]]:
    """While a loop is open, light ops go before it or, if they need its results, after it."""

    def is_light(x: Instruction) -> bool:
        if x.step.traits is None:
            return False
        sizes = [math.prod(y.shape) for y in (*map(program.spec_of, x.inputs), *x.step.outputs)]
        return x.step.op.effect is not Effect.NEW or max(sizes) < options.min_size

    group, results = _Group(), set(program.results)
    for x in program.instructions:
        traits = x.step.traits
        if traits and traits.grid and not x.can_fail:
            if not group.admits(x):
                yield from group.close()
                group = _Group()
            group.add(x, is_result=bool(traits.reduction) or x.outputs[0] in results)
        elif not group.members or (is_light(x) and not group.feeds(x)):
            yield [x]
        elif is_light(x) and not x.can_fail:  # failures stay in their order
            group.put_off(x)
        else:
            yield from group.close()
            group = _Group()
            yield [x]
    yield from group.close()


def _is_worth_a_loop(x: Instruction, options: Options) -> bool:
    grid = x.step.traits and x.step.traits.grid
    reduction = x.step.op.reduction
    stops_early = reduction and reduction.combine in (np.logical_and, np.logical_or)
    if not grid or stops_early or x.can_fail:
        return False
    return options.threads > 1 and bool(grid.size >= _LONE_OP_FACTOR * options.min_size)


class _Group:
    """The ops of a loop so far, and those that wait for it."""

    def __init__(self) -> None:
        self.members: list[Instruction] = []
        self._waiting: list[Instruction] = []
        self._in_blocks: set[int] = set()  # slots that the loop's later ops can read, if whole
        self._late: set[int] = set()  # and those that they cannot
        self._results = 0

    def admits(self, x: Instruction) -> bool:
        if not self.members:
            return True
        traits, reductions = x.step.traits, (y.step.traits.reduction for y in self.members)
        if traits.grid != self.members[0].step.traits.grid or len(self.members) == _MAX_LOOP_OPS:
            return False
        if traits.reduction and not all(
            map(traits.reduction.shares_blocks_with, filter(None, reductions))
        ):
            return False
        related = [y for y in x.inputs if y.slot in self._in_blocks]
        if any(y.window for y in related) or not self._late.isdisjoint(x.reads):
            return False
        return bool(related) or self._results < _MAX_RESULTS

    def add(self, x: Instruction, *, is_result: bool) -> None:
        self.members.append(x)
        (self._late if x.step.traits.reduction else self._in_blocks).update(x.outputs)
        self._results += is_result

    def feeds(self, x: Instruction) -> bool:
        return any(slot in self._in_blocks or slot in self._late for slot in x.reads)

    def put_off(self, x: Instruction) -> None:
        self._waiting.append(x)
        self._late.update(x.outputs)

    def close(self) -> Iterator[list[Instruction]]:
        if self.members:
            yield self.members
        yield from ([x] for x in self._waiting)
