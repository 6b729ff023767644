"""Keeps a Zarr group's consolidated metadata true when something below it changes.

Readers believe that summary and never look at the arrays' own metadata. So it is taken away before
the change and made anew afterwards: a crash in between leaves a store that is slower to open, but
right. It is plain JSON, and the zarr library need not be installed.
"""

import contextlib
import fcntl
import json
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from teletensor_server.storage.files.store import Parts, Store

_FORMAT_3, _SUMMARY_3 = "zarr.json", "consolidated_metadata"
_FORMAT_2, _SUMMARY_2 = (".zarray", ".zgroup", ".zattrs"), ".zmetadata"
_MAX_BYTES = 64 << 20
_POLL_SECONDS = 0.005

_locks: weakref.WeakValueDictionary[int, threading.Lock] = weakref.WeakValueDictionary()
_finding_lock = threading.Lock()
shared_file: int | None = None  # whose bytes a server's workers lock, to take turns


@contextlib.contextmanager
def kept_current(store: Store, changed: Parts, is_folder: bool) -> Iterator[None]:
    if not (is_folder or changed[-1:] in [(name,) for name in (_FORMAT_3, *_FORMAT_2)]):
        yield
        return
    # A group's own file holds its summary, or says that it is a group. That is the user's to write.
    is_own = not is_folder and changed[-1] != ".zattrs"
    groups = _groups_around(store, changed[:-1] if is_own else changed)
    summarised: set[tuple[Parts, int]] = set()
    try:
        for group in groups:
            with _lock_for(store, group[0]):
                if _take_away(store, *group):
                    summarised.add(group)
        yield
    finally:
        for group in groups:
            with _lock_for(store, group[0]):
                # Another change may have had it away before, and put it back meanwhile.
                if _take_away(store, *group) or group in summarised:
                    # What cannot be read here, a reader has to find for itself.
                    with contextlib.suppress(PermissionError, ValueError, RecursionError):
                        _summarise(store, *group)


@contextlib.contextmanager
def _lock_for(store: Store, group: Parts) -> Iterator[None]:
    """Without it, the older of two summaries could be written last."""
    position = zlib.crc32(store.address(group).encode(errors="replace"))
    with _finding_lock:
        lock = _locks.setdefault(position, threading.Lock())
    with lock, contextlib.ExitStack() as cleanup:
        if shared_file is not None:
            while not _try_to_lock(shared_file, position):
                time.sleep(_POLL_SECONDS)
            cleanup.callback(fcntl.lockf, shared_file, fcntl.LOCK_UN, 1, position)
        yield


def _try_to_lock(file: int, position: int) -> bool:
    """A lock that waits could report a deadlock, since it takes all threads for one owner."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, position)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _groups_around(store: Store, parts: Parts) -> list[tuple[Parts, int]]:
    """With their formats, from the nearest to the top of the store."""
    groups = []
    with contextlib.suppress(PermissionError, ValueError):  # no reader takes that for a group
        for depth in reversed(range(len(parts))):
            folder = parts[:depth]
            if (_read(store, folder, _FORMAT_3) or {}).get("node_type") == "group":
                groups.append((folder, 3))
            elif _read(store, folder, ".zgroup") is not None:
                groups.append((folder, 2))
            elif _read(store, folder, ".zarray") is None:
                break
    return groups


def _take_away(store: Store, group: Parts, version: int) -> bool:
    """Returns whether the group had a summary."""
    if version == 2:
        try:
            store.remove_file((*group, _SUMMARY_2))
        except FileNotFoundError:
            return False
        return True
    metadata = _read(store, group, _FORMAT_3) or {}
    if metadata.pop(_SUMMARY_3, None) is None:
        return False
    _write(store, group, _FORMAT_3, metadata)
    return True


def _summarise(store: Store, group: Parts, version: int) -> None:
    if version == 2:
        summary = {"metadata": dict(_files_2(store, group, "")), "zarr_consolidated_format": 1}
        _write(store, group, _SUMMARY_2, summary)
    elif metadata := _read(store, group, _FORMAT_3):
        metadata[_SUMMARY_3] = _inline(dict(_members_3(store, group, "")))
        _write(store, group, _FORMAT_3, metadata)


def _files_2(store: Store, folder: Parts, prefix: str) -> Iterator[tuple[str, Any]]:
    found = {x: data for x in _FORMAT_2 if (data := _read(store, folder, x)) is not None}
    if ".zarray" in found or ".zgroup" in found:
        yield from ((prefix + name, data) for name, data in found.items())
    for name in _folders_in(store, folder) if ".zgroup" in found else ():
        yield from _files_2(store, (*folder, name), f"{prefix}{name}/")


def _members_3(store: Store, group: Parts, prefix: str) -> Iterator[tuple[str, Any]]:
    for name in _folders_in(store, group):
        metadata = _read(store, (*group, name), _FORMAT_3)
        if metadata and metadata.get("node_type") == "group":
            yield prefix + name, {**metadata, _SUMMARY_3: _inline({})}
            yield from _members_3(store, (*group, name), f"{prefix}{name}/")
        elif metadata:
            yield prefix + name, metadata


def _inline(members: dict[str, Any]) -> dict[str, Any]:
    return {"kind": "inline", "must_understand": False, "metadata": members}


def _folders_in(store: Store, group: Parts) -> list[str]:
    return sorted(entry.name for entry in store.entries(group) if entry.is_dir or entry.is_link)


def _read(store: Store, folder: Parts, name: str) -> dict[str, Any] | None:
    try:
        store.check((*folder, name))
        found = json.loads(store.read_range((*folder, name), 0, _MAX_BYTES))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    return found if isinstance(found, dict) else None


def _write(store: Store, folder: Parts, name: str, metadata: dict[str, Any]) -> None:
    with store.writing((*folder, name), None) as file:
        file.write(json.dumps(metadata, indent=2).encode())
