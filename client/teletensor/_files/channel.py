"""Sends file requests, several at a time where that hides the link's delay."""

import collections
import contextlib
import secrets
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from teletensor._remote.attachment import Attachment
from teletensor._transport import progress
from teletensor._transport.progress import Reading
from teletensor_protocol.errors import Error, StorageError, quote
from teletensor_protocol.v1.files_pb2 import FileRequest, FileResponse

PIECE_BYTES = 1 << 20
WINDOW = 16  # pieces on their way: 500 MB/s across a round trip of 30 ms

Answer: TypeAlias = Callable[[], FileResponse]


class Channel:
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self.link = attachment.link

    def start(self, *, counted: bool = True, **call: Any) -> Answer:
        """Of calls that overlap, one is `counted` as a round trip."""
        wait = self._attachment.start(counted=counted, file=FileRequest(**call))
        return lambda: wait().file

    def call(self, **call: Any) -> FileResponse:
        return self.start(**call)()

    @contextlib.contextmanager
    def discarding_on_failure(self, handle: int) -> Iterator[int]:
        """If the block fails or is interrupted, the server lets go of the file."""
        try:
            yield handle
        except BaseException:
            self.link.pending_writes.last_calls.append(FileRequest(discard=handle))
            with contextlib.suppress(Error):  # a closed context has no handles
                self.link.pending_writes.send_last_calls()
            raise

    def new_handle(self) -> contextlib.AbstractContextManager[int]:
        return self.discarding_on_failure(secrets.randbits(63))

    def read(
        self, handle: int, start: int, stop: int, path: str, write: Callable[[bytes], object]
    ) -> None:
        """Gives `write` the pieces. The file has to reach `stop`."""
        done = 0
        with progress.reporter() as reporter:
            for piece in self._pieces(handle, start, stop, path):
                write(piece)
                done += len(piece)
                reporter.show(Reading("downloading", done, stop - start))

    def _pieces(self, handle: int, start: int, stop: int, path: str) -> Iterator[bytes]:
        in_flight: collections.deque[tuple[Answer, int]] = collections.deque()
        while start < stop or in_flight:
            while start < stop and len(in_flight) < WINDOW:
                size = min(stop - start, PIECE_BYTES)
                read = FileRequest.Read(handle=handle, offset=start, size=size)
                in_flight.append((self.start(read=read, counted=not in_flight), size))
                start += size
            wait, size = in_flight.popleft()
            piece = wait().data
            if len(piece) != size:
                raise StorageError(f"{quote(path)}: the file changed while it was being read")
            yield piece


class Outflow:
    """The writes to one handle. It waits only when `WINDOW` of them are unanswered."""

    def __init__(self, channel: Channel, handle: int) -> None:
        self._channel = channel
        self._handle = handle
        self._in_flight: collections.deque[Answer] = collections.deque()
        self.sent = 0
        self.on_answer: Callable[[int], None] | None = None  # gets about how much has arrived

    def open(self, path: str, mode: FileRequest.Open.Mode) -> None:
        request = FileRequest.Open(handle=self._handle, path=path, mode=mode)
        self._in_flight.append(self._channel.start(open=request, counted=False))

    def request(self, data: bytes, then: FileRequest.Write.Then) -> FileRequest.Write:
        return FileRequest.Write(handle=self._handle, offset=self.sent, data=data, then=then)

    def send(self, data: bytes, then: FileRequest.Write.Then = FileRequest.Write.NOTHING) -> None:
        """With a `then`, it waits for every answer."""
        request = self.request(data, then)
        self.sent += len(data)  # first, so that the server notices a piece that Ctrl-C has lost
        self._in_flight.append(self._channel.start(write=request, counted=bool(then)))
        while len(self._in_flight) > (0 if then else WINDOW):
            self._in_flight.popleft()()
            if self.on_answer:
                self.on_answer(max(self.sent - len(self._in_flight) * PIECE_BYTES, 0))
