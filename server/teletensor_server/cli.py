"""The `teletensor` command."""

import argparse
import asyncio
import contextlib
import importlib.metadata
import logging
import os
import re
import secrets
import sys
import tempfile
import urllib.parse
from pathlib import Path

from teletensor_protocol import DEFAULT_PORT
from teletensor_server import daemon, kernels, listener, memory
from teletensor_server.checkpoints.state import StateDirectory, StateDirectoryError
from teletensor_server.files import roots
from teletensor_server.registry import LEASE_SECONDS, Registry

_log = logging.getLogger("teletensor")
_MAX_SOCKET_DIRECTORY = 70  # a socket's whole path has about 100 bytes


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(i?))?B?", text, re.IGNORECASE | re.ASCII)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512MB or 4GiB")
    number, prefix, binary = match.groups()
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def _duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd]?)", text, re.ASCII)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30s, 5m, 12h or 7d")
    return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="teletensor", description="NumPy on a machine that is somewhere else."
    )
    version = importlib.metadata.version("teletensor")
    parser.add_argument("--version", action="version", version=f"teletensor {version}")
    serve = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "serve",
        help="run a server",
        description="Run a server, and print the URL to give to tt.connect().",
        epilog="The token is generated at each start, unless TELETENSOR_TOKEN sets it.",
    )
    serve.add_argument(
        "--listen",
        default=f"127.0.0.1:{DEFAULT_PORT}",
        metavar="ADDRESS",
        help="HOST:PORT or unix:PATH; port 0 takes a free one (default: %(default)s)",
    )
    serve.add_argument(
        "--no-auth", action="store_true", help="ask for no token; refused off loopback"
    )
    serve.add_argument(
        "--backend", choices=[kernels.NAME], default=kernels.NAME, help="what computes the ops"
    )
    serve.add_argument(
        "--memory-limit",
        type=_size,
        default=memory.machine_memory(),
        metavar="SIZE",
        help="the most that all arrays may take, such as 4GiB (default: the machine's memory)",
    )
    serve.add_argument(
        "--lease",
        type=_duration,
        default=LEASE_SECONDS,
        metavar="TIME",
        help="how long a client that is cut off keeps its unnamed arrays (default: 12h)",
    )
    serve.add_argument(
        "--state-dir", type=Path, metavar="DIR", help="keep named contexts here, across restarts"
    )
    serve.add_argument(
        "--checkpoint-interval",
        type=_duration,
        default="60s",
        metavar="TIME",
        help="how often what has changed is written to the state directory (default: %(default)s)",
    )
    roots.add_flags(serve)
    # How `tt.connect()` starts its child: on a private socket, until stdin closes.
    serve.add_argument("--embedded", action="store_true", help=argparse.SUPPRESS)
    return parser


def _private_socket(cleanup: contextlib.ExitStack) -> listener.Listener:
    parent = tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= _MAX_SOCKET_DIRECTORY else "/tmp"
    folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="teletensor-", dir=parent))
    return listener.UnixListener(os.path.join(folder, "socket"))


def _serve(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> bool:
    where = _private_socket(cleanup) if args.embedded else listener.parse(args.listen)
    if args.no_auth and not where.is_local:
        raise listener.ListenError(
            f"--no-auth is refused off loopback: anyone who reaches {args.listen} could use it"
        )
    configured = "" if args.embedded else os.environ.get("TELETENSOR_TOKEN", "").strip()
    token = None if args.no_auth else configured or secrets.token_hex(24)

    def announce(url: str) -> None:
        if not where.is_local:
            _log.warning("traffic is not encrypted: use a trusted network or an SSH tunnel")
        if token and not configured:  # a token that outlives this process stays out of logs
            url += f"?{urllib.parse.urlencode({'token': token})}"
        _log.info("serving with the %s back end; pass this URL to tt.connect():", args.backend)
        print(url, flush=True)

    budget = memory.Memory(args.memory_limit)
    registry = Registry(budget, roots.Roots.from_flags(args), args.lease)
    state = None if args.state_dir is None else StateDirectory(args.state_dir.expanduser())
    if state is not None:
        registry.contexts = state.restore(budget)
    return asyncio.run(
        daemon.serve(
            where,
            registry,
            token=token,
            state=state,
            checkpoint_seconds=args.checkpoint_interval,
            on_ready=announce,
            until_stdin_closes=args.embedded,
        )
    )


def main() -> None:
    args = _parser().parse_args()
    level = logging.WARNING if args.embedded else logging.INFO
    logging.basicConfig(level=level, format="teletensor: %(message)s")
    try:
        with contextlib.ExitStack() as cleanup:
            is_saved = _serve(args, cleanup)
    except (listener.ListenError, StateDirectoryError, ValueError) as error:
        sys.exit(f"teletensor: {error}")
    # A kernel may still be running, and BLAS would wait for it at a normal exit.
    logging.shutdown()
    os._exit(0 if is_saved else 1)
