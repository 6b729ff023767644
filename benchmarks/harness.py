"""What the benchmarks share: child processes, a slow link, and readings of time and memory.

Import it before NumPy.
"""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")

HOST = "127.0.0.1"
SERVE = ("-m", "teletensor_server", "serve", "--no-state", "--listen", f"{HOST}:0")
BULK_BYTES = 256 << 20
CHUNK_BYTES = 1 << 20

Child = contextlib.AbstractContextManager[tuple[int, str]]  # gives its process id and its address


@contextlib.contextmanager
def process(*arguments: str) -> Iterator[tuple[int, str]]:
    """Runs a Python program that prints its address, and gives its process id and that."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            assert child.stdout
            yield child.pid, child.stdout.readline().decode().strip().rpartition("/")[2]
        finally:
            child.kill()


def server(*flags: str) -> Child:
    return process(*SERVE, "--no-auth", *flags)


def slow_link(address: str, round_trip_ms: float, life_seconds: float = 600) -> Child:
    """A relay to that address, which stops by itself."""
    script = str(Path(__file__).with_name("slow_link.py"))
    return process(script, address, str(round_trip_ms / 1000), str(life_seconds))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def family(pid: int) -> list[Any]:
    """A process and all that it has started, such as a server's workers."""
    import psutil

    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def _pids(pid: int) -> list[int]:
    """This process's children are servers and relays, and no part of it."""
    return [pid] if pid == os.getpid() else [x.pid for x in family(pid)]


def mebibytes(pid: int, field: str) -> float:
    """The resident memory, "VmRSS", or the peaks, "VmHWM", of a process's family. Linux only."""
    statuses = (Path(f"/proc/{x}/status").read_text() for x in _pids(pid))
    return sum(int(n) for x in statuses for n in re.findall(rf"{field}:\s+(\d+)", x)) / 1024


def reset_peak(pid: int) -> None:
    for member in _pids(pid):
        Path(f"/proc/{member}/clear_refs").write_text("5")
