"""The table of numbered ops. Each signature is checked and sent once, whatever its lengths."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from teletensor._core.layouts import Layout
from teletensor._core.operands import Input, NotAnOperandError, check_scalars, errors_of
from teletensor._transport.outbox import Batch
from teletensor_protocol import LARGE_SIZE, MAX_OP_NUMBER, failing, layout, literals, tensors
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import NUMPY_SCALAR, PYTHON_SCALAR, Spec
from teletensor_protocol.v1 import service_pb2 as pb

# What the encoder knows of an op: the op, its attributes, and then each input's spec or layout,
# and its source. A window's or an element's is its tensor's strides, and any other's one of these.
Key: TypeAlias = tuple[Any, ...]
WHOLE = None  # a tensor, a float or an integer of 64 bits
LITERAL = False  # any other number
# An op's number, its plan and its outputs; then the one output if it is small and cannot fail.
Entry: TypeAlias = tuple[int, "Plan", Sequence[Spec], Spec | None]

_SCRATCH_NUMBER = 1  # for ops that cannot be cached; it is defined anew at each use
_MAX_REMEMBERED = 4096
# Most new lengths never come again, and keeping one costs more than working it out.
_RESIZES_PER_ENTRY = 16
_NUMBERS = {"i": pb.Define.INT, "f": pb.Define.FLOAT}


class _Source(NamedTuple):
    """An input of a signature, which has ranks in place of lengths and strides."""

    source: "pb.Define.Source"
    spec: Spec
    order: layout.Ints | None = None


def _specs(key: Key) -> list[Spec]:
    return [x.spec if type(x) is Layout else x for x in key[2::2]]


def _sources(key: Key) -> Iterator[_Source]:
    for spec, base in zip(map(_without_lengths, _specs(key)), key[3::2], strict=True):
        if spec.form == PYTHON_SCALAR:
            yield _Source(_NUMBERS[spec.dtype.kind] if base is WHOLE else pb.Define.SCALAR, spec)
        elif base is WHOLE:
            yield _Source(pb.Define.TENSOR, spec)
        else:
            source = pb.Define.ELEMENT if spec.form == NUMPY_SCALAR else pb.Define.WINDOW
            yield _Source(source, spec, layout.stride_order(base))


def _without_lengths(spec: Spec) -> Spec:
    return Spec(spec.shape and (None,) * len(spec.shape), spec.dtype, None, spec.form)


def is_large(outputs: Sequence[Spec]) -> bool:
    return any(x.is_known and math.prod(x.shape) >= LARGE_SIZE for x in outputs)


class Plan:
    """What holds for a signature, whatever its lengths."""

    __slots__ = ("_accepted", "errors", "number", "size")

    def __init__(
        self, number: int, errors: failing.Errors, size: Callable[..., Spec | None] | None
    ) -> None:
        self.number = number
        self.errors = errors
        self.size: Any = size  # the op's quick rule for other lengths
        self._accepted: dict[int, tuple[int, int]] = {}  # by input: integers that NumPy has taken

    def errors_with(self, op: Op, attrs: Attrs, inputs: Sequence[Input]) -> failing.Errors:
        """Checks the Python integers among the inputs, which may also add ways to fail."""
        errors = self.errors
        for index, x in enumerate(inputs):
            if type(x) is int:
                least, most = self._accepted.get(index, (0, 1))
                if not least <= x <= most:
                    check_scalars(op, attrs, inputs)
                    found = errors_of(op, attrs, inputs) if x < 0 or op.reference else ()
                    if set(found).issubset(self.errors):
                        self._accepted[index] = min(x, least), max(x, most)
                    errors = tuple({*errors, *found})
        return errors


class OpTable:
    """One device's part of the table. Its caller holds the outbox's lock."""

    def __init__(self, server_ops: Collection[str], device: str, first: "OpTable | None") -> None:
        self._server_ops = frozenset(server_ops)
        self._device = device
        self.entries: dict[Key, Entry] = {}
        self._plans: dict[Any, Plan] = {}  # of ops with a quick rule: by layout, and by signature
        # All the devices of an attachment draw on the same numbers.
        self._numbers: dict[Any, int] = first._numbers if first else {}
        self._parts: list[OpTable] = first._parts if first else []
        self._parts.append(self)
        self._resized = 0

    def add(self, batch: Batch, key: Key, attrs: Attrs) -> Entry:
        """The entry for a new key. For new lengths that is only the quick rule's work."""
        inputs: Sequence[Spec]
        if len(key) == 6 and type(key[2]) is type(key[4]) is Layout:  # the commonest, written out
            op, keyed_attrs, x, x_base, y, y_base = key
            inputs, layouts = (x.spec, y.spec), (op, keyed_attrs, x.kind, x_base, y.kind, y_base)
        else:
            op, inputs, kinds, at = key[0], [], list(key), 2
            for x in key[2::2]:
                is_layout = type(x) is Layout
                inputs.append(x.spec if is_layout else x)
                kinds[at] = x.kind if is_layout else x[1:4]
                at += 2
            layouts = tuple(kinds)
        plan = self._plans.get(layouts) if op.is_cacheable else None
        if plan is not None and (output := plan.size(*inputs)) is not None:
            is_plain = not plan.errors and (not output[0] or math.prod(output[0]) < LARGE_SIZE)
            entry: Entry = plan.number, plan, (output,), output if is_plain else None
            self._resized += 1
            if self._resized % _RESIZES_PER_ENTRY:
                return entry
        else:
            plan, outputs = self._plan(batch, key, attrs)
            is_small = len(outputs) == 1 and outputs[0].is_known and not is_large(outputs)
            is_plain = is_small and not plan.errors
            entry = plan.number, plan, outputs, outputs[0] if is_plain else None
            if not op.is_cacheable:
                return entry
            if len(self._plans) >= _MAX_REMEMBERED:
                self._plans.clear()
            if plan.size is not None:
                self._plans[layouts] = plan
        if len(self.entries) >= _MAX_REMEMBERED:
            self.entries.clear()
        self.entries[key] = entry
        return entry

    def _plan(self, batch: Batch, key: Key, attrs: Attrs) -> tuple[Plan, Sequence[Spec]]:
        op, inputs = key[0], _specs(key)
        signature = self._device, op, key[1], *_sources(key)
        can_size = op.is_cacheable and all(x.is_known for x in inputs)
        plan = self._plans.get(signature) if can_size else None
        if plan is not None and (output := plan.size(*inputs)) is not None:
            return plan, (output,)
        if op.probe is None and any(x.form == PYTHON_SCALAR for x in inputs):
            raise NotAnOperandError(f"{op.name}: takes tensors, not bare scalars")
        if op.name not in self._server_ops:
            raise UnsupportedError(f"{op.name}: the server does not have this op; upgrade it")
        outputs = op.infer(inputs, attrs)
        number = self._number(batch, signature, attrs, outputs)
        size = op.sizer(inputs, attrs) if can_size else None
        plan = Plan(number, failing.errors_of(op, attrs, inputs), size)
        if size is not None:
            self._plans[signature] = plan
        return plan, outputs

    def _number(self, batch: Batch, signature: Any, attrs: Attrs, outputs: list[Spec]) -> int:
        """Defines the signature, if the server has not had it."""
        _, op, _, *sources = signature
        if op.effect is Effect.UPDATE and sources[0].source == pb.Define.WINDOW:
            outputs = [sources[0].spec._replace(shape=sources[0].order)]  # of the tensor's rank
        # A name may come to mean another function, so the server is told those results' lengths.
        if op.effect is not Effect.CALL and op.effect is not Effect.FORWARD:
            outputs = list(map(_without_lengths, outputs))
        definition = signature, *outputs
        if op.is_cacheable and definition in self._numbers:
            return self._numbers[definition]
        if _SCRATCH_NUMBER + len(self._numbers) == MAX_OP_NUMBER:
            for part in self._parts:
                part.entries.clear()
                part._plans.clear()
            self._numbers.clear()
        number = _SCRATCH_NUMBER + (len(self._numbers) + 1 if op.is_cacheable else 0)
        cut_out = [x for x in sources if x.order is not None]
        define = pb.Define(
            number=number,
            op=op.name,
            attrs=literals.encode_attrs(attrs),
            inputs=[x.source for x in sources],
            outputs=map(tensors.encode_spec, outputs),
            device=self._device,
            windows=[pb.Define.Window(rank=len(x.spec.shape), order=x.order) for x in cut_out],
        )
        batch.add_command(pb.Command(define=define))
        if op.is_cacheable:
            self._numbers[definition] = number
        return number
