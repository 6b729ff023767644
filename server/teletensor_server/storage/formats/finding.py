"""The files that a load means by a list, a pattern or a folder, and their order."""

import decimal
import functools
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from teletensor_protocol.errors import (
    FileMissingError,
    InvalidValueError,
    IsAFolderError,
    LimitError,
    quote,
)
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files import globbing
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import catalogue
from teletensor_server.storage.formats.stored import suffix_of

MAX_FILES = 100_000
_MAX_DEPTH = 32
_PICTURES = ("tiff", "png", "jpeg")
# The second takes one dot between digits for a decimal point, but not those of "2024.1.15".
_NUMBERS = "[0-9]+", r"(?<![0-9])(?<![0-9]\.)[0-9]+\.[0-9]+(?!\.?[0-9])|[0-9]+"
_NUMBERED_PART = re.compile(r"(?<=^part[.-])\d+(?=\.)")


class Source(NamedTuple):
    location: Location
    request: LoadRequest  # for this file alone


def sources(roots: Roots, request: LoadRequest, job: Job) -> tuple[list[Source], bool]:
    """With whether they are to be joined. A file of the very name goes before a pattern."""
    paths, is_many = list(request.paths) or [request.path], bool(request.paths)
    if request.pattern and not roots.locate(request.path).exists():
        paths, is_many = _matches(roots, request, job), True
    plain = _changed(request, ("paths", "pattern"))
    found: list[Source] = []
    for path in paths:
        stop_if_cancelled(job)
        source = Source(roots.locate(path), _changed(plain, path=path))
        inside = _in_folder(*source, job)
        found += inside or [source]
        is_many |= bool(inside)
        _check_count(len(found))
    if is_many and paths != [request.path]:
        # The folders below this one, such as "year=2024", are a table's columns.
        fixed = re.split(r"[*?[]", request.path)[0] or os.path.commonprefix(paths)  # noqa: RUF071
        table = _changed(plain, ["path"], path=fixed.rpartition("/")[0], format="parquet")
        found = [x._replace(request=table) if _is_parquet(x.request) else x for x in found]
    return found, is_many or bool(request.axis) or request.HasField("stack")


def _is_parquet(request: LoadRequest) -> bool:
    return catalogue.name_for(suffix_of(request)) == "parquet"


def _changed(request: LoadRequest, cleared: Iterable[str] = (), **fields: str) -> LoadRequest:
    copy = LoadRequest()
    copy.CopyFrom(request)
    for name in cleared:
        copy.ClearField(name)
    copy.MergeFrom(LoadRequest(**fields))  # type: ignore[arg-type]
    return copy


def _check_count(count: int) -> None:
    if count > MAX_FILES:
        raise LimitError(f"a load takes at most {MAX_FILES:,} files")


def _matches(roots: Roots, request: LoadRequest, job: Job) -> list[str]:
    """As in a shell, a wildcard passes over a leading dot: macOS leaves "._x.npy" beside x.npy."""
    wants_hidden = request.pattern.rpartition("/")[2].startswith(".")
    found = globbing.matches(roots, request.pattern, job)
    shown = (x for x in found if wants_hidden or not x.rpartition("/")[2].startswith("."))
    paths = list(itertools.islice(shown, MAX_FILES + 1))
    _check_count(len(paths))
    if not paths:
        problem = f"{quote(request.path)}: No such file or directory, and none matches it"
        raise FileMissingError(f"{problem}. {roots.locate(request.path).root.hint}".strip(". "))
    return _in_order(paths)


def _in_order(names: Collection[str]) -> list[str]:
    """Runs of digits count as numbers, so that 2 comes before 10."""

    def key(number: str, name: str) -> tuple[list[Any], str]:
        runs = re.split(f"({number})", name)
        return [decimal.Decimal(x) if i % 2 else x for i, x in enumerate(runs)], name

    natural, by_value = (sorted(names, key=functools.partial(key, x)) for x in _NUMBERS)
    for one, other in zip(natural, by_value, strict=True):
        if one != other:
            raise InvalidValueError(
                f"{quote(one)} and {quote(other)} could come in either order, since a dot could "
                "be a decimal point: pass a list"
            )
    return natural


def _in_folder(folder: Location, request: LoadRequest, job: Job) -> list[Source]:
    """The parts of a Parquet table, or pictures. A file has none, nor does a Zarr store."""
    stated = catalogue.name_for(suffix_of(request))
    if stated not in ("", "parquet", *_PICTURES) or not folder.is_dir():
        return []
    files = [folder.listed(x) for x in folder.entries() if not x.name.startswith(".")]
    kinds = {_kind(x) for x in files} & {"parquet", *_PICTURES}
    if len(kinds) > 1 and not stated:
        raise InvalidValueError(
            f"{quote(folder.shown)} has files of {' and '.join(sorted(kinds))}: choose with "
            "format=, or with a pattern"
        )
    kind = stated or next(iter(kinds), "parquet")
    if kind in _PICTURES:
        by_name = {x.name: x for x in files if _kind(x) == kind}
        chosen = map(by_name.__getitem__, _in_order(by_name))
        found = [Source(x.checked(), _changed(request, path=x.shown)) for x in chosen]
    else:
        parts = list(itertools.islice(_parts(folder, 0, job), MAX_FILES + 1))
        of_table = _changed(request, format="parquet")
        is_table = stated or any(_kind(x) == kind for x in parts)  # a part needs no suffix
        found = [Source(x, of_table) for x in parts if is_table]
    if not found:
        raise IsAFolderError(
            f"{quote(folder.shown)} is a folder, with no {stated or 'Parquet or picture'} files. "
            "Pass format='zarr' or format='parquet', or else a pattern such as '*.npy'"
        )
    return found


def _kind(file: Location) -> str:
    return catalogue.name_for(suffix_of(LoadRequest(path=file.name)))


def _parts(folder: Location, depth: int, job: Job) -> Iterator[Location]:
    """In pyarrow's order, except that Dask's part 10 comes after its part 9."""

    def order(child: Location) -> str:
        return _NUMBERED_PART.sub(lambda x: x[0].zfill(20), child.name) + "/"

    stop_if_cancelled(job)
    if depth > _MAX_DEPTH:
        raise InvalidValueError(f"{quote(folder.shown)} is too deep, or holds itself")
    children = {folder.listed(x): x for x in folder.entries() if not x.name.startswith(("_", "."))}
    for child in sorted(children, key=order):
        if children[child].is_dir or (children[child].is_link and child.checked().is_dir()):
            yield from _parts(child, depth + 1, job)
        else:
            yield child
