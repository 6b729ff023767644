"""A seekable reader of a remote file, which fetches little more than what is read."""

import errno
import io
from collections.abc import Callable
from typing import Any

from teletensor_server.storage.files.store import os_error

_MIN_FETCH_BYTES = 64 << 10
_MAX_FETCH_BYTES = 16 << 20


class RemoteReader(io.BufferedIOBase):
    """Reads ahead by as much as has been read in a row.

    fsspec's caches have one block size, which is too large for a slice or too small for a scan.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], size: int, release: Callable[[], None]
    ) -> None:
        self._fetch = fetch
        self._size = size
        self._release = release
        self._position = 0
        self._block = memoryview(b"")
        self._block_start = self._run_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise os_error(errno.EINVAL)
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._size - self._position, 0)
        wanted = left if size is None or size < 0 else min(size, left)
        pieces = []
        while wanted:
            pieces.append(self._next_piece(wanted))
            wanted -= len(pieces[-1])
        return b"".join(pieces)

    def read1(self, size: int = -1) -> bytes:
        return self.read(_MIN_FETCH_BYTES if size < 0 else size)

    def peek(self, size: int = 0) -> bytes:
        """Without it, `readline` would read a byte at a time."""
        if self._position >= self._size:
            return b""
        piece = self._next_piece(max(size, 256))
        self._position -= len(piece)
        return bytes(piece)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        wanted = min(view.nbytes, max(self._size - self._position, 0))
        filled = 0
        while filled < wanted:
            piece = self._next_piece(wanted - filled)
            view.cast("B")[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    def _next_piece(self, wanted: int) -> memoryview:
        start = self._position
        if not 0 <= start - self._block_start < len(self._block):
            if start != self._block_start + len(self._block):
                self._run_start = start
            length = max(wanted, start - self._run_start, _MIN_FETCH_BYTES)
            stop = min(start + min(length, _MAX_FETCH_BYTES), self._size)
            self._block, self._block_start = memoryview(self._fetch(start, stop)), start
            if not self._block:
                raise os_error(errno.EIO, "the file changed while it was being read")
        piece = self._block[start - self._block_start :][:wanted]
        self._position += len(piece)
        return piece

    def close(self) -> None:
        if not self.closed:
            self._block = memoryview(b"")
            super().close()
            self._release()
