"""Serves the server's status as Prometheus metrics."""

import argparse
from collections.abc import Callable

from teletensor_protocol.v1.admin_pb2 import ServerStatus


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics", metavar="HOST:PORT", help="serve Prometheus metrics there")


def start(args: argparse.Namespace, status: Callable[[], ServerStatus]) -> None:
    """`status` may be called from any thread but the event loop's."""
