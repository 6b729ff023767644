"""A context's devices by name: the server's, and those that were registered here."""

import threading
from collections.abc import Sequence

from teletensor._core.device_target import DeviceTarget
from teletensor_protocol import devices
from teletensor_protocol.devices import DeviceName
from teletensor_protocol.errors import AlreadyExistsError, InvalidValueError, NotFoundError, quote

_MAX_REMEMBERED = 256


def _fits(constraint: DeviceName, name: DeviceName) -> bool:
    return all(want in (None, have) for want, have in zip(constraint[:5], name, strict=False))


class DeviceTable:
    def __init__(self, served: Sequence[DeviceTarget]) -> None:
        self.served = served
        self.registered: list[DeviceTarget] = []
        self._places: dict[DeviceName, DeviceTarget] = {
            devices.place(DeviceName(), [x.name])._replace(is_short=False): x for x in served
        }
        self._found: dict[str, list[DeviceTarget]] = {}
        self._lock = threading.Lock()

    def matching(self, name: str) -> list[DeviceTarget]:
        found = self._found.get(name) if isinstance(name, str) else None
        if found is None:
            constraint = devices.parse(name)
            with self._lock:
                if len(self._found) >= _MAX_REMEMBERED:
                    self._found.clear()
                found = [x for full, x in self._places.items() if _fits(constraint, full)]
                self._found[name] = found
        return found

    def find(self, name: str, near: DeviceTarget | None = None) -> DeviceTarget:
        """`near` if it fits the name, and else the first device that does."""
        found = self.matching(name)
        if near is not None and (near in found or name in (near.name, "", "/")):
            return near
        if not found:
            custom = ", ".join(x.name for x in self.registered)
            raise NotFoundError(
                f"no device matches {quote(name)}; the server has "
                + ", ".join(x.name for x in self.served)
                + (custom and f", and this client has {custom}")
            )
        return found[0]

    def full_name(self, place: DeviceTarget) -> DeviceName:
        known = (full for full, x in list(self._places.items()) if x is place)
        return next(known, None) or devices.parse(place.name)

    def register(self, name: DeviceName, place: DeviceTarget) -> None:
        if None in name[:5]:
            raise InvalidValueError(
                "a device is registered under a full name, such as "
                f"'/job:localhost/replica:0/task:0/device:CUSTOM:0', not {quote(str(name))}"
            )
        with self._lock:
            if name in self._places:
                raise AlreadyExistsError(f"there is already a device named {quote(str(name))}")
            self._places[name] = place
            self.registered.append(place)
            self._found.clear()
