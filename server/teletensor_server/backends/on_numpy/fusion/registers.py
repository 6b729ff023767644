"""Gives registers to the values inside a merged instruction."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from teletensor_server.ir.program import Instruction


def assign(
    instructions: Sequence[Instruction],
    slots: Sequence[int],
    last_read: Mapping[int, int],
    kind_of: Callable[[int], Hashable],
) -> tuple[dict[int, int], list[Hashable]]:
    """The register of each of `slots`, which the instructions write, and the kind of each register.

    A register is used again after the last instruction that reads it, by that one if it can be.
    """
    wanted, register = set(slots), dict[int, int]()
    kinds: list[Hashable] = []
    dying: dict[int, list[int]] = {}
    free: list[int] = []
    for position, x in enumerate(instructions):
        free += dying.pop(position, ())
        if (slot := x.outputs[0]) not in wanted:
            continue
        kind = kind_of(slot)
        if fitting := [index for index in free if kinds[index] == kind]:
            register[slot] = fitting[-1]  # the warmest
            free.remove(fitting[-1])
        else:
            register[slot] = len(kinds)
            kinds.append(kind)
        dying.setdefault(last_read.get(slot, position + 1), []).append(register[slot])
    return register, kinds
