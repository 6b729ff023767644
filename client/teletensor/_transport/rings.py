"""The rings of shared memory that a link has from a server on this machine."""

import contextlib
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from teletensor._transport import handshake
from teletensor._transport.outbox import Outbox
from teletensor_connect import rings
from teletensor_connect.addresses import Address
from teletensor_connect.rings import Ring
from teletensor_protocol.v1 import service_pb2 as pb

_HANDOVER_SECONDS = 1
_FIRST_PAUSE_SECONDS = 5
_MAX_PAUSE_SECONDS = 600


class RingPool:
    """Keeps rings between transfers: a new one costs more than a few megabytes on the stream."""

    def __init__(self, address: Address, attachment: str, outbox: Outbox) -> None:
        self._address, self._attachment, self._outbox = address, attachment, outbox
        self._all: set[Ring] = set()
        self._idle: list[Ring] = []
        self._may_ask_at = 0.0
        self._pause_seconds = _FIRST_PAUSE_SECONDS

    @contextlib.contextmanager
    def lending(
        self, channel: grpc.Channel, is_wanted: Callable[[], bool]
    ) -> Iterator[Ring | None]:
        """A ring for one attempt, if there is one to be had."""
        ring = self._take_idle() or self._ask(channel)
        if ring is None:
            yield None
            return
        try:
            yield ring
        except BaseException as error:
            self._discard(ring)
            is_cut = isinstance(error, grpc.RpcError) and not handshake.refusal_in(error)
            if is_cut and is_wanted():
                self._pause()
            raise
        self._pause_seconds = _FIRST_PAUSE_SECONDS
        self._idle.append(ring)
        if self._outbox.error is not None:  # the link was closed meanwhile
            self.close()

    def _take_idle(self) -> Ring | None:
        with contextlib.suppress(IndexError):
            while (ring := self._idle.pop()).is_hung_up():  # the server takes unused ones back
                self._discard(ring)
            return ring
        return None

    def _ask(self, channel: grpc.Channel) -> Ring | None:
        if time.monotonic() < self._may_ask_at:
            return None
        # An error that matters meets the transfer too, which reports it.
        with contextlib.suppress(grpc.RpcError, OSError):
            if sys.platform == "linux":
                request = pb.OpenRingRequest(attachment=self._attachment)
                call: Any = channel.unary_unary(f"{handshake.SERVICE}/OpenRing")
                answer = call(request.SerializeToString(), metadata=self._address.metadata)
                if (offer := pb.RingOffer.FromString(answer)).name:
                    self._all.add(ring := _fetch(offer))
                    return ring
        self._pause()
        return None

    def _pause(self) -> None:
        """The cause may pass, but usually it is a server that is on another machine."""
        if (now := time.monotonic()) >= self._may_ask_at:
            self._may_ask_at = now + self._pause_seconds
            self._pause_seconds = min(2 * self._pause_seconds, _MAX_PAUSE_SECONDS)

    def _discard(self, ring: Ring) -> None:
        ring.close()
        self._all.discard(ring)

    def close(self) -> None:
        """A ring that is in use is closed by its transfer, which this wakes."""
        for ring in list(self._all):
            ring.hang_up()
        self._take_idle()

    def let_go(self) -> None:
        while self._all:
            self._all.pop().let_go()


def _fetch(offer: pb.RingOffer) -> Ring:
    with contextlib.ExitStack() as undo, contextlib.ExitStack() as cleanup:
        peer = undo.enter_context(rings.new_socket())
        peer.settimeout(_HANDOVER_SECONDS)
        peer.connect(rings.socket_address(offer.name))
        peer.send(offer.ticket, socket.MSG_NOSIGNAL)
        proof, descriptors, _, _ = socket.recv_fds(peer, rings.SECRET_BYTES, 1)
        for descriptor in descriptors:
            cleanup.callback(os.close, descriptor)
        # Beside a forwarded socket, or outside the server's container, anyone can take the name.
        if proof != offer.proof or len(descriptors) != 1:
            raise ConnectionError("the ring was not handed over")
        peer.settimeout(None)
        ring = Ring(offer.name, peer, descriptors[0])
        undo.pop_all()
    return ring
