"""The files of arrays that do not fit in memory. None outlasts its worker, so none is synced."""

import contextlib
import itertools
import mmap
import shutil
import weakref
from pathlib import Path

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import DiskFullError, StorageError
from teletensor_server.runtime import jobs, pages
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.users import User


def folder_in(state: Path) -> Path:
    """It has a folder for each worker."""
    return state / "spill"


def clear(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def in_memory_order(array: Array) -> Array:
    return array.transpose(layout.copy_order(array.shape, array.strides))


class SpillFolder:
    def __init__(self, path: Path, user: User) -> None:
        self._path, self._user = path, user
        self._numbers = itertools.count()

    def write(self, array: Array) -> "SpillFile":
        """For an array with no gaps. If it fails, it leaves nothing."""
        user, limit = self._user, self._user.limits.spill_limit
        if user.spilled_bytes + array.nbytes > limit:
            raise DiskFullError(
                f"{user.spilled_bytes:,} bytes are there, of at most {limit:,} (--spill-limit)"
            )
        for folder in (self._path.parent, self._path):
            folder.mkdir(0o700, exist_ok=True)
        spilled = SpillFile(self._path / str(next(self._numbers)), array, user)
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

    def __init__(self, path: Path, array: Array, user: User) -> None:
        self.path, self.nbytes = path, array.nbytes
        self._order = layout.copy_order(array.shape, array.strides)
        self._shape, self._dtype = in_memory_order(array).shape, array.dtype
        user.spilled_bytes += self.nbytes
        self.remove = weakref.finalize(self, _remove, path, user, self.nbytes)

    def read(self) -> Array:
        array = np.empty(self._shape, self._dtype)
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
        return np.ndarray(self._shape, self._dtype, data).transpose(layout.inverse(self._order))


def _remove(path: Path, user: User, nbytes: int) -> None:
    user.spilled_bytes -= nbytes
    with contextlib.suppress(OSError):
        path.unlink()
