"""A link's second thread, which acts while its stream is stuck."""

import queue
import threading
from typing import Any

from teletensor._transport import handshake
from teletensor._transport.link import Link
from teletensor_protocol.v1 import service_pb2 as pb

# Time is counted in ticks, so that a pause of this process is not taken for the server's silence.
TICK_SECONDS = 1.0
_HEARTBEAT_TICKS = 3
_SILENT_TICKS = 12
_MAX_DOUBLINGS = 3


def start(link: Link) -> None:
    threading.Thread(target=_Watchdog(link).run, name="teletensor-watchdog", daemon=True).start()


class _Watchdog:
    """Asks for heartbeats, replaces a connection that has gone silent, and sends Cancel."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._ticks = self._silent_ticks = self._heard = 0
        self._cancelling: tuple[int, Any] | None = None  # through which batch, and the call

    def run(self) -> None:
        outbox = self._link.outbox
        while outbox.error is None:
            try:
                outbox.alarm.get(timeout=TICK_SECONDS)
            except queue.Empty:
                self._tick()
            if outbox.replied < outbox.cancelled_through:
                self._cancel(outbox.cancelled_through)

    def _tick(self) -> None:
        link = self._link
        self._ticks += 1
        link.outbox.uploads.tick()
        if self._ticks % _HEARTBEAT_TICKS == 0 or link.outbox.wants_news:
            link.is_heartbeat_due, link.outbox.wants_news = True, False
        heard = link.bytes_received + link.chunks_taken
        self._silent_ticks = self._silent_ticks + 1 if heard == self._heard else 0
        self._heard = heard
        calls = list(link.calls)
        stalls = max((call.stalls for call in calls), default=0)
        if self._silent_ticks >= _SILENT_TICKS << min(stalls, _MAX_DOUBLINGS):
            self._silent_ticks = 0
            for call in calls if link.is_up else ():
                call.note_silence()
            if not link.is_embedded:
                link.replace_channel()

    def _cancel(self, through: int) -> None:
        if self._cancelling is not None:
            sent, call = self._cancelling
            if sent == through and not (call.done() and (call.cancelled() or call.exception())):
                return
        link = self._link
        request = pb.CancelRequest(attachment=link.welcome.attachment, through_sequence=through)
        try:
            method: Any = link.channel.unary_unary(f"{handshake.SERVICE}/Cancel")
            options = {"metadata": link.address.metadata, "wait_for_ready": True}
            self._cancelling = through, method.future(request.SerializeToString(), **options)
        except ValueError:  # the context has just been closed, and its channel with it
            pass
