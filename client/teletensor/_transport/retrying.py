"""Calls beside the stream. Each is tried again whenever the link cuts it."""

import queue
import threading
import time
from typing import Any, Generic, TypeVar

import grpc

from teletensor._transport import handshake
from teletensor._transport.link import RETRY_SECONDS, Link
from teletensor._transport.patience import POLL_SECONDS
from teletensor._transport.progress import Reading
from teletensor_protocol.errors import AuthenticationError, UnavailableError, quote

T = TypeVar("T")

_LONG_ATTEMPT_SECONDS = 10


class RetryingCall(Generic[T]):
    """Runs on a thread of its own: Ctrl-C inside gRPC can leave one of its locks taken."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.is_wanted = True
        self.progress = 0  # anything that grows as the call gets on
        self.failures = self.stalls = 0
        self._progress_at_silence = -1
        self._outcome: queue.SimpleQueue[T | Exception] = queue.SimpleQueue()

    def attempt(self, channel: grpc.Channel) -> T:
        raise NotImplementedError

    def measure(self) -> Reading | None:
        """For the progress bar."""
        return None

    def finish(self) -> None:
        """Lets go of what the call holds, whatever the outcome."""

    def note_silence(self) -> None:
        """If a new connection did not help, one chunk takes longer than the limit on silence."""
        self.stalls += self.progress == self._progress_at_silence
        self._progress_at_silence = self.progress

    def run(self) -> T:
        outcomes: list[T | Exception] = []

        def has_ended() -> bool:
            try:
                outcomes.append(self._outcome.get(timeout=POLL_SECONDS))
            except queue.Empty:
                return False
            return True

        has_started = False
        try:
            threading.Thread(target=self._report, name="teletensor-call", daemon=True).start()
            has_started = True
            self.link.outbox.wait_until(has_ended, self.measure)
        except BaseException:
            self.is_wanted = False
            if not has_started:  # Ctrl-C inside `start` can leave a thread that never runs
                self.finish()
            raise
        [outcome] = outcomes
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _report(self) -> None:
        self.link.calls.add(self)
        try:
            outcome: T | Exception = self._persist()
        except Exception as error:
            outcome = error
        self.link.calls.discard(self)
        self.finish()
        self._outcome.put(outcome)

    def _persist(self) -> T:
        link, outbox = self.link, self.link.outbox
        stuck_since = time.monotonic()
        while True:
            channel, progress, began = link.channel, self.progress, time.monotonic()
            try:
                link.round_trips += 1
                return self.attempt(channel)
            except grpc.RpcError as error:
                problem = self._transport_problem(error)
            except ValueError:  # gRPC's word for a channel that is closed
                outbox.raise_if_failed()
                if channel is link.channel:
                    raise
                continue
            self.failures += 1
            now = time.monotonic()
            was_long = now - began > _LONG_ATTEMPT_SECONDS
            # An outage is the caller's to give up on. This is for a proxy that refuses the call.
            if self.progress > progress or was_long or outbox.outage:
                stuck_since = now
            if not self.is_wanted or now - stuck_since > outbox.patience + 1:
                raise UnavailableError(f"a call to {link.description} keeps failing ({problem})")
            time.sleep(RETRY_SECONDS)

    def _transport_problem(self, error: grpc.RpcError) -> str:
        """Raises if trying again is of no use."""
        self.link.outbox.raise_if_failed()
        refusal = handshake.verdict(error, self.link.address)
        if isinstance(refusal, AuthenticationError):
            raise self.link.token_error(error) from None
        if refusal:
            raise refusal from None
        return quote(self.link.address.details_of(error))


class UnaryCall(RetryingCall[bytes]):
    """A unary call that does no harm if it is made twice."""

    def __init__(self, link: Link, method: str, request: Any) -> None:
        super().__init__(link)
        self._method, self._request = method, request.SerializeToString()

    def attempt(self, channel: grpc.Channel) -> bytes:
        call: Any = channel.unary_unary(f"{handshake.SERVICE}/{self._method}")
        return bytes(call(self._request, metadata=self.link.address.metadata))
