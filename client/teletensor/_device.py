"""A device's name, together with the context that it belongs to."""

from teletensor._attachment import Attachment
from teletensor._values import Target
from teletensor_protocol import devices


class Device(str):
    """Equal to its name, such as "cpu:0", but not to a device of another context."""

    target: Target

    def __new__(cls, name: str, target: Target) -> "Device":
        device = super().__new__(cls, name)
        device.target = target
        return device

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device) and other.target is not self.target:
            return False
        return super().__eq__(other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)

    __hash__ = str.__hash__


def device_of(target: Target) -> Device:
    """Where the target's arrays are. A server has one device."""
    name = target.link.welcome.devices[0] if isinstance(target, Attachment) else "cpu:0"
    return Device(name, target)


def check_exists(name: str, target: Target) -> None:
    constraint = devices.parse(name)
    if isinstance(target, Attachment):
        devices.place(constraint, target.link.welcome.devices)
