"""The code that is run on each block, for ops on arrays of one shape."""

import operator
from collections.abc import Collection, Mapping
from typing import Any

from teletensor_protocol.dtypes import DType
from teletensor_protocol.specs import Spec
from teletensor_server.engine.frames import Instruction
from teletensor_server.fusion.blocks import Grid


class Loop:
    """A block's values are in registers: the inputs, then the results, then scratch space."""

    def __init__(
        self, instructions: list[Instruction], slot_specs: Mapping[int, Spec], kept: Collection[int]
    ) -> None:
        self.instructions = instructions
        self.grid: Grid = instructions[0].step.role.grid
        made = {x.outputs[0] for x in instructions}
        self.inputs = [*dict.fromkeys(s for x in instructions for s in x.inputs if s not in made)]
        maps = [x for x in instructions if x.step.role.into]
        reducers = [x for x in instructions if x.step.role.reduction]
        stored = [x.outputs[0] for x in maps if x.outputs[0] in kept]
        self.outputs = [*stored, *(x.outputs[0] for x in reducers)]
        self.output_specs = [slot_specs[slot] for slot in self.outputs]

        last_read = {slot: i for i, x in enumerate(maps) for slot in x.inputs}
        last_read.update({x.inputs[0]: len(maps) for x in reducers})  # they follow the others
        written_at = {x.outputs[0]: i for i, x in enumerate(maps)}
        # For each stored result, the inputs whose buffers it could take.
        self.donors = [
            [
                index
                for index, slot in enumerate(self.inputs)
                if slot_specs[slot] == slot_specs[result] and last_read[slot] <= written_at[result]
            ]
            for result in stored
        ]
        register = {slot: index for index, slot in enumerate((*self.inputs, *stored))}
        self.scratch_dtypes = _assign_scratch(maps, slot_specs, last_read, register)
        self.code = [
            (x.step.role.into, _getter([register[s] for s in x.inputs]), register[x.outputs[0]], x)
            for x in maps
        ]
        self.reducers = [(x.step.role.reduction, register[x.inputs[0]], x) for x in reducers]


def _getter(registers: list[int]) -> "operator.itemgetter[Any]":
    """It gives a sequence, even of one."""
    first, *others = registers
    return (
        operator.itemgetter(*registers) if others else operator.itemgetter(slice(first, first + 1))
    )


def _assign_scratch(
    maps: list[Instruction],
    slot_specs: Mapping[int, Spec],
    last_read: Mapping[int, int],
    register: dict[int, int],
) -> list[DType]:
    """Gives each intermediate a register, and returns the dtypes of those that this takes."""
    first = len(register)
    dtypes: list[DType] = []
    free: list[int] = []
    for position, x in enumerate(maps):
        dying = [register[s] for s in dict.fromkeys(x.inputs) if last_read[s] == position]
        free += [index for index in dying if index >= first]
        [slot] = x.outputs
        if slot not in register:
            dtype = slot_specs[slot].dtype
            fitting = [index for index in free if dtypes[index - first] == dtype]
            if fitting:
                register[slot] = fitting[-1]  # the warmest
                free.remove(fitting[-1])
            else:
                register[slot] = first + len(dtypes)
                dtypes.append(dtype)
    return dtypes
