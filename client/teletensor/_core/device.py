"""A device's name together with its context."""

from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Target
from teletensor_protocol import devices


class Device(str):
    """A device's name, such as "cpu:0", as a string that selects its context too.

    It equals that name, but not a device of another context.
    """

    _target: Target

    def __new__(cls, name: str, target: Target) -> "Device":
        device = super().__new__(cls, name)
        device._target = target
        return device

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device) and other._target is not self._target:
            return False
        return super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    def __copy__(self) -> "Device":
        return self

    def __deepcopy__(self, memo: object) -> "Device":
        """A copy of a model keeps its device, which a bare name might not find."""
        return self

    __hash__ = str.__hash__


def device_of(target: Target) -> Device:
    """Where the target's arrays are."""
    name = target.name if isinstance(target, DeviceTarget) else target.device_name  # type: ignore[attr-defined]
    return name if isinstance(name, Device) and name._target is target else Device(name, target)


def target_of(device: str, near: Target) -> Target:
    """A bare name is looked up in the context of `near`, and means `near` itself if that fits."""
    if isinstance(near, DeviceTarget):
        if isinstance(device, Device):
            return device._target
        return near.home.devices.find(device, near)
    if not isinstance(device, Device):
        devices.parse(device)
    near.note_device(device)  # type: ignore[attr-defined]
    return device._target if isinstance(device, Device) else near
