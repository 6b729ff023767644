"""Decides which ops share a loop, and in what order the rest run."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from teletensor_protocol.ops import Effect
from teletensor_server.backends.on_numpy.fusion import passes, runs
from teletensor_server.backends.on_numpy.fusion.compiled import CompiledLoop
from teletensor_server.backends.on_numpy.fusion.formulas import arguments
from teletensor_server.backends.on_numpy.fusion.loop import Loop
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.ir.program import Instruction, Program, live_after, merged

_MAX_LOOP_OPS = 128
# A loop holds all its inputs and results at once, so unrelated work does not pile into one.
_MAX_RESULTS = 2
# An op on its own gains only the threads, which take a while to wake.
_LONE_OP_FACTOR = 4
# A loop with an update cannot be stopped halfway. This many ops on one element take under a second.
_MAX_UPDATING_WORK = 1 << 30


def merge(program: Program, options: Options) -> Program:
    """The same program, with each loop, and each run of a body's small ops, as one instruction."""
    return _merge(program, options, options.compiles)


def _merge(program: Program, options: Options, compiles: bool) -> Program:
    if any(_can_loop(x, compiles) for x in program.instructions):
        stretches, instructions = list(_stretches(program, options, compiles)), list[Instruction]()
        for stretch, kept in zip(stretches, live_after(stretches, program.results), strict=True):
            part = program._replace(instructions=stretch, results=kept)
            instructions += _as_loop(part, options, compiles)
        program = program._replace(instructions=instructions)
    return runs.merge(program) if program.fails_as_one else program


def _as_loop(part: Program, options: Options, compiles: bool) -> Sequence[Instruction]:
    stretch = part.instructions
    if not _can_loop(stretch[0], compiles) or not _is_worth_a_loop(part, options):
        return stretch
    if compiles and all(x.step.traits.form for x in stretch):
        code = CompiledLoop(part, options)
        until_ready = _merge(part, options, compiles=False).instructions
        return [merged(until_ready, code.run, code.inputs, code.outputs, part)]
    loop = Loop(part, compiles)
    run = functools.partial(passes.run, loop, options)
    return [merged(stretch, run, loop.inputs, loop.outputs, part)]


def _can_loop(x: Instruction, compiles: bool) -> bool:
    traits = x.step.traits
    if traits is None or x.can_fail:
        return False
    return bool(traits.into or traits.reduction or (compiles and traits.form))


def _stretches(program: Program, options: Options, compiles: bool) -> Iterator[list[Instruction]]:
    """While a loop is open, light ops go before it or, if they need its results, after it."""

    def is_light(x: Instruction) -> bool:
        if x.step.traits is None or x.step.op.effect is Effect.UPDATE:
            return False
        sizes = [math.prod(y.shape) for y in (*map(program.spec_of, x.inputs), *x.step.outputs)]
        return x.step.op.effect is not Effect.NEW or max(sizes) < options.min_size

    group, results = _Group(), set(program.results)
    for x in program.instructions:
        traits = x.step.traits
        is_aside = group.is_large and not (traits and traits.is_large) and is_light(x)
        if _can_loop(x, compiles) and not is_aside:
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


def _is_worth_a_loop(part: Program, options: Options) -> bool:
    stretch = part.instructions
    traits, size = stretch[0].step.traits, stretch[0].step.traits.grid.size
    if traits.form and options.compiler and options.compiler.is_eager:
        return True
    if not traits.is_large:  # the temporaries that it saves have to pay for setting it up
        return bool((len(stretch) - len(part.results)) * size >= options.block_size)
    if len(stretch) > 1:
        return True
    reduction = traits.op.reduction
    stops_early = reduction and reduction.combine in (np.logical_and, np.logical_or)
    return not stops_early and options.threads > 1 and size >= _LONE_OP_FACTOR * options.min_size


class _Group:
    """The ops of a loop so far, and those that wait for it."""

    def __init__(self) -> None:
        self.members: list[Instruction] = []
        self._waiting: list[Instruction] = []
        self._in_blocks: set[int] = set()  # slots that the loop's later ops can read, if whole
        self._late: set[int] = set()  # and those that they cannot
        self._results = 0
        self.is_large = self._has_update = self._has_ended = False
        self._has_forms = True

    def admits(self, x: Instruction) -> bool:
        if not self.members:
            return True
        traits, reductions = x.step.traits, (y.step.traits.reduction for y in self.members)
        grid, is_update = self.members[0].step.traits.grid, traits.op.effect is Effect.UPDATE
        if self._has_ended or len(self.members) == _MAX_LOOP_OPS:
            return False
        if is_update or self._has_update:  # only machine code can do it, in any order of axes
            is_short = grid.size * (len(self.members) + 1) <= _MAX_UPDATING_WORK
            if not (self._has_forms and traits.form and is_short):
                return False
        if traits.grid.shape != grid.shape or (traits.grid != grid and not is_update):
            return False
        if traits.is_partial and x.inputs[0].slot in self._in_blocks:
            return False
        if traits.reduction and not all(
            map(traits.reduction.shares_blocks_with, filter(None, reductions))
        ):
            return False
        related = [y for y in arguments(x) if y.slot in self._in_blocks]
        if any(y.window for y in related) or not self._late.isdisjoint(x.reads):
            return False
        return bool(related) or self._results < _MAX_RESULTS

    def add(self, x: Instruction, *, is_result: bool) -> None:
        self.members.append(x)
        traits = x.step.traits
        (self._late if traits.reduction else self._in_blocks).update(x.outputs)
        self._results += is_result
        self.is_large, self._has_ended = traits.is_large, traits.is_partial
        self._has_update |= traits.op.effect is Effect.UPDATE
        self._has_forms &= traits.form is not None

    def feeds(self, x: Instruction) -> bool:
        return any(slot in self._in_blocks or slot in self._late for slot in x.reads)

    def put_off(self, x: Instruction) -> None:
        self._waiting.append(x)
        self._late.update(x.outputs)

    def close(self) -> Iterator[list[Instruction]]:
        if self.members:
            yield self.members
        yield from ([x] for x in self._waiting)
