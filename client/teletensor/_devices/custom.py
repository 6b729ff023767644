"""Custom devices: a user's hooks, as a target for ops."""

import contextlib
import contextvars
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from teletensor._core import dispatch
from teletensor._core.device import Device, device_of
from teletensor._core.device_target import DeviceTarget, PlacementPriority, ServerTarget
from teletensor._core.operands import check_scalars, specs_of
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, Operand, Value
from teletensor._gradients.registry import JointRule
from teletensor._handles.apply import apply_on, find_target, read
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.definition import TensorSpec
from teletensor_protocol import devices, ops, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import Error, InvalidTypeError, UnsupportedError, quote
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec

T = TypeVar("T")

_REQUIRED_HOOKS = ("copy_on", "copy_off", "execute")


class MismatchError(Error, ValueError):
    """A device's parts or results do not fit together. Its code is INTERNAL."""


class DeviceOp:
    """What a custom device's `execute` hook is asked to do."""

    def __init__(self, op: Op, attrs: Attrs, outputs: Sequence[Spec]) -> None:
        self._op, self._attrs, self._outputs = op, attrs, outputs

    @property
    def name(self) -> str:
        """The op's name. A call of a function is "call"."""
        return self._op.name

    @property
    def attrs(self) -> dict[str, Any]:
        """The op's attributes. A function is given by its name."""
        return {key: x.name if isinstance(x, Function) else x for key, x in self._attrs}

    @property
    def outputs(self) -> list[TensorSpec]:
        """What the user will be told of the results."""
        return [TensorSpec(x.shape, x.dtype) for x in self._outputs]

    def run(self, inputs: Sequence[Any], device: str | None = None) -> list[TensorHandle]:
        """Runs the same op on these handles and numbers, on `device` or else where they are."""
        target = find_target(inputs, device)
        return apply_on(target, self._op, self._attrs, inputs)

    def __repr__(self) -> str:
        return f"<teletensor op {self.name} {self.attrs}>"


def unobserved(work: Callable[..., T], *args: Any) -> T:
    """The ops that a device issues are not the user's: no tape, trace or scope applies to them."""
    if not (dispatch.active_tapes.get() or dispatch.active_trace.get() or active_device.get()):
        return work(*args)

    def run() -> T:
        dispatch.active_tapes.set(())
        dispatch.active_trace.set(None)
        active_device.set(None)
        return work(*args)

    return contextvars.copy_context().run(run)


def observe(inputs: Sequence[Value], outputs: Sequence[Value], rule: JointRule | None) -> None:
    """Shows the tapes a move between devices, which no op has made."""
    for tape in dispatch.active_tapes.get():
        tape.observe(ops.control.identity, (), inputs, outputs, rule)


def detached(value: Value) -> TensorHandle:
    """A new handle on the same array, which is another array to tapes and to updates."""
    return TensorHandle(Cell(value.alias(specs.compacted(value.spec), None)))


def shared_spec(parts: Sequence[TensorHandle]) -> Spec:
    """What holds of all the parts. A dimension in which they differ is unknown."""
    found = [specs.compacted(x._spec) for x in parts]
    dtypes = {str(x.dtype): None for x in found if x.dtype is not None}
    if len(dtypes) > 1:
        raise MismatchError(f"the components must have one dtype, not {' and '.join(dtypes)}")
    return found[0] if len(set(found)) == 1 else functools.reduce(ops.control.either, found)


class CustomTarget(DeviceTarget):
    """Each of its values stands for a payload, which only the hooks understand."""

    def __init__(self, name: str, home: ServerTarget, hooks: Any) -> None:
        super().__init__(name, home, PlacementPriority.CUSTOM)
        self.hooks = hooks
        self._payloads: dict[int, Any] = {}  # by negated id, which is what a finalizer gives
        self.free = self._payloads.pop
        self._ids = itertools.count(1)
        self._lock = threading.RLock()

    def wrap(self, payload: Any, spec: Spec) -> Value:
        value_id = next(self._ids)
        self._payloads[-value_id] = payload
        return Value(self, value_id, spec)

    def payload_of(self, value: Value) -> Any:
        return self._payloads[-value.id]

    def check_usable(self, value: Value | None = None) -> None:
        self.home.check_usable()

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Operand]) -> list[Value]:
        self.check_usable()
        outputs = op.infer(specs_of(operands), attrs)
        if int in map(type, operands):
            check_scalars(op, attrs, operands)
        inputs = [self.payload_of(x) if isinstance(x, Value) else x for x in operands]
        results = unobserved(self.hooks.execute, DeviceOp(op, attrs, outputs), inputs)
        if not isinstance(results, list | tuple) or len(results) != len(outputs):
            given = len(results) if isinstance(results, list | tuple) else quote(results)
            raise MismatchError(
                f"{self.name}: execute must return a list of {len(outputs)} for {op.name}, "
                f"not {given}"
            )
        return list(map(self.wrap, results, outputs))

    def put(self, array: Array, dtype: DType) -> Value:
        return self.receive(self.home.put(array, dtype))

    def _take(self, value: Value, owner: DeviceTarget) -> Value:
        self.check_usable()
        x = detached(value)
        spec = x._spec
        copy = self.wrap(unobserved(self.hooks.copy_on, x), spec)
        observe([value], [copy], self._gradient_of_copy())
        return copy

    def _gradient_of_copy(self) -> JointRule | None:
        """None is the identity's rule, after which the gradient is copied off."""
        return None

    def _copy_off(self, value: Value, taker: ServerTarget) -> TensorHandle:
        self.check_usable()
        x = unobserved(self.hooks.copy_off, self.payload_of(value), device_of(taker))
        if not isinstance(x, TensorHandle) or x._cell.value.owner is self:
            raise MismatchError(
                f"{self.name}: copy_off must return a handle on another device, not {quote(x)}"
            )
        try:
            ops.control.check_same(x._spec, value.spec, "")
        except Error:
            raise MismatchError(
                f"{self.name}: copy_off returned {x._spec.describe()} for {value.spec.describe()}"
            ) from None
        return x

    def hand_over(self, value: Value, taker: ServerTarget) -> Value:
        inner = unobserved(read, self._copy_off(value, taker), taker)
        copy = inner.alias(specs.compacted((value if value.spec.is_known else inner).spec), None)
        observe([value], [copy], None)
        return copy

    def _own_parts(self, value: Value) -> Sequence[TensorHandle] | None:
        """The handles that a payload is made of, if that can be told."""
        payload = self.payload_of(value)
        if hasattr(self.hooks, "parts"):
            return list(unobserved(self.hooks.parts, payload))
        return [payload] if isinstance(payload, TensorHandle) else None

    def _parts(self, value: Value) -> Sequence[TensorHandle]:
        return self._own_parts(value) or [self._copy_off(value, self.home)]

    def infer_shape(self, value: Value) -> None:
        if value.spec.is_known:
            return
        parts = self._parts(value)
        ranks = sorted({len(unobserved(getattr, x, "shape")) for x in parts})
        if len(ranks) > 1:
            raise UnsupportedError(
                f"an array on {self.name} has no one shape, since its components have ranks {ranks}"
            )
        for x in parts:
            unobserved(getattr, x, "dtype")
        value.spec = shared_spec(parts)._replace(form=value.spec.form)

    def summarize(self, value: Value) -> tuple[str, Error | None]:
        try:
            if hasattr(self.hooks, "summarize"):
                return str(unobserved(self.hooks.summarize, self.payload_of(value))), None
            return unobserved(self._copy_off(value, self.home).summarize_value), None
        except Error as error:
            self.check_usable()
            return "", error

    def recover(self, cell: Cell) -> None:
        parts = self._own_parts(cell.value)
        if parts is None:
            raise UnsupportedError(f"{self.name} cannot recover an array: it has no `parts` hook")
        cell.warn_readers()
        for x in parts:
            unobserved(x.recover)

    def atomic(self, work: Callable[[], T]) -> T:
        """It takes no outbox's lock, since a hook may wait for the server."""
        with self._lock:
            return work()

    def in_place(self, work: Callable[[], T]) -> T:
        return self.atomic(work)

    def rebind(self, cell: Cell, value: Value) -> None:
        cell.value = value

    def delete(self) -> None:
        if hasattr(self.hooks, "delete"):
            self.hooks.delete()


def register(home: ServerTarget, name: str, hooks: Any, on_close: contextlib.ExitStack) -> Device:
    home.check_usable()
    full_name = devices.parse(name)
    if isinstance(hooks, Device) and isinstance(hooks._target, CustomTarget):
        home.devices.register(full_name, hooks._target)  # one more name for it
        return hooks
    if missing := [x for x in _REQUIRED_HOOKS if not callable(getattr(hooks, x, None))]:
        raise InvalidTypeError(
            f"a custom device needs the methods {', '.join(_REQUIRED_HOOKS)}; "
            f"{quote(hooks)} lacks {', '.join(missing)}"
        )
    target = CustomTarget(str(full_name), home, hooks)
    home.devices.register(full_name, target)
    on_close.callback(target.delete)
    return device_of(target)
