"""A root on a local disk.

It uses `os` and not fsspec, whose local file system follows links anywhere and syncs nothing.
A path is checked and then used. No client can get between the two, since none can make or
move a link.
"""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files import staging
from teletensor_server.storage.files.store import Draft, Entry, Parts, Stat, Store, os_error
from teletensor_server.storage.files.syncing import sync

_MAX_UNSIZED_BYTES = 16 << 20


class LocalStore:
    def __init__(self, folder: str, *, is_confined: bool = True) -> None:
        self._folder = os.path.realpath(folder)
        self._is_confined = is_confined

    def is_missing(self) -> bool:
        return not os.path.isdir(self._folder)

    def address(self, parts: Parts) -> str:
        """The path with every link followed."""
        path = os.path.realpath(os.path.join(self._folder, *parts))
        # At a loop of links, `realpath` gives up and returns the rest unresolved.
        if path != os.path.realpath(path):
            raise os_error(errno.ELOOP)
        if os.path.commonpath([self._folder, path]) != self._folder:
            raise os_error(errno.EACCES, "a symbolic link leads out of the root")
        return path

    def _entry_path(self, parts: Parts) -> str:
        """For removing and renaming, which act on a link itself."""
        self.check(parts)
        if parts[-1] == "..":
            raise os_error(errno.EINVAL, "the path cannot end with '..'")
        return os.path.join(self.address(parts[:-1]), parts[-1])

    def check(self, parts: Parts) -> None:
        self.address(parts)

    def local_path(self, parts: Parts) -> str:
        path = self.address(parts)
        with contextlib.suppress(FileNotFoundError):
            _refuse_special(os.stat(path))
        return path

    def stat(self, parts: Parts) -> Stat:
        found = os.stat(self.address(parts))
        is_file = stat.S_ISREG(found.st_mode)
        size = found.st_size if is_file else 0
        return Stat(size, found.st_mtime, stat.S_ISDIR(found.st_mode), is_file)

    def entries(self, parts: Parts) -> list[Entry]:
        with os.scandir(self.address(parts)) as found:
            return [Entry(x.name, x.is_dir(follow_symlinks=False), x.is_symlink()) for x in found]

    def open(self, parts: Parts) -> BinaryIO:
        file = open(self.local_path(parts), "rb", opener=open_regular)  # noqa: SIM115
        if os.fstat(file.fileno()).st_size:
            return file
        with file:  # those in /proc claim to be empty, and some never end
            os.set_blocking(file.fileno(), False)
            data = file.read(_MAX_UNSIZED_BYTES + 1) or b""
        if len(data) > _MAX_UNSIZED_BYTES:
            raise os_error(errno.EINVAL, "it has no size, and goes on for over 16 MiB")
        return io.BytesIO(data)

    def read_range(self, parts: Parts, start: int, stop: int) -> bytes:
        with self.open(parts) as file:
            stop = min(stop, file.seek(0, os.SEEK_END))
            file.seek(min(start, stop))
            return file.read(max(stop - start, 0))

    @contextlib.contextmanager
    def replacing(self, parts: Parts, job: Cancellable | None) -> Iterator[str]:
        target = self.local_path(parts)
        if os.path.isdir(target):
            raise os_error(errno.EISDIR)
        _check_writable(target)
        folder, name = os.path.split(target)
        with staging.scratch(folder) as scratch:
            new = f"{scratch}/new/{name}"
            yield new
            sync(new)
            _inherit_permissions(new, target)
            stop_if_cancelled(job)
            os.replace(new, target)
        _sync_folder(folder)

    @contextlib.contextmanager
    def writing(self, parts: Parts, job: Cancellable | None) -> Iterator[BinaryIO]:
        with self.replacing(parts, job) as path, open(path, "wb") as file:
            yield file

    @contextlib.contextmanager
    def replacing_folder(self, parts: Parts, job: Cancellable | None) -> Iterator[Draft]:
        target = self.local_path(parts)
        if target == self._folder:
            raise os_error(errno.EACCES, "a root itself cannot be replaced")
        if os.path.isfile(target):
            raise os_error(errno.ENOTDIR)
        _check_writable(target)
        folder, name = os.path.split(target)
        with staging.scratch(folder) as scratch:
            new = f"{scratch}/new/{name}"
            os.mkdir(new)
            yield Draft(new)
            for parent, _, files in os.walk(new):
                for file in files:
                    stop_if_cancelled(job)
                    sync(os.path.join(parent, file))
                _sync_folder(parent)
            _inherit_permissions(new, target)
            with contextlib.suppress(FileNotFoundError):
                os.rename(target, f"{scratch}/old/{name}")
            os.rename(new, target)
            _sync_folder(folder)

    def make_folder(self, parts: Parts) -> None:
        os.mkdir(self.address(parts))

    def remove_file(self, parts: Parts) -> None:
        path = self._entry_path(parts)
        if stat.S_ISDIR(os.lstat(path).st_mode):  # which macOS reports as EPERM
            raise os_error(errno.EISDIR)
        os.unlink(path)

    def remove_folder(self, parts: Parts) -> None:
        staging.sweep(self.address(parts))
        os.rmdir(self._entry_path(parts))

    def remove_tree(self, parts: Parts, job: Cancellable) -> None:
        """Not `shutil.rmtree`, which cannot be cancelled."""
        top = self._entry_path(parts)
        if not stat.S_ISDIR(os.lstat(top).st_mode):
            raise os_error(errno.ENOTDIR)
        folders = [top]
        for entry in _descendants(top, job):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                os.unlink(entry.path)
        for folder in reversed(folders):
            os.rmdir(folder)

    def copy_directly(self, parts: Parts, store: Store, target: Parts) -> bool:
        return False

    def check_movable(self, parts: Parts, job: Cancellable) -> None:
        source = self._entry_path(parts)
        _check_writable(os.path.dirname(source))
        if self._is_confined and _has_links(source, job):
            raise os_error(errno.EACCES, "symbolic links cannot be moved, nor folders with any")

    def move_directly(self, parts: Parts, store: Store, target: Parts) -> bool:
        if not isinstance(store, LocalStore):
            return False
        existing = store.local_path(target)  # which refuses a device
        if os.path.isdir(existing) and not self.stat(parts).is_dir:
            raise os_error(errno.EISDIR)
        try:
            os.replace(self._entry_path(parts), store._entry_path(target))
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
        return True


def open_regular(path: str, flags: int) -> int:
    """An opener that does not wait for the other end of a FIFO."""
    descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o666)
    try:
        _refuse_special(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    os.set_blocking(descriptor, True)
    return descriptor


def _refuse_special(found: os.stat_result) -> None:
    if not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
        raise os_error(errno.EINVAL, "a FIFO, socket or device cannot be read or written")


def _check_writable(path: str) -> None:
    """A rename would replace even a file that its owner has made read-only."""
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise os_error(errno.EACCES)


def _inherit_permissions(new: str, old: str) -> None:
    try:
        found = os.stat(old)
    except FileNotFoundError:
        return
    for owner in ((-1, found.st_gid), (found.st_uid, -1)):
        with contextlib.suppress(OSError):  # only root can give a file away
            os.chown(new, *owner)
    # As when a file is written in place, new contents do not run with its owner's rights.
    dropped = stat.S_ISUID | stat.S_ISGID if stat.S_ISREG(found.st_mode) else 0
    mode = stat.S_IMODE(found.st_mode) & ~dropped
    if mode != stat.S_IMODE(os.stat(new).st_mode):
        os.chmod(new, mode)


def _sync_folder(path: str) -> None:
    with contextlib.suppress(OSError):  # some network disks cannot
        sync(path)


def _descendants(top: str, job: Cancellable) -> Iterator[os.DirEntry[str]]:
    """A folder comes before what is in it. Links are not followed."""
    pending = [top]
    while pending:
        with os.scandir(pending.pop()) as found:
            entries = list(found)
        for entry in entries:
            stop_if_cancelled(job)
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            yield entry


def _has_links(path: str, job: Cancellable) -> bool:
    if os.path.islink(path):
        return True
    return os.path.isdir(path) and any(x.is_symlink() for x in _descendants(path, job))
