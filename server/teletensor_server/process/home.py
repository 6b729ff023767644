"""The folder where a server keeps its tokens and its certificate."""

import argparse
import os
from pathlib import Path


def add_flags(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="where the server keeps named contexts across restarts, tokens and its certificate",
    )


def folder(args: argparse.Namespace) -> Path:
    """It may not exist yet."""
    if args.state_dir:
        return Path(os.path.expanduser(args.state_dir))
    # A container's account may have no home, and must not get a folder called "~" where it runs.
    default = Path("/", os.path.expanduser("~/.config"))
    return Path(os.path.expanduser(os.environ.get("XDG_CONFIG_HOME") or default), "teletensor")
