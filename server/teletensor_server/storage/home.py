"""The user's folders for servers' tokens, certificate and state."""

import argparse
import os
import re
import socket
from pathlib import Path


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="where the server keeps named contexts, tokens and its certificate (default: under "
        "~/.local/state/teletensor and ~/.config/teletensor)",
    )


def folder(args: argparse.Namespace) -> Path:
    """Of users' tokens and the certificate. It may not exist yet."""
    if args.state_dir:
        return Path(os.path.expanduser(args.state_dir))
    # A container's account may have no home, and must not get a folder called "~" where it runs.
    default = Path("/", os.path.expanduser("~/.config"))
    return Path(os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or default), "teletensor")


def state_of_machine() -> Path:
    """A home folder can be shared between machines."""
    base = os.environ.get("XDG_STATE_HOME", "")
    base = base if os.path.isabs(base) else os.path.expanduser("~/.local/state")
    return Path("/", base, "teletensor", re.sub(r"[^\w.-]", "_", socket.gethostname()))
