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
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from teletensor_protocol import MAX_MESSAGE_BYTES
from teletensor_server import service
from teletensor_server.access.gate import TokenCheck
from teletensor_server.checkpoints.state import StateDirectory
from teletensor_server.listener import Listener
from teletensor_server.registry import Registry

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 0.5
_WIND_DOWN_SECONDS = 2
_MAX_LEASE_SWEEP_SECONDS = 60
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # else a second server shares the port without a word
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_channelz", 0),
    # Closes the connections of clients that have vanished. Their attachments stay.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]


async def serve(
    listener: Listener,
    registry: Registry,
    *,
    token: str | None,
    state: StateDirectory | None,
    checkpoint_seconds: float,
    on_ready: Callable[[str], None],
    until_stdin_closes: bool = False,
) -> bool:
    """`on_ready` gets the URL, without the token. Returns False if the last checkpoint failed."""
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about clients' data
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if until_stdin_closes:
        loop.add_reader(sys.stdin, _stop_at_end_of_input, stopping)

    server = grpc.aio.server(
        handlers=[service.handlers(registry, state)],
        interceptors=[] if token is None else [TokenCheck(token)],
        options=_OPTIONS,
    )
    health_service = health.aio.HealthServicer()
    await health_service.set(service.NAME, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
    names = [service.NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    url = listener.bind(server)
    await server.start()
    on_ready(url)

    async def end_leases() -> None:
        registry.end_leases(time.monotonic())

    async def save() -> bool:
        return state is None or await state.save_all(registry.contexts.values())

    sweep_seconds = min(registry.lease / 4, _MAX_LEASE_SWEEP_SECONDS)
    chores = asyncio.gather(_every(sweep_seconds, end_leases), _every(checkpoint_seconds, save))
    await stopping.wait()
    _log.info("stopping")
    chores.cancel()
    await asyncio.gather(chores, return_exceptions=True)
    await health_service.enter_graceful_shutdown()
    attachments = registry.close()
    await server.stop(_GRACE_SECONDS)
    # Cancelled batches still set their names, unless a long kernel is in their way.
    deadline = time.monotonic() + _WIND_DOWN_SECONDS
    while state and any(x.is_busy for x in attachments) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return await save()


async def _every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await chore()


def _stop_at_end_of_input(stopping: asyncio.Event) -> None:
    if not os.read(sys.stdin.fileno(), 4096):
        asyncio.get_running_loop().remove_reader(sys.stdin)
        stopping.set()
