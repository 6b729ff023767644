"""The table of numbered ops. Each signature is checked and sent once, whatever its lengths."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from teletensor._core.values import Input, NotAnOperandError, check_scalars, errors_of
from teletensor._transport.outbox import Batch
from teletensor_protocol import LARGE_SIZE, MAX_OP_NUMBER, failing, layout, literals, tensors
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import PYTHON_SCALAR, Spec
from teletensor_protocol.v1 import service_pb2 as pb

# What the encoder finds a plan by. It is an op, its attributes, and for each input one of:
#   dtype, strides, form                    a whole tensor
#   dtype, strides, its tensor's strides    a window
#   dtype, its tensor's strides             an element
#   int, float, or another type's name      a Python number
Key: TypeAlias = tuple[Any, ...]

_SCRATCH_NUMBER = 1  # for ops that cannot be cached; it is defined anew at each use
_MAX_REMEMBERED = 4096


class _Source(NamedTuple):
    """An input of a signature, which has a rank where a key has strides."""

    source: "pb.Define.Source"
    kind: Any
    rank: int | None = None
    order: layout.Ints | None = None


def _source_of(kind: Any, spec: Spec) -> _Source:
    if type(kind) is not tuple:
        return _Source(
            {int: pb.Define.INT, float: pb.Define.FLOAT}.get(kind, pb.Define.SCALAR), kind
        )
    if type(kind[-1]) is str:
        return _Source(pb.Define.TENSOR, _without_lengths(spec))
    source = pb.Define.WINDOW if len(kind) == 3 else pb.Define.ELEMENT
    return _Source(source, spec.dtype, len(spec.shape), layout.stride_order(kind[-1]))


def _without_lengths(spec: Spec) -> Spec:
    return Spec(spec.shape and (None,) * len(spec.shape), spec.dtype, None, spec.form)


def _is_large(outputs: Sequence[Spec]) -> bool:
    return any(x.is_known and math.prod(x.shape) >= LARGE_SIZE for x in outputs)


class Plan:
    """How an op is sent, and what it gave for the inputs that it last had."""

    __slots__ = ("accepted", "errors", "last", "number", "size")

    def __init__(
        self,
        number: int,
        errors: failing.Errors,
        size: Callable[..., Spec | None] | None,
        accepted: dict[int, tuple[int, int]],
        last: tuple[list[Spec], Sequence[Spec], bool],
    ) -> None:
        self.number = number
        self.errors = errors
        self.size = size  # the op's quick rule for other lengths
        self.accepted = accepted  # by input: the integers that NumPy has taken there
        self.last = last  # the inputs, the outputs, and whether one of those is large

    def after(self, inputs: list[Spec], outputs: Sequence[Spec]) -> "Plan":
        last = inputs, outputs, _is_large(outputs)
        return Plan(self.number, self.errors, self.size, self.accepted, last)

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


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MAX_REMEMBERED:
        cache.clear()
    cache[key] = value


class OpTable:
    """All the devices of an attachment draw on one. Its caller holds the outbox's lock."""

    def __init__(self, server_ops: Collection[str]) -> None:
        self._server_ops = frozenset(server_ops)
        self.plans: dict[str, dict[Key, Plan]] = {}  # by device
        self._sized: dict[Any, Plan] = {}  # by signature, for ops that have a quick rule
        self._inferred: dict[Any, tuple[Plan, list[Spec]]] = {}  # by key and inputs
        self._numbers: dict[Any, int] = {}

    def plan(self, batch: Batch, device: str, key: Key, attrs: Attrs, inputs: list[Spec]) -> Plan:
        """For a new key, or for new inputs that its plan has no quick rule for."""
        op: Op = key[0]
        if not op.is_cacheable:
            return self._infer(batch, _signature(device, key, inputs), attrs, inputs)
        exact = device, key, *inputs
        if (found := self._inferred.get(exact)) is not None:
            plan = found[0].after(inputs, found[1])
        else:
            signature = _signature(device, key, inputs)
            like: Any = self._sized.get(signature)
            if like is not None and (output := like.size(*inputs)) is not None:
                plan = like.after(inputs, [output])
            else:
                plan = self._infer(batch, signature, attrs, inputs)
                _remember(self._inferred, exact, (plan, plan.last[1]))
        _remember(self.plans[device], key, plan)
        return plan

    def _infer(self, batch: Batch, signature: Any, attrs: Attrs, inputs: list[Spec]) -> Plan:
        """Runs the op's whole rule."""
        op: Op = signature[1]
        if op.probe is None and any(x.form == PYTHON_SCALAR for x in inputs):
            raise NotAnOperandError(f"{op.name}: takes tensors, not bare scalars")
        if op.name not in self._server_ops:
            raise UnsupportedError(f"{op.name}: the server does not have this op; upgrade it")
        outputs = op.infer(inputs, attrs)
        number = self._number(batch, signature, attrs, outputs)
        is_known = op.is_cacheable and all(x.is_known for x in inputs)
        size = op.sizer(inputs, attrs) if is_known else None
        errors = failing.errors_of(op, attrs, inputs)
        plan = Plan(number, errors, size, {}, (inputs, outputs, _is_large(outputs)))
        if size is not None:
            self._sized[signature] = plan
        return plan

    def _number(self, batch: Batch, signature: Any, attrs: Attrs, outputs: list[Spec]) -> int:
        """Defines the signature, if the server has not had it."""
        device, op, _, _, *sources = signature
        if op.effect is Effect.UPDATE and sources[0].source == pb.Define.WINDOW:
            outputs = [Spec(sources[0].order, sources[0].kind, None)]  # the whole tensor's rank
        # A name may come to mean another function, so the server is told those results' lengths.
        if op.effect is not Effect.CALL and op.effect is not Effect.FORWARD:
            outputs = list(map(_without_lengths, outputs))
        if op.is_cacheable and (signature, *outputs) in self._numbers:
            return self._numbers[(signature, *outputs)]
        if _SCRATCH_NUMBER + len(self._numbers) == MAX_OP_NUMBER:
            for cache in (*self.plans.values(), self._sized, self._inferred, self._numbers):
                cache.clear()
        number = _SCRATCH_NUMBER + (len(self._numbers) + 1 if op.is_cacheable else 0)
        cut_out = [x for x in sources if x.order is not None]
        define = pb.Define(
            number=number,
            op=op.name,
            attrs=literals.encode_attrs(attrs),
            inputs=[x.source for x in sources],
            outputs=map(tensors.encode_spec, outputs),
            device=device,
            windows=[pb.Define.Window(rank=x.rank, order=x.order) for x in cut_out],
        )
        batch.add_command(pb.Command(define=define))
        if op.is_cacheable:
            self._numbers[(signature, *outputs)] = number
        return number


def _signature(device: str, key: Key, inputs: list[Spec]) -> tuple[Any, ...]:
    is_known = all(x.is_known for x in inputs)
    return device, key[0], key[1], is_known, *map(_source_of, key[2:], inputs)
