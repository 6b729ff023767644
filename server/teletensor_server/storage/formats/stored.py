"""What a format's module gives to a load, and takes from a save."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest

UNNAMED = "arr_0"  # as np.savez names an array that has no name

Ranges: TypeAlias = tuple[range, ...]  # ascending, one for each axis


class Stored(NamedTuple):
    """An array that is still in its file."""

    shape: Ints
    dtype: DType
    # Writes the ranges' elements into an array that has the ranges' lengths, none of them 0.
    fill: Callable[[Array, Ranges], None]
    is_column_major: bool = False
    chunk: Ints | None = None  # the shape that is decoded whole, for any part of it


Contents: TypeAlias = Stored | dict[str, Stored]
Arrays: TypeAlias = Array | dict[str, Array]


def suffix_of(request: LoadRequest | SaveRequest) -> str:
    name = request.format or request.path.rstrip("/")
    has_suffix = request.format or "." in name
    return name.rpartition(".")[2].lower() if has_suffix else ""


def by_name(arrays: Arrays) -> dict[str, Array]:
    return arrays if isinstance(arrays, dict) else {UNNAMED: arrays}
