"""Each user has a process, whose fate is nobody else's."""

import os
import random
import signal
import time

import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import teletensor as tt
from support import EXHAUSTIVE, Server, Team, assert_matches, eventually
from teletensor_protocol.v1 import service_pb2 as pb

MIB = 1 << 20
ROUNDS = 100 if EXHAUSTIVE else 2


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    flags = "--state-dir", str(folder / "state"), "--memory-limit", "256MiB"
    with Team(folder, *flags, users=("alice", "bob", "carol", "root")) as running:
        yield running


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_worker_starts_on_demand_and_ends_when_it_holds_nothing(team):
    assert not team.status_of("carol").pid
    with team.connect("carol"), team.connect("bob"):
        assert tt.ones(2).sum() == 2
        worker = team.worker("bob")
        assert len({worker.pid, team.worker("carol").pid, team.process.pid}) == 3
    ops = team.status_of("bob").ops
    assert eventually(lambda: is_gone(worker) and not team.status_of("bob").pid)
    assert team.status_of("bob").ops == ops > 0


@pytest.mark.timeout(900)
def test_a_killed_worker_costs_only_its_users_unnamed_arrays(team):
    r = random.Random(0)
    with team.connect("bob") as bob:
        count = tt.zeros(3)
        for turn in range(ROUNDS):
            alice = team.connect("alice", "work")
            alice["x"] = unnamed = tt.full(50_000, turn)
            alice.checkpoint()
            alice["busy"] = tt.ones(500_000) * turn
            count += 1
            time.sleep(r.random() * 0.02)
            number = [signal.SIGKILL, signal.SIGSEGV][turn % 2]
            team.worker("alice").send_signal(number)
            cause = "was killed" if number == signal.SIGKILL else r"crashed \(Segmentation"
            with pytest.raises(ConnectionError, match=f"your worker on the server {cause}"):
                for _ in range(1000):
                    unnamed.sum().resolve()
            assert_matches(count, np.full(3, turn + 1.0))
            with team.connect("alice", "work") as alice:
                assert_matches(alice["x"], np.full(50_000, turn))
        assert bob.stats().live_tensors == 1


def test_a_client_that_was_away_learns_what_happened(team):
    attachment = team.call("carol", "CreateContext", pb.CreateContextRequest()).attachment
    (worker := team.worker("carol")).kill()
    assert eventually(lambda: is_gone(worker))
    with pytest.raises(Exception, match="your worker on the server was killed"):
        team.call("carol", "Sync", pb.SyncRequest(attachment=attachment))


def test_a_frozen_worker_stops_neither_a_neighbour_nor_health_nor_status(team):
    with team.connect("carol"), team.connect("bob"):
        (frozen := team.worker("carol")).suspend()
        try:
            assert tt.arange(4).sum() == 6
            health = health_pb2_grpc.HealthStub(team.channel).Check(health_pb2.HealthCheckRequest())
            assert health.status == health.SERVING
            current = {x.name: x.is_current for x in team.status().users}
            assert current["bob"] and not current["carol"]
        finally:
            frozen.resume()


def test_a_published_array_is_in_memory_once_and_outlasts_its_owners_worker(team):
    def shared_bytes():
        def measure(process):
            return sum(x.pss for x in process.memory_maps() if "memfd:teletensor" in x.path)

        return team.total(measure)

    count = 20 * MIB  # too large for two copies to fit
    with team.connect("bob") as bob, team.connect("carol") as carol:
        alice = team.connect("alice", "data")
        alice["big"] = tt.arange(count, dtype=float)
        alice.publish("big")
        alice.checkpoint()
        seen = [x.published["alice/big"] for x in (bob, carol)]
        assert [float(x.max()) for x in (*seen, alice["big"])] == [count - 1] * 3
        if hasattr(os, "memfd_create"):
            assert 8 * count * 0.99 < shared_bytes() < 8 * count * 1.01
        assert team.status_of("bob").memory_used < MIB
        alice.unpublish("big")
        del alice["big"]
        alice.checkpoint()
        team.worker("alice").kill()
        assert eventually(lambda: team.status_of("bob").memory_used >= 8 * count)
        assert 8 * count <= team.status().memory_used < 9 * count
        assert seen[0][12345] == 12345
        del seen
        assert eventually(lambda: team.status().memory_used < 8 * MIB and not shared_bytes())


def test_workers_still_start_once_their_parent_is_killed(team):
    with team.connect("bob"):
        x = tt.ones(2)
        x.resolve()
        team.worker("bob").parent().kill()
        with team.connect("root"):
            assert tt.ones(3).sum() == 3
        assert_matches(x, np.ones(2))


@pytest.mark.timeout(900)
@pytest.mark.large
def test_a_killed_gateway_leaves_no_process_and_loses_no_name(tmp_path):
    r = random.Random(0)
    for turn in range(ROUNDS):
        with Server("--state-dir", str(tmp_path), "--checkpoint-interval", "0.01s") as server:
            ctx = tt.connect(server.url, name="work", new=True)
            assert not turn or ctx["turn"] == turn - 1
            assert all(len(np.unique(x)) == 1 for x in ctx.get("pair", ()))
            assert len({float(x[0]) for x in ctx.get("pair", [[0]])}) == 1
            ctx["turn"] = turn
            ctx.checkpoint()
            for value in range(20):
                ctx["pair"] = [tt.full(100_000, value), tt.full(9, value)]
            np.broadcast_to(tt.ones(1), (10**7, 10**7)).sum()
            ctx._attachment.flush()
            time.sleep(r.random() * 0.1)
            processes = server.processes()
            server.kill()
            assert eventually(lambda: all(map(is_gone, processes)))  # noqa: B023
            ctx.patience = 0
            ctx.close()
