"""Measures the memory that transfers and long runs of ops take at each end. Linux only."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness

# isort: split
import numpy as np

import teletensor as tt

ARRAY_MIB = 512


def mebibytes(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024


def report(title: str, pids: tuple[int, int], work: Callable[[], Any]) -> Any:
    """Prints how far each process's peak rose above where it stood."""
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    before = [mebibytes(pid, "VmRSS") for pid in pids]
    result = work()
    rises = (mebibytes(pid, "VmHWM") - start for pid, start in zip(pids, before, strict=True))
    print(f"{title:44}" + "".join(f"{rise:10.0f}" for rise in rises), flush=True)
    return result


def unread_ops(count: int) -> None:
    x = tt.zeros(16)
    for _ in range(count):
        x = x + 1.0
    assert x[0] == count


def main() -> None:
    print(f"{'rise of peak memory, MiB':44}{'client':>10}{'server':>10}")
    with harness.server() as (server_pid, address), tt.connect(address):
        pids = os.getpid(), server_pid
        report("the first million ops, never read", pids, lambda: unread_ops(1_000_000))
        report("five million more", pids, lambda: unread_ops(5_000_000))
        source = np.ones((ARRAY_MIB * 128, 2048))[:, ::2]
        x = report(f"upload of {ARRAY_MIB} MiB, strided", pids, lambda: tt.asarray(source))
        assert report(f"download of {ARRAY_MIB} MiB, reversed", pids, x[::-1].resolve).all()


if __name__ == "__main__":
    main()
