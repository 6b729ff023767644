"""Matches a pattern one name at a time, so that it keeps to the roots as any path does."""

import fnmatch
import re
from collections.abc import Iterator

from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.files.store import Entry

# An escaped character, a class, or a bracket that opens none.
_SPECIAL = re.compile(r"\\(.)|\[([!^]?)(\]?[^\]]*)\]|\[", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
# What a search passes over: a link that leads out, a folder that is closed or has just gone.
_SKIPPED = (FileNotFoundError, NotADirectoryError, PermissionError, ValueError)


def matches(roots: Roots, pattern: str, job: Cancellable) -> Iterator[str]:
    """Whole paths, each once. `**` is any number of folders, and does not follow links."""
    if not pattern:
        return
    names = pattern.split("/")
    fixed = next((i for i, name in enumerate(names) if _has_wildcards(name)), len(names))
    start = "/".join(_ESCAPED.sub(r"\1", name) for name in names[:fixed])
    rest = [name for name in names[fixed:] if name not in ("", ".")]
    roots.check_spelling(pattern)
    if fixed:
        pending = [(roots.locate(start or "/"), 0)]
        if not pending[0][0].exists():
            return
    elif rest[0] == "**":
        pending = [(roots.locate(name), 0) for name in roots.names]
    else:
        matching = filter(_compiled(rest[0]).match, roots.names)
        pending = [(roots.locate(name), 1) for name in matching]
    seen = set()  # "**/**/**" reaches a folder in many ways
    while pending:
        stop_if_cancelled(job)
        location, depth = pending.pop()
        if (location.shown, depth) in seen:
            continue
        seen.add((location.shown, depth))
        if depth < len(rest):
            pending += _step(location, rest, depth)
        elif not pattern.endswith("/") or location.is_dir():
            yield location.shown


def _step(folder: Location, names: list[str], depth: int) -> Iterator[tuple[Location, int]]:
    try:
        entries = folder.entries()
    except _SKIPPED:
        return
    is_last = depth == len(names) - 1
    if names[depth] == "**":
        yield folder, depth + 1
        steps = [(x, depth if x.is_dir else depth + 1) for x in entries if x.is_dir or is_last]
    else:
        match = _compiled(names[depth]).match
        candidates = (x for x in entries if is_last or x.is_dir or x.is_link)
        steps = [(entry, depth + 1) for entry in candidates if match(entry.name)]
    for entry, next_depth in steps:
        if child := _child(folder, entry):
            yield child, next_depth


def _child(folder: Location, entry: Entry) -> Location | None:
    child = folder.listed(entry)
    try:
        return child.checked() if entry.is_link else child
    except _SKIPPED:
        return None


def _has_wildcards(name: str) -> bool:
    return any(character in "*?[" for character in _ESCAPED.sub("", name))


def _compiled(name: str) -> re.Pattern[str]:
    """The standard library's translation never backtracks far, so no pattern hangs the server.

    With fsspec's, or wcmatch's on Python 3.10, each star of `*a*a*a*b` multiplies the time.
    `fnmatch.filter` would keep up to 32,768 patterns.
    """
    return re.compile(fnmatch.translate(_for_fnmatch(name)))


def _for_fnmatch(name: str) -> str:
    """It has no backslash, and knows `[!a]` but not `[^a]`."""

    def rewrite(found: re.Match[str]) -> str:
        escaped, negation, members = found.groups()
        if members:
            return "[" + ("!" if negation else "") + _ESCAPED.sub(r"\1", members) + "]"
        return "".join(f"[{c}]" if c in "*?[" else c for c in escaped or found[0])

    return _SPECIAL.sub(rewrite, name)
