"""Runs an op on handles: chooses its target, turns its inputs into operands, and dispatches."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._core import attributes, dispatch, errstate, scope
from teletensor._core.device import Device, target_of
from teletensor._core.device_target import DeviceTarget, PlacementPriority, ServerTarget
from teletensor._core.dispatch import active_tapes, active_trace
from teletensor._core.handlers import would_catch
from teletensor._core.operands import Input, NotAnOperandError, is_at_hand
from teletensor._core.scope import active_device
from teletensor._core.values import Cell, DeferredView, Target, Value
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import dtypes, failing, ops
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import (
    Error,
    InvalidValueError,
    UnsupportedDTypeError,
    UnsupportedError,
    translating,
)
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec, compacted

_NESTING = (list, tuple, collections.deque)
_new: Any = object.__new__
_get_trace, _get_device = active_trace.get, active_device.get
_NEW = ops.Effect.NEW  # only such an op is given windows: any other's result may be its input
_PAIR_DEPTH = 4  # of the user's frame, at least: past the encoder's, `apply_pair` and its caller
_BINARY_UFUNCS = {op for ufunc, op in ops.elementwise.BY_UFUNC.items() if ufunc.nin == 2}


def apply(op: Op, /, *inputs: Any, **keywords: Any) -> TensorHandle:
    """Runs an op that has one output. The keywords are its attributes and optional inputs."""
    try:
        attrs: Attrs = ()
        if keywords:
            if op.optional_inputs and not keywords.keys().isdisjoint(op.optional_inputs):
                inputs = op.line_up(inputs, keywords)
            attrs = attributes.bind(op, keywords)
        # Mostly the inputs are operands already, and the encoder says so if they are not.
        values = None
        if op.effect is _NEW and inputs and not (_get_trace() or _get_device()):  # noqa: SIM102
            if type(x := inputs[0]) is TensorHandle or type(x := inputs[-1]) is TensorHandle:
                try:  # noqa: SIM105
                    values = dispatch.dispatch(x._cell.value.owner, op, attrs, inputs)
                except NotAnOperandError:
                    pass
        if values is None:
            target, operands = find_operands(op, inputs)
            values = dispatch.dispatch(target, op, attrs, operands)
    except Error as error:
        hide_own_frames(error)
        raise
    [value] = values
    return new_handle(value)


def apply_pair(op: Op, x: Any, y: Any) -> TensorHandle:
    """As `apply`, for two handles or a handle and a float, by the encoder's shorter way."""
    owner = (y if type(x) is float else x)._cell.value.owner
    if owner.takes_windows and (value := owner.combine(op, x, y, _PAIR_DEPTH)) is not None:
        return new_handle(value)
    return apply(op, x, y)


def apply_with(op: Op, attrs: Attrs, x: TensorHandle, *others: Any) -> TensorHandle:
    """As `apply`, with attributes that are bound already."""
    if not (_get_trace() or _get_device()):
        try:
            return new_handle(dispatch.dispatch(x._cell.value.owner, op, attrs, (x, *others))[0])
        except NotAnOperandError:
            pass
    return apply_on(find_target((x, *others)), op, attrs, (x, *others))[0]


def new_handle(value: Value) -> TensorHandle:
    """`TensorHandle(Cell(value))`, in half the time."""
    cell = _new(Cell)
    cell.value = value
    cell.readers = None
    cell.shared_key = b""
    result = _new(TensorHandle)
    result._cell = cell
    result._read_only = ""
    result._view = result._ahead = None
    return result  # type: ignore[no-any-return]


def find_operands(op: Op, inputs: Sequence[Any]) -> tuple[Target, list[Input]]:
    if op in _BINARY_UFUNCS and len(inputs) == 2:
        x, y = inputs
        inputs = as_number(x, y), as_number(y, x)
    target = find_target(inputs)
    return target, to_operands(op, inputs, target)


def as_number(x: Any, beside: Any) -> Any:
    """For a ufunc's two inputs: a Python number in x's place, if that changes nothing.

    One of NumPy's scalars would take an op to upload. A NaN has a payload to keep.
    """
    is_scalar = issubclass(type(x), np.generic) or (
        type(x) is np.ndarray and not x.ndim and x.dtype.kind == "f"  # integer arrays wrap silently
    )
    if is_scalar and isinstance(beside, TensorHandle) and beside._spec.dtype is x.dtype:
        number = x.item()
        return number if number == number and x.dtype.kind in "if" else x
    return x


def apply_all(op: Op, /, *inputs: Any, **keywords: Any) -> list[TensorHandle]:
    """The same for an op with any number of outputs."""
    inputs = op.line_up(inputs, keywords)
    return apply_on(find_target(inputs), op, attributes.bind(op, keywords), inputs)


def apply_on(target: Target, op: Op, attrs: Attrs, inputs: Sequence[Any]) -> list[TensorHandle]:
    """Runs any op. Its results are arrays of their own, even where the op makes views."""
    values = dispatch.dispatch(target, op, attrs, to_operands(op, inputs, target))
    if op.effect is not ops.Effect.NEW and op.effect is not ops.Effect.CALL:
        for value in values:
            value.spec = compacted(value.spec)
    return [TensorHandle(Cell(value)) for value in values]


def find_target(inputs: Sequence[Any], device: str | None = None) -> Target:
    """The active trace; else the device that is given or in scope; else where the inputs are."""
    target: Target | None = active_trace.get()
    if target is not None or device is not None or active_device.get() is not None:
        return _chosen_target(inputs, device)
    for x in inputs:
        if isinstance(x, TensorHandle):
            if target is None:
                target = x._cell.value.owner
                if not target.has_data:
                    target.check_usable(x._cell.value)
            elif x._cell.value.owner is not target:
                return _strongest(target, inputs)
    if target is None:
        nested = [y for x in inputs for y in handles_in(x)]
        return find_target(nested) if nested else scope.default_target()
    return target


def _chosen_target(inputs: Sequence[Any], device: str | None) -> Target:
    if (trace := active_trace.get()) is not None:
        if device is not None:
            target_of(device, trace)
        return trace
    name = active_device.get() if device is None else device
    if isinstance(device, Device):
        return device._target
    handles = handles_in(list(inputs))
    near = home_of(handles[0]) if handles else None
    if near is not None and not near.has_data:  # a FunctionBuilder's
        return near if device is None else target_of(device, near)
    if isinstance(name, Device):
        return name._target
    assert name is not None
    return target_of(name, near or scope.default_target())


def _strongest(first: Target, inputs: Sequence[Any]) -> Target:
    """The rule for inputs that are on different devices."""
    target = first
    for owner in [x._cell.value.owner for x in inputs if isinstance(x, TensorHandle)]:
        if owner.priority > target.priority and first.has_data:
            target = owner
        elif owner.priority == target.priority == PlacementPriority.CUSTOM and owner is not target:
            assert isinstance(owner, DeviceTarget) and isinstance(target, DeviceTarget)
            raise InvalidValueError(
                f"the inputs are on two custom devices, {target.name} and {owner.name}: "
                "move one of them, or choose a device with tt.device"
            )
    return target


def target_in(home: ServerTarget, inputs: Sequence[Any], device: str = "") -> DeviceTarget:
    """As `find_target`, for work that is given to one context. It takes no notice of a trace."""
    handles = [x for x in handles_in(list(inputs)) if x._cell.value.owner.has_data]
    name = device or active_device.get()
    near: Any = handles[0]._cell.value.owner if handles else home
    if isinstance(name, Device) and isinstance(name._target, DeviceTarget):
        near, name = name._target, None
    elif not name:
        near = _strongest(near, handles)
    if near.home is not home and near.priority != PlacementPriority.CUSTOM:
        near = home
    return home.devices.find(name or "", near)


def recorder_of(inputs: Sequence[Any]) -> Target | None:
    """The active trace, or else the FunctionBuilder that one of the inputs belongs to."""
    owners = (x._cell.value.owner for x in handles_in(list(inputs)))
    return active_trace.get() or next((owner for owner in owners if not owner.has_data), None)


def home_of(x: TensorHandle) -> Target:
    """The active trace, or else x's own device whatever the scope. Updates of x run there."""
    target = active_trace.get() or x._cell.value.owner
    if not target.has_data and target is x._cell.value.owner:
        target.check_usable(x._cell.value)
    return target


def yield_to_updated(target: Target, updated: Sequence[TensorHandle]) -> Target:
    """An op that updates an array on a custom device runs there, whatever else was chosen."""
    for x in updated:
        if x._cell.value.owner.priority == PlacementPriority.CUSTOM and target.has_data:
            return x._cell.value.owner
    return target


def move(x: TensorHandle, target: Target) -> TensorHandle:
    """x if it is there already, and else a copy there, through which gradients pass."""
    if x._cell.value.owner is target or active_trace.get() is not None:
        return x
    value = read(x, target)
    if value.owner is not target:
        [value] = dispatch.dispatch(target, ops.control.identity, (), [value])
    return as_whole(value)


@method("to_device")
def _to_device(self: TensorHandle, device: str, /, *, stream: None = None) -> TensorHandle:
    if stream is not None:
        raise InvalidValueError("to_device: a device has no streams to choose from")
    return move(self, target_of(device, home_of(self)))


def to_operands(op: Op, inputs: Sequence[Any], target: Target) -> list[Input]:
    operands: list[Input] = []
    for x in inputs:
        if isinstance(x, TensorHandle):
            is_operand = op.effect is _NEW and is_at_hand(x, target)
            operands.append(x if is_operand else read(x, target))
        elif type(x) in SCALAR_SPECS and op.probe is not None:
            operands.append(x)
        else:
            with translating(op.name):
                operands.append(upload(x, target))
    return operands


def has_data(x: TensorHandle) -> bool:
    """False for any handle while a function is traced, since each call may find other values."""
    return x._cell.value.owner.has_data and active_trace.get() is None


def is_watched(x: TensorHandle) -> bool:
    """Whether a gradient could be lost if x's value were taken out of the handle."""
    for tape in reversed(active_tapes.get()):
        if tape.hides_outer_tapes:
            break
        if tape.tracks(x._cell.value):
            return True
    return False


def read(handle: TensorHandle, target: Target) -> Value:
    """The handle's present value. For a view that takes an op."""
    cell = handle._cell
    value = cell.value
    if value.owner is not target:
        if isinstance(target, DeviceTarget) and value.owner.has_data:
            # A view is cut out where its base is, so that only its own elements move.
            return target.receive(read(handle, value.owner))
        value = target.adopt(cell).value
    elif cell.shared_key:  # a snapshot, which to a tape is the variable itself
        [present] = dispatch.unobserved(target, ops.control.identity, (), (value,))
        present.spec, present.tape_key, value = value.spec, value.tape_key, present
    view = handle._view
    if view is None:
        return value
    if isinstance(view, DeferredView):
        return dispatch.dispatch(
            target, view.op, view.attrs, to_operands(view.op, view.inputs, target)
        )[0]
    value = dispatch.cut_out(target, value, view)
    return value if view.part is None else dispatch.dispatch(target, view.part, (), (value,))[0]


def check_view(x: TensorHandle) -> TensorHandle:
    """Reads a pending view now, if a handler is there for the error that reading it may give."""
    view, target = x._view, active_trace.get() or x._cell.value.owner
    assert isinstance(view, DeferredView)
    inputs = [y._spec if isinstance(y, TensorHandle) else y for y in view.inputs]
    known = [y for y in inputs if type(y) is Spec or type(y) in SCALAR_SPECS]
    if would_catch(failing.errors_of(view.op, view.attrs, known)):
        read(x, target)
    return x


def upload(source: Any, target: Target, dtype: DType | None = None) -> Value:
    """Gives the target anything that `np.asarray` takes."""
    if isinstance(source, TensorHandle):
        return read(source, target)
    if handles_in(source):
        rows = [upload(x, target, dtype) for x in source]
        [value] = dispatch.dispatch(target, ops.manipulation.stack, (), rows)
        if dtype is None or (value.spec.is_known and dtype == value.spec.dtype):
            return value
        return dispatch.dispatch(target, ops.elementwise.astype, (("dtype", dtype),), [value])[0]
    if isinstance(source, np.ndarray) and hasattr(source, "mask"):
        error = (
            UnsupportedDTypeError if _modes.is_numpy else UnsupportedError
        )  # that one falls back
        raise error("masked arrays are not supported: pass x.filled(value)")
    # A numeric array is cast a chunk at a time, as it is sent.
    is_numeric = isinstance(source, np.ndarray) and source.dtype.kind in "biufc"
    is_time = dtypes.is_time(dtype)
    array = np.asarray(source, None if is_numeric and not is_time else dtype)
    if dtype is None or is_time:  # the data may have chosen the unit
        dtype = dtypes.canonical(array.dtype)
    elif array.dtype.kind in "fc" and errstate.current():
        array = array.astype(dtype, copy=False)  # here, where the user's state holds
    if array.ndim == 0 and array.dtype == dtype and not dtypes.is_time(dtype) and array == array:
        # As a numbered op it costs a few bytes. A NaN goes as data, which keeps its payload.
        attrs = ("shape", ()), ("dtype", dtype)
        return dispatch.dispatch(target, ops.creation.full, attrs, [array.item()])[0]
    return target.put(array, dtype)


def as_whole(value: Value) -> TensorHandle:
    """A handle on an op's input or output, which may be a view on the server."""
    spec = compacted(value.spec)
    return TensorHandle(Cell(value if spec == value.spec else value.alias(spec, value.tape_key)))


def is_remote(x: Any) -> bool:
    """Whether x is a handle, or a list that holds one."""
    return isinstance(x, TensorHandle) or bool(handles_in(x))


def handles_in(source: Any) -> list[TensorHandle]:
    """The handles in nested lists, which `np.asarray` would download."""
    if not isinstance(source, _NESTING):
        return []
    if not any(issubclass(kind, (*_NESTING, TensorHandle)) for kind in set(map(type, source))):
        return []
    return [y for x in source for y in ([x] if isinstance(x, TensorHandle) else handles_in(x))]
