"""Questions for a display, which would rather go without an answer than wait for one."""

import threading
from collections.abc import Callable
from typing import Any

import grpc

from teletensor._transport import handshake
from teletensor._transport.link import Link

_WAIT_SECONDS = 0.5
_CALL_SECONDS = 10


class Peeks:
    """They are not counted as round trips, and Ctrl-C in one cancels nothing."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self.answers: dict[object, Any] = {}  # those that cannot change, for displays to reuse
        self._overdue: threading.Thread | None = None

    def ask(self, method: str, request: Any, take: Callable[[bytes], None]) -> None:
        """`take` gets the answer on another thread: maybe after this has returned, or never."""
        link = self._link
        # A variable explorer must not wait for a silent server once for every handle.
        if not link.is_up or (self._overdue and self._overdue.is_alive()):
            return

        def call() -> None:
            try:
                unary: Any = link.channel.unary_unary(f"{handshake.SERVICE}/{method}")
                answer = unary(request.SerializeToString(), _CALL_SECONDS, link.address.metadata)
            except (grpc.RpcError, ValueError):  # the latter is for a channel that is closed
                return
            link.bytes_received += len(answer)
            take(answer)

        # Ctrl-C inside gRPC can leave one of its locks taken.
        thread = threading.Thread(target=call, name="teletensor-peek", daemon=True)
        thread.start()
        thread.join(_WAIT_SECONDS)
        self._overdue = thread if thread.is_alive() else None

    @property
    def excuse(self) -> str:
        """In a word or two, why there is no answer."""
        if self._link.outbox.error is not None:
            return "closed"
        return "no answer" if self._link.is_up else "disconnected"
