"""Stop your personal server: the one that tt.connect("ssh://...") starts and leaves running.

Work gets a moment to finish, and named contexts are saved for the next start. Any other server
stops on Ctrl-C or SIGTERM.
"""

import argparse
import contextlib
import os

from teletensor_connect import addresses
from teletensor_connect.ssh import destination, dialogue
from teletensor_connect.ssh.login import Login
from teletensor_protocol import errors
from teletensor_server.commands._terminal import show
from teletensor_server.process.personal import PersonalServer

EPILOG = """
examples:
  teletensor stop ssh://gpu-box  from anywhere
  teletensor stop                on that machine itself
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "address",
        nargs="?",
        metavar="ADDRESS",
        help="ssh://[USER@]HOST[:PORT] (default: $TELETENSOR_ADDRESS if it is one, or else this "
        "machine)",
    )
    parser.add_argument("--personal", action="store_true", help="the one on this machine")


def run(args: argparse.Namespace) -> None:
    address = args.address or ("" if args.personal else os.environ.get("TELETENSOR_ADDRESS", ""))
    if addresses.is_ssh(address):
        there = destination.parse(address)
        where, was_running = f"at {there}", _stop_at(there)
    elif args.address is None:
        where, was_running = "on this machine", PersonalServer().stop()
    else:
        raise ValueError("stop takes an ssh:// address: other servers stop on Ctrl-C or SIGTERM")
    show(f"stopped the server {where}" if was_running else f"no personal server is running {where}")


def _stop_at(there: destination.Destination) -> bool:
    try:
        with contextlib.closing(Login(there)) as login:
            return login.ask("stop").kind == dialogue.STOPPED
    except errors.Error as error:
        raise ValueError(str(error)) from None
