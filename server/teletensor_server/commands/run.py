"""Run a Python script, unchanged, with its NumPy arrays on a server.

In the script and the modules beside it, `numpy` means teletensor.numpy. Installed libraries keep
NumPy. What follows SCRIPT is the script's own.
"""

import argparse
import os
import subprocess
import sys

EPILOG = """
examples:
  teletensor run model.py --steps 100               on a private server here
  teletensor run --address ssh://gpu-box model.py
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--address",
        help="as for tt.connect() (default: $TELETENSOR_ADDRESS, or else a private server)",
    )
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT [ARG ...]")


def run(args: argparse.Namespace) -> None:
    if args.address:
        os.environ["TELETENSOR_ADDRESS"] = args.address
    script = args.script[args.script[:1] == ["--"] :]
    # With -m, the working folder would come first on the path while teletensor loads.
    start = "import sys; del sys.path[0]; import teletensor._numpy.script as s; s.main()"
    command = [sys.executable, "-c", start, *script]
    if sys.platform == "win32":  # its exec would return to the shell at once
        sys.exit(subprocess.call(command))
    os.execv(sys.executable, command)
