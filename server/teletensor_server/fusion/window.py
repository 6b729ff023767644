"""Looks ahead in a batch, to see which of its next ops can be fused or left out."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine.frames import Instruction
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.numbered import NumberedOp
from teletensor_server.engine.table import MAX_ID, TensorTable
from teletensor_server.fusion.loop import Loop
from teletensor_server.fusion.schedule import Program
from teletensor_server.runtime.memory import Value

_MAX_OPS = 512
_MAX_SMALL_OPS_IN_A_ROW = 16  # they are quicker on the ordinary path


class Window:
    """Ops that have no effect, and the frees among them. A slot is a tensor's id or, if it is
    negative, stands for a scalar. The client is not believed: whatever is out of the ordinary
    ends the window.
    """

    def __init__(
        self, table: TensorTable, numbered: Mapping[int, NumberedOp], functions: FunctionLibrary
    ) -> None:
        self._table, self._numbered, self._functions = table, numbered, functions
        self.options = table.backend.fusion
        self._instructions: list[Instruction] = []
        self._specs: dict[int, Spec] = {}
        self.scalars: dict[int, Any] = {}
        self.ops: dict[int, NumberedOp] = {}  # by output
        self.freed: set[int] = set()

    def read(
        self,
        batch: pb.Batch,
        code: list[int],
        position: int,
        tables: Sequence[Any],
        run_command: Callable[[int], object],
    ) -> int:
        """Takes records, and returns the position of the first that it has left."""
        end, small_ops, is_full = len(batch.code), 0, False
        while position < end:
            word, output, start = code[position], code[position + 1], position + 2
            if word < 0:
                self.freed.add(-word)
                position += 1
                continue
            if word == 0 and start <= end and not is_full and self._may_go_first(batch, output):
                run_command(output)
                position = start
                continue
            numbered = self._numbered.get(word)
            if numbered is None or start + numbered.arity > end or is_full:
                break
            if not self._take(numbered, output, code[start : start + numbered.arity], tables):
                break
            position = start + numbered.arity
            small_ops = 0 if numbered.is_large else small_ops + 1
            # It had better end with a formula than halfway through one.
            most = _MAX_OPS // 2 if numbered.step.role.reduction else _MAX_OPS
            is_full = len(self.ops) >= most or small_ops == _MAX_SMALL_OPS_IN_A_ROW
        return position

    def _may_go_first(self, batch: pb.Batch, index: int) -> bool:
        if not 0 <= index < len(batch.commands):
            return False
        command = batch.commands[index]
        if command.HasField("put"):
            has_room = len(self._table.entries) + len(self.ops) < self._table.capacity
            return has_room and self._is_new(command.put.id)
        return command.HasField("define")

    def _is_new(self, tensor_id: int) -> bool:
        is_known = any(tensor_id in ids for ids in (self._table.entries, self._specs, self.freed))
        return 0 < tensor_id < MAX_ID and not is_known

    def _take(
        self, numbered: NumberedOp, output: int, words: list[int], tables: Sequence[Any]
    ) -> bool:
        if numbered.takes_function or numbered.windows or not self._is_new(output):
            return False
        try:
            self._table.check_count(len(self.ops) + 1)
            slots = [
                self._scalar(tables[source][word]) if source else self._tensor(word)
                for source, word in zip(numbered.sources, words, strict=True)
            ]
            inputs = [self._specs[slot] for slot in slots]
            is_ready = inputs == numbered.inputs
            step = numbered.step if is_ready else numbered.prepare(inputs, self._functions)
        except Exception:  # the ordinary path meets the same error, and reports it
            return False
        if step.role is None:
            return False
        self._instructions.append(Instruction("", step, slots, [output], []))
        self._specs[output], self.ops[output] = step.outputs[0], numbered
        return True

    def _scalar(self, value: Any) -> int:
        slot = -1 - len(self.scalars)
        self.scalars[slot], self._specs[slot] = value, SCALAR_SPECS[type(value)]
        return slot

    def _tensor(self, tensor_id: int) -> int:
        if tensor_id <= 0 or tensor_id in self.freed:
            raise KeyError(tensor_id)
        if tensor_id not in self._specs:
            entry = self._table.entries[tensor_id]
            if type(entry) is not Value:
                raise KeyError(tensor_id)
            self._specs[tensor_id] = entry.spec
        return tensor_id

    def schedule(self) -> list[Instruction | Loop]:
        kept = self.ops.keys() - self.freed
        program = Program(self._instructions, self._specs, self.scalars, kept, self.options)
        return program.schedule(self._table.account.free_bytes)
