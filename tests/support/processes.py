"""Programs that a test runs."""

import os
import subprocess
import sys
import textwrap

from support.modes import COMMAND


def _run(command, env=None, timeout=60, **options):
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=environment, **options
    )


def run_python(code, *arguments, **options):
    return _run([sys.executable, "-c", textwrap.dedent(code), *arguments], **options)


def run_command(*arguments, **options):
    return _run([COMMAND, *arguments], **options)


def refused_start(*flags, listen="127.0.0.1:0", **options):
    """Runs a server that should refuse to start, and so end by itself."""
    return run_command("serve", "--listen", listen, *flags, **options)
