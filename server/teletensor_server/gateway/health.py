"""gRPC's health check, which fails while the server drains and once the back end is broken."""

import asyncio
import logging

from grpc_health.v1 import health, health_pb2

from teletensor_server.backends.backend import Backend

_log = logging.getLogger(__name__)


class Health:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.servicer = health.aio.HealthServicer()
        self.state = "serving"

    async def start(self, service: str) -> None:
        await self.servicer.set(service, health_pb2.HealthCheckResponse.SERVING)

    async def fail(self, state: str) -> None:
        """For good: only a restart makes it pass again."""
        self.state = state
        await self.servicer.enter_graceful_shutdown()

    async def try_back_end(self) -> None:
        """An op's error cannot tell bad input from a broken back end, but known input can."""
        if self.state != "serving":
            return
        try:
            await asyncio.to_thread(self._backend.try_out)
        except MemoryError:
            pass  # it passes when someone frees an array
        except Exception:
            _log.critical("the back end has failed: restart the server", exc_info=True)
            await self.fail("faulty")
