"""`info`: what a file holds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from teletensor import _display
from teletensor._display import Displayed
from teletensor._files import arrays
from teletensor._files.paths import Paths
from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidKeyError, quote
from teletensor_protocol.v1.formats_pb2 import Description


class ArrayInfo(NamedTuple):
    """An array as `tt.load` would give it. If that would refuse it, `problem` says why.

    `shape` and `dtype` are then those that it is stored with, or None. `chunks` is the shape that
    is decoded whole for any part of it, and `columns` has a table's names.
    """

    shape: tuple[int, ...] | None
    dtype: DType | None
    chunks: tuple[int, ...] | None
    dimensions: tuple[str, ...]
    columns: tuple[str, ...]
    is_categorical: bool
    attributes: dict[str, Any]
    problem: str


class Inventory(Displayed, Mapping[str, ArrayInfo]):
    """A file's arrays by name, from `tt.info`. One that has no name is `arr_0`."""

    def __init__(self, title: str, descriptions: Iterable[Description]) -> None:
        self._title = title
        self._arrays: dict[str, ArrayInfo] = {}
        self._groups: dict[str, dict[str, Any]] = {}
        for x in descriptions:
            if x.name.endswith("/"):
                self._groups[x.name.rstrip("/")] = json.loads(x.attributes)
            else:
                self._arrays[x.name] = _decoded(x)

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of the file, or of the group that `key` chose."""
        return self._groups.get("", {})

    @property
    def groups(self) -> dict[str, dict[str, Any]]:
        """The attributes of each group inside."""
        return {name: x for name, x in self._groups.items() if name}

    def __getitem__(self, name: str) -> ArrayInfo:
        if name not in self._arrays:
            raise InvalidKeyError(f"there is no {quote(name)}, only {quote(list(self))}")
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def _card(self) -> Any:
        return _display.inventory_card(self._title, self)


def _decoded(x: Description) -> ArrayInfo:
    return ArrayInfo(
        tuple(x.shape) if x.dtype else None,
        dtypes.named(x.dtype) if x.dtype else None,
        tuple(x.chunk) or None,
        tuple(x.dimensions),
        tuple(x.columns),
        x.is_text,
        json.loads(x.attributes),
        x.problem,
    )


def info(path: Paths, key: arrays.Choice | None = None, **options: Any) -> Inventory:
    """Lists the arrays that `tt.load` would read with the same arguments, and loads none."""
    _, attachment, request = arrays.request_for("info", path, key, **options)
    request.describe = True
    title = request.path or f"{request.paths[0]} and {len(request.paths) - 1:,} more"
    return Inventory(title, attachment.request(load=request).loaded.descriptions)
