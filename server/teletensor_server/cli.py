"""The `teletensor` command."""

import argparse
import importlib
import logging
import os
import re
import signal
import sys
from typing import Any, NoReturn

from teletensor_server import __version__
from teletensor_server.process import logs, settings
from teletensor_server.process.escaping import printable

_log = logging.getLogger(__name__)
_COMMANDS = {
    "serve": "run a server",
    "token": "add, list and revoke users' tokens",
    "status": "show a server's users, contexts, memory and queues",
    "cancel": "cancel what a context has queued",
    "close": "end a context's clients, or delete it",
    "health": "exit with 0 if a server is serving",
}
# These can be shortened, and stay so whatever flags join them. No other flag can.
_ABBREVIABLE = [
    *("--backend", "--checkpoint-interval", "--help", "--lease", "--listen", "--memory-limit"),
    *("--no-auth", "--root", "--state-dir", "--version", "--writable-root"),
]
# An argument in the wrong place can be a token, or a URL with one.
_TOKEN = re.compile(r"(?<=token=)[^\s&'\"]+|\b[0-9a-f]{48}\b")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        settings.add_flags(self)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {_clean(message)}. See `{self.prog} --help`\n")


def _clean(message: str) -> str:
    return printable(_TOKEN.sub("...", message))


def _parsers(arguments: list[str]) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """The whole command's, and that of `serve`."""
    parser = _Parser(prog="teletensor", description="NumPy on a machine that is somewhere else.")
    parser.add_argument("--version", action="version", version=f"teletensor {__version__}")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    # A server, which may be an embedded one that a user waits for, loads no other command.
    for name in ["serve"] if arguments[:1] == ["serve"] else _COMMANDS:
        module = importlib.import_module(f"teletensor_server.commands.{name}")
        command = commands.add_parser(name, help=_COMMANDS[name], description=module.__doc__)
        command.set_defaults(run=module.run)
        if name == "serve":
            command.register("action", "store_true", settings.Switch)
            command.epilog = settings.HELP
        module.add_flags(command)
    logs.add_flags(commands.choices["serve"])
    return parser, commands.choices["serve"]


def _expand(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    matches = [x for x in _ABBREVIABLE if x.startswith(flag)]
    return matches[0] + equals + value if len(matches) == 1 else argument


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    args, rest = parser.parse_known_args(arguments)
    # Before Python 3.12, argparse misses an optional argument that a flag parts from the others.
    if len(rest) == 1 and not rest[0].startswith("-") and getattr(args, "address", "") is None:
        args.address = rest.pop()
    if rest:
        parser.prog += f" {args.command}"
        flags = [x.partition("=")[0] for x in rest if x.startswith("-")]  # no value, no secret
        parser.error(f"there is no flag {flags[0]}" if flags else "too many arguments")
    return args


def main() -> None:
    # Process 1 of a container would not even die of it. A server that has started drains instead.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    # gRPC's core writes to standard error by itself, in a format of its own.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    arguments = [_expand(x) for x in sys.argv[1:]]
    parser, of_server = _parsers(arguments)
    args = _parse(parser, arguments)
    sources = settings.Settings(of_server)
    is_json = False
    try:
        if getattr(args, "embedded", False):
            logs.start("text", "warning")
        else:
            # Parsed again without defaults, the arguments show which flags were given.
            defaults = vars(of_server.parse_args([]))
            of_server.set_defaults(**dict.fromkeys(defaults))
            parsed = vars(_parse(parser, arguments))
            given = {dest: value for dest, value in parsed.items() if value is not None}
            args = argparse.Namespace(**parsed | defaults | sources.beneath(given) | given)
            if args.command == "serve":
                logs.start(args.log_format, args.log_level)
                is_json = args.log_format == "json"
            else:
                logging.basicConfig(format="teletensor: %(message)s")
            for warning in sources.warnings():
                _log.warning("%s", printable(warning))
        args.run(args)
        sys.stdout.flush()
    except ValueError as error:
        problem = _clean(sources.blame(str(error)))
        if is_json:
            _log.error("%s", problem)
        sys.exit(1 if is_json else f"teletensor: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`; a normal exit would try the write again
        os._exit(1)
