"""A two-way gRPC call with no thread of its own.

grpcio's public form of one passes each message between three threads, which is an eighth of a round
trip on one machine. This uses the private layer beneath, so `stream` loads it only for the releases
that it was tested with.
"""

import importlib
import queue
import threading
from collections.abc import Callable
from typing import Any

import grpc

cygrpc: Any = importlib.import_module("grpc._cython.cygrpc")

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class _StatusError(grpc.RpcError):
    def __init__(self, status: Any) -> None:
        super().__init__(status.details())
        self._status = status

    def code(self) -> grpc.StatusCode:
        return _CODES.get(self._status.code(), grpc.StatusCode.UNKNOWN)

    def details(self) -> Any:
        return self._status.details()

    def trailing_metadata(self) -> Any:
        return self._status.trailing_metadata()


class DirectStream:
    """As `Stream`, but the callbacks run on the thread that serves all of the channel's calls.

    A handler tells that thread of the call's last event by returning True.
    """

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
        self._is_sending = False
        self._lock = threading.Lock()  # over the start of a send
        self._sent: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._owes_wait = False
        first = [
            (
                cygrpc.SendInitialMetadataOperation(metadata, 0),
                cygrpc.ReceiveStatusOnClientOperation(0),
            ),
            (cygrpc.ReceiveInitialMetadataOperation(0),),
            (cygrpc.ReceiveMessageOperation(0),),
        ]
        self._reads = len(first)
        start: Any = channel.stream_stream(method)
        with self._lock:
            self._call = start._managed_call(
                cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS,
                method.encode(),
                None,
                None,
                metadata,
                None,
                first,
                self._on_first_event,
                None,
                None,
            )

    def wait_until_sent(self) -> None:
        """Flow control can hold the last message up, but not past the end of the call."""
        if self._owes_wait:
            self._sent.get()
            self._owes_wait = False

    def send(self, message: bytes) -> None:
        self._start_sending(cygrpc.SendMessageOperation(message, 0))

    def cancel(self) -> None:
        self._call.cancel(cygrpc.StatusCode.cancelled, "the client has left")

    def finish(self) -> None:
        """Tells the server that nothing more will come."""
        self._start_sending(cygrpc.SendCloseFromClientOperation(0))

    def raise_if_failed(self) -> None:
        """With what `on_message` raised, or else with the call's status."""
        if self._error is not None:
            raise self._error

    def _start_sending(self, operation: Any) -> None:
        self.wait_until_sent()
        with self._lock:
            self._is_sending = True
            self._owes_wait = self._call.operate((operation,), self._on_sent)
            if not self._owes_wait:
                self._is_sending = False

    def _on_sent(self, event: Any) -> bool:
        self._is_sending = False
        if not event.success:
            self.is_broken = True
        self._sent.put(None)
        return not self._reads and self._end()

    def _on_first_event(self, event: Any) -> bool:
        with self._lock:  # until there is a `_call`
            operation = event.batch_operations[-1]
        kind = operation.type()
        if kind == cygrpc.OperationType.receive_message:
            return self._on_received(event)
        is_status = kind == cygrpc.OperationType.receive_status_on_client
        if is_status and operation.code() != cygrpc.StatusCode.ok:
            self._error = self._error or _StatusError(operation)
        return self._end_read()

    def _on_received(self, event: Any) -> bool:
        message = event.batch_operations[0].message()
        if message is None:
            return self._end_read()
        is_open = self._call.operate((cygrpc.ReceiveMessageOperation(0),), self._on_received)
        try:
            self._on_message(message)
        except Exception as error:
            self._error = self._error or error
            self.cancel()
        return not is_open and self._end_read()

    def _end_read(self) -> bool:
        self._reads -= 1
        return not self._reads and self._end()

    def _end(self) -> bool:
        with self._lock:
            if self._is_sending:
                return False
        self.is_broken = self.has_ended = True
        self._on_end()
        return True
