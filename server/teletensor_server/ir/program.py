"""Instructions on numbered slots, each of which is written once."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import ops
from teletensor_protocol.ops import Effect
from teletensor_protocol.specs import Spec
from teletensor_server.ir.steps import Runner, Step, describe_failure
from teletensor_server.ir.windows import Window
from teletensor_server.runtime.memory import Value

# What a merged instruction gives if it has done nothing, so that its parts run one by one.
DECLINED: list[Value] = []


class Operand(NamedTuple):
    slot: int
    window: Window | None = None
    offset: int = -1  # the slot of the window's offset


class Instruction(NamedTuple):
    """The step of an update gets the whole of input 0, and has that window in its attributes.
    Any other window is cut out before the step runs.
    """

    origin: Any  # the name of its node, or the position of its record
    step: Step
    inputs: tuple[Operand, ...]
    outputs: tuple[int, ...]
    can_fail: bool = True  # other than for want of memory
    parts: tuple["Instruction", ...] = ()  # what a merged instruction stands for

    @property
    def windows(self) -> list[tuple[int, Window, int]]:
        """Those that are cut out: each with its input's position, and its offset's slot."""
        first = self.step.op.effect is Effect.UPDATE
        return [
            (i, x.window, x.offset) for i, x in enumerate(self.inputs) if x.window and i >= first
        ]

    @property
    def reads(self) -> list[int]:
        """The slots of its inputs, and then of those offsets."""
        return [*(x.slot for x in self.inputs), *(offset for _, _, offset in self.windows)]

    @property
    def leaves(self) -> list["Instruction"]:
        """The unmerged instructions that it stands for."""
        return [leaf for x in self.parts for leaf in x.leaves] or [self]


class Program(NamedTuple):
    instructions: Sequence[Instruction]
    specs: Sequence[Spec]  # by slot
    results: Sequence[int]  # the slots that are needed afterwards
    # A body's constants. A batch's scalars differ from turn to turn, so are inputs like any other.
    scalars: Mapping[int, Any]
    fails_as_one: bool  # as a function does; in a batch, a failure stays with its dependents

    def spec_of(self, x: Operand) -> Spec:
        return x.window.spec_in(self.specs[x.slot]) if x.window else self.specs[x.slot]


class InstructionError(Exception):
    """Names the instruction that failed, which may be a part of a merged one."""

    def __init__(self, culprit: Instruction, error: Exception) -> None:
        self.culprit = culprit
        self.cause = describe_failure(error, culprit.step.op)


def merged(
    parts: Sequence[Instruction],
    run: Runner,
    inputs: Iterable[int],
    outputs: Sequence[int],
    program: Program,
) -> Instruction:
    """One instruction for several. It takes whole tensors, and cuts its parts' windows itself."""
    step = Step(ops.control.call, [program.specs[slot] for slot in outputs], run)
    operands = tuple(map(Operand, inputs))
    return Instruction(parts[0].origin, step, operands, tuple(outputs), parts=tuple(parts))


def read_before_written(stretch: Sequence[Instruction]) -> list[int]:
    """The slots that a stretch of instructions needs from those before it."""
    written = {slot for x in stretch for slot in x.outputs}
    return [*dict.fromkeys(slot for x in stretch for slot in x.reads if slot not in written)]


def live_after(
    stretches: Sequence[Sequence[Instruction]], results: Collection[int]
) -> list[list[int]]:
    """For each stretch of instructions, the slots that it fills and that are needed later."""
    last_reader = {s: i for i, stretch in enumerate(stretches) for x in stretch for s in x.reads}
    last_reader.update(dict.fromkeys(results, len(stretches)))
    return [
        [s for x in stretch for s in x.outputs if last_reader.get(s, 0) > position]
        for position, stretch in enumerate(stretches)
    ]
