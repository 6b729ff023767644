"""Any op can be stopped, and what was finished stays good."""

import random
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Server, assert_matches, eventually, run_command
from support.long_ops import ENDLESS
from teletensor_protocol import ops, specs
from teletensor_protocol.v1 import admin_pb2
from teletensor_server.backends.on_numpy import durations, stoppable

# Every op counts as long there, so each runs in a child.
FORKING = """
from teletensor_server import cli
from teletensor_server.backends.on_numpy import stoppable
stoppable.LONG_SECONDS = stoppable.NOTICEABLE_SECONDS = stoppable._IN_PIECES_SECONDS = -1
cli.main()
"""


@pytest.fixture(scope="module")
def own():
    with Server("--memory-limit", "2GiB", "--drain-time", "0.1s") as server:
        yield server


def running(server):
    return [op for context in server.status_of().contexts for op in context.running]


def wait_for_child(server):
    worker = server.worker()
    assert eventually(worker.children)
    return worker.children()[0]


def start(ctx, name):
    result = ENDLESS[name]()
    ctx._attachment.flush()
    return result


@pytest.mark.parametrize("name", ENDLESS)
def test_a_long_op_stops_and_leaves_the_rest(own, name):
    with tt.connect(own.url, new=True) as ctx:
        kept = tt.arange(100_000.0)
        result = start(ctx, name)
        child = wait_for_child(own)
        assert len(running(own)) == 1
        ctx._attachment.outbox.cancel()  # as Ctrl-C does
        with pytest.raises(RuntimeError, match="cancelled"):
            result.resolve()
        assert not child.is_running()
        assert_matches(kept, np.arange(100_000.0))
        del result
        assert ctx.stats().live_bytes == kept.nbytes


def test_stops_at_random_moments_leave_nothing_behind(own):
    r = random.Random(0)
    with tt.connect(own.url, new=True) as ctx:
        count = tt.zeros(50_000)
        ctx.sync()
        worker = own.worker()
        descriptors, rounds = worker.num_fds(), 100 if EXHAUSTIVE else 8
        for _ in range(rounds):
            count += 1
            ctx.sync()
            result = start(ctx, r.choice(list(ENDLESS)))
            time.sleep(r.random() * 0.05)
            ctx._attachment.outbox.cancel()
            assert not result.status().ok
            del result
        assert_matches(count, np.full(50_000, float(rounds)))
        assert ctx.stats().live_bytes == count.nbytes
        assert not worker.children() and eventually(lambda: worker.num_fds() <= descriptors)


@pytest.mark.parametrize("is_named", [False, True])
def test_an_interrupted_update_is_recovered_and_holds_up_nobody(own, is_named):
    with tt.connect(own.url, name="update", new=True) as ctx:
        v = tt.Variable(tt.ones((2, 500_000)))
        if is_named:
            ctx["v"] = v
        np.add.at(v, tt.zeros(2_000_000, dtype="i8"), 1.0)
        ctx._attachment.flush()
        wait_for_child(own)
        if is_named:
            with tt.connect(own.url, name="update", new=True) as other:
                other.checkpoint()
                assert other["v"].sum() == 1_000_000
        ctx._attachment.outbox.cancel()
        assert not v.status().ok
        assert_matches(v.recover(), np.ones((2, 500_000)))


def test_status_names_the_op_and_close_ends_it(own):
    with tt.connect(own.url, new=True) as ctx:
        start(ctx, "det")
        child = wait_for_child(own)
        [context] = [x for x in own.status_of().contexts if x.running]
        others = own.status().memory_used - context.memory_used
        assert [context.id, "default"] in [
            line.split()[:2] for line in run_command("status", own.url).stdout.splitlines()
            if line.endswith("det")
        ]  # fmt: skip
        own.ask("EndContext", admin_pb2.ContextRequest(id=context.id))
        assert eventually(lambda: not child.is_running() and own.status().memory_used == others)


def test_a_kernel_that_is_killed_fails_alone(own):
    with tt.connect(own.url, new=True) as ctx:
        kept, result = tt.ones(3), start(ctx, "sum")
        wait_for_child(own).kill()
        with pytest.raises(MemoryError, match="sum: the process that ran it was killed"):
            result.resolve()
        assert_matches(kept, np.ones(3))


def test_a_fork_does_not_disturb_another_clients_products():
    """OpenBLAS would hang, if its threads were at work."""
    a = np.random.default_rng(0).random((300, 300))
    with Server(env={"OPENBLAS_NUM_THREADS": "2"}) as server, tt.connect(server.url) as busy:
        x = tt.asarray(a)
        product = tt.while_loop(lambda y: True, lambda y: (x @ x,), (x,))
        busy._attachment.flush()
        with tt.connect(server.url, new=True) as ctx:
            for _ in range(5):
                result = start(ctx, "matmul")
                wait_for_child(server)
                ctx._attachment.outbox.cancel()
                assert not result.status().ok
        busy._attachment.outbox.cancel()
        del product
        np.testing.assert_allclose((x @ x).resolve(), a @ a)


def test_sigterm_ends_a_kernel_that_holds_the_gil_and_saves_the_names(tmp_path):
    with Server("--state-dir", str(tmp_path), "--drain-time", "0.1s") as server:
        with tt.connect(server.url, name="work") as ctx:
            ctx["x"], ctx.patience = tt.ones(2), 0
            start(ctx, "integer product")
            processes = [wait_for_child(server), *server.processes()]
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(30) == 0
        assert not any(x.is_running() for x in processes)
    assert len(list(tmp_path.glob("contexts/*/x-*.npy"))) == 1


@pytest.mark.large
def test_a_kernel_that_cannot_be_stopped_goes_with_its_worker_once_nobody_would_lose_by_that(
    tmp_path,
):
    program = tmp_path / "teletensor"
    program.write_text(f"#!{sys.executable}{FORKING.replace('-1', '1e99')}")
    program.chmod(0o700)
    with Server(command=program) as server:
        with tt.connect(server.url, name="work") as ctx:
            ctx["x"] = unnamed = tt.ones(2)
            ctx.sync()
            worker = server.worker()
            with tt.connect(server.url, new=True) as other:
                start(other, "sum")
                assert eventually(lambda: any(x.seconds > 0.2 for x in running(server)))
            time.sleep(2)
            assert unnamed.sum() == 2
        assert eventually(lambda: not worker.is_running())
        with tt.connect(server.url, name="work") as ctx:
            assert ctx["x"].sum() == 2


def test_an_embedded_server_does_not_outlive_its_client():
    code = """
import sys, numpy as np, teletensor as tt
a = np.broadcast_to(tt.ones(1, dtype="i8"), (10**13,))
(a @ a).resolve()
"""
    with subprocess.Popen([sys.executable, "-c", code]) as client:
        try:
            tree = psutil.Process(client.pid)
            assert eventually(lambda: len(tree.children(recursive=True)) == 2)
            started = tree.children(recursive=True)
        finally:
            client.kill()

    def is_gone(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    assert eventually(lambda: all(map(is_gone, started)))


def test_results_and_errors_come_back_from_a_child_as_they_are(tmp_path):
    program = tmp_path / "teletensor"
    program.write_text(f"#!{sys.executable}{FORKING}")
    program.chmod(0o700)
    a = np.random.default_rng(0).random((40, 30, 20)).transpose(2, 0, 1)

    def compute(x):
        y = x.copy()
        y[3:5, ::2] += 1
        np.add.at(y, ([0, 0], [1, 1]), 2.0)
        drawn = np.unique((x * 9).astype("i2"), return_counts=True)
        return [y, x * 2, x.sum(), x[x > 2], np.fft.fft(x), *np.linalg.qr(x), *drawn, x > 0.5]

    with Server("--no-fusion", command=program) as server, tt.connect(server.url):
        for result, expected in zip(compute(tt.asarray(a)), compute(a), strict=True):
            assert_matches(result, expected)
        assert server.worker().cpu_times().children_user > 0
        with pytest.raises(np.linalg.LinAlgError, match="inv: Singular matrix"):
            np.linalg.inv(tt.zeros((3, 3))).resolve()
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            (1 / tt.zeros(3)).resolve()


@pytest.mark.parametrize("name", ["matmul", "det", "sort", "cumsum", "exp", "inv"])
def test_everyday_ops_are_not_worth_a_fork(name):
    op, x = ops.CATALOGUE[name], specs.dense((1000, 1000), np.dtype(float))
    inputs, attrs = [x] * (1 + (name == "matmul")), op.bind({})
    seconds = durations.estimate(op, attrs, inputs, op.infer(inputs, attrs)).seconds
    assert 0 < seconds < stoppable.LONG_SECONDS


def test_a_named_generator_outlasts_a_stopped_draw(own):
    with tt.connect(own.url, new=True) as ctx:
        ctx["rng"] = rng = tt.random.default_rng(1)
        drawn = [float(rng.random())]
        stopped = rng.gamma(0.5, size=100_000_000)
        ctx._attachment.flush()
        wait_for_child(own)
        ctx._attachment.outbox.cancel()
        assert not stopped.status().ok
        drawn += [float(rng.random()), float(ctx["rng"].random()), float(rng.random())]
        assert drawn == np.random.default_rng(1).random(4).tolist()


def test_a_product_of_tiny_numbers_can_be_stopped(own):
    with tt.connect(own.url, new=True) as ctx:
        x = tt.full((2000, 2000), 1e-160)
        ctx.sync()
        product = x @ x
        ctx._attachment.flush()
        child = wait_for_child(own)
        ctx._attachment.outbox.cancel()
        product.status()
        assert not child.is_running()
