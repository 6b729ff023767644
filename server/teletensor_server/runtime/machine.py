"""What the machine, or the container, lets this process use."""

import contextlib
import math
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Python, NumPy, gRPC and their buffers, which the limit on arrays does not count.
_OWN_BYTES = 192 << 20
# Threads' stacks and heaps, and libraries, take far more addresses than memory.
_OWN_ADDRESSES = 2 << 30
# By the type of the file system. Above `memory.high` a process is slowed almost to a halt.
_LIMIT_FILES = {"cgroup2": ("memory.max", "memory.high"), "cgroup": ("memory.limit_in_bytes",)}
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def default_memory_limit(process: Path = Path("/proc/self")) -> int:
    total = min(
        [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits(process)]
    )
    limit = _leaving(_OWN_BYTES, total)
    addresses, _ = resource.getrlimit(resource.RLIMIT_AS)
    if addresses == resource.RLIM_INFINITY:
        return limit
    return min(limit, _leaving(_OWN_ADDRESSES, addresses))


def _leaving(room: int, total: int) -> int:
    return max(min(total * 4 // 5, total - room), total // 8)


def cores(process: Path = Path("/proc/self")) -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *_cgroup_quotas(process)])


def _cgroup_limits(process: Path) -> Iterator[int]:
    for kind, folder in _cgroup_folders(process, "memory"):
        for name in _LIMIT_FILES[kind]:
            with contextlib.suppress(OSError, ValueError):  # no such limit, or it says "max"
                yield int((folder / name).read_text())


def _cgroup_quotas(process: Path) -> Iterator[int]:
    for kind, folder in _cgroup_folders(process, "cpu"):
        with contextlib.suppress(OSError, ValueError):
            texts = [(folder / name).read_text() for name in _QUOTA_FILES[kind]]
            quota, period = map(int, " ".join(texts).split())
            if quota > 0:
                yield math.ceil(quota / period)


def _cgroup_folders(process: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """Those of the process's group and of each above it, as far as they are mounted."""
    try:
        groups = [line.split(":", 2) for line in _lines(process / "cgroup")]
        mounts = [line.split() for line in _lines(process / "mountinfo")]
    except OSError:  # not Linux
        return
    paths = {}
    for _, controllers, path in groups:
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = path
    for fields in mounts:
        kind = fields[fields.index("-", 6) + 1]
        if kind not in paths:
            continue
        group, root, top = PurePosixPath(paths[kind]), _unescaped(fields[3]), _unescaped(fields[4])
        below = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        for folder in (below, *below.parents):
            yield kind, Path(top, folder)


def _lines(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).splitlines()


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
