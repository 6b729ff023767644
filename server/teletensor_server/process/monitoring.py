"""Serves the server's status as Prometheus metrics, if it is asked to."""

import argparse
import logging
import re
from collections.abc import Callable

from teletensor_protocol.v1.admin_pb2 import ServerStatus

_log = logging.getLogger(__name__)


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--metrics",
        type=_host_and_port,
        metavar="HOST:PORT",
        help="serve Prometheus metrics there, to anyone who asks; port 0 takes a free one",
    )


def start(args: argparse.Namespace, status: Callable[[], ServerStatus]) -> None:
    """`status` may be called from any thread but the event loop's."""
    if args.metrics is None:
        return
    from teletensor_server.process import metrics  # prometheus_client is slow to import

    host, _, port = args.metrics.rpartition(":")
    try:
        port = metrics.serve(host.strip("[]"), int(port), status)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot serve --metrics on {args.metrics}: {reason}") from None
    _log.info("serving metrics at http://%s:%d/metrics", host, port)


def _host_and_port(text: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})", text, re.ASCII)
    if not match or int(match[1]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:9531")
    return text
