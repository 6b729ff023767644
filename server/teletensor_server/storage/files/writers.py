"""Files that a client writes in pieces."""

import contextlib
import errno
import os
from typing import IO

from teletensor_protocol import errors
from teletensor_protocol.errors import CancelledError, Error, StateError, quote
from teletensor_protocol.v1.files_pb2 import FileRequest
from teletensor_server.runtime.cancelling import Cancellable, stop_if_cancelled
from teletensor_server.storage.files import changes, staging
from teletensor_server.storage.files.local import open_regular
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.store import os_error

Open, Write = FileRequest.Open, FileRequest.Write
_MODES = {Open.TRUNCATE: "wb", Open.APPEND: "ab", Open.CREATE: "xb"}


class FileWriter:
    """Writes to the target, to its replacement, or to a local copy that each flush uploads."""

    def __init__(self, location: Location, mode: FileRequest.Open.Mode, job: Cancellable) -> None:
        if mode not in Open.Mode.values():
            raise errors.InvalidValueError(f"there is no mode {mode}")
        location.check_can_name_a_file()
        self._location = location
        self._job = job
        self._written = 0
        self._failure: Error | None = None
        self._is_copy = self._has_news = False
        self._is_on_disk = location.local_path is not None
        with location.reporting(), contextlib.ExitStack() as stack:
            path = location.local_path
            self._file: IO[bytes]
            if mode == Open.REPLACE:
                self._file = stack.enter_context(location.writing(self))
            else:
                if path is None:
                    path = stack.enter_context(staging.temporary()) + "/copy"
                    self._is_copy = True
                else:
                    stack.enter_context(location.changing(is_folder=False))
                self._file = stack.enter_context(open(path, _MODES[mode], opener=open_regular))
            if self._is_copy:
                self._start_copy(mode)
            self.initial_size = self._file.tell()
            self._stack = stack.pop_all()

    @property
    def cancelled(self) -> bool:
        """For `writing`, which ends in a later job than it began in."""
        return self._job.cancelled

    def _start_copy(self, mode: FileRequest.Open.Mode) -> None:
        if mode == Open.CREATE and self._location.exists():
            raise os_error(errno.EEXIST)
        if mode == Open.APPEND and self._location.exists():
            self._file.writelines(changes.pieces(self._location, self))
        else:
            self._upload()

    def _upload(self) -> None:
        with self._location.replacing(self) as path:
            os.symlink(self._file.name, path)
        self._has_news = False

    def write(self, request: FileRequest.Write, job: Cancellable) -> None:
        """A failure stays, since a file with a piece missing must not be taken for whole."""
        if self._failure is not None:
            raise errors.translate(self._failure)
        self._job = job
        try:
            with self._location.reporting():
                self._write(request)
        except Exception as error:
            self._failure = errors.translate(error)
            self.discard()
            raise

    def _write(self, request: FileRequest.Write) -> None:
        stop_if_cancelled(self)
        if request.then not in Write.Then.values():
            raise errors.InvalidValueError(f"a write cannot be followed by {request.then}")
        if request.offset != self._written:
            raise StateError(
                f"{quote(self._location.shown)}: a write starts at byte {request.offset:,}, but "
                f"{self._written:,} have arrived. An earlier one may have been cancelled"
            )
        if data := request.data:
            self._file.write(data)
            self._written += len(data)
            self._has_news = True
        if request.then == Write.NOTHING:
            return
        self._file.flush()
        if self._is_copy and self._has_news:
            self._upload()
        if request.then == Write.SYNC and self._is_on_disk:
            os.fsync(self._file.fileno())
        if request.then == Write.CLOSE:
            self._stack.close()

    def discard(self) -> None:
        with contextlib.suppress(CancelledError, OSError), self._stack:
            raise CancelledError("the write was abandoned")  # so that `writing` replaces nothing
