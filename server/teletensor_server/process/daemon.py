"""Starts the gRPC server, and stops it on a signal or when its parent goes."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable

import grpc

from teletensor_connect import flow_control
from teletensor_server.gateway import service
from teletensor_server.gateway.listener import Listener
from teletensor_server.gateway.rpc import Gateway
from teletensor_server.worker.hosting import every

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.25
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
    gateway: Gateway,
    *,
    drain_seconds: float,
    on_ready: Callable[[str], None],
    is_embedded: bool,
) -> bool:
    """`on_ready` gets the URL, without the token. Returns False if the last checkpoint failed."""
    server = grpc.aio.server(
        handlers=[service.Service(gateway)],
        options=[*_OPTIONS, ("grpc.max_receive_message_length", gateway.limits.max_message_size)],
    )
    await gateway.health.set(service.NAME, "serving")
    try:
        await gateway.workers.start()
        signals = _listen_for_signals(is_embedded)
        url = listener.bind(server)
        await server.start()
        on_ready(url)
    except Exception:
        await gateway.workers.stop(0)
        await server.stop(None)  # one that outlives its loop can hang the exit
        raise

    async def look_around() -> None:
        gateway.gate.refresh()
        state = "faulty" if gateway.workers.is_faulty else "serving"
        if state != gateway.health.state:
            await gateway.health.set(service.NAME, state)

    async def hurry() -> None:
        await signals.get()
        await gateway.workers.stop(0)

    chores = [] if is_embedded else [asyncio.create_task(every(_POLL_SECONDS, look_around))]
    seconds = drain_seconds if await signals.get() == signal.SIGTERM else 0
    _log.info("stopping", extra={"drain_seconds": seconds})
    await gateway.health.set(service.NAME, "draining")
    chores.append(asyncio.create_task(hurry()))
    is_saved = await gateway.workers.stop(seconds)
    for chore in chores:
        chore.cancel()
    await server.stop(_GRACE_SECONDS)
    return is_saved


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
