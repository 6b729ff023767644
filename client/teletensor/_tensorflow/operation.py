"""A TensorFlow op in the operation builder: its attributes, and how it takes inputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor._array.variable import Variable
from teletensor._core.device_target import PlacementPriority
from teletensor._core.values import Target
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment
from teletensor._tensorflow import arguments, values
from teletensor._tensorflow.attributes import Callee
from teletensor._tensorflow.data_types import ARRAY, RESOURCE
from teletensor._tensorflow.ops import OPS, BoundOp, Op
from teletensor._tensorflow.signatures import Arg, spans
from teletensor._tensorflow.values import Kept, Value
from teletensor_protocol.errors import UnsupportedError, translating

FindFunction = Callable[[Any], Callable[..., Any]]


class _Function(Callee):
    """A registered function, or any callable on handles."""

    input_types = output_types = None
    unchanged: frozenset[int] = frozenset()
    is_stateful = True

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *inputs: Value) -> list[Value]:
        results = self._function(*map(values.remote, inputs))
        if results is None:
            return []
        members = results if isinstance(results, list | tuple) else [results]
        return [x if isinstance(x, TensorHandle) else np.asarray(x) for x in members]


class TensorFlowOperation:
    def __init__(self, op: Op, find_function: FindFunction) -> None:
        self._op = op
        self._find_function = find_function
        self._attrs: dict[str, Any] = {}
        self._lengths: dict[str, Any] = {}  # attributes that are inferred from lists
        self._kept = Kept()

    def _locate(self, position: int) -> tuple[Arg | None, int]:
        """An input's argument, and where that starts. A list of unset length has no end."""
        start = 0
        for arg in self._op.inputs:
            length = arg.length(self._attrs | self._lengths)
            if length is None or position < start + length:
                return arg, start
            start += length
        return None, start

    def arg_at(self, position: int) -> Arg | None:
        return self._locate(position)[0]

    def end_list_at(self, position: int, end: int) -> None:
        """Infers the length of the list that has an input at `position`."""
        arg, start = self._locate(position)
        if arg is not None and arg.number_attr:
            self._lengths.setdefault(arg.number_attr, end - start)

    def set_attr(self, name: str, value: Any) -> None:
        if name == "_gradient_op_type":
            raise UnsupportedError(f"{self._op.name}: use tt.custom_gradient in place of {name}")
        if value is not None:
            value = value.copy() if isinstance(value, np.ndarray) else value
            with translating(self._op.name):
                self._attrs = self._op.convert({name: value}, self._callee) | self._attrs

    def _callee(self, function: Any) -> Callee:
        return _Function(function if callable(function) else self._find_function(function))

    def execute(self, target: Target, given: Sequence[Any]) -> list[TensorHandle]:
        target.check_usable()
        for x in given:
            is_served = (
                isinstance(x, TensorHandle)
                and x._cell.value.owner.priority != PlacementPriority.CUSTOM
            )
            if is_served and isinstance(target, Attachment):
                target.receive(x._cell.value)  # refuses a handle of another context
        with translating(self._op.name), values.placed_on(target):
            inputs, types = self._converted(given)
            call = BoundOp(self._op, self._lengths | self._attrs, types, self._kept)
            for name in call.result_types or ():
                if name not in (*ARRAY, RESOURCE):
                    raise UnsupportedError(f"a {name} can exist only inside a function")
            return [x if isinstance(x, Variable) else values.snapshot(x) for x in call(*inputs)]

    def _converted(self, given: Sequence[Any]) -> tuple[list[Value], list[str]]:
        """Arrays go first, since they decide the types that Python's numbers take."""
        op, attrs = self._op, self._lengths | self._attrs
        members = [
            (arguments.is_literal(given[index]), index, arg, index - span.start)
            for arg, span in zip(op.inputs, spans(op.inputs, attrs, len(given)), strict=True)
            for index in range(span.start, span.stop)
        ]
        inputs, types = list(given), [""] * len(given)
        for _, index, arg, member in sorted(members):
            wanted = arg.type or attrs.get(arg.type_attr)
            if arg.type_list_attr in attrs:
                wanted = attrs[arg.type_list_attr][member]
            elif arg.is_list and op.calls_functions and isinstance(given[index], Variable):
                wanted = RESOURCE
            with translating(f"input {index}"):
                inputs[index], types[index] = arguments.convert(given[index], wanted)
            if arg.type_attr:
                attrs.setdefault(arg.type_attr, types[index])
        return inputs, types


def find(name: str, find_function: FindFunction) -> TensorFlowOperation | None:
    """`find_function` gives a callable for a registered function's name or definition."""
    return TensorFlowOperation(OPS[name], find_function) if name in OPS else None
