"""The named tuple that a model with several outputs gives."""

import collections
import functools
from typing import Any

from teletensor_protocol.errors import InvalidKeyError, UnsupportedError, quote
from teletensor_protocol.packs.models import Port


@functools.lru_cache(maxsize=256)
def tuple_for(ports: tuple[Port, ...]) -> Any:
    """It can be indexed by name too, since a name such as "logits:0" can be no attribute."""
    positions = {x.name: i for i, x in enumerate(ports)}
    replaced = {x.replaces: x.name for x in ports if x.replaces}

    def get(self: tuple[Any, ...], key: Any) -> Any:
        if isinstance(key, str) and key in replaced:
            raise UnsupportedError(
                f"the output {quote(key)} is a sequence of maps, which no handle can hold. "
                f"{quote(replaced[key])} has its values, with a column for each class"
            )
        if isinstance(key, str) and key not in positions:
            raise InvalidKeyError(f"there is no output {quote(key)}, only {quote(list(positions))}")
        index = positions[key] if isinstance(key, str) else key
        found = tuple.__getitem__(self, index)
        if not (isinstance(index, slice) or (port := ports[index]).is_array):
            raise UnsupportedError(
                f"the output {quote(port.name)} is {port.dtype}, which no handle can hold"
            )
        return found

    base = collections.namedtuple("Outputs", positions, rename=True)  # type: ignore[misc]
    refused = (*replaced, *(x.name for x in ports if not x.is_array))
    members = {
        name: property(functools.partial(get, key=name))
        for name in refused
        if not name.startswith("_")
    }
    return type("Outputs", (base,), {**members, "__slots__": (), "__getitem__": get})
