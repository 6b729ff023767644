"""Times a new Python as far as its first line of output."""

import select
import subprocess
import sys
import time

from race.figures import Figures

# The programs, and what each must print. `None` is for one that prints its own time.
PROGRAMS = {
    "baseline": ("import grpc, numpy; print(3.0)", "3.0"),
    "first-result": ("import teletensor as tt; print(float(tt.ones(3).sum()))", "3.0"),
    "import": (
        "import time, grpc, numpy; started = time.perf_counter(); import teletensor; "
        "print(time.perf_counter() - started)",
        None,
    ),
}


def seconds(program: str, expected: str | None, time_limit: float) -> float:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-uc", program], stdout=subprocess.PIPE) as child:
        try:
            select.select([child.stdout], [], [], time_limit)
            taken = time.perf_counter() - started
            output = child.communicate(timeout=time_limit)[0].decode().strip()
        finally:
            child.kill()
    if child.returncode or expected not in (None, output):
        raise RuntimeError(f"{program!r} printed {output!r}, with status {child.returncode}")
    return taken if expected else float(output)


def measure(figures: Figures, rounds: int, time_limit: float) -> None:
    for turn in range(rounds + 1):
        for name, (program, expected) in PROGRAMS.items():
            taken = seconds(program, expected, time_limit)
            if turn:  # the first writes the bytecode that an install would have
                key = {"workload": name, "system": "embedded", "delay": 0, "size": 0}
                figures.readings.append({**key, "seconds": taken})
