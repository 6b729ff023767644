"""Objects that are made of handles, such as sparse arrays and models, and can have a name."""

import importlib
from typing import Any, ClassVar

from teletensor_protocol.errors import StateError, quote

# Where each kind's class is. Checkpoints hold these kinds.
_MODULES = {
    "interpolator": "teletensor.scipy.interpolate",
    "model": "teletensor._models.model",
    "sparse": "teletensor.scipy.sparse",
}
_CLASSES: dict[str, type["Compound"]] = {}


class Compound:
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls._kind, _CLASSES[kind] = kind, cls

    def _parts(self) -> dict[str, Any]:
        """Handles, numbers and strings, and lists and dicts of those."""
        raise NotImplementedError

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> "Compound":
        raise NotImplementedError


def rebuild(kind: str, parts: dict[str, Any]) -> Compound:
    if kind not in _MODULES:
        raise StateError(f"a newer teletensor has kept a {quote(kind)} there: upgrade this one")
    importlib.import_module(_MODULES[kind])
    return _CLASSES[kind]._from_parts(parts)
