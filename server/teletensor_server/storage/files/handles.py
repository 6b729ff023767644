"""An attachment's open files."""

import contextlib
import os
import resource
import threading

from teletensor_protocol.errors import InvalidValueError, TooManyFilesError
from teletensor_protocol.v1.files_pb2 import FileRequest
from teletensor_server.runtime.cancelling import Cancellable
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.writers import FileWriter

MAX_OPEN_FILES = 64

_open_count = 0
_lock = threading.Lock()


def _count_open() -> None:
    """Files leave most of the process's descriptors for calls. A writer can hold two."""
    global _open_count
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # negative if there is no limit
    most = descriptors // 8 if descriptors > 0 else 1 << 15
    with _lock:
        if _open_count >= most:
            raise TooManyFilesError(f"a user can have {most:,} files open: close some")
        _open_count += 1


def _count_closed() -> None:
    global _open_count
    with _lock:
        _open_count -= 1


class FileReader:
    """It goes on reading the same file if another takes its name."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._file = location.open()
        self.initial_size = self._file.seek(0, os.SEEK_END)

    def read(self, offset: int, size: int) -> bytes:
        with self._location.reporting():
            self._file.seek(min(offset, self.initial_size))
            return self._file.read(max(min(size, self.initial_size - offset), 0))

    def close(self) -> None:
        with self._location.reporting():
            self._file.close()

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()


class Handles:
    def __init__(self) -> None:
        self._open: dict[int, FileReader | FileWriter] = {}

    def open(self, request: FileRequest.Open, location: Location, job: Cancellable) -> int:
        """Returns the file's size."""
        if request.handle in self._open:
            raise InvalidValueError(f"file handle {request.handle} is in use")
        if len(self._open) >= MAX_OPEN_FILES:
            raise TooManyFilesError(f"a client can have {MAX_OPEN_FILES} files open: close some")
        _count_open()
        try:
            is_reader = request.mode == FileRequest.Open.READ
            file = FileReader(location) if is_reader else FileWriter(location, request.mode, job)
        except BaseException:
            _count_closed()
            raise
        self._open[request.handle] = file
        return file.initial_size

    def reader(self, handle: int) -> FileReader:
        if not isinstance(file := self._open.get(handle), FileReader):
            raise InvalidValueError(f"file handle {handle} is not open for reading")
        return file

    def writer(self, handle: int) -> FileWriter:
        if not isinstance(file := self._open.get(handle), FileWriter):
            raise InvalidValueError(f"file handle {handle} is not open for writing")
        return file

    def discard(self, handle: int) -> None:
        if file := self._open.pop(handle, None):
            _count_closed()
            file.discard()

    def discard_all(self) -> None:
        for handle in list(self._open):
            self.discard(handle)
