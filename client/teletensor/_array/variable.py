"""Variables: arrays that keep their identity as their values change."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array import creation
from teletensor._core import dispatch, scope
from teletensor._core.values import Cell, TapeKey, VariableCell
from teletensor._handles import updates
from teletensor._handles.apply import (
    apply,
    apply_on,
    find_target,
    has_data,
    home_of,
    is_remote,
    read,
)
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, ops, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating
from teletensor_protocol.ops import Op

_KINDS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}  # a Python number fits its own, and any later


class Variable(TensorHandle):
    """An array of fixed shape and dtype, whose value can be replaced. It reads like a handle.

    Its slices and transposes are views, as an ndarray's are. Tapes watch it without being asked,
    unless it is not `trainable`.
    """

    __slots__ = ("_aliases", "name")
    __module__ = "teletensor"

    def __init__(
        self,
        initial_value: creation.Input,
        dtype: DTypeLike | None = None,
        *,
        trainable: bool = True,
        name: str | None = None,
        device: str | None = None,
    ) -> None:
        x = _whole(creation.asarray(initial_value, dtype, device=device))
        x._cell.value.owner.infer_shape(x._cell.value)
        if not x._spec.is_known:
            raise InvalidValueError(f"a variable needs a known shape, not {x._spec.describe()}")
        target = find_target([x], device)
        value = apply_on(target, ops.control.stop_gradient, (), [x])[0]._cell.value
        value.spec = specs.compacted(value.spec)._replace(form=specs.ARRAY)
        value.tape_key = TapeKey(is_trainable=trainable and x.dtype.kind in "fc")
        super().__init__(VariableCell(value))
        self.name = name
        self._aliases: list[Variable] = []  # those that `tt.grad` has finished with
        if (trace := dispatch.active_trace.get()) is not None:
            trace.note_state(self)

    @classmethod
    def _on(cls, cell: Cell, name: str | None) -> "Variable":
        variable = cls.__new__(cls)
        TensorHandle.__init__(variable, cell)
        variable.name, variable._aliases = name, []
        return variable

    @property
    def trainable(self) -> bool:
        """Whether tapes watch it unasked. One of integers or bools never is."""
        return self._cell.value.ensure_tape_key().is_trainable

    # ---- Reading

    def read_value(self) -> TensorHandle:
        """The present value, which later updates do not change. Nothing is copied."""
        home, value = home_of(self), self._cell.value
        if home.has_data and not (self._cell.shared_key or dispatch.active_tapes.get()):
            return TensorHandle(Cell(value.alias(value.spec, None)))
        [present] = dispatch.dispatch(home, ops.control.identity, (), [read(self, home)])
        return TensorHandle(Cell(present))

    def __hash__(self) -> int:
        """By identity, so that an optimiser can keep its state in a dict."""
        return id(self)

    def __copy__(self) -> "Variable":
        return Variable(self, trainable=self.trainable, name=self.name)

    def __deepcopy__(self, memo: object) -> "Variable":
        return self.__copy__()

    # ---- Updates

    def assign(self, value: creation.Input) -> "Variable":
        """Replaces the value with one of the same shape and dtype. Returns the variable."""
        new = _whole(self._matching("assign", value))
        target = home_of(self)
        values = [read(new, target)]
        target.atomic(lambda: updates.replace([self._cell], values, target))
        return self

    def assign_add(self, delta: creation.Input) -> "Variable":
        """Adds an array of the same shape and dtype, in one step. Returns the variable."""
        return self._combine(ops.elementwise.add, self._matching("assign_add", delta))

    def assign_sub(self, delta: creation.Input) -> "Variable":
        """Subtracts an array of the same shape and dtype, in one step. Returns the variable."""
        return self._combine(ops.elementwise.subtract, self._matching("assign_sub", delta))

    def _combine(self, op: Op, delta: TensorHandle) -> "Variable":
        if not has_data(self):  # a call keeps the old value, in case it fails
            return self.assign(apply(op, self, delta))
        updates.combine_in_place(op, self, delta)
        return self

    def _matching(self, action: str, value: Any) -> TensorHandle:
        """Python's numbers and lists take the variable's dtype. Arrays must have it."""
        updates.check_writable(self)
        if not (hasattr(value, "dtype") or is_remote(value)):
            with translating(action):
                value = as_fitting(value, self.dtype)
        x = creation.as_handle(value, self)
        if action != "assign" and has_data(x):  # the op itself would broadcast
            x._cell.value.owner.infer_shape(x._cell.value)
        message = f"{action}: the variable is {self._spec.describe()}, not {x._spec.describe()}"
        ops.control.check_same(x._spec, self._spec, message)
        return x

    def _rebind(self, other: TensorHandle) -> NoReturn:
        raise InvalidTypeError("a variable's shape cannot change")


def as_fitting(numbers: Any, dtype: DType | None) -> Array:
    """Python's numbers as that dtype if their kind fits it, and else as their own."""
    if dtypes.is_time(dtype):
        return np.asarray(numbers, dtype)
    array = np.asarray(numbers)
    if dtype is None or (
        array.size and _KINDS.get(array.dtype.kind, len(_KINDS)) > _KINDS[dtype.kind]
    ):
        return array
    return np.asarray(numbers, dtype)


def _whole(x: TensorHandle) -> TensorHandle:
    """A view would keep all of its base alive."""
    if x._view is None:
        return x
    with scope.device(None):
        return x.copy("K")


def snapshot(x: Any) -> Any:
    """A variable's present value. Anything else is returned as it is."""
    return x.read_value() if isinstance(x, Variable) else x
