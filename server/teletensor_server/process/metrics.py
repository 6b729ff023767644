"""The Prometheus metrics. None is labelled by context, since users choose those names freely."""

import io
import logging
from collections.abc import Callable, Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from teletensor_protocol.v1.admin_pb2 import ServerStatus

_log = logging.getLogger(__name__)
_STATES = ("serving", "draining", "faulty")
# A metric's name, the field that it shows, and its meaning.
_OF_SERVER = [
    ("memory_used_bytes", "memory_used", "Memory that arrays and running kernels hold"),
    ("memory_limit_bytes", "memory_limit", "The most memory that they may hold"),
    ("threads", "threads", "Threads that run work"),
    ("busy_threads", "busy_threads", "Threads that are running work now"),
    ("failed_logins_total", "failed_logins", "Calls with a wrong token"),
    ("checkpoints_total", "checkpoints", "Checkpoints written"),
    ("failed_checkpoints_total", "failed_checkpoints", "Checkpoints that could not be written"),
]
_OF_USER = [
    ("user_memory_used_bytes", "memory_used", "Memory that the user holds"),
    ("user_memory_limit_bytes", "memory_limit", "The most memory that the user may hold"),
    ("user_handles", "handles", "The user's arrays and names"),
    ("user_functions", "functions", "The user's functions"),
    ("user_queued_ops", "queued_ops", "The user's ops that wait to run"),
    ("user_queued_bytes", "queued_bytes", "The size of the user's requests that wait to run"),
    ("user_checkpoint_bytes", "checkpoint_bytes", "Disk that the user's checkpoints take"),
    ("user_spilled_bytes", "spilled_bytes", "Disk that the user's spilled arrays take"),
    ("user_ops_total", "ops", "Ops run for the user"),
    ("user_failed_ops_total", "failed_ops", "The user's ops that failed"),
    ("user_busy_seconds_total", "busy_seconds", "Time that threads spent on the user's work"),
]


def serve(host: str, port: int, status: Callable[[], ServerStatus]) -> int:
    """Answers scrapes until the process ends. Returns the port."""
    registry = CollectorRegistry(auto_describe=False)  # describing would call `status` now
    registry.register(_StatusCollector(status))
    ProcessCollector(registry=registry)
    server, _ = start_http_server(port, host, registry)
    server.RequestHandlerClass = _Handler
    return server.server_port


class _StatusCollector(Collector):
    def __init__(self, status: Callable[[], ServerStatus]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        try:
            status = self._status()
        except Exception:
            _log.exception("a scrape failed")
            raise
        users = status.users
        build = {(status.version, status.backend): 1}
        yield _family("build_info", "What is running", ["version", "backend"], build)
        states = {(x,): int(x == status.state) for x in _STATES}
        yield _family("state", "1 for the state that the server is in", ["state"], states)
        for name, field, meaning in _OF_SERVER:
            yield _family(name, meaning, [], {(): getattr(status, field)})
        calls = {(x.method, x.code): x.count for x in status.calls}
        yield _family("calls_total", "Calls that have ended", ["method", "code"], calls)
        left = {(op,): count for op, count in status.numpy_fallbacks.items()}
        yield _family("numpy_fallbacks_total", "Ops that the back end left to NumPy", ["op"], left)
        for name, field, meaning in _OF_USER:
            yield _family(name, meaning, ["user"], {(x.name,): getattr(x, field) for x in users})
        contexts = {(x.name,): len(x.contexts) for x in users}
        yield _family("user_contexts", "The user's contexts", ["user"], contexts)
        for name, field, meaning in [
            ("user_clients", "clients", "The user's clients, connected or not"),
            ("user_connected_clients", "connected", "The user's clients with a stream open"),
        ]:
            sums = {(x.name,): sum(getattr(y, field) for y in x.contexts) for x in users}
            yield _family(name, meaning, ["user"], sums)


def _family(name: str, meaning: str, labels: list[str], samples: dict[Any, Any]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"teletensor_{name}", f"{meaning}.", labels=labels)
    for values, sample in samples.items():
        family.add_metric(values, sample)
    return family


class _Handler(WSGIRequestHandler):
    """Lets go of silent connections, and writes to the log rather than to standard error."""

    timeout = 10

    def handle(self) -> None:
        try:
            super().handle()
        except OSError as error:
            _log.debug("a scrape was cut off: %s", error)

    def log_message(self, format: str, *args: Any) -> None:
        _log.debug(format, *args, extra={"peer": self.client_address[0]})

    def get_stderr(self) -> io.StringIO:
        """wsgiref would print the traceback that the collector has logged."""
        return io.StringIO()
