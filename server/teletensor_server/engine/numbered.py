"""An entry in an attachment's table of numbered ops."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import literals, ops, shapes, tensors
from teletensor_protocol.errors import InvalidValueError, OutOfMemoryError, StateError, translate
from teletensor_protocol.functions import stem_of
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine import programs, shortcuts, windows
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.steps import Step
from teletensor_server.engine.table import TensorTable

TINY_BYTES = 4096
_MAX_LABEL = 60


class _Itself:
    def __getitem__(self, word: int) -> int:
        return word


# Where an integer operand is looked up: its word is its value.
INTEGERS = _Itself()


class NumberedOp:
    """A definition, and the step that was prepared for the inputs that it last had."""

    def __init__(self, define: pb.Define, table: TensorTable) -> None:
        serialized = define.SerializeToString()
        self._table = table
        self._refusal: OutOfMemoryError | None = None
        try:
            self._reservation = table.user.reserve_definition(len(serialized))
            # A copy, since a field keeps its whole batch in memory.
            self.define = pb.Define.FromString(serialized)
        except OutOfMemoryError as error:
            self._refusal, self.define = OutOfMemoryError(str(error)), pb.Define()
        self.sources = list(define.inputs)
        cut = [i for i, x in enumerate(self.sources) if x >= pb.Define.WINDOW]
        if len(cut) != len(define.windows) or any(x.rank > shapes.MAX_RANK for x in define.windows):
            raise InvalidValueError("its windows do not match its inputs")
        self.windows = {
            i: (x.rank, tuple(x.order)) for i, x in zip(cut, define.windows, strict=True)
        }
        self.arity = len(self.sources) + sum(1 + 2 * rank for rank, _ in self.windows.values())
        self.cuts: dict[int, windows.Cut] = {}  # of the present record
        self.output_count = len(define.outputs)
        op = ops.CATALOGUE.get(define.op)
        updates = op is not None and op.effect is ops.Effect.UPDATE and self.output_count == 1
        self.replaces = op is ops.control.replace and len(self.sources) == 2 * self.output_count
        # The inputs that the outputs take the place of.
        self.written = range(min(updates and self.sources[:1] != [pb.Define.ELEMENT], self.arity))
        if self.replaces:
            self.written = range(self.output_count, len(self.sources))
        self.takes_function = op is None or op.takes_function
        self.falls_back = op is ops.control.or_else and self.output_count == 1
        self.inputs: list[Spec] | None = None
        self.step: Any = None
        self.shortcut: shortcuts.Shortcut | None = None
        self.is_brief = False
        # Until it is prepared, the client's word will do: a window checks what it takes.
        size = math.prod(define.outputs[0].shape.dims[: shapes.MAX_RANK]) if define.outputs else 0
        self.is_large = (
            table.backend.fusion.is_on and size >= table.backend.fusion.min_size and not cut
        )
        self.seconds: float | None = None  # of its last run in a group
        self.revision = 0  # of the function library

    @functools.cached_property
    def label(self) -> str:
        """What a user would call it."""
        op, attrs = self.define.op, self.define.attrs
        if op == "call" and "function" in attrs:
            return f"{stem_of(attrs['function'].function_value)[:_MAX_LABEL]}()"
        if op == "strided_update" and "combine" in attrs:
            return f"{attrs['combine'].string_value[:_MAX_LABEL] or 'assign'} in place"
        return op[:_MAX_LABEL]

    def promises(self, outputs: Sequence[Spec]) -> bool:
        """Whether the client was told of such results."""
        expected = [tensors.decode_spec(spec) for spec in self.define.outputs]
        return len(expected) == len(outputs) and all(map(_fits, outputs, expected))

    def take_cuts(self, words: list[int]) -> list[int]:
        """Leaves one word for each input."""
        for i, (rank, order) in self.windows.items():
            offset, *rest = words[i + 1 : i + 2 + 2 * rank]
            del words[i + 1 : i + 2 + 2 * rank]
            is_element = self.sources[i] == pb.Define.ELEMENT
            self.cuts[i] = windows.Cut(
                order, offset, tuple(rest[:rank]), tuple(rest[rank:]), is_element
            )
        return words

    def forget_step(self) -> None:
        self.inputs = self.step = self.shortcut = None

    def prepare(self, inputs: list[Spec], functions: FunctionLibrary) -> Step:
        if self._refusal is not None:
            raise translate(self._refusal)
        define, revision = self.define, functions.revision
        op, attrs = ops.resolve(define.op, literals.decode_attrs(define.attrs), functions.find)
        device = self._table.backend.find(define.device)
        if self.windows:
            step = windows.prepare(op, attrs, inputs, self.cuts, device, self._table.backend.first)
        else:
            step = programs.prepare(op, attrs, inputs, device)
        if not self.promises(step.outputs):
            expected = map(tensors.decode_spec, define.outputs)
            raise StateError(
                f"{op.name}: the client expected {[x.describe() for x in expected]}, "
                f"and the server would give {[x.describe() for x in step.outputs]}"
            )
        self._table.check_ranks(step.outputs)
        if self.windows:
            return step
        self.step, self.inputs, self.revision = step, inputs, revision
        self.is_large = step.role is not None and step.role.is_large
        self.shortcut = None if self.is_large else shortcuts.find(step, inputs, self.sources)
        self.is_brief = isinstance(step.kernel, np.ufunc) and all(
            spec.nbytes <= TINY_BYTES for spec in (*inputs, *step.outputs)
        )
        return step


def _fits(actual: Spec, expected: Spec) -> bool:
    same_dtype = expected.dtype is None or actual.dtype is None or expected.dtype == actual.dtype
    return same_dtype and shapes.compatible(actual.shape, expected.shape)
