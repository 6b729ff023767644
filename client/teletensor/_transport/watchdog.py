"""Keeps time for all of a process's links, so that their own threads can sleep or be stuck."""

import functools
import os
import threading
import time
from typing import Any

from teletensor._transport import handshake
from teletensor._transport.link import Link
from teletensor_protocol.v1 import service_pb2 as pb

# Time is counted in ticks, so that a pause of this process is not taken for the server's silence.
TICK_SECONDS = 1.0
_LOOK_SECONDS = 0.1  # finalizers wake nobody, so their frees are looked for this often
_HEARTBEAT_TICKS = 3
_SILENT_TICKS = 12
# Among so many links, an idle one asks less often, and all are looked at less often.
_CROWD = 64
_IDLE_HEARTBEAT_TICKS, _LOOKS_SKIPPED = 12, 5
_MAX_DOUBLINGS = 3


def start(link: Link) -> None:
    _clock_of(os.getpid()).add(_Watchdog(link))


class _Clock:
    """Its thread ends with the last link."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watchdogs: list[_Watchdog] = []

    def add(self, watchdog: "_Watchdog") -> None:
        with self._lock:
            if not self._watchdogs:
                threading.Thread(target=self._run, name="teletensor-watchdog", daemon=True).start()
            self._watchdogs.append(watchdog)

    def _run(self) -> None:
        turn, turns_in_tick = 0, max(round(TICK_SECONDS / _LOOK_SECONDS), 1)
        while True:
            is_crowded = len(self._watchdogs) > _CROWD
            turns = min(_LOOKS_SKIPPED if is_crowded else 1, turns_in_tick - turn)
            time.sleep(turns * min(_LOOK_SECONDS, TICK_SECONDS))
            turn = (turn + turns) % turns_in_tick
            ended = {x for x in self._watchdogs[:] if not x.look(not turn, is_crowded)}
            if ended or not self._watchdogs:
                with self._lock:
                    self._watchdogs = [x for x in self._watchdogs if x not in ended]
                    if not self._watchdogs:
                        return
                ended.clear()


@functools.cache
def _clock_of(process: int) -> _Clock:
    """A forked child has none of its parent's threads."""
    return _Clock()


class _Watchdog:
    """Wakes the sender, replaces a connection that has gone silent, and sends Cancel."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._ticks = self._silent_ticks = self._heard = 0
        self._is_answered = True  # its last heartbeat
        self._cancelling: tuple[int, Any] | None = None  # through which batch, and the call
        self._replacing: threading.Thread | None = None

    def look(self, is_tick: bool, is_crowded: bool) -> bool:
        """It must not wait. False once the link has ended."""
        link, outbox = self._link, self._link.outbox
        if outbox.error is not None:
            return False
        if is_tick and not (self._replacing and self._replacing.is_alive()):
            self._tick(is_crowded)
        if outbox.replied < outbox.cancelled_through:
            self._cancel(outbox.cancelled_through)
        is_owed = link.is_heartbeat_due or outbox.acknowledged < outbox.replied
        is_needed = is_owed or link.is_abandoned or outbox.has_leftovers()
        if is_needed and outbox.sender_is_dozing and outbox.wake.empty():
            outbox.wake.put(None)
        return True

    def _tick(self, is_crowded: bool) -> None:
        link, outbox = self._link, self._link.outbox
        self._ticks += 1
        outbox.uploads.tick()
        heard = link.bytes_received + link.chunks_taken
        self._is_answered |= heard != self._heard
        is_slack = is_crowded and not link.calls and outbox.replied >= outbox.last_sequence
        is_due = self._ticks % (_IDLE_HEARTBEAT_TICKS if is_slack else _HEARTBEAT_TICKS) == 0
        is_silent = heard == self._heard and not (is_slack and self._is_answered)
        self._silent_ticks = self._silent_ticks + 1 if is_silent else 0
        if is_due or outbox.wants_news:
            link.is_heartbeat_due, outbox.wants_news, self._is_answered = True, False, False
        self._heard = heard
        calls = list(link.calls)
        stalls = max((call.stalls for call in calls), default=0)
        if self._silent_ticks >= _SILENT_TICKS << min(stalls, _MAX_DOUBLINGS):
            self._silent_ticks = 0
            for call in calls if link.is_up else ():
                call.note_silence()
            if not link.is_embedded:
                self._replacing = threading.Thread(target=link.replace_channel, daemon=True)
                self._replacing.start()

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
