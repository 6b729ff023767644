"""The file objects that `ctx.files.open` returns.

Collecting one must not talk to the server, since that can happen on any thread and inside any
lock. So each has a `__del__` in place of `io`'s, which would call `close`.
"""

import io
import operator
import threading
from typing import Any

from teletensor._files.channel import PIECE_BYTES, Channel, Outflow
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.v1.files_pb2 import FileRequest

Write = FileRequest.Write


def as_bytes(data: Any) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.nbytes and view.c_contiguous else memoryview(view.tobytes())


def check_text_options(encoding: str, errors: str | None, newline: str | None) -> None:
    io.TextIOWrapper(io.BytesIO(), encoding, errors, newline).close()


def _check_open(file: "RawReader | Writer") -> None:
    if file.closed:
        raise InvalidValueError(f"{quote(file.name)}: I/O operation on closed file")


class RawReader(io.RawIOBase):
    mode = "rb"

    def __init__(self, channel: Channel, handle: int, name: str, size: int) -> None:
        self.name = name
        self._channel = channel
        self._handle = handle
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        _check_open(self)
        position = operator.index(offset) + (0, self._position, self._size)[whence]
        if position < 0:
            raise InvalidValueError(f"{quote(self.name)}: cannot seek to {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        _check_open(self)
        view, filled = memoryview(buffer).cast("B"), 0

        def fill(piece: bytes) -> None:
            nonlocal filled
            view[filled : filled + len(piece)] = piece
            filled += len(piece)

        stop = min(self._position + len(view), self._size)
        self._channel.read(self._handle, self._position, stop, self.name, fill)
        self._position += filled
        return filled

    def readall(self) -> bytes:
        _check_open(self)
        whole = io.BytesIO()  # it gives up its buffer, where `join` would hold the file twice
        self._channel.read(self._handle, self._position, self._size, self.name, whole.write)
        self._position += whole.tell()
        return whole.getvalue()

    def close(self) -> None:
        if not self.closed:
            super().close()
            with self._channel.discarding_on_failure(self._handle):
                self._channel.call(close=self._handle)

    def __del__(self) -> None:
        if not self.closed:
            self._channel.link.pending_writes.last_calls.append(FileRequest(discard=self._handle))


class Reader(io.BufferedReader):
    def __del__(self) -> None:
        """The raw reader's follows."""


class Writer(io.BufferedIOBase):
    """The binary file that `ctx.files.open` gives for writing, with the usual methods.

    Writes do not wait, so a failure can be raised by a later one, or by `flush` or `close`.
    """

    name: str
    mode: str

    def __init__(self, channel: Channel, handle: int, name: str, size: int, mode: str) -> None:
        self.name, self.mode = name, mode
        self._channel = channel
        self._handle = handle
        self._initial_size = size
        self._outflow = Outflow(channel, handle)
        self._buffer = bytearray()
        self._is_closed = False
        self._flushed = 0
        self._lock = threading.RLock()
        channel.link.pending_writes.writers.add(self)

    @property
    def closed(self) -> bool:
        return self._is_closed

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        _check_open(self)
        return self._initial_size + self._outflow.sent + len(self._buffer)

    def write(self, data: Any) -> int:
        _check_open(self)
        view = as_bytes(data)
        with self._lock:
            position = 0
            while position < len(view):
                piece = view[position : position + PIECE_BYTES - len(self._buffer)]
                self._buffer += piece
                position += len(piece)
                if len(self._buffer) == PIECE_BYTES:
                    self._send(Write.NOTHING)
        return len(view)

    def _send(self, then: FileRequest.Write.Then) -> None:
        with self._lock:
            data, self._buffer = bytes(self._buffer), bytearray()
            self._outflow.send(data, then)
            if then:
                self._flushed = self._outflow.sent

    def flush(self) -> None:
        """Waits until readers can see all that has been written."""
        _check_open(self)
        self._send(Write.FLUSH)

    def sync(self) -> None:
        """Waits until all that has been written would survive a crash of the server's machine."""
        _check_open(self)
        self._send(Write.SYNC)

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with self._channel.discarding_on_failure(self._handle):
                self._send(Write.CLOSE)

    def _leave_last_call(self) -> None:
        """For the link to send. A file that is flushed gives the context nothing to wait for."""
        if self._is_closed:
            return
        if self._buffer or self._flushed < self._outflow.sent:
            last = FileRequest(write=self._outflow.request(bytes(self._buffer), Write.CLOSE))
        else:
            last = FileRequest(discard=self._handle)
        self._channel.link.pending_writes.last_calls.append(last)

    def __del__(self) -> None:
        self._leave_last_call()


class TextBuffer(Writer):
    def seekable(self) -> bool:
        """It cannot seek. But only so does `Text` tell, and know where a byte-order mark goes."""
        return True


class Text(io.TextIOWrapper):
    def seekable(self) -> bool:
        return self.readable()

    def __del__(self) -> None:
        """It writes through, so its buffer's has all that is left."""
