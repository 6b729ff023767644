"""Opens an HDF5 file, unless a writer has it: what is on disk is then out of date."""

import contextlib
import fcntl
from collections.abc import Iterator
from typing import IO, Any

import h5py

from teletensor_protocol.errors import StateError, UnsupportedError
from teletensor_server.storage.files.location import Location

_BEING_WRITTEN = 0b101  # in the superblock's flags
_HDF4 = b"\x0e\x03\x13\x01"


@contextlib.contextmanager
def opened(location: Location) -> Iterator[tuple[IO[bytes], Any]]:
    """The file, and its root group."""
    with location.open() as file:
        _lock(file)
        try:
            # Each chunk is read once, so a cache for each open dataset would only take memory.
            root = h5py.File(file, "r", rdcc_nbytes=0)
        except OSError:
            file.seek(0)
            if file.read(4) == _HDF4:
                raise UnsupportedError("it is HDF4: convert it with `h4toh5`") from None
            raise
        with root:
            _check_flags(file, root.userblock_size)
            yield file, root


def check_not_being_written(location: Location) -> None:
    """Its writer would go on writing to a file that has lost its name."""
    if location.local_path is not None:
        with contextlib.suppress(OSError), location.open() as file:
            _lock(file)


def _lock(file: IO[bytes]) -> None:
    """As HDF5 does with a file that it opens by name."""
    try:
        fcntl.flock(file.fileno(), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise StateError("a program has it open for writing: close it there first") from None
    except OSError:  # a remote file, or a disk that has no locks
        pass


def _check_flags(file: IO[bytes], superblock: int) -> None:
    """A SWMR writer holds no lock. HDF5 makes this check only of a file that it opens by name."""
    file.seek(superblock + 8)
    version, _, _, flags = file.read(4)
    if version >= 3 and flags & _BEING_WRITTEN:
        raise StateError(
            "a program has it open for writing: close it there first or, if that program was "
            "killed, run `h5clear -s` on it"
        )
