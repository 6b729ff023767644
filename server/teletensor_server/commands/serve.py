"""Run a server, and print the URL to give to tt.connect()."""

import argparse
import asyncio
import contextlib
import logging
import os
import urllib.parse

from teletensor_server import daemon, home, kernels, listener, memory, monitoring, units
from teletensor_server.access import limits, token_file
from teletensor_server.checkpoints.state import StateDirectory
from teletensor_server.files import roots
from teletensor_server.registry import LEASE_SECONDS, Registry

_log = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    listener.add_flags(parser)
    parser.add_argument(
        "--no-auth", action="store_true", help="ask for no token; refused off loopback"
    )
    token_file.add_flags(parser)
    parser.add_argument(
        "--backend", choices=[kernels.NAME], default=kernels.NAME, help="what computes the ops"
    )
    parser.add_argument(
        "--lease",
        type=units.duration,
        default=LEASE_SECONDS,
        metavar="TIME",
        help="how long a client that is cut off keeps its unnamed arrays (default: 12h)",
    )
    home.add_flags(parser)
    parser.add_argument(
        "--checkpoint-interval",
        type=units.duration,
        default="60s",
        metavar="TIME",
        help="how often what has changed is written to the state directory (default: %(default)s)",
    )
    parser.add_argument(
        "--drain-time",
        type=units.duration,
        default="10s",
        metavar="TIME",
        help="how long work may go on after SIGTERM (default: %(default)s)",
    )
    roots.add_flags(parser)
    monitoring.add_flags(parser)
    limits.add_flags(parser)
    # How `tt.connect()` starts its child: on a private socket, until stdin closes.
    parser.add_argument("--embedded", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> None:
    """A ValueError stops the command."""
    with contextlib.ExitStack() as cleanup:
        is_saved = _serve(args, cleanup)
    # A kernel may still be running, and BLAS would wait for it at a normal exit.
    logging.shutdown()
    os._exit(0 if is_saved else 1)


def _serve(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> bool:
    where = listener.private(cleanup) if args.embedded else listener.from_flags(args)
    configured = "" if args.embedded else os.environ.get("TELETENSOR_TOKEN", "").strip()
    token = None if args.no_auth else configured or token_file.new_token()

    def announce(url: str) -> None:
        if token and not configured:  # a token that outlives this process stays out of logs
            url += f"{'&' if '?' in url else '?'}{urllib.parse.urlencode({'token': token})}"
        _log.info("serving with the %s back end; pass this URL to tt.connect():", args.backend)
        print(url, flush=True)

    budget = memory.Memory(limits.Limits.from_flags(args, is_team=False).memory_limit)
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
