"""Decodes a function's body, for arguments of certain specs."""

from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol import functions, ops
from teletensor_protocol.functions import Function, Node, Ref
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_server.ir.program import Instruction, Operand, Program
from teletensor_server.ir.steps import Step
from teletensor_server.ir.windows import Window


def decode(
    function: Function, inputs: Sequence[Spec], prepare: Callable[[Op, Attrs, list[Spec]], Step]
) -> Program:
    """The parameters are the first slots."""
    known = {Ref(name, 0): x for name, x in zip(function.parameters, inputs, strict=True)}
    slots = {ref: slot for slot, ref in enumerate(known)}
    specs, scalars = list(inputs), {}
    instructions: list[Instruction] = []
    views: dict[int, Operand] = {}  # the windows that slots hold

    def new_slot(spec: Spec) -> int:
        specs.append(spec)
        return len(specs) - 1

    def slot_of(x: Any) -> int:
        if isinstance(x, Ref):
            return slots[x]
        scalars[len(specs)] = x
        return new_slot(SCALAR_SPECS[type(x)])

    for node in function.nodes:
        op, given = node.op, functions.input_specs(node, known)
        step, reads = prepare(op, node.attrs, given), list(map(slot_of, node.inputs))
        are_known = all(x.is_known for x in given)
        if op.effect is Effect.FORWARD and are_known:
            writes = reads[: len(step.outputs)]  # it has been checked, and has nothing to do
        else:
            writes, operands = list(map(new_slot, step.outputs)), list(map(Operand, reads))
            window = _window_of(node, given[0]) if are_known and given else None
            if op.effect in (Effect.NEW, Effect.UPDATE):
                first = op.effect is Effect.UPDATE
                operands[first:] = [views.get(x.slot, x) for x in operands[first:]]
            if window and op.effect is Effect.UPDATE:
                operands[0] = Operand(reads[0], window, reads[1])
            elif window:  # the planner leaves the view out, unless something else reads it
                views[writes[0]] = Operand(reads[0], window, reads[1])
            values = [scalars.get(slot, specs[slot]) for slot in reads]
            if op.effect is Effect.UPDATE and step.traits:
                is_placed = window or "shape" not in dict(node.attrs)
                is_sure = is_placed and step.traits.is_sure([values[0], 0, values[2]])
            else:
                is_view = any(slot in views for slot in writes)
                is_sure = is_view or (step.traits and step.traits.is_sure(values))
            instructions.append(Instruction(node.name, step, (*operands,), (*writes,), not is_sure))
        for index, (slot, spec) in enumerate(zip(writes, step.outputs, strict=True)):
            slots[Ref(node.name, index)], known[Ref(node.name, index)] = slot, spec
    results = [slots[ref] for ref in function.results]
    return Program(instructions, specs, results, scalars, fails_as_one=True)


def _window_of(node: Node, base: Spec) -> Window | None:
    """What the node views or updates. One that is out of bounds is left to fail as it is."""
    attrs = dict(node.attrs)
    has_window = node.op is ops.strided.strided_view or node.op.effect is Effect.UPDATE
    if not has_window or "shape" not in attrs or type(offset := node.inputs[1]) is not int:
        return None
    window = Window(attrs["order"], attrs["shape"], attrs["strides"])
    return window if offset in window.offsets_in(base) else None
