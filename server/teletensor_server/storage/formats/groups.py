"""Files of several arrays, and how `key` chooses among them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from teletensor_protocol.errors import (
    Error,
    InvalidKeyError,
    InvalidTypeError,
    InvalidValueError,
    UnsupportedDTypeError,
    quote,
)
from teletensor_protocol.v1.formats_pb2 import LoadRequest, Selection
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats.reporting import naming
from teletensor_server.storage.formats.stored import UNNAMED, Contents, Stored, unknown

_MAX_DEPTH = 32
_MAX_LISTED = 20


class Group(NamedTuple):
    names: Collection[str]
    # None for what is neither an array nor a group.
    member: Callable[[str], "Stored | Group | None"]
    attributes: Callable[[], Mapping[str, Any]] = dict
    is_mixed: bool = False  # it is usual for it to hold other things, which are then left out


def choose(root: Group, request: LoadRequest, job: Job) -> Contents:
    if not request.HasField("key"):
        everything = dict(_flatten(root, "", "", request, job))
        return everything[UNNAMED] if list(everything) == [UNNAMED] else everything
    chosen: dict[str, Stored] = {}
    for item in request.key.items:
        key = _name_of(item)
        found = _find(root, key)
        if isinstance(found, Group):
            prefix = f"{key.rstrip('/')}/"
            chosen.update(
                _flatten(found, prefix, "" if request.key.is_single else prefix, request, job)
            )
        elif request.key.is_single:
            return {key: found} if request.describe else found
        else:
            chosen[key] = found
    return chosen


def _name_of(item: Selection.Item) -> str:
    if not item.HasField("name"):
        raise InvalidTypeError("a key is a name; to pick rows, pass index=")
    return item.name


def _find(root: Group, key: str) -> Stored | Group:
    node: Stored | Group = root
    for name in [key] if key in root.names else filter(None, key.split("/")):
        if isinstance(node, Stored):
            raise InvalidKeyError(f"there is no {quote(key)}: only a group has members")
        with naming(quote(key)):
            member = node.member(name) if name in node.names else None
        if member is None:
            raise InvalidKeyError(
                f"there is no {quote(key)}, only {listing([x for x in node.names if x != name])}"
            )
        node = member
    return node


def _flatten(
    group: Group, path: str, prefix: str, request: LoadRequest, job: Job
) -> Iterator[tuple[str, Stored]]:
    """`path` is the group's place in the file, and `prefix` starts its arrays' names."""
    if path.count("/") > _MAX_DEPTH:
        raise InvalidValueError(f"the group {quote(path)} is too deep, or holds itself: pass key=")
    if request.describe:
        yield prefix or "/", unknown(attributes=group.attributes())
    for name in group.names:
        stop_if_cancelled(job)
        with naming(f"{quote(path + name)} (which key= can leave out)"):
            member = _member(group, name, request)
        if isinstance(member, Stored):
            yield prefix + name, member
        elif member is not None and not request.as_dataset:
            yield from _flatten(member, f"{path}{name}/", f"{prefix}{name}/", request, job)


def _member(group: Group, name: str, request: LoadRequest) -> Stored | Group | None:
    try:
        return group.member(name)
    except Error as error:
        if request.describe and not isinstance(error, OSError | MemoryError | RuntimeError):
            return unknown(problem=str(error))
        if group.is_mixed and isinstance(error, UnsupportedDTypeError):
            return None
        raise


def listing(names: Collection[str]) -> str:
    shown = ", ".join(map(quote, list(names)[:_MAX_LISTED])) or "nothing"
    more = len(names) - _MAX_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def check_paths(names: Collection[str], reserved: Collection[str] = ()) -> None:
    """For the formats in which a slash makes a group."""
    for name in names:
        parts = name.split("/")
        if "\0" in name or any(part in ("", ".", "..", *reserved) for part in parts):
            raise InvalidValueError(f"an array cannot have the name {quote(name)} in this format")
        for count in range(1, len(parts)):
            if (parent := "/".join(parts[:count])) in names:
                raise InvalidValueError(f"{quote(parent)} cannot be both an array and a group")
