"""The `teletensor` command."""

import argparse
import importlib.metadata
import logging
import sys

from teletensor_server.commands import serve


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="teletensor", description="NumPy on a machine that is somewhere else."
    )
    version = importlib.metadata.version("teletensor")
    parser.add_argument("--version", action="version", version=f"teletensor {version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve.add_flags(commands.add_parser("serve", help="run a server", description=serve.__doc__))
    return parser


def main() -> None:
    args = _parser().parse_args()
    level = logging.WARNING if args.embedded else logging.INFO
    logging.basicConfig(level=level, format="teletensor: %(message)s")
    try:
        serve.run(args)
    except ValueError as error:
        sys.exit(f"teletensor: {error}")
