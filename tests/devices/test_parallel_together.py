"""The server's side of a parallel device: ops that are announced as independent."""

import contextlib
import threading
import types

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, endless_loop, eventually, interrupted_after, within
from teletensor_protocol import ops
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1 import service_pb2_grpc
from teletensor_server.engine import parallel_group
from teletensor_server.ir.steps import Step
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.threads import Threads

MIB = 1 << 20
LARGE = MIB // 8


@pytest.fixture(scope="module")
def server():
    with Server("--cpu-devices", "2", *within("64MiB")) as running:
        yield running


@pytest.fixture
def status(server):
    with server.open_channel() as channel:
        stub = service_pb2_grpc.TeletensorStub(channel)
        yield lambda: stub.GetStatus(pb.Empty(), 60, server.metadata)


@contextlib.contextmanager
def announced(ctx, count):
    """Sends the block's ops in one batch, behind a `Together` that may be a lie."""
    with ctx._attachment.link.outbox.lock:
        ctx._attachment.post(together=pb.Together(count=count))
        yield


def test_components_run_at_once_and_ctrl_c_stops_them_all(ctx, status):
    @tt.function
    def hog(x):
        held = tt.ones(8 * LARGE) * x
        return endless_loop(x) + held

    two = tt.ParallelDevice(["cpu:0", "cpu:1"])
    y = hog(two.pack([1.0, 2.0]))
    # Neither call ever ends, so both have begun only if they are running side by side.
    assert eventually(lambda: status().memory_used >= 16 * MIB)
    with interrupted_after(0):
        ctx.sync()
    assert [x.status().code for x in two.unpack(y)] == [grpc.StatusCode.CANCELLED] * 2
    assert eventually(lambda: status().memory_used < MIB)


def test_a_large_update_is_made_in_place_on_every_component(ctx):
    two = tt.ParallelDevice(["cpu:0", "cpu:1"])
    x = tt.zeros(28 * LARGE, device=two)  # there is no room for a copy of either
    for _ in range(500):
        x[5] = two.pack([1.0, 2.0])
    x += 1
    assert [part.item() for part in two.unpack(x[5])] == [2, 3]


def test_one_that_finds_no_memory_fails_alone(ctx):
    two = tt.ParallelDevice(["cpu:0", "cpu:1"])
    outcomes = [x.status() for x in two.unpack(tt.ones(40 * LARGE, device=two))]
    assert sorted(x.code.name for x in outcomes) == ["OK", "RESOURCE_EXHAUSTED"]


@pytest.mark.parametrize("count", [0, 1, 3, 2**32 - 1])
def test_a_lie_changes_no_result(ctx, count, failing):
    array = np.arange(float(LARGE))
    x, ctx["shared"] = tt.asarray(array), tt.Variable(array)
    shared, bad = ctx["shared"], failing(1)
    with announced(ctx, count):
        chain = ((x + 1) * 2 - x).sum()
    with announced(ctx, count), announced(ctx, count):
        before = x * 1
        x += 1
        x[0] = 7
        x + 5  # freed at once
        uploaded = x[:2] + np.ones(2)
    with announced(ctx, count):
        failed, fine = x * bad, x * 2
        shared.assign_add(before).assign_add(before)
    with announced(ctx, count):
        pass
    assert_matches(chain, (array + 2).sum())
    assert_matches(before, array)
    assert_matches(uploaded, [8.0, 3.0])
    assert_matches(fine[:2], [14.0, 4.0])
    assert_matches(shared, 3 * array)
    assert "negative integer powers" in failed.status().message


def test_more_ops_than_a_group_holds(ctx):
    many = tt.ParallelDevice(["cpu:0", "cpu:1"] * parallel_group.MAX_OPS)
    numbers = list(range(2 * parallel_group.MAX_OPS))
    doubled = tt.function(lambda x: x * 2)(many.pack(numbers))
    assert [x.item() for x in tt.resolve(*many.unpack(doubled))] == [2 * n for n in numbers]


@pytest.mark.parametrize("tail", [[4000, 99], [0, 99], [0], [2]])
def test_a_malformed_group_is_reported_as_any_batch_is(server, tail):
    with tt.connect(server.url, new=True) as own:
        x = tt.ones(LARGE)
        with announced(own, 3):
            x = x + 1
            own._attachment.link.outbox.batch().code += tail
            own._attachment.flush()
        with pytest.raises(tt.Error, match="malformed batch"):
            own.sync()
    with tt.connect(server.url, new=True):
        assert_matches(tt.ones(1), [1.0])


def members(count, work):
    step = Step(ops.control.call, [], lambda job, operands: [work()])
    return [
        parallel_group.Member(types.SimpleNamespace(seconds=1.0), step, []) for _ in range(count)
    ]


def test_helpers_are_bounded_by_the_users_threads():
    threads, four = Threads(3), threading.Barrier(4)  # three helpers, and the job's own thread
    group = members(8, lambda: (four.wait(30), threading.get_ident())[1])
    parallel_group.Helpers(threads).run(group, Job(None, cancelled=False))
    assert len({member.outcome[0] for member in group}) == 4
    assert threads.started == 3


def test_a_group_ends_when_no_thread_is_free():
    helpers = parallel_group.Helpers(Threads(0))
    for _ in range(5):
        group = members(3, threading.get_ident)
        helpers.run(group, Job(None, cancelled=False))
        assert [member.outcome for member in group] == [[threading.get_ident()]] * 3
    assert [len(lane) for lane in helpers._lanes] == [2, 2]
