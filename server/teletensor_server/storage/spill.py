"""The files of arrays that do not fit in memory. None outlasts its worker, so none is synced."""

import contextlib
import itertools
import mmap
import os
import shutil
import weakref
from collections.abc import Callable
from pathlib import Path
from tempfile import gettempdir

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import DiskFullError, StorageError
from teletensor_protocol.indexing import slices_of
from teletensor_server.backends.sources.source import Plan, Ranges, Source, plain_grains
from teletensor_server.runtime import jobs, pages
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.users import User
from teletensor_server.storage.files import staging

_DISK = "/var/tmp"


def folder_in(state: Path) -> Path:
    """It has a folder for each worker."""
    return state / "spill"


def clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def in_memory_order(array: Array) -> Array:
    return array.transpose(layout.copy_order(array.shape, array.strides))


class _Temporary:
    """A folder that goes with its last file. One that a kill leaves goes when the next is made."""

    def __init__(self) -> None:
        stack = contextlib.ExitStack()
        # /tmp is often in memory.
        folder = os.environ.get("TMPDIR") or (_DISK if os.access(_DISK, os.W_OK) else gettempdir())
        self.path = Path(stack.enter_context(staging.scratch(folder)), "new")
        weakref.finalize(self, stack.close)


class SpillFolder:
    """With no path, it is a temporary one."""

    def __init__(self, path: Path | None, user: User) -> None:
        self._path, self._user = path, user
        self._numbers = itertools.count()
        self._temporary: Callable[[], _Temporary | None] = lambda: None

    @property
    def free_bytes(self) -> int:
        return max(self._user.limits.spill_limit - self._user.spilled_bytes, 0)

    def store(self, block: Array) -> Source:
        return self.write(np.ascontiguousarray(block).reshape(block.shape)).source()

    def write(self, array: Array) -> "SpillFile":
        """For an array with no gaps. If it fails, it leaves nothing."""
        user, limit = self._user, self._user.limits.spill_limit
        if user.spilled_bytes + array.nbytes > limit:
            raise DiskFullError(
                f"{user.spilled_bytes:,} bytes are there, of at most {limit:,} (--spill-limit)"
            )
        if self._path:
            path, temporary = self._path, None
            for folder in (path.parent, path):
                folder.mkdir(0o700, exist_ok=True)
        else:
            temporary = self._temporary() or _Temporary()
            path, self._temporary = temporary.path, weakref.ref(temporary)
        spilled = SpillFile(path / str(next(self._numbers)), array, user, temporary)
        data = pages.bytes_of(in_memory_order(array))
        try:
            with spilled.path.open("wb") as file:
                for start in range(0, len(data), pages.PIECE_BYTES):
                    stop_if_cancelled(jobs.current.get())
                    file.write(data[start : start + pages.PIECE_BYTES].data)
        except BaseException:
            spilled.remove()
            raise
        return spilled


class SpillFile:
    """It is removed when this is collected."""

    def __init__(self, path: Path, array: Array, user: User, folder: object) -> None:
        self._folder = folder
        self.path, self.nbytes = path, array.nbytes
        self._order = layout.copy_order(array.shape, array.strides)
        self.shape, self.dtype = array.shape, array.dtype
        self._stored_shape = in_memory_order(array).shape
        user.spilled_bytes += self.nbytes
        self.remove = weakref.finalize(self, _remove, path, user, self.nbytes)

    def read(self) -> Array:
        array = np.empty(self._stored_shape, self.dtype)
        data = pages.bytes_of(array)
        with self.path.open("rb") as file:
            for start in range(0, len(data), pages.PIECE_BYTES):
                stop_if_cancelled(jobs.current.get())
                if file.readinto(piece := data[start : start + pages.PIECE_BYTES].data) < len(
                    piece
                ):
                    raise StorageError("the file of a spilled array has been cut short")
        return array.transpose(layout.inverse(self._order))

    def map(self) -> Array:
        with self.path.open("rb") as file:
            data = mmap.mmap(file.fileno(), self.nbytes, access=mmap.ACCESS_READ)
        stored: Array = np.ndarray(self._stored_shape, self.dtype, data)
        return stored.transpose(layout.inverse(self._order))

    def source(self) -> Source:
        return _StoredBlock(self)


class _StoredBlock(Source):
    def __init__(self, file: SpillFile) -> None:
        super().__init__(file.shape, file.dtype, plain_grains(file.shape, file.dtype.itemsize))
        self._file = file

    def plan(self, ranges: Ranges) -> Plan:
        if ranges == self.whole:
            return Plan((), lambda *_: self._file.read())
        return Plan((), lambda *_: self._file.map()[slices_of(ranges)].copy())


def _remove(path: Path, user: User, nbytes: int) -> None:
    user.spilled_bytes -= nbytes
    with contextlib.suppress(OSError):
        path.unlink()
