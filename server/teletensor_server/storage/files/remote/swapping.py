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
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files import staging
from teletensor_server.storage.files.remote.system import RemoteSystem
from teletensor_server.storage.files.store import Draft, Parts

# They go first and come last, so that half a Zarr store does not open and read as zeros.
_METADATA = {"zarr.json", ".zarray", ".zgroup", ".zmetadata"}


@contextlib.contextmanager
def replacing_file(system: RemoteSystem, target: Parts, job: Cancellable | None) -> Iterator[Parts]:
    """Yields where to upload the new file."""
    if system.is_bucket:
        sweep(system, target[:-1])
        yield target
        return
    with _scratch(system, target[:-1]) as (_, scratch):
        system.make_folder(scratch)
        yield (*scratch, "new")
        stop_if_cancelled(job)
        system.move((*scratch, "new"), target)


@contextlib.contextmanager
def replacing_folder(
    system: RemoteSystem, target: Parts, job: Cancellable | None
) -> Iterator[Draft]:
    with _scratch(system, target[:-1]) as (local, scratch):
        new, old, note = (*scratch, "new"), (*scratch, "old"), (*scratch, "swapping", target[-1])
        folder = Path(local, "new", target[-1])
        folder.mkdir()

        def upload(file: Parts) -> None:
            system.upload(os.path.join(folder, *file), new + file, job)
            os.unlink(os.path.join(folder, *file))

        def offload(kept: Collection[str] = _METADATA) -> None:
            """The library that writes a Zarr store reads its metadata again."""
            files = []
            for parent, folders, names in os.walk(folder):
                files += [Path(parent, x).relative_to(folder).parts for x in names if x not in kept]
                if not (folders or names) and Path(parent) != folder:
                    os.rmdir(parent)
            _fill(system, new, files, upload, job)

        yield Draft(str(folder), offload)
        offload(kept=())
        _copy_files(system, target, old, job)
        with tempfile.NamedTemporaryFile(dir=local) as empty:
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
def _scratch(system: RemoteSystem, folder: Parts) -> Iterator[tuple[str, Parts]]:
    """A local folder, and a remote one of the same name."""
    sweep(system, folder)
    with staging.temporary() as local:
        scratch = (*_area(folder), os.path.basename(local))
        try:
            yield local, scratch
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
