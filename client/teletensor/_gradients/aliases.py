"""Stand-ins for the variables that `grad` differentiates, so that only the argument counts."""

from collections.abc import Collection, Sequence
from typing import Any

from teletensor._array.variable import Variable
from teletensor._core import dispatch
from teletensor._core.sharing import AliasCell
from teletensor._core.values import Operand, TapeKey, Value
from teletensor._handles.apply import home_of
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import NoGradientError
from teletensor_protocol.ops import Attrs, Op


class Aliases:
    """Each is the same variable, for reading and updating, under a key of its own.

    As an observer it notes which of the variables themselves the function reads.
    """

    hides_outer_tapes = False

    def __init__(self) -> None:
        self._lent: dict[int, tuple[Variable, Variable, AliasCell]] = {}
        self._read: set[TapeKey | None] = set()

    def __bool__(self) -> bool:
        return bool(self._lent)

    def of(self, variable: Variable) -> Variable:
        """A variable's aliases are used again, since a `tt.function` knows them by identity."""
        origin = dispatch.cell_in(home_of(variable), variable._cell)
        try:
            alias = (variable._aliases if origin is variable._cell else []).pop()
        except IndexError:
            alias = Variable._on(AliasCell(origin), variable.name)
        cell = alias._cell
        assert isinstance(cell, AliasCell)
        cell.tape_key = TapeKey(is_trainable=variable.trainable)
        self._lent[id(alias)] = variable, alias, cell
        for tape in dispatch.active_tapes.get():
            tape.observe(ops.control.identity, (), [origin.value], [cell.value])
        return alias

    def __enter__(self) -> "Aliases":
        return self

    def __exit__(self, *exception: object) -> None:
        for variable, alias, cell in reversed(self._lent.values()):
            cell.tape_key = None
            if cell.origin is variable._cell:
                variable._aliases.append(alias)

    def check_unused(self, source: TensorHandle, others: Collection[Any]) -> None:
        """Zeros would mislead if the function has found the variable somewhere else."""
        if id(source) not in self._lent:
            return
        variable = self._lent[id(source)][0]
        is_passed_again = sum(x is variable for x in others) > 1
        if variable._cell.value.tape_key in self._read and not is_passed_again:
            raise NoGradientError(
                "the function uses a variable, but not through the argument that is "
                "differentiated: use the argument, or a GradientTape, which counts every use"
            )

    def tracks(self, x: Operand) -> bool:
        return False

    def observe(
        self,
        op: Op,
        attrs: Attrs,
        operands: Sequence[Operand],
        outputs: Sequence[Value],
        rule: Any = None,
    ) -> None:
        if op is not ops.control.stop_gradient:
            self._read.update(x.tape_key for x in operands if isinstance(x, Value))
