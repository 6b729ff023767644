"""The table of numbered ops. Each signature is checked and sent once, whatever its lengths."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from teletensor._core.values import Input, check_scalars, errors_of
from teletensor._transport.outbox import Batch
from teletensor_protocol import MAX_OP_NUMBER, failing, literals, tensors
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb

# An op, its attributes, and then a tuple for each input. That starts with its `Define.Source`,
# and for a window or an element goes on with its dtype, its rank and its tensor's axis order.
Signature: TypeAlias = tuple[Any, ...]

_SCRATCH_NUMBER = 1  # for ops that cannot be cached; it is defined anew at each use
_MAX_PLANS = 2 * MAX_OP_NUMBER
_CUT_OUT = (pb.Define.WINDOW, pb.Define.ELEMENT)


class Plan:
    """What is known of a signature. With `size` it serves any lengths, and else `outputs` hold."""

    __slots__ = ("accepted", "errors", "number", "outputs", "size")

    def __init__(self, number: int, outputs: list[Spec], errors: failing.Errors) -> None:
        self.number = number
        self.outputs = outputs
        self.errors = errors
        self.size: Callable[..., Spec | None] | None = None
        self.accepted: dict[int, tuple[int, int]] = {}  # by input: the integers that NumPy takes

    def errors_with(self, op: Op, attrs: Attrs, inputs: Sequence[Input]) -> failing.Errors:
        """Checks the Python integers among the inputs, which may also add ways to fail."""
        errors = self.errors
        for index, x in enumerate(inputs):
            if type(x) is int:
                least, most = self.accepted.get(index, (0, 1))
                if not least <= x <= most:
                    check_scalars(op, attrs, inputs)
                    found = errors_of(op, attrs, inputs) if x < 0 or op.reference else ()
                    if set(found).issubset(self.errors):
                        self.accepted[index] = min(x, least), max(x, most)
                    errors = tuple({*errors, *found})
        return errors


@functools.lru_cache(maxsize=4096)
def _remembered(size: Callable[..., Spec | None], *inputs: Spec) -> Spec | None:
    return size(*inputs)


def _without_lengths(spec: Spec) -> Spec:
    return Spec(spec.shape and (None,) * len(spec.shape), spec.dtype, None)


class OpTable:
    """All the devices of an attachment draw on one. Its caller holds the outbox's lock."""

    def __init__(self, server_ops: Collection[str]) -> None:
        self._server_ops = frozenset(server_ops)
        # By device, and then by a signature, or by one and its inputs' specs.
        self.plans: dict[str, dict[Any, Plan]] = {}
        self._numbers: dict[Any, int] = {}

    def plan(
        self, batch: Batch, device: str, signature: Signature, attrs: Attrs, inputs: list[Spec]
    ) -> Plan:
        """Runs the op's whole rule, and defines the signature if the server has not had it."""
        op: Op = signature[0]
        plans, exact = self.plans[device], (signature, *inputs)
        if op.is_cacheable and (plan := plans.get(exact)) is not None:
            return plan
        if op.name not in self._server_ops:
            raise UnsupportedError(f"{op.name}: the server does not have this op; upgrade it")
        outputs = op.infer(inputs, attrs)
        number = self._number(batch, device, signature, attrs, outputs)
        plan = Plan(number, outputs, failing.errors_of(op, attrs, inputs))
        if op.is_cacheable:
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plans[exact] = plan
            if signature not in plans and all(x.is_known for x in inputs):
                plan.size = op.sizer(inputs, attrs)
                if plan.size is not None and len(outputs[0].shape) > 1:  # such rules take longer
                    plan.size = functools.partial(_remembered, plan.size)
                if plan.size is not None:
                    plans[signature] = plan
        return plan

    def _number(
        self, batch: Batch, device: str, signature: Signature, attrs: Attrs, outputs: list[Spec]
    ) -> int:
        op, _, *kinds = signature
        if op.effect is Effect.UPDATE and kinds[0][0] == pb.Define.WINDOW:
            outputs = [Spec(kinds[0][3], kinds[0][1], None)]  # the whole tensor's rank
        # A name may come to mean another function, so the server is told those results' lengths.
        if op.effect is not Effect.CALL and op.effect is not Effect.FORWARD:
            outputs = list(map(_without_lengths, outputs))
        key = (device, signature, *outputs)
        if op.is_cacheable and key in self._numbers:
            return self._numbers[key]
        if _SCRATCH_NUMBER + len(self._numbers) == MAX_OP_NUMBER:
            for plans in self.plans.values():
                plans.clear()
            self._numbers.clear()
        number = _SCRATCH_NUMBER + (len(self._numbers) + 1 if op.is_cacheable else 0)
        define = pb.Define(
            number=number,
            op=op.name,
            attrs=literals.encode_attrs(attrs),
            inputs=[kind[0] for kind in kinds],
            outputs=map(tensors.encode_spec, outputs),
            device=device,
            windows=[pb.Define.Window(rank=x[2], order=x[3]) for x in kinds if x[0] in _CUT_OUT],
        )
        batch.add_command(pb.Command(define=define))
        if op.is_cacheable:
            self._numbers[key] = number
        return number
