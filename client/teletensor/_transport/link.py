"""Carries an outbox's batches over gRPC, on a new stream whenever one drops."""

import collections
import contextlib
import functools
import logging
import math
import queue
import threading
import time
from typing import TYPE_CHECKING, Any, Protocol

import grpc

from teletensor._transport import CLOSE_SECONDS, connections, handshake, open_links, patience
from teletensor._transport.embedded import EmbeddedServer
from teletensor._transport.outbox import Outbox, meters_running
from teletensor._transport.pending_writes import PendingWrites
from teletensor._transport.stream import AnyStream, stream_class
from teletensor._transport.tally import WaitTally
from teletensor_connect import diagnosis
from teletensor_connect.addresses import Address
from teletensor_connect.link_speed import LinkSpeed
from teletensor_protocol.errors import (
    KIND_METADATA_KEY,
    AbortedError,
    AuthenticationError,
    Error,
    StateError,
    UnavailableError,
    quote,
)
from teletensor_protocol.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from teletensor._transport.rings import RingPool
    from teletensor_connect.ssh.tunnel import Tunnel

_ALERT_SECONDS = 0.05  # for this long after a batch, an op need not wake the sender
_ACKNOWLEDGE_SECONDS = 0.1  # for which a reply's acknowledgement waits for a batch to carry it
RETRY_SECONDS = 0.1
_LOCK_SECONDS = 0.02
_IMPOSTOR_POLL_SECONDS = 1.0
_RECONNECT_SECONDS = 1.5  # longer than the channel's longest back-off
_VERDICT_SECONDS = 3.0  # for which a client that leaves waits to learn whether its last ops fail

_log = logging.getLogger("teletensor")


class SideCall(Protocol):
    """A call that is under way beside the stream, as the watchdog sees it."""

    stalls: int

    def note_silence(self) -> None: ...


class Link:
    """Its threads hold no context or handle, so that those can be collected."""

    def __init__(self, server: "Address | EmbeddedServer | Tunnel", name: str) -> None:
        self._server: EmbeddedServer | None = None
        self.tunnel: Tunnel | None = None
        if isinstance(server, Address):
            self.address = server
        elif isinstance(server, EmbeddedServer):
            self._server, self.address = server, server.wait_for_address()
        else:
            self.tunnel, self.address = server, server.open()
        self._stream_class = stream_class()
        self._stream: AnyStream | None = None
        with contextlib.ExitStack() as undo:
            self._connection = connections.join(self.address)
            undo.callback(self._connection.leave)
            began = time.perf_counter()
            self.welcome = handshake.create_context(self.channel, self.address, name)
            self.handshake_seconds = time.perf_counter() - began  # a round trip takes no longer
            self.outbox = Outbox(self.welcome.credit, self.welcome.max_message_bytes)
            self.outbox.uploads.note_spare(self.welcome.spare_bytes)
            undo.pop_all()
        self.round_trips = 1
        self.bytes_sent = self.bytes_received = 0
        self.upload_speed, self.download_speed = LinkSpeed(), LinkSpeed()
        self.chunks_taken = 0  # of uploads: flow control makes each a sign of life
        self.calls: set[SideCall] = set()
        self.rings: RingPool | None = None
        self.is_heartbeat_due = False
        self.is_abandoned = False  # set by a finalizer
        self.pending_writes = PendingWrites(self.outbox)
        self.tally = WaitTally() if self.is_remote else None
        open_links.add(self)
        for meter in meters_running:
            meter.follow(self)
        self._arrived: collections.deque[bytes] = collections.deque()  # and not yet looked at
        self._sender = threading.Thread(target=self._run, name="teletensor-sender", daemon=True)
        self._sender.start()

    @property
    def channel(self) -> grpc.Channel:
        return self._connection.channel

    @property
    def is_embedded(self) -> bool:
        return self._server is not None

    @property
    def may_share_memory(self) -> bool:
        return self.address.port is None and self.tunnel is None

    @property
    def is_remote(self) -> bool:
        """Loopback counts, since it may be one end of a tunnel."""
        return not (self.is_embedded or self.may_share_memory)

    @property
    def description(self) -> str:
        return "the embedded server" if self._server else f"the server at {self.address}"

    @property
    def is_up(self) -> bool:
        return not (self.outbox.outage or self.outbox.error)

    def is_usable(self) -> bool:
        """During an outage, waits a moment to learn whether the same server is back.

        A tunnel that is down is reopened, and raises if ssh fails.
        """
        if self.tunnel is not None and self.outbox.error is None:
            handshake.ping(self.channel, self.address, _RECONNECT_SECONDS)
            if not self.tunnel.reopen():
                return False
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while self.outbox.outage and not self.outbox.error and time.monotonic() < deadline:
            time.sleep(RETRY_SECONDS / 2)
        if self.tunnel is not None:
            return self.outbox.error is None
        return self.is_up and (self._server is None or self._server.exit_status(0) is None)

    def replace_channel(self) -> None:
        """Ends all calls on the connection. Whoever made them goes on with a new one."""
        if self.tunnel is not None:
            self.tunnel.drop()
        self._begin_outage("nothing arrives")
        self._connection.replace()

    def token_error(self, refusal: grpc.RpcError) -> Error:
        """The server names a kind of error only for a token that it has known."""
        if any(x.key == KIND_METADATA_KEY for x in refusal.trailing_metadata() or ()):
            return AuthenticationError(
                f"{self.description} has ended this context: {refusal.details()}. Named contexts "
                "are kept for a new token"
            )
        return AbortedError(
            f"{self.description} no longer accepts the token: it has probably restarted, and this "
            "context's arrays are gone. Give tt.connect() the URL that it printed"
        )

    def close(self, reason: Error | None = None, timeout: float = CLOSE_SECONDS) -> None:
        try:
            if reason is None and self.is_up and threading.current_thread() is not self._sender:
                self._await_verdict()
        finally:
            self._end(reason or StateError("the context is closed"), timeout)

    def _await_verdict(self) -> None:
        batch = self.outbox.locked(self.outbox.last_fallible)
        deadline = time.monotonic() + _VERDICT_SECONDS
        while batch is not None and not batch.await_reply() and self.is_up:
            if time.monotonic() > deadline:
                _log.warning(
                    "teletensor: the context was closed before its last ops had run, so whether "
                    "they fail is not known: ctx.sync() waits for them"
                )
                return

    def _end(self, reason: Error, timeout: float) -> None:
        if not self.outbox.fail(reason):
            return
        open_links.discard(self)
        self.outbox.failures.log_unseen()
        outage = self.outbox.outage
        is_long_gone = outage is not None and time.monotonic() - outage.began > CLOSE_SECONDS
        if not (self.is_embedded or is_long_gone):
            self._say_goodbye(time.monotonic() + timeout)
        self._connection.leave()
        if self._connection.links and (stream := self._stream) is not None:
            stream.cancel()
        if self.rings is not None:
            self.rings.close()
        if self._server is not None:
            self._server.stop()
        if self.tunnel is not None:
            self.tunnel.close()

    def _say_goodbye(self, deadline: float) -> None:
        """If this fails, the lease will free the arrays."""
        request = pb.CloseContextRequest(attachment=self.welcome.attachment).SerializeToString()
        for is_retry in (False, True):  # the first may find that the connection has just been cut
            seconds = min(deadline - time.monotonic(), CLOSE_SECONDS / 2 if is_retry else math.inf)
            with contextlib.suppress(grpc.RpcError, ValueError):
                call: Any = self.channel.unary_unary(f"{handshake.SERVICE}/CloseContext")
                call(request, max(seconds, 0.01), self.address.metadata, wait_for_ready=is_retry)
                return

    def disown(self, reason: Error) -> None:
        """In a forked child: refuses all use, and touches nothing that the parent shares."""
        self.outbox.disown(reason)
        if self.rings is not None:
            self.rings.let_go()
        if self._server is not None:
            self._server.let_go()
        if self.tunnel is not None:
            self.tunnel.let_go()

    def _run(self) -> None:
        try:
            while self._is_needed():
                channel = self.channel
                try:
                    self._follow_stream(channel)
                except ValueError:  # gRPC's word for a channel that is closed
                    if channel is self.channel:
                        raise
        except Error as error:
            self.close(error)
        except Exception as error:
            self.close(Error(f"the connection to {self.description} failed: {error!r}"))
        self.close()

    def _is_needed(self) -> bool:
        return self.outbox.error is None and (
            not self.is_abandoned or self.pending_writes.advance()
        )

    def _follow_stream(self, channel: grpc.Channel) -> None:
        self._arrived.clear()
        method, wake = f"{handshake.SERVICE}/Attach", self.outbox.wake
        on_end = functools.partial(wake.put, None)
        stream = self._stream_class(channel, method, self.address.metadata, self._receive, on_end)
        self._stream = stream
        try:
            self._send_all(stream)
            stream.finish()
            while not stream.has_ended:
                wake.get()
            self._settle()
            stream.raise_if_failed()
        except grpc.RpcError as error:
            if self.outbox.error is None:
                self._note_outage(error)
                time.sleep(RETRY_SECONDS)
        finally:
            self._stream = None
            stream.cancel()

    def _receive(self, serialized: bytes) -> None:
        """On gRPC's thread, which a transfer may need while its caller holds the outbox's lock."""
        self.bytes_received += len(serialized)
        self._arrived.append(serialized)
        lock = self.outbox.lock
        if lock.acquire(True, _LOCK_SECONDS):
            try:
                self._settle()
            finally:
                lock.release()
        else:
            self.outbox.wake.put(None)

    def _settle(self) -> None:
        outbox = self.outbox
        with outbox.lock:
            while self._arrived:
                message = pb.ServerMessage.FromString(self._arrived.popleft())
                reply = message.reply
                if reply.HasField("malformed"):
                    raise Error(f"the server could not read a batch: {reply.malformed.message}")
                if not outbox.acknowledge(reply) and message.HasField("credit"):
                    outbox.grant(message.credit)
                    outbox.newest_id = message.newest_id or outbox.newest_id
                    outbox.outage = None

    def _note_outage(self, error: grpc.RpcError) -> None:
        """Raises if there is no coming back from it."""
        if error.code() is grpc.StatusCode.UNAUTHENTICATED:
            raise self.token_error(error)
        self._sit_out_impostor(error)
        if refusal := handshake.refusal_in(error):
            raise refusal
        if self._server and (status := self._server.exit_status(RETRY_SECONDS)) is not None:
            raise UnavailableError(
                f"the embedded server exited with status {status}, and its arrays are gone; "
                "tt.connect() starts another"
            )
        if self.tunnel is not None and self.tunnel.error is not None:
            raise self.tunnel.error
        self._begin_outage(quote(error.details()))

    def _sit_out_impostor(self, error: grpc.RpcError) -> None:
        """Calls fail meanwhile, but the handles are kept: a Wi-Fi's log-in page goes away."""
        while self._is_needed() and (distrust := diagnosis.distrust(error, self.address)):
            if not (self.outbox.outage and self.outbox.outage.distrust):
                self.replace_channel()  # the old one would log each handshake that it fails
                self.outbox.outage = patience.Outage(str(distrust), distrust)
            time.sleep(_IMPOSTOR_POLL_SECONDS)
        if self.outbox.outage:
            self.outbox.outage.distrust = None

    def _begin_outage(self, why: str) -> None:
        """A tunnel knows better why, and learns more with each attempt."""
        why = why if self.tunnel is None else self.tunnel.problem
        reason = f"lost the connection to {self.description} ({why})"
        if (outage := self.outbox.outage) is None:
            self.outbox.outage = patience.Outage(reason)
        elif self.tunnel is not None:
            outage.reason = reason

    def _send_all(self, stream: AnyStream) -> None:
        """Sends batches and heartbeats as they fall due. It starts with what has no reply yet."""
        outbox = self.outbox
        sent = outbox.acknowledged = outbox.replied
        hello = pb.Hello(attachment=self.welcome.attachment, server_id=self.welcome.server_id)
        self._send(stream, pb.ClientMessage(hello=hello, acknowledged=sent).SerializeToString())
        since, flush = time.monotonic(), False
        while True:
            # Before a batch is taken, since that lets a user's thread have the GIL back.
            stream.wait_until_sent()
            if stream.is_broken or not self._is_needed():
                return
            if self._arrived:
                self._settle()
            if not self.is_heartbeat_due and (batch := outbox.take(sent, flush=flush)):
                self._send(stream, batch.serialized)
                sent, since, flush, quiet = batch.sequence, time.monotonic(), False, 0.0
                if sent < outbox.last_sequence:
                    continue
            else:
                quiet = time.monotonic() - since
                is_owed = outbox.acknowledged < outbox.replied and quiet > _ACKNOWLEDGE_SECONDS
                if is_owed or self.is_heartbeat_due:
                    self.is_heartbeat_due, outbox.acknowledged = False, outbox.replied
                    heartbeat = pb.ClientMessage(acknowledged=outbox.acknowledged, heartbeat=True)
                    self._send(stream, heartbeat.SerializeToString())
                    since, flush = time.monotonic(), False
                    continue
            outbox.sender_is_dozing = False
            doze = quiet > _ALERT_SECONDS and outbox.may_doze()
            try:
                outbox.wake.get(True, None if doze else outbox.linger())
                flush = False
            except queue.Empty:
                flush = True

    def _send(self, stream: AnyStream, message: bytes) -> None:
        self.bytes_sent += len(message)
        stream.send(message)
