"""What a format's module gives to a load, and takes from a save."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from teletensor_protocol.dtypes import BOOL, Array, DType
from teletensor_protocol.errors import StateError
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest

UNNAMED = "arr_0"  # as np.savez names an array that has no name

_COMPRESSIONS = ("gz", "bz2", "xz", "zst", "zstd", "zip")

Ranges: TypeAlias = tuple[range, ...]  # ascending, one for each axis


class Categories(NamedTuple):
    names: tuple[str, ...]
    is_sorted: bool  # else their order is the file's own


class Pieces(NamedTuple):
    """What several files have of one array."""

    each: Sequence[Any]  # a `Stored` for each file
    axis: int
    is_stacked: bool


class Sparse(NamedTuple):
    kind: str  # the name of SciPy's class
    nbytes: int  # the most that reading it takes
    read: Callable[[], list[Array]]  # gives its parts, which nobody has checked


class Stored(NamedTuple):
    """An array that is still in its file."""

    shape: Ints
    dtype: DType
    # Writes the ranges' elements into an array that has the ranges' lengths, none of them 0.
    fill: Callable[[Array, Ranges], None]
    is_column_major: bool = False
    chunk: Ints | None = None  # the shape that is decoded whole, for any part of it
    is_picture: bool = False
    labels: tuple[str, ...] = ()  # of a table's columns, unless they were chosen by name
    dimensions: tuple[str, ...] = ()
    attributes: Mapping[str, Any] = {}  # all of them only for a description
    categories: Categories | None = None
    # If all its values are one text or are missing, that or nothing: other files may have text.
    as_text: Categories | None = None
    # Only in a description: why a load would refuse it, and whether it has a shape and a dtype.
    problem: str = ""
    is_known: bool = True
    pieces: Pieces | None = None  # if each file can be read by itself
    sparse: Sparse | None = None  # then it has no `fill`


class Target(NamedTuple):
    """An array in a file, open for writing."""

    shape: Ints
    dtype: DType
    chunk: Ints | None
    attributes: Mapping[str, Any]
    write: Callable[[tuple[slice, ...], Array], None]


Contents: TypeAlias = Stored | dict[str, Stored]
Arrays: TypeAlias = Array | dict[str, Array]


def unread(out: Array, ranges: Ranges) -> None:
    raise StateError("that array was only described")


def unknown(**description: Any) -> Stored:
    return Stored((), BOOL, unread, is_known=False, **description)


def named(contents: Contents) -> dict[str, Stored]:
    return contents if isinstance(contents, dict) else {"": contents}


def _last_suffix(path: str) -> str:
    name = path.rstrip("/").rpartition("/")[2]
    return name.rpartition(".")[2].lower() if "." in name else ""


def compression_of(path: str) -> str:
    return suffix if (suffix := _last_suffix(path)) in _COMPRESSIONS else ""


def suffix_of(request: LoadRequest | SaveRequest) -> str:
    """Of "x.csv.gz" it is "csv"."""
    if request.format:
        return request.format.rpartition(".")[2].lower()
    path = request.path
    return _last_suffix(path.rpartition(".")[0] if compression_of(path) else path)


def by_name(arrays: Arrays) -> dict[str, Array]:
    return arrays if isinstance(arrays, dict) else {UNNAMED: arrays}
