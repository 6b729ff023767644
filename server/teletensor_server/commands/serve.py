"""Run a server, and print the URL to give to tt.connect()."""

import argparse
import asyncio
import contextlib
import dataclasses
import functools
import importlib
import logging
import os
import resource
import secrets
import urllib.parse
from pathlib import Path
from typing import TYPE_CHECKING

import uvloop

from teletensor_connect.formatting import show_size
from teletensor_protocol.v1.admin_pb2 import ServerStatus
from teletensor_server.backends import choosing
from teletensor_server.backends.on_numpy import options as fusion_options
from teletensor_server.contexts.registry import LEASE_SECONDS
from teletensor_server.gateway import administration, listener, token_file
from teletensor_server.gateway.gate import Gate
from teletensor_server.gateway.routing import OwnWorker, Workers
from teletensor_server.gateway.rpc import Gateway
from teletensor_server.process import daemon, logs, monitoring, settings, state_folder
from teletensor_server.process.state_folder import StateFolder
from teletensor_server.runtime import limits, units
from teletensor_server.runtime.memory import Budget
from teletensor_server.runtime.users import DEFAULT_USER
from teletensor_server.storage import home, spill
from teletensor_server.storage.files import roots
from teletensor_server.worker.hosting import Charter, Host

if TYPE_CHECKING:
    from teletensor_server.gateway.nursery import Nursery
    from teletensor_server.process.personal import PersonalServer

EPILOG = f"""
examples:
  teletensor serve
      for this machine only
  teletensor serve --listen 0.0.0.0:7531 --root data=/srv/data
      for others too, who can read /srv/data/x.npy as "data/x.npy"

A SIZE is such as 512MB or 4GiB, and a TIME such as 30s, 5m or 12h. {settings.HELP}
"""

_log = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.register("action", "store_true", settings.Switch)
    listener.add_flags(parser)
    access = parser.add_argument_group(
        "access",
        "With no users (see `teletensor token`), the URL holds the server's own token.",
    )
    access.add_argument(
        "--no-auth", action="store_true", help="ask for no token; refused off loopback"
    )
    token_file.add_flags(access)
    roots.add_flags(parser)
    choosing.add_flags(parser.add_argument_group("computing"))
    fusion_options.add_flags(
        parser.add_argument_group("fusion", "NumPy runs a chain of large ops block by block.")
    )
    _add_keeping_flags(parser.add_argument_group("keeping work"))
    limits.add_flags(parser)
    logs.add_flags(parser)
    monitoring.add_flags(parser.add_argument_group("metrics"))
    # How `tt.connect()` starts its child: on a private socket, until stdin closes.
    parser.add_argument("--embedded", action="store_true", help=argparse.SUPPRESS)
    # How `teletensor tunnel` starts the server for ssh:// clients.
    parser.add_argument("--personal", action="store_true", help=argparse.SUPPRESS)


def _add_keeping_flags(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--lease",
        type=units.duration,
        default=LEASE_SECONDS,
        metavar="TIME",
        help="how long a cut-off client keeps its work and unnamed arrays (default: 12h)",
    )
    home.add_flags(group)
    state_folder.add_flags(group)
    group.add_argument(
        "--checkpoint-interval",
        type=units.duration,
        default="2s",
        metavar="TIME",
        help="how often what has changed is written to the state directory (default: %(default)s)",
    )
    group.add_argument(
        "--drain-time",
        type=units.duration,
        default="1s",
        metavar="TIME",
        help="how long work may go on after SIGTERM (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    """A ValueError stops the command."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most != resource.RLIM_INFINITY:  # each client takes a descriptor, and 1,024 are usual
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # no child uses gRPC, which would pause for each
    with contextlib.ExitStack() as cleanup:
        is_saved = _serve(args, cleanup)
    # A kernel may still be running, and BLAS would wait for it at a normal exit.
    logging.shutdown()
    os._exit(0 if is_saved else 1)


def _serve(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> bool:
    personal = _as_personal(args, cleanup) if args.personal else None
    is_private = args.embedded or args.personal
    nursery = None if is_private else _start_nursery(args, cleanup)
    if args.no_auth and args.token_file:
        raise ValueError("--no-auth would ignore the tokens of --token-file: give one of the two")
    where = listener.private(cleanup) if args.embedded else listener.from_flags(args)
    if is_private:
        granted = roots.Roots.whole_disk(is_embedded=args.embedded)
    else:
        granted = roots.Roots.from_flags(args)
    has_no_users = args.no_auth or is_private
    folder, state_problem = _state_folder(args, where)
    if folder and isinstance(where, listener.TcpListener):
        where = dataclasses.replace(where, last_port=folder.port)
    tokens, is_team = (None, False) if has_no_users else _users_tokens(args, granted, where, folder)
    configured = "" if is_private else _configured_token(tokens if is_team else None)
    generated = ""  # only such a token is printed
    if not (args.no_auth or configured or is_team):
        generated = folder.token() if folder and not is_private else token_file.new_token()

    bounds = limits.Limits.from_flags(args, is_team=is_team)
    own_token = None if args.no_auth else configured or generated
    gate = Gate(own_token, tokens, bounds.max_failed_logins)
    state = str(folder.path.absolute()) if folder else ""
    charter = Charter(secrets.token_hex(16), dataclasses.asdict(bounds), state, state_problem)
    owners = _tidy(folder.path, cleanup) if folder else []

    def announce(gateway: Gateway, url: str) -> None:
        loop = asyncio.get_running_loop()

        def status() -> ServerStatus:
            return asyncio.run_coroutine_threadsafe(administration.status(gateway), loop).result()

        monitoring.start(args, status)
        if folder:
            _log.info("keeping named contexts in %r", str(folder.path))
            if isinstance(where, listener.TcpListener) and not where.port:
                folder.keep_port(urllib.parse.urlsplit(url).port or 0)
        if tokens and is_team:
            count = len(gate.grants)
            # Every new installation starts without users, so that is no cause for a warning.
            hint = "" if count else "; there are none yet, and `teletensor token add` makes one"
            fields = {"file": str(tokens.path), "tokens": count}
            _log.info("taking users' tokens%s", hint, extra=fields)
        if not args.embedded:
            most = bounds.memory_limit, bounds.user_memory_limit
            _log.info("arrays may take %s, and a user's %s", *map(show_size, most))
        serving = f"serving with the {gateway.workers.backend} back end on "
        serving += ", ".join(gateway.workers.devices)
        if personal:
            _log.info("%s, for ssh:// clients", serving, extra={"pid": os.getpid()})
            personal.announce(args, generated, cleanup)
        else:
            _log.info("%s; pass this URL to tt.connect():", serving)
            _print_url(url, generated)

    async def serve() -> bool:
        workers: Workers
        if nursery:
            from teletensor_server.gateway.pool import Pool

            workers = Pool(nursery, charter, owners)
        else:
            own = charter._replace(user=DEFAULT_USER)
            host = Host(args, own, granted, Budget(bounds.memory_limit))
            workers = OwnWorker(host, has_chores=not args.embedded)
        gateway = Gateway(gate, bounds, workers)
        return await daemon.serve(
            where,
            gateway,
            drain_seconds=args.drain_time,
            on_ready=functools.partial(announce, gateway),
            is_embedded=args.embedded,
        )

    # A small round trip takes several turns of the loop, and uvloop's save it nearly a tenth.
    is_saved = uvloop.run(serve())
    if personal and not is_saved:
        personal.note_unsaved()
    return is_saved


def _start_nursery(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> "Nursery":
    from teletensor_server.gateway.nursery import Nursery  # a private server needs none

    if not args.no_state:  # once, for all workers
        importlib.import_module("teletensor_server.storage.checkpoints.state")
    return cleanup.enter_context(contextlib.closing(Nursery(args)))


def _tidy(folder: Path, cleanup: contextlib.ExitStack) -> list[str]:
    """Gives the users who have contexts there."""
    from teletensor_server.storage.checkpoints import state

    spill.clear(spill.folder_in(folder))
    cleanup.callback(spill.clear, spill.folder_in(folder))
    return state.survey(folder)


def _as_personal(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> "PersonalServer":
    from teletensor_server.process.personal import PersonalServer  # no other server needs it

    personal = PersonalServer()
    personal.configure(args, cleanup)
    return personal


def _state_folder(
    args: argparse.Namespace, where: listener.Listener
) -> tuple[StateFolder | None, str]:
    """Or why there is none. Work without names needs no home folder."""
    if args.embedded or args.no_state:
        return None, ""
    if args.state_dir:
        return StateFolder(args.state_dir.expanduser()), ""
    try:
        return state_folder.default_for(where), ""
    except state_folder.InUseError:
        raise
    except state_folder.StateFolderError as error:
        problem = f"{error}. Start the server with --state-dir DIR, or else with --no-state"
        _log.warning("this server refuses named contexts, which it would lose: %s", problem)
        return None, problem


def _print_url(url: str, token: str) -> None:
    if token:
        url += f"{'&' if '?' in url else '?'}{urllib.parse.urlencode({'token': token})}"
    print(url, flush=True)
    # LAPACK complains there about clients' data, and would wait on a pipe that nobody reads.
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)


def _users_tokens(
    args: argparse.Namespace,
    granted: roots.Roots,
    where: listener.Listener,
    folder: StateFolder | None,
) -> tuple[token_file.TokenFile | None, bool]:
    """The file to follow, and whether it is in use already."""
    tokens = token_file.TokenFile.from_flags(args)
    is_team = bool(args.token_file or tokens.path.exists())
    leak = _leak(granted, [tokens.path, *where.secret_files], folder)
    if leak is None:
        return tokens, is_team
    if is_team:
        raise ValueError(f"{leak}: keep the server's state, tokens and key outside its roots")
    _log.info("this server will take no users' tokens: %s", leak)
    return None, False


def _configured_token(tokens: token_file.TokenFile | None) -> str:
    """The other commands read the same variable, so it may well hold a user's token."""
    token = os.environ.get("TELETENSOR_TOKEN", "").strip()
    if token and tokens:
        if token_file.digest(token) in {grant.sha256 for grant in tokens.read()}:
            return ""
        _log.warning("TELETENSOR_TOKEN is an administrator's token, and only a restart revokes it")
    return token


def _leak(granted: roots.Roots, files: list[Path], folder: StateFolder | None) -> str | None:
    for secret in [
        *files,
        *([folder.path / "contexts", spill.folder_in(folder.path)] if folder else []),
    ]:
        if (root := granted.holding(secret)) is not None:
            return f"the root {root!r} would let every user read {str(secret)!r}"
    return None
