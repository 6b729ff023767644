"""The target that records ops as a function's nodes."""

import collections
from collections.abc import Callable, Sequence

from teletensor._attachment import INLINE_BYTES, Attachment
from teletensor._functions.definition import FunctionDef
from teletensor._handle import TensorHandle
from teletensor._values import Cell, Operand, Value, check_scalars, specs_of
from teletensor_protocol import functions, literals, ops, tensors
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, StateError, UnsupportedError, quote
from teletensor_protocol.functions import Ref
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import data_pb2


class Graph:
    has_data = False

    def __init__(
        self, name: str, *, may_capture: bool = False, attachment: Attachment | None = None
    ) -> None:
        """Large constants are uploaded to `attachment`, if there is one, and then captured."""
        functions.check_name(name)
        self.dropped: collections.deque[int] = collections.deque(maxlen=0)  # nothing to free
        self.captures: dict[Cell, Value] = {}
        self._may_capture = may_capture
        self._attachment = attachment
        self._message = data_pb2.FunctionDef(name=name, version=functions.FORMAT_VERSION)
        self._refs: list[str] = []  # by a value's id
        self.is_open = True
        self.has_updates = False

    def check_usable(self) -> None:
        if not self.is_open:
            raise StateError(
                f"the function {quote(self._message.name)} is finished, and the handles that "
                "were made for it cannot be used any more: return them from it instead"
            )

    def _value(self, ref: Ref, spec: Spec) -> Value:
        self._refs.append(str(ref))
        return Value(self, len(self._refs) - 1, spec)

    def add_parameter(self, spec: Spec, stem: str = "input") -> Value:
        self.check_usable()
        name = f"{stem}_{len(self._message.parameters)}"
        self._message.parameters.add(name=name, spec=tensors.encode_spec(spec))
        return self._value(Ref(name, 0), spec)

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]:
        self.check_usable()
        name = f"{op.name}_{len(self._message.nodes)}"
        outputs = op.infer(specs_of(operands), attrs)
        if any(type(x) is int for x in operands):
            check_scalars(op, attrs, operands)
        inputs = [
            data_pb2.NodeInput(ref=self._refs[x.id])
            if isinstance(x, Value)
            else data_pb2.NodeInput(scalar=literals.encode(x))
            for x in operands
        ]
        encoded = literals.encode_attrs(attrs)
        self._message.nodes.add(name=name, op=op.name, inputs=inputs, attrs=encoded)
        return [self._value(Ref(name, index), spec) for index, spec in enumerate(outputs)]

    def put(self, array: Array, dtype: DType) -> Value:
        if self._attachment is not None and array.size * dtype.itemsize > INLINE_BYTES:
            return self.adopt(Cell(self._attachment.put(array, dtype)))
        return self.submit(ops.creation.constant, (("value", array.astype(dtype)),), ())[0]

    def settle(self, value: Value) -> None:
        """There is nothing to learn before the function is called."""

    def adopt(self, cell: Cell) -> Value:
        """A captured cell becomes a last parameter, and is read at each call."""
        if not isinstance(cell.value.owner, Attachment):
            raise InvalidValueError("a handle that was made for another function was used here")
        if not self._may_capture:
            raise InvalidValueError(
                "a FunctionBuilder cannot use a context's handles: add a parameter for each, "
                "or pass a NumPy array"
            )
        if cell not in self.captures:
            cell.value.owner.settle(cell.value)
            self.captures[cell] = self.add_parameter(cell.value.spec, "capture")
        return self.captures[cell]

    def update(self, cell: Cell, compute: Callable[[], Value]) -> None:
        if cell.value.owner is not self:
            raise UnsupportedError(
                "a function cannot update a handle that it captures: pass it as an argument"
            )
        cell.value = compute()
        self.has_updates = True

    def finish(self, results: Sequence[Value]) -> FunctionDef:
        self.check_usable()
        self.is_open = False
        self._message.results.extend(self._refs[value.id] for value in results)
        return FunctionDef(self._message, [TensorHandle(cell) for cell in self.captures])
