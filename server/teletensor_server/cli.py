"""The `teletensor` command."""

import argparse
import gc
import importlib
import logging
import os
import re
import signal
import sys
import textwrap
from typing import Any, NoReturn

from teletensor_connect.formatting import printable
from teletensor_server import __version__
from teletensor_server.process import logs, settings

_log = logging.getLogger(__name__)
_COMMANDS = {
    "serve": "run a server",
    "run": "run a NumPy script, unchanged, with its arrays on a server",
    "token": "add, list and revoke users' tokens",
    "status": "show a server's users, contexts, memory and queues",
    "cancel": "cancel what a context has queued",
    "close": "end a context's clients, or delete it",
    "health": "exit with 0 if a server is serving",
    "stop": "stop the server that ssh:// has started for you",
    "tunnel": "the far end of ssh://, which tt.connect() runs",
}
_WITHOUT_SETTINGS = ("run", "stop", "tunnel")
_DESCRIPTION = "NumPy on a machine that is somewhere else. This command runs and manages servers."
_EPILOG = """
examples:
  teletensor serve                 prints a URL to give to tt.connect()
  teletensor run model.py          runs a NumPy script on a server
  teletensor status ssh://gpu-box  shows your personal server there

In Python, tt.connect() and tt.connect("ssh://HOST") start a server by themselves.
`teletensor COMMAND --help` says more about a command.
"""
# An argument in the wrong place can be a token, or a URL with a token or a password.
_SECRET = re.compile(r"(?<=token=)[^\s&'\"]+|\b[0-9a-f]{48}\b|(?<=ssh://)[^\s@\[]*:\S*(?=@)")


class _Formatter(argparse.HelpFormatter):
    """Wraps each paragraph by itself, and leaves one with indented lines as it is."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        wrapper = textwrap.TextWrapper(width, indent, indent, break_on_hyphens=False)
        paragraphs = text.strip().split("\n\n")
        return "\n\n".join(x if "\n " in x else wrapper.fill(x) for x in paragraphs)


class _Parser(argparse.ArgumentParser):
    def __init__(self, has_settings: bool = True, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Formatter, **options)
        if has_settings:
            settings.add_flags(self)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {_clean(message)}. See `{self.prog} --help`\n")


def main() -> None:
    # Process 1 of a container would not even die of it. A server that has started drains instead.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
    # gRPC's core writes to standard error by itself, in a format of its own.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    arguments = sys.argv[1:]
    gc.disable()  # loading modules leaves little to collect, and looking takes a quarter of a start
    parser, commands = _parsers(arguments)
    gc.freeze()
    gc.enable()
    args = _parse(parser, arguments)
    sources, is_json = None, False
    try:
        if getattr(args, "embedded", False):
            logs.start("text", "warning")
        elif args.command not in _WITHOUT_SETTINGS:
            sources = settings.Settings(commands["serve"])
            args = _with_settings(parser, commands["serve"], arguments, sources)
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
        problem = _clean(sources.add_origins(str(error)) if sources else str(error))
        if is_json:
            _log.error("%s", problem)
        sys.exit(1 if is_json else f"teletensor: {problem}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`; a normal exit would try the write again
        os._exit(1)


def _parsers(arguments: list[str]) -> tuple[_Parser, dict[str, _Parser]]:
    """The whole command's, and those of the commands by name."""
    parser = _Parser(prog="teletensor", description=_DESCRIPTION, epilog=_EPILOG)
    parser.add_argument("--version", action="version", version=f"teletensor {__version__}")
    commands = parser.add_subparsers(
        title="commands", required=True, dest="command", metavar="COMMAND"
    )
    # A user's program is waiting for these, so they load no other command.
    is_awaited = arguments[:1] in (["serve"], ["tunnel"], ["run"])
    for name in arguments[:1] if is_awaited else _COMMANDS:
        module = importlib.import_module(f"teletensor_server.commands.{name}")
        command = commands.add_parser(
            name,
            help=_COMMANDS[name],
            usage="%(prog)s [FLAG ...]" if name == "serve" else None,  # they would fill a screen
            description=module.__doc__,
            epilog=module.EPILOG,
            has_settings=name not in _WITHOUT_SETTINGS,
        )
        command.set_defaults(run=module.run)
        module.add_flags(command)
    return parser, commands.choices


def _parse(parser: _Parser, arguments: list[str]) -> argparse.Namespace:
    args, rest = parser.parse_known_args(arguments)
    # Before Python 3.12, argparse misses an optional argument that a flag parts from the others.
    if len(rest) == 1 and not rest[0].startswith("-") and getattr(args, "address", "") is None:
        args.address = rest.pop()
    if rest:
        parser.prog += f" {args.command}"
        flags = [x.partition("=")[0] for x in rest if x.startswith("-")]  # no value, no secret
        parser.error(f"there is no flag {flags[0]}" if flags else "too many arguments")
    return args


def _with_settings(
    parser: _Parser, of_server: _Parser, arguments: list[str], sources: settings.Settings
) -> argparse.Namespace:
    """Every command gets the server's settings, so that it can find the server."""
    # Parsed again without defaults, the arguments show which flags were given.
    defaults = vars(of_server.parse_args([]))
    of_server.set_defaults(**dict.fromkeys(defaults))
    parsed = vars(_parse(parser, arguments))
    given = {dest: value for dest, value in parsed.items() if value is not None}
    return argparse.Namespace(**parsed | defaults | sources.fill_in(given) | given)


def _clean(message: str) -> str:
    return printable(_SECRET.sub("...", message))
