"""Replaces remote files and folders so that a failure leaves the old ones whole.

No store swaps a folder in one step. So the new one is uploaded beside it, the old one is copied
aside, and a note says that the swap has begun. Whoever finds the note puts the old one back:

    .teletensor-partial-MACHINE/ID/new/...
    .teletensor-partial-MACHINE/ID/old/...
    .teletensor-partial-MACHINE/ID/swapping/NAME

ID is that of the write's local scratch folder, whose lock tells whether it is still going on.
"""

import contextlib
import hashlib
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from teletensor_server.executor.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.files import staging
from teletensor_server.files.remote.system import RemoteSystem
from teletensor_server.files.store import Parts

# They go first and come last, so that half a Zarr store does not open and read as zeros.
_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}


def replace_file(
    system: RemoteSystem, local_path: str, target: Parts, write_id: str, job: Cancellable | None
) -> None:
    if system.is_bucket:
        sweep(system, target[:-1])
        system.upload(local_path, target, job)
        return
    with _scratch(system, target[:-1], write_id) as scratch:
        system.make_folder(scratch)
        system.upload(local_path, (*scratch, "new"), job)
        stop_if_cancelled(job)
        system.move((*scratch, "new"), target)


def replace_folder(
    system: RemoteSystem, local_path: str, target: Parts, write_id: str, job: Cancellable | None
) -> None:
    found = (path for path in Path(local_path).rglob("*") if path.is_file())
    files = [path.relative_to(local_path).parts for path in found]
    with _scratch(system, target[:-1], write_id) as scratch:
        new, old, note = (*scratch, "new"), (*scratch, "old"), (*scratch, "swapping", target[-1])

        def upload(file: Parts) -> None:
            system.upload(os.path.join(local_path, *file), new + file, job)

        _fill(system, new, files, upload, job)
        _copy_files(system, target, old, job)
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(local_path)) as empty:
            _fill(
                system, note[:-1], [note[-1:]], lambda _: system.upload(empty.name, note, job), job
            )
        _remove(system, target)
        _copy_files(system, new, target, job)
        system.remove_file(note)


def sweep(system: RemoteSystem, folder: Parts) -> None:
    """Undoes the writes of this machine's killed servers."""
    with contextlib.suppress(OSError):
        for entry in system.list(_area(folder)):
            staging.sweep(tempfile.gettempdir())
            if not staging.is_in_use(tempfile.gettempdir(), entry.name):
                _clear(system, (*_area(folder), entry.name))


def _area(folder: Parts) -> Parts:
    """Named after whose locks they are."""
    owner = f"{socket.gethostname()} {os.getuid()} {tempfile.gettempdir()}"
    return (*folder, staging.PREFIX + hashlib.sha256(os.fsencode(owner)).hexdigest()[:12])


@contextlib.contextmanager
def _scratch(system: RemoteSystem, folder: Parts, write_id: str) -> Iterator[Parts]:
    sweep(system, folder)
    scratch = (*_area(folder), write_id)
    try:
        yield scratch
    finally:
        with contextlib.suppress(OSError):  # the next sweep tries again
            _clear(system, scratch)


def _clear(system: RemoteSystem, scratch: Parts) -> None:
    for (name,) in _files(system, (*scratch, "swapping")):
        target = (*scratch[:-2], name)
        _remove(system, target)
        _copy_files(system, (*scratch, "old"), target, None)
        system.remove_file((*scratch, "swapping", name))
    system.remove_tree(scratch, None)
    if not system.list(scratch[:-1]):
        system.remove_folder(scratch[:-1])


def _files(system: RemoteSystem, folder: Parts) -> list[Parts]:
    try:
        system.stat(folder)
    except FileNotFoundError:
        return []
    return system.walk(folder, None)[1]


def _remove(system: RemoteSystem, folder: Parts) -> None:
    if files := _files(system, folder):
        metadata = [folder + file for file in files if file[-1] in _METADATA]
        system.each(system.remove_file, metadata, None)
        system.remove_tree(folder, None)


def _copy_files(
    system: RemoteSystem, source: Parts, target: Parts, job: Cancellable | None
) -> None:
    files = _files(system, source)
    _fill(system, target, files, lambda file: system.copy(source + file, target + file), job)


def _fill(
    system: RemoteSystem,
    folder: Parts,
    files: list[Parts],
    write: Callable[[Parts], None],
    job: Cancellable | None,
) -> None:
    if not system.is_bucket:
        for parent in sorted({file[:-1] for file in files}):
            system.make_folder(folder + parent)
    system.each(write, [file for file in files if file[-1] not in _METADATA], job)
    system.each(write, [file for file in files if file[-1] in _METADATA], job)
