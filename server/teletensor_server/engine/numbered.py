"""An attachment's table of numbered ops, and what has been prepared for them."""

import functools
import time
from collections.abc import Sequence
from typing import Any

from teletensor_protocol import MAX_OP_NUMBER, literals, ops, shapes, tensors
from teletensor_protocol.errors import InvalidValueError, OutOfMemoryError, StateError, translate
from teletensor_protocol.functions import stem_of
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.on_numpy import quick
from teletensor_server.backends.on_numpy.steps import cut
from teletensor_server.engine import programs
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.table import TensorTable
from teletensor_server.ir.records import RecordLayout, Windows
from teletensor_server.ir.steps import Step, specs_of
from teletensor_server.ir.windows import Window
from teletensor_server.runtime.jobs import Job

_MAX_LABEL = 60
_MAX_STEPS = 4096
# What an op may lose by holding back records of medium size, in units of one record's overhead.
_CREDIT = 512
_REST_SECONDS = 1.0


class NumberedOps:
    """Its caches start afresh when they are full, so that new lengths take no more memory."""

    def __init__(self, table: TensorTable, functions: FunctionLibrary) -> None:
        self.table, self.functions = table, functions
        self.by_number: dict[int, NumberedOp] = {}
        self.patterns: dict[tuple[Any, ...], Any] = {}  # those of one record; see `patterns`
        self.resting: dict[NumberedOp, float] = {}  # those that ran out of credit, and when
        self._cached = 0  # steps, each time that they are in a cache

    def define(self, define: pb.Define) -> None:
        if not 1 <= define.number <= MAX_OP_NUMBER:
            raise InvalidValueError(f"op numbers run from 1 to {MAX_OP_NUMBER}")
        if define.number in self.by_number:
            self.forget_patterns()  # they would keep the old one's constants in memory
        self.by_number[define.number] = NumberedOp(define, self)

    def make_room(self, steps: int) -> None:
        if self._cached > _MAX_STEPS:
            self._cached = 0
            self.forget_patterns()
            for op in self.by_number.values():
                op.steps.clear()
        self._cached += steps

    def forget_functions(self) -> None:
        """A step would keep a removed function's constants in memory."""
        for op in self.by_number.values():
            if op.takes_function:
                op.steps.clear()

    def clear(self) -> None:
        self.by_number.clear()
        self.forget_patterns()

    def forget_patterns(self) -> None:
        self.patterns.clear()
        self.wake(0)

    def reward(self, op: "NumberedOp", gain: int) -> None:
        """An op whose medium-sized records keep failing to pay goes back to its quick runner."""
        op.credit = min(max(op.credit + gain, -1), _CREDIT)
        if op.credit < 0 and op.limit < self.table.backend.fusion.min_size:
            op.limit, self.resting[op] = self.table.backend.fusion.min_size, time.monotonic()

    def wake(self, seconds: float = _REST_SECONDS) -> None:
        """Gives another try to the ops that have rested for so long."""
        for op, since in list(self.resting.items()):
            if time.monotonic() - since >= seconds:
                del self.resting[op]
                op.limit, op.credit = self.table.backend.fusion.medium_size, _CREDIT // 2


class NumberedOp(RecordLayout):
    """A definition, with a step for each set of input specs that it has lately had."""

    def __init__(self, define: pb.Define, owner: NumberedOps) -> None:
        super().__init__(define)
        serialized = define.SerializeToString()
        self._owner = owner
        self._refusal: OutOfMemoryError | None = None
        try:
            self._reservation = owner.table.user.reserve_definition(len(serialized))
            # A copy, since a field keeps its whole batch in memory.
            self.define = pb.Define.FromString(serialized)
        except OutOfMemoryError as error:
            self._refusal, self.define = OutOfMemoryError(str(error)), pb.Define()
        op, count = ops.CATALOGUE.get(define.op), self.output_count
        updates = op is not None and op.effect is ops.Effect.UPDATE and count == 1
        self.replaces = op is ops.control.replace and len(self.fields) == 2 * count
        self.falls_back = op is ops.control.or_else and count == 1
        self.takes_function = op is None or op.takes_function
        self.writes_window = updates and define.inputs[:1] == [pb.Define.WINDOW]
        # The inputs that the outputs take the place of; and those again, unless they are only
        # parts of their tensors.
        has_olds = self.replaces or (self.falls_back and len(self.fields) == 2)
        self.replaced = range(count, 2 * count) if has_olds else range(updates and self.width > 0)
        are_whole = all(self.fields[i].order is None for i in self.replaced)
        self.written = self.replaced if are_whole or self.writes_window else ()
        self.steps: dict[tuple[Any, ...], Step] = {}
        self.quick: quick.QuickRunner | None = None
        self.limit = owner.table.backend.fusion.min_size  # smaller arrays are for `quick`
        self.may_open = False  # a lookahead, as some step of it has shown
        self.credit = _CREDIT
        self.seconds: float | None = None  # of its last run in a group
        self._signature: list[Any] | None = None  # of the inputs that `quick` is for
        self._revision = 0  # of the function library

    @functools.cached_property
    def label(self) -> str:
        """What a user would call it."""
        op, attrs = self.define.op, self.define.attrs
        if op == "call" and "function" in attrs:
            return f"{stem_of(attrs['function'].function_value)[:_MAX_LABEL]}()"
        if op == "pack_op" and "name" in attrs:
            return attrs["name"].string_value.rpartition(".")[2][:_MAX_LABEL]
        if op == "scipy_special" and "function" in attrs:
            return attrs["function"].string_value.lstrip("_")[:_MAX_LABEL]
        if op == "strided_update":
            combine = attrs["combine"].string_value if "combine" in attrs else ""
            return f"{combine[:_MAX_LABEL] or 'assign'} in place"
        return op[:_MAX_LABEL]

    @functools.cached_property
    def _promised(self) -> list[Spec]:
        return [tensors.decode_spec(spec) for spec in self.define.outputs]

    def promises(self, outputs: Sequence[Spec]) -> bool:
        """Whether the client was told of such results."""
        return len(self._promised) == len(outputs) and all(map(_fits, outputs, self._promised))

    def step_for(self, operands: list[Any], windows: Windows) -> Step | None:
        """None if an input has failed, or is a variable."""
        inputs, target = specs_of(operands), None
        if None in inputs:
            return None
        for i, (window, _) in windows.items():
            if i == 0 and self.writes_window:
                target = window
            else:
                inputs[i] = window.spec_in(inputs[i])
        if self.takes_function and self._revision != self._owner.functions.revision:
            self._revision = self._owner.functions.revision
            self.steps.clear()
        key = (target, *inputs)
        step = self.steps.get(key)
        if step is None:
            self._owner.make_room(1)
            step = self.steps[key] = self._prepare(inputs, target)
        return step

    def cut_windows(self, job: Job, operands: list[Any], windows: Windows) -> None:
        """Makes the operands those of the step. `windows` loses those that have been cut."""
        for i, (window, offset) in list(windows.items()):
            if i == 0 and self.writes_window:
                operands[1] = offset
            else:
                operands[i] = cut(job, operands[i], window, offset)
                del windows[i]

    def _prepare(self, inputs: list[Spec], target: Window | None) -> Step:
        if self._refusal is not None:
            raise translate(self._refusal)
        define, table = self.define, self._owner.table
        given = literals.decode_attrs(define.attrs)
        op, attrs = ops.resolve(define.op, given, self._owner.functions.find)
        if target and not given.keys().isdisjoint(dict(target.attrs)):
            raise InvalidValueError(f"{op.name}: it has a window both as input and as attributes")
        device = table.backend.find(define.device)
        all_attrs = op.bind({**given, **dict(target.attrs)}) if target else attrs
        step = programs.prepare(op, all_attrs, inputs, device)
        if not self.promises(step.outputs):
            raise StateError(
                f"{op.name}: the client expected {[x.describe() for x in self._promised]}, "
                f"and the server would give {[x.describe() for x in step.outputs]}"
            )
        table.check_ranks(
            [*inputs, *step.outputs, *([target.spec_in(inputs[0])] if target else ())]
        )
        if (traits := step.traits) and (traits.is_large or traits.form):
            self.may_open = True
            if traits.form and not traits.is_large and self not in self._owner.resting:
                self.limit = table.backend.fusion.medium_size
        signature = list(map(quick.signature, inputs))
        is_here = all(device.placed(x) is x for x in inputs)
        if signature != self._signature and device.is_numpy and is_here:
            self.quick = quick.prepare(op, attrs, self.fields, inputs, step.outputs)
            self._signature = signature
        return step


def _fits(actual: Spec, expected: Spec) -> bool:
    same_dtype = expected.dtype is None or actual.dtype is None or expected.dtype == actual.dtype
    return same_dtype and shapes.compatible(actual.shape, expected.shape)
