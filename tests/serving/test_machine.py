"""The default memory limit and cores, on folders that look like /proc and /sys/fs/cgroup."""

import os
import resource

import pytest

from support import run_python
from teletensor_server.runtime.machine import cores, default_memory_limit

MIB, GIB = 1 << 20, 1 << 30
MACHINE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def limit_with(tmp_path):
    def find(groups, kind, files, root="/"):
        top = tmp_path / "control groups"
        for name, value in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{value}\n")
        (tmp_path / "cgroup").write_text(groups)
        escaped = str(top).replace(" ", "\\040")
        (tmp_path / "mountinfo").write_text(
            "22 1 0:5 / /proc rw - proc proc rw\n"
            f"30 25 0:26 {root} {escaped} rw shared:4 - {kind} {kind} rw\n"
        )
        return default_memory_limit(tmp_path)

    return find


@pytest.mark.parametrize("holder", ["", "system.slice/", "system.slice/tt.service/"])
@pytest.mark.parametrize("name", ["memory.max", "memory.high"])
def test_the_least_limit_above_the_process_counts(limit_with, holder, name):
    files = {"system.slice/memory.max": 2 * GIB, "system.slice/tt.service/memory.max": "max"}
    files |= {"user.slice/memory.max": MIB, holder + name: GIB}
    assert limit_with("0::/system.slice/tt.service\n", "cgroup2", files) == GIB * 4 // 5


@pytest.mark.parametrize(
    ("groups", "kind", "files", "is_limited"),
    [
        ("0::/a\n", "cgroup2", {"a/cpu.max": "max 100000", "cpu.max": "50000 100000"}, True),
        ("0::/a\n", "cgroup2", {"a/cpu.max": "max 100000"}, False),
        ("3:cpu,cpuacct:/\n", "cgroup", {"cpu.cfs_quota_us": 10, "cpu.cfs_period_us": 10}, True),
        ("3:cpu,cpuacct:/\n", "cgroup", {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 10}, False),
    ],
)
def test_a_quota_of_time_limits_the_cores(limit_with, tmp_path, groups, kind, files, is_limited):
    limit_with(groups, kind, files)
    assert cores(tmp_path) == (1 if is_limited else len(os.sched_getaffinity(0)))


def test_version_1(limit_with):
    files = {"a/memory.limit_in_bytes": GIB, "a/b/memory.limit_in_bytes": V1_UNLIMITED}
    assert limit_with("5:cpu:/other\n4:memory:/a/b\n0::/\n", "cgroup", files) == GIB * 4 // 5


def test_a_container_that_sees_only_its_own_group(limit_with):
    files = {"memory.limit_in_bytes": GIB, "docker/abc/memory.limit_in_bytes": MIB}
    assert limit_with("4:memory:/docker/abc\n", "cgroup", files, "/docker/abc") == GIB * 4 // 5


@pytest.mark.parametrize(("total", "limit"), [(512, 320), (256, 64), (128, 16)])
def test_a_small_container_leaves_room_for_the_process(limit_with, total, limit):
    assert limit_with("0::/\n", "cgroup2", {"memory.max": total * MIB}) == limit * MIB


def test_with_no_limit_the_machine_counts(limit_with, tmp_path):
    assert default_memory_limit(tmp_path) == MACHINE * 4 // 5
    assert limit_with("0::/\n", "cgroup2", {"memory.max": "max"}) == MACHINE * 4 // 5


def test_a_limit_on_addresses():
    done = run_python(
        "from teletensor_server.runtime import machine; print(machine.default_memory_limit())",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * GIB, 3 * GIB)),
    )
    assert int(done.stdout) == min(GIB, default_memory_limit())
