"""The table of numbered ops: each (op, attributes, input specs) is checked and sent once."""

import copy
import math
from collections.abc import Collection, Sequence
from typing import Any

from teletensor._core.values import Operand, Value, check_scalars, errors_of, specs_of
from teletensor._transport.outbox import Batch
from teletensor_protocol import LARGE_SIZE, MAX_OP_NUMBER, failing, literals, tensors
from teletensor_protocol.errors import OutOfMemoryError, UnsupportedError
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb

_SCRATCH_NUMBER = 1  # for ops that cannot be cached; it is defined anew at each use
_INT_MIN, _INT_MAX = literals.INT64_RANGE[0], literals.INT64_RANGE[-1]
# By what stands for a scalar in a key. A type's name stands for the rarer ones.
_SOURCES: dict[object, pb.Define.Source] = {
    int: pb.Define.INT,
    float: pb.Define.FLOAT,
    **dict.fromkeys(("bool", "int", "complex"), pb.Define.SCALAR),
}


class _Plan:
    __slots__ = ("accepted", "can_fail", "errors", "is_large", "number", "outputs")

    def __init__(
        self, number: int, op: Op, attrs: Attrs, operands: Sequence[Operand], outputs: list[Spec]
    ) -> None:
        self.number = number
        self.outputs = outputs
        self.is_large = any(x.is_known and math.prod(x.shape) >= LARGE_SIZE for x in outputs)
        allocates_much = self.is_large and op.effect in (Effect.NEW, Effect.CALL)
        self.errors: failing.Errors = (OutOfMemoryError,) if allocates_much else ()
        self.can_fail = False  # other than for want of memory
        self.add_errors(failing.errors_of(op, attrs, specs_of(operands)))
        # For each Python integer: its position, and the range that NumPy has accepted there.
        self.accepted = [[i, 0, 1] for i, x in enumerate(operands) if type(x) is int]

    def add_errors(self, errors: failing.Errors) -> None:
        if errors:
            self.errors, self.can_fail = tuple({*self.errors, *errors}), True


def _without_functions(attrs: Attrs) -> Attrs:
    """A key must not keep a function alive."""
    return tuple([(name, x.digest if isinstance(x, Function) else x) for name, x in attrs])


class Numbering:
    """One device's part of the table. Its caller holds the outbox's lock."""

    def __init__(self, server_ops: Collection[str], device: str = "") -> None:
        self._server_ops = frozenset(server_ops)
        self._device = device
        self.plans: dict[tuple[Any, ...], _Plan] = {}
        self._parts = [self.plans]  # of all the devices, which draw on the same numbers
        self._last_number = [_SCRATCH_NUMBER]

    def for_device(self, device: str) -> "Numbering":
        part = Numbering(self._server_ops, device)
        part._parts, part._last_number = self._parts, self._last_number
        self._parts.append(part.plans)
        return part

    def encode(
        self, batch: Batch, op: Op, attrs: Attrs, operands: Sequence[Any]
    ) -> tuple[list[int], _Plan]:
        """The op's record, with its output id left to fill in, and its plan."""
        key: list[Any] = [op, _without_functions(attrs) if op.takes_function else attrs]
        record = [0, 0]
        for x in operands:
            kind = type(x)
            if kind is Value:
                key.append(x.spec)
                record.append(x.id)
            elif kind is float:
                key.append(float)
                record.append(len(batch.floats))
                batch.floats.append(x)
            elif kind is int and _INT_MIN <= x <= _INT_MAX:
                key.append(int)
                record.append(x)
            else:
                key.append(kind.__name__)
                record.append(len(batch.scalars))
                batch.scalars.append(literals.encode(x))
        plan = self.plans.get(tuple(key)) if op.is_cacheable else None
        if plan is None:
            plan = self._define(batch, key, attrs, operands)
        for accepted in plan.accepted:
            x = operands[accepted[0]]
            if not accepted[1] <= x <= accepted[2]:
                check_scalars(op, attrs, operands)
                errors = errors_of(op, attrs, operands) if x < 0 or op.reference else ()
                if set(errors).issubset(plan.errors):
                    accepted[1:] = min(x, accepted[1]), max(x, accepted[2])
                else:  # it is this integer that can make it fail
                    plan = copy.copy(plan)
                    plan.add_errors(errors)
        record[0] = plan.number
        if plan.is_large:
            batch.last_large = batch.op_count + 1
        return record, plan

    def _define(
        self, batch: Batch, key: list[Any], attrs: Attrs, operands: Sequence[Operand]
    ) -> _Plan:
        op, _, *kinds = key
        if op.name not in self._server_ops:
            raise UnsupportedError(f"{op.name}: the server does not have this op; upgrade it")
        outputs = op.infer(specs_of(operands), attrs)
        if self._last_number[0] == MAX_OP_NUMBER:
            for part in self._parts:
                part.clear()
            self._last_number[0] = _SCRATCH_NUMBER
        self._last_number[0] += op.is_cacheable
        number = self._last_number[0] if op.is_cacheable else _SCRATCH_NUMBER
        define = pb.Define(
            number=number,
            op=op.name,
            attrs=literals.encode_attrs(attrs),
            inputs=[_SOURCES.get(kind, pb.Define.TENSOR) for kind in kinds],
            outputs=[tensors.encode_spec(spec) for spec in outputs],
            device=self._device,
        )
        batch.add_command(pb.Command(define=define))
        plan = _Plan(number, op, attrs, operands, outputs)
        if op.is_cacheable:
            self.plans[tuple(key)] = plan
        return plan
