"""Seeded malformed and hostile requests to every RPC, from one user of a shared server.

TELETENSOR_TEST_SEEDS=3,4 chooses the seeds. Each gives 2,000 requests, or in the long form 100,000.
"""

import contextlib
import itertools
import os

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support import EXHAUSTIVE, eventually
from support.malformed.driver import SERVICE, Driver, Scene, describe, turns_of_ops
from support.malformed.requests import VALID
from teletensor_protocol import ops

SEEDS = os.environ.get("TELETENSOR_TEST_SEEDS", "1").split(",")
REQUESTS = 100_000 if EXHAUSTIVE else 2_000
REQUESTS_PER_SCENE = 100
MAX_GROWTH_BYTES = 128 << 20  # the caches fill, and the allocator keeps some of what is freed
MAX_NEW_DESCRIPTORS = 4


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield Driver(tmp_path_factory.mktemp("malformed"), cleanup)


def test_every_rpc_and_op_has_a_generator(driver):
    assert set(VALID) == set(SERVICE.methods_by_name.keys())
    assert driver.uses.keys() == ops.CATALOGUE.keys()


def test_the_requests_that_are_mutated_are_valid(driver):
    for rpc in VALID:
        with Scene(driver, rpc) as scene:
            case = scene.valid(rpc)
            assert driver.send(case) == ([], ""), describe(case)


@pytest.mark.timeout(3600 if EXHAUSTIVE else 120)
@pytest.mark.parametrize("seed", SEEDS)
def test_bad_requests_get_errors_and_do_no_harm(driver, seed):
    total, turns = driver.server.total, turns_of_ops(seed)
    held = ("memory_used", "handles", "functions")
    assert eventually(lambda: not any(getattr(driver.status("alice"), x) for x in held))
    bobs, files, counts = driver.bobs_things(), driver.files_outside(), driver.counts()
    resident, descriptors = total(lambda x: x.memory_info().rss), total(psutil.Process.num_fds)
    driver.sent.clear()

    for number in range(REQUESTS // REQUESTS_PER_SCENE):
        with Scene(driver, f"{seed}/{number}") as scene:
            for case in scene.cases(list(itertools.islice(turns, REQUESTS_PER_SCENE // 2))):
                wrong = driver.send(case)[1]
                assert not wrong, f"seed {seed}, scene {number}: {wrong}\n{describe(case)}"

    assert driver.sent.total() == REQUESTS
    assert {rpc for rpc, is_refused in driver.sent if is_refused} == VALID.keys()
    health = health_pb2_grpc.HealthStub(driver.channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    assert eventually(lambda: driver.counts() == counts), (counts, driver.counts())
    assert eventually(lambda: total(psutil.Process.num_fds) <= descriptors + MAX_NEW_DESCRIPTORS)
    growth = total(lambda x: x.memory_info().rss) - resident
    assert growth < MAX_GROWTH_BYTES
    assert driver.bobs_things() == bobs
    assert driver.files_outside() == files
    log = driver.log.read_text()
    assert not [line for line in log.splitlines() if "Traceback" in line or "\x1b" in line]
    assert not [line for line in log.splitlines() if line.startswith("ERROR forged")]
    assert not [user for user, token in driver.server.tokens.items() if token in log]
    refused = sum(count for (_, is_refused), count in driver.sent.items() if is_refused)
    print(
        f"seed {seed}: {refused:,} of {REQUESTS:,} refused; {growth >> 20} MiB more resident; "
        f"descriptors from {descriptors} to {total(psutil.Process.num_fds)}"
    )
