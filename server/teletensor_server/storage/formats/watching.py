"""Files that are read long after they were opened. One that has changed gives an error."""

import contextlib
import dataclasses
import fcntl
import io
import os
import signal
import time
import weakref
from collections.abc import Iterator
from typing import Any

from teletensor_protocol.errors import FileMissingError, StateError, quote
from teletensor_server.storage.files.local import open_regular
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.store import Stat

_TICK_SECONDS = 0.01  # of the clock that files' times come from


def await_tick() -> None:
    """After watching begins, so that any later write has a later time."""
    time.sleep(_TICK_SECONDS)


def changed(shown: str) -> StateError:
    return StateError(f"{quote(shown)} has changed since it was loaded: load it again")


class Watched:
    """By its path, so that it takes no descriptor, and a cluster's workers can read it too."""

    def __init__(self, location: Location) -> None:
        self.location, found = location, location.stat()
        if found.is_dir:
            self.location = _InStore(location.root, location.parts, location.shown, time.time_ns())
        elif path := location.local_path:
            with location.reporting(), open(path, "rb", opener=open_regular) as file:
                _expose_mapped_writes(file.fileno())
        self._stamp = self._look()

    def _look(self) -> Any:
        location = Location(self.location.root, self.location.parts, self.location.shown)
        if (found := location.stat_if_exists()) is None:
            raise FileMissingError(
                f"{quote(location.shown)} is not found. The server needs it for as long as the "
                "array is in use, and so do a cluster's workers, at the same path"
            )
        if (path := location.local_path) is None:
            return found.is_dir or found
        with location.reporting():
            own = os.stat(path)
        return own.st_ino if found.is_dir else (found, own.st_ctime_ns)

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """A read that fails on a changed file says that it has changed."""
        try:
            yield
        finally:
            if self._look() != self._stamp:
                raise changed(self.location.shown)


@dataclasses.dataclass(frozen=True)
class _InStore(Location):
    """A place in a folder of chunks, too many to look at when it is opened."""

    since: int  # in nanoseconds

    def stat(self) -> Stat:
        try:
            found = super().stat()
        except FileNotFoundError:
            # A chunk that is not there has the fill value, unless it has just been removed.
            if self.local_path and not self.name.startswith((".z", "zarr.json")):
                self._check_local()
            raise
        if not found.is_dir and not self.local_path and (found.mtime or 0) * 1e9 > self.since:
            raise changed(self.shown)
        return found

    def read_range(self, start: int, stop: int) -> bytes:
        data = super().read_range(start, stop)
        self._check_local()
        return data

    def _check_local(self) -> None:
        path = self.local_path
        while path and not os.path.exists(path):
            path = os.path.dirname(path)
        if path and os.stat(path).st_ctime_ns > self.since:
            raise changed(self.shown)


class Held:
    """By a descriptor, so that it can be removed, moved or replaced and still be read."""

    def __init__(self, path: str, shown: str) -> None:
        self._path, self.shown = path, shown
        self._descriptor = open_regular(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        _expose_mapped_writes(self._descriptor)
        self._stat = os.fstat(self._descriptor)
        self.size = self._stat.st_size

    @contextlib.contextmanager
    def open(self) -> Iterator[io.RawIOBase]:
        try:
            yield _Cursor(self._descriptor)
        finally:
            self._check()

    def _check(self) -> None:
        now, then = os.fstat(self._descriptor), self._stat
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise changed(self.shown)
        # A writer can put the first time back, but not this one. A move changes it as well.
        if now.st_ctime_ns != then.st_ctime_ns and now.st_nlink == then.st_nlink:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(now, os.stat(self._path)):
                    raise changed(self.shown)


class _Cursor(io.RawIOBase):
    """Threads share the descriptor, and each has a position of its own."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count


def _expose_mapped_writes(descriptor: int) -> None:
    """A write through `np.memmap` changes a file's times only if the page was clean."""
    try:  # Linux grants a lease only if nobody has the file open for writing
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (AttributeError, OSError):
        with contextlib.suppress(OSError):
            os.fsync(descriptor)
