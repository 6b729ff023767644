"""Programs that a test runs."""

import os
import subprocess
import sys
import textwrap


def run_python(code, *arguments, env=None, timeout=60, **options):
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *arguments],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        check=False,
        **options,
    )
