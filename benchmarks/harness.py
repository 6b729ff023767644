"""What the benchmarks share: child processes, a slow link, and readings of time and memory.

Import it before NumPy. `harness.py link ADDRESS ROUND_TRIP [LIFE]`, in seconds, runs the link.
"""

import asyncio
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
SERVE = ("-m", "teletensor_server", "serve", "--listen", f"{HOST}:0")
BULK_BYTES = 256 << 20
CHUNK_BYTES = 1 << 20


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


def server() -> contextlib.AbstractContextManager[tuple[int, str]]:
    return process(*SERVE, "--no-auth")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def mebibytes(pid: int, field: str) -> float:
    """A process's resident memory, "VmRSS", or its peak, "VmHWM". Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


async def serve_slow_link(target: str, round_trip_seconds: float, life: float = 600) -> None:
    loop = asyncio.get_running_loop()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(1 << 18):
            loop.call_later(round_trip_seconds / 2, sink.write, data)

    async def relay(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection(HOST, int(target.rpartition(":")[2]))
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    link = await asyncio.start_server(relay, HOST, 0)
    print(f"{HOST}:{link.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.sleep(life)


if __name__ == "__main__":
    asyncio.run(serve_slow_link(sys.argv[2], *map(float, sys.argv[3:])))
