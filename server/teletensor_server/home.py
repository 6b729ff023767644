"""The folder where a server keeps its tokens and its certificate."""

import argparse
import os
from pathlib import Path


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="where named contexts, tokens and the certificate are kept",
    )


def folder(args: argparse.Namespace) -> Path:
    """It may not exist yet."""
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return Path(args.state_dir or settings / "teletensor").expanduser()
