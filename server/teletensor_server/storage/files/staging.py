"""Scratch folders for files that are not whole yet.

A folder's unfinished writes all lie in one hidden folder, so that finding those of a killed
server takes no search. Each has a lock file, which the kernel unlocks when its process dies:

    .teletensor-partial-UID/ID.lock
    .teletensor-partial-UID/ID/new/NAME    what is being written
    .teletensor-partial-UID/ID/old/NAME    a folder that has made way for it
"""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator

from teletensor_server.storage.files.store import os_error

PREFIX = ".teletensor-partial-"
_LOCK = ".lock"


def _area(folder: str) -> str:
    return os.path.join(folder, f"{PREFIX}{os.getuid()}")


@contextlib.contextmanager
def scratch(folder: str) -> Iterator[str]:
    """Yields a new folder, with `new` and `old` in it, on the same disk as `folder`."""
    sweep(folder)
    path, lock = _claim(folder)
    try:
        for made in (path, f"{path}/new", f"{path}/old"):
            os.mkdir(made)
        yield path
    finally:
        _clear(folder, path, lock)


def temporary() -> contextlib.AbstractContextManager[str]:
    """A scratch folder in TMPDIR, for the files of a remote root."""
    return scratch(tempfile.gettempdir())


def is_in_use(folder: str, name: str) -> bool:
    """Whether the scratch folder of this name has outlasted the last sweep of `folder`."""
    return os.path.exists(os.path.join(_area(folder), name + _LOCK))


def sweep(folder: str) -> None:
    """Clears what killed servers have left."""
    area = _area(folder)
    with contextlib.suppress(OSError):
        _check_area(folder)
        for name in os.listdir(area):
            if name.endswith(_LOCK):
                _clear_if_abandoned(folder, os.path.join(area, name.removesuffix(_LOCK)))
        os.rmdir(area)


def _check_area(folder: str) -> None:
    """In a folder such as /tmp, another user could have made it first."""
    found = os.lstat(_area(folder))
    is_shared = os.stat(folder).st_mode & stat.S_ISVTX
    if not stat.S_ISDIR(found.st_mode) or (is_shared and found.st_uid != os.geteuid()):
        raise os_error(errno.EACCES, "something else has the name of the folder for partial files")


def _claim(folder: str) -> tuple[str, int]:
    """Tries again when another write's sweep comes between two steps."""
    while True:
        with contextlib.suppress(FileExistsError):
            os.mkdir(_area(folder), 0o700)
        path = os.path.join(_area(folder), secrets.token_hex(8))
        try:
            _check_area(folder)
            lock = os.open(path + _LOCK, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        except FileNotFoundError:
            continue
        except OSError:
            sweep(folder)
            raise
        with contextlib.suppress(OSError):  # a disk that has no locks is never swept either
            fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(path + _LOCK):
            return path, lock
        os.close(lock)


def _clear_if_abandoned(folder: str, path: str) -> None:
    with contextlib.suppress(OSError):
        lock = os.open(path + _LOCK, os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
        else:
            _clear(folder, path, lock)


def _clear(folder: str, path: str, lock: int) -> None:
    """The lock file goes last, so a later sweep finishes what fails here."""
    with contextlib.suppress(OSError):
        try:
            if os.path.isdir(path):
                _put_back(folder, path)
                shutil.rmtree(path)
            os.unlink(path + _LOCK)
        finally:
            os.close(lock)
        os.rmdir(_area(folder))


def _put_back(folder: str, path: str) -> None:
    """Restores a folder that made way for one that never came."""
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(f"{path}/old"):
            target = os.path.join(folder, name)
            if os.path.exists(f"{path}/new/{name}") and not os.path.lexists(target):
                os.rename(f"{path}/old/{name}", target)
