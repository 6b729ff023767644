"""Device names: `cpu:0`, and TensorFlow's `/job:localhost/replica:0/task:0/device:CPU:0`."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, NotFoundError, quote

_MAX_NAME_LENGTH = 1024
_WORD = "[A-Za-z][A-Za-z0-9_]*"
_NUMBER = "[0-9]{1,9}"
_SHORT = re.compile(rf"(?P<type>{_WORD})(?::(?P<number>{_NUMBER}))?")
_PARTS = [
    re.compile(pattern)
    for pattern in (
        rf"job:(?P<job>{_WORD}|\*)",
        rf"replica:(?P<replica>{_NUMBER}|\*)",
        rf"task:(?P<task>{_NUMBER}|\*)",
        rf"device:(?P<type>{_WORD}|\*)(?::(?P<number>{_NUMBER}|\*))?",
        rf"(?P<type>cpu|CPU|gpu|GPU):(?P<number>{_NUMBER}|\*)",
    )
]


class DeviceName(NamedTuple):
    """A constraint on where an op runs. None matches anything."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None
    is_short: bool = False

    def __str__(self) -> str:
        if self.is_short and self.type:
            return self.type.lower() + ("" if self.number is None else f":{self.number}")
        parts = {"job": self.job, "replica": self.replica, "task": self.task}
        if self.type is not None or self.number is not None:
            parts["device"] = f"{self.type or '*'}:{'*' if self.number is None else self.number}"
        return "".join(f"/{key}:{value}" for key, value in parts.items() if value is not None)


def parse(name: str) -> DeviceName:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a device name is a string, not {quote(name)}")
    if len(name) > _MAX_NAME_LENGTH:
        raise InvalidValueError(f"the device name {quote(name)} is too long")
    if short := _SHORT.fullmatch(name):
        return DeviceName(**_fields(short), is_short=True)._replace(type=short["type"].upper())
    fields: dict[str, Any] = {}
    head, *parts = ("" if name == "/" else name).split("/")
    matches = [next(filter(None, (p.fullmatch(part) for p in _PARTS)), None) for part in parts]
    if head or None in matches:
        raise InvalidValueError(
            f"malformed device name {quote(name)}; write 'cpu:0' or '/job:localhost/device:CPU:0'"
        )
    for match in filter(None, matches):
        fields.update(_fields(match))
    if fields.get("type") in ("cpu", "gpu"):
        fields["type"] = fields["type"].upper()
    return DeviceName(**fields)


def _fields(match: re.Match[str]) -> dict[str, Any]:
    return {
        key: None if text in (None, "*") else int(text) if text.isdigit() else text
        for key, text in match.groupdict().items()
    }


def find(constraint: DeviceName, devices: Sequence[str]) -> DeviceName | None:
    """The first of a server's devices that fits, in full and in the constraint's spelling."""
    for name in devices:
        device = parse(name)._replace(job="localhost", replica=0, task=0)
        if all(want in (None, have) for want, have in zip(constraint[:5], device, strict=False)):
            return device._replace(is_short=constraint.is_short or constraint == DeviceName())
    return None


def place(constraint: DeviceName, devices: Sequence[str]) -> DeviceName:
    device = find(constraint, devices)
    if device is None:
        raise NotFoundError(
            f"no device matches {quote(str(constraint))}; the server has {', '.join(devices)}"
        )
    return device
