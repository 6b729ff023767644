"""Starts the gRPC server, and stops it on a signal or when its parent goes."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from teletensor_protocol import MAX_MESSAGE_BYTES
from teletensor_server import service
from teletensor_server.auth import TokenCheck
from teletensor_server.files.roots import Roots
from teletensor_server.listener import Listener
from teletensor_server.registry import Registry

_log = logging.getLogger(__name__)
_GRACE_SECONDS = 0.5
_LEASE_SWEEP_SECONDS = 60
_OPTIONS = [
    ("grpc.so_reuseport", 0),  # else a second server shares the port without a word
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_channelz", 0),
]


async def serve(
    listener: Listener,
    *,
    token: str | None,
    memory_limit: int,
    roots: Roots,
    on_ready: Callable[[str], None],
    until_stdin_closes: bool = False,
) -> None:
    """`on_ready` gets the URL, without the token."""
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, about clients' data
    stopping = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    if until_stdin_closes:
        loop.add_reader(sys.stdin, _stop_at_end_of_input, stopping)

    registry = Registry(memory_limit, roots)
    server = grpc.aio.server(
        handlers=[service.handlers(registry)],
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

    while not stopping.is_set():
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(stopping.wait(), _LEASE_SWEEP_SECONDS)
        registry.end_leases(time.monotonic())
    _log.info("stopping")
    await health_service.enter_graceful_shutdown()
    registry.close()
    await server.stop(_GRACE_SECONDS)


def _stop_at_end_of_input(stopping: asyncio.Event) -> None:
    if not os.read(sys.stdin.fileno(), 4096):
        asyncio.get_running_loop().remove_reader(sys.stdin)
        stopping.set()
