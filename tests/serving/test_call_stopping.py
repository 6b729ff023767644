"""`Call` on a shared server: tokens, limits, cancelling, crashes and restarts."""

import contextlib
import signal

import numpy as np
import pytest

import teletensor as tt
from support import Server, Team, endless_loop, eventually, within
from support.calling import Caller, refused, register
from support.command import teletensor
from teletensor_protocol.v1 import admin_pb2
from teletensor_protocol.v1 import service_pb2 as pb

SCALAR = (), "f8"
THREADS = 6


def furnish(ctx):
    count = tt.Variable(0)

    def counting(body):
        def counted(x):
            count.assign(count + 1)
            return body(x), count + 0

        return counted

    def waiting(n):
        return tt.while_loop(lambda n: n > 0, lambda n: n - 1, (n,))[0]

    register(ctx, "double", counting(lambda x: 2 * x), SCALAR)
    register(ctx, "countdown", counting(waiting), SCALAR)
    register(ctx, "endless", endless_loop, SCALAR)
    register(ctx, "kernel", lambda x: np.broadcast_to(x, (10**14,)).max(), SCALAR)
    register(ctx, "wide", counting(lambda x: x + tt.zeros(1 << 20)), SCALAR)
    register(ctx, "huge", counting(lambda x: np.sort(x + tt.zeros(1 << 26))[0]), SCALAR)


def count_of(call):
    """Of the calls that have succeeded, with this one."""
    return int(call.results("double", [1])[1].values[0])


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    flags = "--max-threads", str(THREADS), "--max-queued-ops", "8", "--max-message-size", "4MiB"
    with Team(tmp_path_factory.mktemp("team"), *flags, *within("256MiB")) as running:
        yield running


@pytest.fixture
def call(team):
    with team.connect("alice", "served") as ctx:
        furnish(ctx)
    yield Caller(team.channel, team.metadata_of("alice"), "served")
    for context in team.status_of("alice").contexts:
        team.call("alice", "EndContext", admin_pb2.ContextRequest(id=context.id, delete=True))


def state(team):
    user = team.status_of("alice")
    return user.memory_used, user.queued_ops, user.queued_bytes, team.status().busy_threads


def is_running(team, count=1):
    return eventually(lambda: len(team.status_of("alice").contexts[0].running) == count)


def test_only_the_owner_can_call(team, call):
    assert [count_of(call) for _ in range(3)] == [1, 2, 3]
    for user in ("bob", "root"):
        other = Caller(team.channel, team.metadata_of(user), "served")
        for ask in (other.signatures, *[lambda other=other: count_of(other)] * 2):
            with refused("NOT_FOUND", "there are []"):
                ask()
    with refused("UNAUTHENTICATED"):
        count_of(Caller(team.channel, [("authorization", "Bearer wrong")], "served"))


def test_a_call_that_is_given_up_stops_and_changes_nothing(team, call):
    count_of(call)
    assert eventually(lambda: state(team)[1:] == (0, 0, 0))
    before = state(team)
    with refused("DEADLINE_EXCEEDED"):
        call("countdown", [np.inf], timeout=0.1)
    pending = [call.start("countdown", [np.inf]), call.start("kernel", [1])]
    assert is_running(team, 2)
    assert all(x.cancel() for x in pending)
    assert eventually(lambda: state(team) == before, 5), (state(team), before)
    assert count_of(call) == 2


def test_long_calls_leave_room_for_others_and_the_operator_can_cancel_them(team, call):
    count_of(call)
    pending = [call.start("endless", [1]) for _ in range(THREADS + 1)]
    assert eventually(lambda: team.status_of("alice").contexts[0].queued_ops == THREADS + 1)
    assert is_running(team, THREADS // 2)
    assert {x.op for x in team.status_of("alice").contexts[0].running} == {"endless()"}
    with team.connect("alice"):
        assert tt.ones(10**6).sum() == 10**6
    assert eventually(lambda: team.status_of("alice").queued_ops == THREADS + 1)
    pending.append(call.start("endless", [1]))
    assert eventually(lambda: team.status_of("alice").queued_ops == THREADS + 2)
    with refused("RESOURCE_EXHAUSTED", "--max-queued-ops"):
        call("endless", [1])
    assert teletensor("cancel", "alice/served", team.url, TOKEN=team.tokens["root"]).status == 0
    for x in pending:
        with refused("CANCELLED", "cancelled by 'root'"):
            x.result()
    assert count_of(call) == 2


def test_deleting_the_context_ends_its_calls(team, call):
    count_of(call), count_of(call)
    pending = call.start("endless", [1])
    assert is_running(team)
    team.call("alice", "DeleteContext", pb.DeleteContextRequest(name="served"))
    with refused("NOT_FOUND", "was deleted"):
        pending.result()
    with refused("NOT_FOUND"):
        count_of(call)
    assert eventually(lambda: state(team) == (0, 0, 0, 0))


def test_a_call_that_is_over_a_limit_changes_nothing(call):
    with refused("RESOURCE_EXHAUSTED", "--max-message-size"):
        call("wide", [1])
    with refused("RESOURCE_EXHAUSTED", "memory-limit"):
        call("huge", [1])
    with refused("RESOURCE_EXHAUSTED"):
        call("double", np.zeros(1 << 20))
    assert count_of(call) == 1


def test_revoking_a_token_ends_its_calls(team, call):
    token = team.file.add("carol", is_admin=False)
    with tt.connect(team.url, token=token, name="served", new=True) as ctx:
        furnish(ctx)
    carol = Caller(team.channel, [("authorization", f"Bearer {token}")], "served")
    assert [count_of(carol) for _ in range(3)] == [1, 2, 3]
    pending = carol.start("endless", [1])
    assert eventually(lambda: team.status_of("carol").contexts[0].running)
    assert teletensor("token", "revoke", "carol", "--token-file", team.file.path).status == 0
    for ask in (lambda: count_of(carol), pending.result):
        with refused("UNAUTHENTICATED", "revoked"):
            ask()
    assert eventually(lambda: not team.status().busy_threads)
    assert count_of(call) == 1


def saved_counts(folder):
    with contextlib.suppress(OSError, EOFError, ValueError):  # a checkpoint is being written
        return [int(np.load(x)) for x in folder.rglob("*.npy")]


@pytest.mark.large
def test_updates_outlive_a_crash_and_a_restart_and_a_drain_lets_calls_end(tmp_path):
    flags = "--state-dir", str(tmp_path), "--checkpoint-interval", "0.05s", "--drain-time", "3s"
    with Server(*flags) as server, server.open_channel() as channel:
        with tt.connect(server.url, name="served", new=True) as ctx:
            furnish(ctx)
        call = Caller(channel, server.metadata, "served")
        assert [count_of(call) for _ in range(3)] == [1, 2, 3]
        assert eventually(lambda: saved_counts(tmp_path) == [3])
        pending = call.start("endless", [1])
        assert eventually(lambda: server.status_of().contexts[0].running)
        server.worker().kill()
        with refused("ABORTED", "your worker"):
            pending.result()
        assert count_of(call) == 4

        long, endless = call.start("countdown", [20_000]), call.start("endless", [1])
        assert eventually(lambda: server.status_of().contexts[0].queued_ops == 2 - long.done())
        server.process.send_signal(signal.SIGTERM)
        assert long.result().results[1].values == [5]
        assert eventually(lambda: call.start("absent").code().name == "UNAVAILABLE")
        with refused("UNAVAILABLE", "shutting down"):
            endless.result()
        assert server.process.wait(20) == 0
    with Server(*flags) as server, server.open_channel() as channel:
        call = Caller(channel, server.metadata, "served")
        assert call.signatures()["double"].inputs[0].name == "x"
        assert count_of(call) == 6


@pytest.mark.large
def test_weights_that_went_to_disk_come_back():
    with Server("--memory-limit", "64MiB") as server, server.open_channel() as channel:
        call = Caller(channel, server.metadata, "served")
        with tt.connect(server.url, name="served", new=True) as ctx:
            weights = tt.arange(20_000.0)
            register(ctx, "scaled", lambda x: x * weights[-1], SCALAR)
        assert [call("scaled", [n]) for n in range(3)] == [0, 19_999, 39_998]
        with tt.connect(server.url, new=True):
            others = [tt.ones(1 << 20) for _ in range(12)]
            assert sum(x.sum() for x in others) == 12 << 20
            assert server.status_of().spilled_bytes % (8 << 20) >= 160_000
            assert [call("scaled", [n]) for n in range(3)] == [0, 19_999, 39_998]
