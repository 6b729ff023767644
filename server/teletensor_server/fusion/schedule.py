"""Decides which ops are left out, which share a loop, and in what order the rest run."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.engine import frames
from teletensor_server.engine.frames import Instruction
from teletensor_server.fusion.loop import Loop

_MAX_LOOP_OPS = 128
# A loop holds all its inputs and results at once, so unrelated work does not pile into one.
_MAX_RESULTS = 2
# An op on its own gains only the threads, which take a while to wake.
_LONE_OP_FACTOR = 4


class Program:
    """Instructions whose slots are each written once. Only the `kept` are needed afterwards."""

    def __init__(
        self,
        instructions: Sequence[Instruction],
        slot_specs: Mapping[int, Spec],
        scalars: Mapping[int, Any],
        kept: Collection[int],
        options: Options,
    ) -> None:
        self._instructions, self._specs, self._scalars = instructions, slot_specs, scalars
        self._kept, self._options = set(kept), options

    def schedule(self, free_bytes: float = math.inf) -> list[Instruction | Loop]:
        """An op whose result is larger than `free_bytes` is not left out: it has to fail."""
        stretches = list(self._stretches(self._needed(free_bytes)))
        return [
            Loop(stretch, self._specs, kept) if self._is_worth_a_loop(stretch) else stretch[0]
            for stretch, kept in zip(
                stretches, frames.live_after(stretches, self._kept), strict=True
            )
        ]

    def _can_fail(self, x: Instruction) -> bool:
        if x.step.role is None:
            return True
        operands = [self._scalars[s] if s in self._scalars else self._specs[s] for s in x.inputs]
        return bool(x.step.role.can_fail(operands, x.step.outputs[0]))

    def _needed(self, free_bytes: float) -> list[tuple[Instruction, bool]]:
        """Each with whether it can fail."""
        read, needed = set(self._kept), []
        for x in reversed(self._instructions):
            can_fail = self._can_fail(x)
            if not can_fail and x.outputs[0] not in read:
                if x.step.outputs[0].nbytes <= free_bytes:
                    continue
                self._kept.add(x.outputs[0])
            read.update(x.inputs)
            needed.append((x, can_fail))
        return needed[::-1]

    def _stretches(self, program: list[tuple[Instruction, bool]]) -> Iterator[list[Instruction]]:
        """While a loop is open, light ops go before it or, if they need its results, after it."""
        group = _Group()
        for x, can_fail in program:
            role = x.step.role
            if role and role.grid and not can_fail:
                if not group.admits(x):
                    yield from group.close()
                    group = _Group()
                group.add(x, is_result=bool(role.reduction) or x.outputs[0] in self._kept)
            elif not group.members or (self._is_light(x) and not group.feeds(x)):
                yield [x]
            elif self._is_light(x) and not can_fail:  # failures stay in their order
                group.put_off(x)
            else:
                yield from group.close()
                group = _Group()
                yield [x]
        yield from group.close()

    def _is_light(self, x: Instruction) -> bool:
        if x.step.role is None:
            return False
        sizes = [math.prod(self._specs[slot].shape) for slot in x.inputs + x.outputs]
        return x.step.op.effect is not Effect.NEW or max(sizes) < self._options.min_size

    def _is_worth_a_loop(self, stretch: list[Instruction]) -> bool:
        if len(stretch) > 1:
            return True
        [x], settings = stretch, self._options
        grid = x.step.role and x.step.role.grid
        # `all` and `any` stop early by themselves.
        if not grid or x.step.op.name in ("all", "any") or self._can_fail(x):
            return False
        return settings.threads > 1 and bool(grid.size >= _LONE_OP_FACTOR * settings.min_size)


class _Group:
    """The ops of a loop so far, and those that wait for it."""

    def __init__(self) -> None:
        self.members: list[Instruction] = []
        self._waiting: list[Instruction] = []
        self._in_blocks: set[int] = set()  # slots that the loop's later ops can read
        self._late: set[int] = set()  # and those that they cannot
        self._results = 0

    def admits(self, x: Instruction) -> bool:
        if not self.members:
            return True
        role, reductions = x.step.role, (y.step.role.reduction for y in self.members)
        if role.grid != self.members[0].step.role.grid or len(self.members) == _MAX_LOOP_OPS:
            return False
        if role.reduction and not all(
            map(role.reduction.shares_blocks_with, filter(None, reductions))
        ):
            return False
        is_related = not self._in_blocks.isdisjoint(x.inputs)
        return self._late.isdisjoint(x.inputs) and (is_related or self._results < _MAX_RESULTS)

    def add(self, x: Instruction, *, is_result: bool) -> None:
        self.members.append(x)
        (self._late if x.step.role.reduction else self._in_blocks).update(x.outputs)
        self._results += is_result

    def feeds(self, x: Instruction) -> bool:
        return any(slot in self._in_blocks or slot in self._late for slot in x.inputs)

    def put_off(self, x: Instruction) -> None:
        self._waiting.append(x)
        self._late.update(x.outputs)

    def close(self) -> Iterator[list[Instruction]]:
        if self.members:
            yield self.members
        yield from ([x] for x in self._waiting)
