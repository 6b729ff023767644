"""Starts the gRPC server, and stops it on a signal or when its parent goes."""

import asyncio
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Awaitable, Callable

import grpc

from teletensor_connect import flow_control
from teletensor_server.gateway import service
from teletensor_server.gateway.hosting import Host
from teletensor_server.gateway.listener import Listener
from teletensor_server.process import garbage

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 0.5
_WIND_DOWN_SECONDS = 2
_QUIET_SECONDS = 0.25  # a client may be about to fetch what has just finished
_MAX_LEASE_SWEEP_SECONDS = 60
_TOKEN_POLL_SECONDS = 0.25
_BACK_END_POLL_SECONDS = 2
# A round trip takes the GIL about twenty times, and waits this long each time behind a busy job.
_SWITCH_SECONDS = 0.0005
_OPTIONS = [
    *flow_control.OPTIONS.items(),
    ("grpc.so_reuseport", 0),  # else a second server shares the port without a word
    ("grpc.enable_channelz", 0),
    # Closes the connections of clients that have vanished. Their attachments stay.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]


async def serve(
    listener: Listener,
    host: Host,
    *,
    checkpoint_seconds: float,
    drain_seconds: float,
    on_ready: Callable[[str], None],
    is_embedded: bool,
) -> bool:
    """`on_ready` gets the URL, without the token. Returns False if the last checkpoint failed."""
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about clients' data
    sys.setswitchinterval(_SWITCH_SECONDS)
    signals = _listen_for_signals(is_embedded)
    max_message_size = host.registry.users.limits.max_message_size
    server = grpc.aio.server(
        handlers=[service.Service(host)],
        options=[*_OPTIONS, ("grpc.max_receive_message_length", max_message_size)],
    )
    await host.health.start(service.NAME)
    url = listener.bind(server)
    await server.start()
    try:
        on_ready(url)
    except BaseException:
        await server.stop(None)  # one that outlives its loop can hang the exit
        raise
    chores = asyncio.gather(*([] if is_embedded else _chores(host, checkpoint_seconds)))

    should_drain = await signals.get() == signal.SIGTERM
    _log.info("stopping", extra={"drain_seconds": drain_seconds if should_drain else 0})
    await host.health.fail("draining")
    if should_drain:
        await _drain(host, drain_seconds, signals)
    chores.cancel()
    await asyncio.gather(chores, return_exceptions=True)
    attachments = host.registry.close()
    await server.stop(_GRACE_SECONDS)
    # Cancelled batches still set their names, unless a long kernel is in their way.
    deadline = time.monotonic() + _WIND_DOWN_SECONDS
    while host.state and any(x.is_busy for x in attachments) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return await host.save_last()


def _listen_for_signals(is_embedded: bool) -> asyncio.Queue[int]:
    signals: asyncio.Queue[int] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def stop_at_end_of_input() -> None:
        if not os.read(sys.stdin.fileno(), 4096):
            loop.remove_reader(sys.stdin)
            signals.put_nowait(signal.SIGINT)

    # A terminal that closes must not take the latest names with it. nohup still holds.
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    for number in (signal.SIGTERM, signal.SIGINT, *hang_up):
        loop.add_signal_handler(number, signals.put_nowait, number)
    if is_embedded:
        loop.add_reader(sys.stdin, stop_at_end_of_input)
    return signals


def _chores(host: Host, checkpoint_seconds: float) -> list[Awaitable[None]]:
    async def end_leases() -> None:
        host.registry.end_leases(time.monotonic())

    async def follow_tokens() -> None:
        host.gate.refresh()

    return [
        garbage.collect(host.registry),
        _every(min(host.registry.lease / 4, _MAX_LEASE_SWEEP_SECONDS), end_leases),
        _every(checkpoint_seconds, host.save_in_background),
        _every(_TOKEN_POLL_SECONDS, follow_tokens),
        _every(_BACK_END_POLL_SECONDS, host.health.try_back_end),
    ]


async def _every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception:
            _log.exception("a periodic task failed")


async def _drain(host: Host, seconds: float, signals: asyncio.Queue[int]) -> None:
    """The clients that are here go on until all are quiet, time is up, or another signal comes."""
    deadline = time.monotonic() + seconds
    while signals.empty():
        now = time.monotonic()
        attachments = host.registry.attachments.values()
        if not any(x.has_worked_since(now - _QUIET_SECONDS) for x in attachments):
            return
        if now > deadline:
            _log.warning("work that is still running is cancelled (--drain-time)")
            return
        await asyncio.sleep(0.02)
