"""The code that is run on each block, for ops on arrays of one shape."""

import itertools
import operator
from typing import Any, NamedTuple

from teletensor_server.backends.on_numpy.fusion import registers
from teletensor_server.backends.on_numpy.fusion.blocks import Grid
from teletensor_server.backends.on_numpy.fusion.formulas import Formula
from teletensor_server.ir.program import Operand, Program, read_before_written


class Stretch(NamedTuple):
    """Lines of a loop's code that one call to machine code can replace."""

    lines: slice
    formula: Formula
    scalars: list[int]  # registers
    arrays: list[int]  # those of its inputs, and then of its results


class Loop:
    """A block's values are in registers: the inputs, windows on those, results, scratch space."""

    def __init__(self, program: Program, compiles: bool) -> None:
        parts, specs, kept = program.instructions, program.specs, program.results
        self.parts = parts
        self.grid: Grid = parts[0].step.traits.grid
        self.inputs = read_before_written(parts)
        maps = [x for x in parts if x.step.traits.into]
        reducers = [x for x in parts if x.step.traits.reduction]
        stored = [x.outputs[0] for x in maps if x.outputs[0] in kept]
        self.outputs = [*stored, *(x.outputs[0] for x in reducers)]
        self.output_specs = [specs[slot] for slot in self.outputs]

        operands = dict.fromkeys(operand for x in parts for operand in x.inputs)
        given = [*map(Operand, self.inputs), *(x for x in operands if x.window)]
        register = {x: index for index, x in enumerate([*given, *map(Operand, stored)])}
        self.windows = [
            (register[Operand(x.slot)], x.window, register[Operand(x.offset)])
            for x in given
            if x.window
        ]
        self.read = [register[x] for x in given if x in operands]  # the others are only viewed

        last_read = {operand.slot: i for i, x in enumerate(maps) for operand in x.inputs}
        last_read.update({x.inputs[0].slot: len(maps) for x in reducers})  # they follow the others
        written_at = {x.outputs[0]: i for i, x in enumerate(maps)}
        # For each stored result, the inputs whose buffers it could take.
        self.donors = [
            [
                index
                for index, slot in enumerate(self.inputs)
                if index in self.read
                and specs[slot] == specs[result]
                and last_read[slot] <= written_at[result]
            ]
            for result in stored
        ]
        inner = [slot for slot in written_at if slot not in kept]
        scratch, dtypes = registers.assign(maps, inner, last_read, lambda slot: specs[slot].dtype)
        register.update({Operand(slot): len(register) + index for slot, index in scratch.items()})
        self.scratch_dtypes: list[Any] = dtypes
        self.code = [
            (
                x.step.traits.into,
                getter([register[operand] for operand in x.inputs]),
                register[Operand(x.outputs[0])],
                x,
            )
            for x in maps
        ]
        self.reducers = [(x.step.traits.reduction, register[x.inputs[0]], x) for x in reducers]
        self.stretches: list[Stretch] = []
        for has_forms, group in itertools.groupby(maps, lambda x: bool(x.step.traits.form)):
            stretch = list(group)
            if compiles and has_forms and len(stretch) > 1:
                made = [x.outputs[0] for x in stretch]
                lines = slice(written_at[made[0]], written_at[made[-1]] + 1)
                results = [s for s in made if s in kept or last_read.get(s, 0) >= lines.stop]
                formula = Formula(stretch, results, program)
                scalars = [register[Operand(slot)] for slot in formula.scalars]
                arrays = [register[x] for x in (*formula.arrays, *map(Operand, results))]
                self.stretches.append(Stretch(lines, formula, scalars, arrays))


def getter(indices: list[int]) -> "operator.itemgetter[Any]":
    """It gives a sequence, even of one."""
    first, *others = indices
    return operator.itemgetter(*indices) if others else operator.itemgetter(slice(first, first + 1))
