"""The two-way call that carries batches, with two short cuts for the grpcios that have them."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import grpc

from teletensor_connect.flow_control import grpc_version

if TYPE_CHECKING:
    from teletensor._transport.direct_stream import DirectStream

AnyStream: TypeAlias = "Stream | DirectStream"

_EXPERIMENTS = "GRPC_EXPERIMENTS"
_LAST_KNOWN_GRPC = (1, 86)  # raise it once tests/faults and tests/connections pass with it raised


def _is_known_grpc() -> bool:
    """Any other is used through its public interface only."""
    return grpc_version() <= _LAST_KNOWN_GRPC


def stream_class() -> type[AnyStream]:
    if not _is_known_grpc():
        return Stream
    from teletensor._transport.direct_stream import DirectStream

    return DirectStream


@contextlib.contextmanager
def reading_without_a_pool() -> Iterator[None]:
    """For the process's first channel, when gRPC reads its settings.

    The thread that waits for a message then reads the socket itself. gRPC's pool would wake six
    times for each round trip.
    """
    if _EXPERIMENTS in os.environ or not _is_known_grpc():  # an unknown switch prints an error
        yield
        return
    try:
        os.environ[_EXPERIMENTS] = "-event_engine_client"
        yield
    finally:
        os.environ.pop(_EXPERIMENTS, None)


class Stream:
    """One thread sends. The callbacks run on a thread of the stream's own."""

    def __init__(
        self,
        channel: grpc.Channel,
        method: str,
        metadata: Any,
        on_message: Callable[[bytes], None],
        on_end: Callable[[], None],
    ) -> None:
        self.is_broken = self.has_ended = False  # nothing more can be sent; nor will come
        self._on_message, self._on_end = on_message, on_end
        self._error: Exception | None = None
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sent: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._owes_wait = False
        start: Any = channel.stream_stream(method)
        self._call = start(self._messages(), metadata=metadata)
        threading.Thread(target=self._read, name="teletensor-reader", daemon=True).start()

    def wait_until_sent(self) -> None:
        """Flow control can hold the last message up, but not past the end of the call."""
        if self._owes_wait and not self.has_ended:
            self._sent.get()
        self._owes_wait = False

    def send(self, message: bytes) -> None:
        self.wait_until_sent()
        self._owes_wait = True
        self._outgoing.put(message)

    def cancel(self) -> None:
        self._call.cancel()

    def finish(self) -> None:
        """Tells the server that nothing more will come."""
        self._outgoing.put(None)

    def raise_if_failed(self) -> None:
        """With what `on_message` raised, or else with the call's status."""
        if self._error is not None:
            raise self._error

    def _messages(self) -> Iterator[bytes]:
        for message in iter(self._outgoing.get, None):
            yield message
            self._sent.put(None)

    def _read(self) -> None:
        try:
            for message in self._call:
                self._on_message(message)
        except Exception as error:
            self._error = error
            self.cancel()
        self.is_broken = self.has_ended = True
        self._sent.put(None)
        self.finish()
        self._on_end()
