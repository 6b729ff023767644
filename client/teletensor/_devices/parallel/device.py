"""`ParallelDevice`: a custom device whose arrays have a part on each of several others."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from teletensor._core import dispatch, scope
from teletensor._core.device import Device, device_of, target_of
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, Value
from teletensor._devices.custom import (
    CustomTarget,
    DeviceOp,
    detached,
    observe,
    shared_spec,
    unobserved,
)
from teletensor._devices.parallel import moving
from teletensor._devices.parallel.moving import Parts
from teletensor._devices.parallel.running import Runner
from teletensor._gradients.registry import JointRule, Use
from teletensor._handles.apply import read, upload
from teletensor._handles.handle import TensorHandle
from teletensor._handles.reading import device_target_of
from teletensor._remote.attachment import Attachment
from teletensor_protocol import devices
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    quote,
    translating,
)

T = TypeVar("T")

_numbers = itertools.count()


class _Hooks:
    """A payload is a `Parts`."""

    def __init__(self, name: str, components: Sequence[DeviceTarget]) -> None:
        self._name = name
        self.components = components
        self.leaves = [leaf for x in components for leaf in _leaves_of(x)]
        self._runner = Runner(self.leaves)

    def copy_on(self, x: TensorHandle) -> Parts:
        return moving.copy_to_all(x, self.leaves)

    def copy_off(self, parts: Parts, device: Device) -> TensorHandle:
        if len(parts) > 1:
            raise UnsupportedError(
                f"an array on {self._name} has {len(parts)} components, so it cannot be read, "
                f"copied to {device} or written into an array there. Take them apart with "
                "x.device.unpack(x), or make what it updates with device=x.device"
            )
        assert isinstance(device._target, DeviceTarget)
        return moving.carry(parts[0], device._target)

    def execute(self, op: DeviceOp, inputs: Sequence[Any]) -> list[Parts]:
        return self._runner.run(op._op, op._attrs, inputs, op._outputs)

    def parts(self, parts: Parts) -> Parts:
        return parts

    def summarize(self, parts: Parts) -> str:
        tasks = list(dict.fromkeys(leaf.home for leaf in self.leaves))

        def label(target: DeviceTarget) -> str:
            name = devices.parse(target.name)
            if not name.is_short:
                return target.name
            if len(tasks) == 1 or isinstance(target, _ParallelTarget):
                return f"{name.type}:{name.number}"
            task = tasks.index(target.home)
            return str(name._replace(job="localhost", replica=0, task=task, is_short=False))

        def text(components: Sequence[DeviceTarget], rest: Iterator[TensorHandle]) -> str:
            items = [
                f'"{label(x)}": '
                + (
                    text(x.hooks.components, rest)
                    if isinstance(x, _ParallelTarget)
                    else next(rest).summarize_value()
                )
                for x in components
            ]
            return "{" + ", ".join(items) + "}"

        return text(self.components, iter(parts))


def _leaves_of(target: DeviceTarget) -> Sequence[DeviceTarget]:
    return target.hooks.leaves if isinstance(target, _ParallelTarget) else [target]


class _ParallelTarget(CustomTarget):
    """What the hooks cannot say: how local arrays, random states and gradients come and go."""

    hooks: _Hooks
    spans_contexts = True

    @property
    def part_count(self) -> int:
        return len(self.hooks.leaves)

    def check_usable(self, value: Value | None = None) -> None:
        for leaf in self.hooks.leaves:
            leaf.check_usable()

    def in_place(self, work: Callable[[], T]) -> T:
        """If the batch left before the old parts' frees, the server would have to copy them."""
        leaves = self.hooks.leaves
        if all(isinstance(leaf, Attachment) and leaf.home is self.home for leaf in leaves):
            return self.atomic(functools.partial(self.home.in_place, work))
        return self.atomic(work)

    def of_parts(self, parts: Sequence[TensorHandle]) -> Value:
        return self.wrap(tuple(parts), shared_spec(parts))

    def put(self, array: Array, dtype: DType) -> Value:
        return self.of_parts(unobserved(moving.upload_to_all, array, dtype, self.hooks.leaves))

    def put_parts(self, arrays: Sequence[Array]) -> Value:
        pairs = zip(self.hooks.leaves, arrays, strict=True)
        return self.of_parts([TensorHandle(Cell(leaf.put(x, x.dtype))) for leaf, x in pairs])

    def one_part(self, value: Value, taker: DeviceTarget) -> Value:
        parts: Parts = self.payload_of(value)
        near = next((x for x in parts if device_target_of(x).home is taker.home), parts[0])
        return detached(unobserved(moving.carry, near, taker)._cell.value)._cell.value

    def _gradient_of_copy(self) -> JointRule:
        def rule(use: Use) -> list[TensorHandle]:
            def total(g: TensorHandle) -> TensorHandle:
                target = g._cell.value.owner
                if target is source or not isinstance(target, _ParallelTarget):
                    return moving.carry(g, source)
                return functools.reduce(operator.add, map(total, target.unpack(g)))

            source = device_target_of(use.inputs[0])
            return list(map(total, use.gradients_or_zeros()))

        return rule

    def pack(self, arrays: Sequence[Any]) -> TensorHandle:
        values, parts = [], []
        for x, component in zip(arrays, self.hooks.components, strict=True):
            if isinstance(x, TensorHandle):
                values.append(read(moving.carry(x, component), component))
            else:
                with translating("pack"):
                    values.append(upload(x, component))
            if isinstance(component, _ParallelTarget):
                parts += [detached(y._cell.value) for y in component.payload_of(values[-1])]
            else:
                parts.append(detached(values[-1]))
        with translating("pack"):
            packed = self.of_parts(parts)
        observe(values, [packed], lambda use: self.unpack(use.gradients_or_zeros()[0]))
        return TensorHandle(Cell(packed))

    def unpack(self, x: TensorHandle) -> list[TensorHandle]:
        value = read(x, self)
        rest = (detached(part._cell.value) for part in self.payload_of(value))
        values = [
            component.of_parts(list(itertools.islice(rest, component.part_count)))
            if isinstance(component, _ParallelTarget)
            else next(rest)._cell.value
            for component in self.hooks.components
        ]
        observe([value], values, lambda use: [self.pack(use.gradients_or_zeros())])
        return [TensorHandle(Cell(value)) for value in values]


def parts_of(value: Value) -> Parts:
    """None, unless it is on a parallel device."""
    return value.owner.payload_of(value) if isinstance(value.owner, _ParallelTarget) else ()


class ParallelDevice(Device):
    """A device made of others. An op on one of its arrays runs on all of them at once.

    Components are names in the default context, devices of any context, or parallel devices.
    """

    __module__ = "teletensor"
    _target: _ParallelTarget

    def __new__(cls, components: Iterable[str]) -> "ParallelDevice":
        if isinstance(components, str) or not isinstance(components, Iterable):
            raise InvalidTypeError(
                f"a parallel device takes a list of devices, not {quote(components)}"
            )
        targets = list(map(_component, components))
        if not targets:
            raise InvalidValueError("a parallel device needs at least one component")
        self = str.__new__(cls, f"parallel:{next(_numbers)}")
        self._target = _ParallelTarget(self, targets[0].home, _Hooks(str(self), targets))
        return self

    @property
    def components(self) -> tuple[Device, ...]:
        """The devices that it was made of, in their order."""
        return tuple(map(device_of, self._target.hooks.components))

    def pack(self, arrays: Iterable[Any], /) -> TensorHandle:
        """One array from a handle or a local array for each component, which is copied there.

        They must have one dtype. A dimension in which they differ is None in the result's shape.
        """
        self._check_eager("pack")
        if isinstance(arrays, TensorHandle | Mapping | str) or not isinstance(arrays, Iterable):
            raise InvalidTypeError(
                f"pack takes a list with an array for each component, not {quote(arrays)}"
            )
        arrays, count = list(arrays), len(self.components)
        if len(arrays) != count:
            raise InvalidValueError(
                f"pack: {self} has {count} components, and was given {len(arrays)} arrays"
            )
        for index, x in enumerate(arrays):
            if isinstance(x, TensorHandle) and x._cell.value.owner is self._target:
                raise InvalidValueError(f"pack: array {index} is already on {self}")
        return self._target.pack(arrays)

    def unpack(self, x: TensorHandle, /) -> list[TensorHandle]:
        """x's present value on each component. Nothing is copied."""
        self._check_eager("unpack")
        if not isinstance(x, TensorHandle) or x._cell.value.owner is not self._target:
            raise InvalidValueError(f"unpack takes an array on {self}, not {quote(x)}")
        return self._target.unpack(x)

    def _check_eager(self, action: str) -> None:
        self._target.check_usable()
        if dispatch.active_trace.get() is not None:
            raise UnsupportedError(
                f"a function cannot {action}, since each component runs all of it: {action} "
                "outside it, and combine components with tt.all_reduce"
            )

    def __repr__(self) -> str:
        return f"<teletensor.ParallelDevice {self} of {list(self.components)}>"


def _component(name: str) -> DeviceTarget:
    target = name._target if isinstance(name, Device) else None
    if not isinstance(target, DeviceTarget):
        devices.parse(name)  # before any server is started
        target = target_of(str(name), scope.default_target())
    assert isinstance(target, DeviceTarget)
    return target
