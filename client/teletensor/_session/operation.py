"""The operation builder: any op or registered function, by name, or by TensorFlow's name."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from teletensor import _loading
from teletensor._core import scope
from teletensor._core.device import Device, device_of
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Target
from teletensor._handles.apply import handles_in, recorder_of, target_in, yield_to_updated
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment
from teletensor._session.functions import RegisteredFunctions
from teletensor._tracing import program
from teletensor_protocol import devices, ops
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote

if TYPE_CHECKING:
    from teletensor._tensorflow.operation import TensorFlowOperation


class Operation:
    """Made by `ctx.create_operation`. Add the inputs and attributes, then `execute()`."""

    __module__ = "teletensor"

    def __init__(self, attachment: Attachment, functions: RegisteredFunctions, name: str) -> None:
        self._attachment = attachment
        self._functions = functions
        self._name = name
        self.reset()

    @property
    def name(self) -> str:
        """The op's or the function's."""
        return self._name

    @property
    def device_name(self) -> str:
        """The constraint in its canonical spelling; after `execute()`, the device that was used."""
        return str(self._device)

    def reset(self, name: str | None = None, device_name: str | None = None) -> None:
        """Forgets the inputs, attributes and device. With `name`, becomes another operation."""
        self._attachment.check_usable()
        name = self._name if name is None else name
        if not isinstance(name, str):
            raise InvalidTypeError(f"an operation's name is a string, not {quote(name)}")
        device = devices.parse(device_name or "")
        tensorflow = self._find_in_tensorflow(name)
        if tensorflow is None:
            op, attrs = (
                (ops.CATALOGUE[name], ())
                if name in ops.CATALOGUE
                else ops.resolve(name, {}, self._functions.find)
            )
            self._op, self._is_function = op, name not in ops.CATALOGUE
            self._attrs: dict[str, Any] = dict(attrs)
        self._name, self._device, self._tensorflow = name, device, tensorflow
        self._constraint = device_name or ""
        self._inputs: list[Any] = []

    def _find_in_tensorflow(self, name: str) -> "TensorFlowOperation | None":
        """TensorFlow's names start with a capital. A function registered here hides one."""
        if not name[:1].isupper() or name in self._functions.own:
            return None
        _loading.preload("teletensor._tensorflow.operation")
        from teletensor._tensorflow import operation

        return operation.find(name, self._caller_of)

    def _caller_of(self, function: Any) -> Callable[..., list[TensorHandle]]:
        attrs = (("function", self._functions.find(function)),)
        return lambda *inputs: self._run(ops.control.call, attrs, inputs)[1]

    def set_device_name(self, name: str | None) -> None:
        """Replaces the constraint on where the op runs. Only its syntax is checked here."""
        self._device = devices.parse("" if name is None else name)
        self._constraint = name or ""

    def can_run_on(self, device: str) -> bool:
        """Whether the server has the op and a matching device, such as "cpu" or "gpu:0"."""
        home = self._attachment
        if isinstance(device, Device) and isinstance(device_target := device._target, DeviceTarget):
            exists = device_target.home is home or not isinstance(device_target, Attachment)
        else:
            exists = bool(home.devices.matching(device))
        return exists and (bool(self._tensorflow) or self._op.name in home.link.welcome.ops)

    def add_input(self, x: Any) -> None:
        """Adds a handle, a local array (copied) or a scalar, or one member of a list input."""
        self._add(x.copy("K") if isinstance(x, np.ndarray) else x)

    def _add(self, x: Any) -> None:
        if handles_in(x):
            raise InvalidValueError(f"{self._name}: add_input takes one array, not a list of them")
        if self._is_full():
            raise InvalidValueError(f"{self._name}: takes only {len(self._inputs)} inputs")
        self._inputs.append(x)

    def add_input_list(self, xs: Iterable[Any]) -> None:
        """Adds the members of a list input."""
        if not self._expects_list():
            raise InvalidValueError(f"{self._name}: input {len(self._inputs)} is not a list input")
        members = list(xs)
        if self._tensorflow:
            self._tensorflow.end_list_at(len(self._inputs), len(self._inputs) + len(members))
        for x in members:
            self.add_input(x)

    def _is_full(self) -> bool:
        if self._tensorflow:
            return self._tensorflow.arg_at(len(self._inputs)) is None
        most = len(self._op.inputs) + len(self._op.optional_inputs)
        return len(self._inputs) == most and not self._op.takes_list

    def _expects_list(self) -> bool:
        if self._tensorflow:
            arg = self._tensorflow.arg_at(len(self._inputs))
            return arg is not None and arg.is_list
        return self._op.takes_list and len(self._inputs) >= len(self._op.inputs)

    def _add_inputs(self, inputs: Sequence[Any]) -> None:
        for x in inputs:
            is_list = isinstance(x, list | tuple) and (
                bool(self._tensorflow) or any(isinstance(y, TensorHandle | np.ndarray) for y in x)
            )
            if is_list and (self._expects_list() or handles_in(x)):
                self.add_input_list(x)
            else:
                self._add(x)

    def set_attr(self, name: str, value: Any) -> None:
        """Checks and copies an attribute. The first value that is set stays until `reset()`.

        A function is given by its name or its FunctionDef. A function call ignores attributes.
        """
        if self._tensorflow:
            self._tensorflow.set_attr(name, value)
        elif not self._is_function and value is not None:
            self._attrs.setdefault(name, self._op.convert(name, value, self._functions.find))

    def execute(self) -> list[TensorHandle]:
        """Queues the op and returns its outputs, without waiting."""
        if self._tensorflow:
            target = self._target(self._inputs)
            with scope.device(device_of(target) if target.has_data else None):
                outputs = self._tensorflow.execute(target, self._inputs)
        else:
            attrs = self._op.bind(self._attrs, lambda function: function)
            target, outputs = self._run(self._op, attrs, self._inputs)
        if isinstance(target, DeviceTarget):
            full = self._attachment.devices.full_name(target)
            is_short = self._device.is_short or self._device == devices.DeviceName()
            self._device = full._replace(is_short=is_short and full.job in (None, "localhost"))
        return outputs

    def _run(
        self, op: ops.Op, attrs: ops.Attrs, inputs: Sequence[Any]
    ) -> tuple[Target, list[TensorHandle]]:
        updated: Sequence[TensorHandle] = ()
        function = dict(attrs).get("function")
        if isinstance(function, program.Program) and len(inputs) < len(function.parameters):
            inputs, updated = [*inputs, *function.captures], function.updated
        target = yield_to_updated(self._target(inputs), updated)
        return target, program.run(target, op, attrs, inputs, updated)

    def _target(self, inputs: Sequence[Any]) -> Target:
        device_target = target_in(self._attachment, inputs, self._constraint)
        return recorder_of(inputs) or device_target
