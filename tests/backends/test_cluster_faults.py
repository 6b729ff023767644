"""Arrays larger than a worker or the server, and workers and schedulers that die."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

pytest.importorskip("distributed")

import distributed

import teletensor as tt
from support import (
    Server,
    eventually,
    interrupted_after,
    refused_start,
    run_python,
)
from support.cluster import DEVICE, Cluster

WORKER_BYTES, SERVER_BYTES = 400 << 20, 96 << 20
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("spill"), 2, str(WORKER_BYTES)) as running:
        yield running


@pytest.fixture(scope="module")
def server(cluster, files):
    with Server(
        *("--cluster", cluster.address, "--cluster-chunk-size", "8MiB"),
        *("--writable-root", f"data={files}", "--state-dir", str(files.parent / "state")),
        *("--memory-limit", str(SERVER_BYTES), "--checkpoint-limit", "1GiB"),
    ) as running:
        yield running


def kill_a_holder(dask):
    """Ends the worker, one of this test's, that has most chunks. Dask starts another."""
    held = dask.has_what()
    address = max(held, key=lambda worker: len(held[worker]))
    assert held[address]
    os.kill(dask.run(os.getpid, workers=[address])[address], signal.SIGKILL)
    assert eventually(lambda: address not in dask.nthreads())


@pytest.fixture
def occupied(dask, tmp_path):
    """Keeps every worker busy, until the function that it gives is called."""
    dask.wait_for_workers(2)
    gate = tmp_path / "open"

    def block(started):
        started.touch()
        while not gate.exists():
            time.sleep(0.02)

    def occupy():
        marks = {worker: tmp_path / str(i) for i, worker in enumerate(dask.nthreads())}
        held.extend(dask.submit(block, mark, workers=[worker]) for worker, mark in marks.items())
        assert eventually(lambda: all(mark.exists() for mark in marks.values()))
        return gate.touch

    held = []
    yield occupy
    gate.touch()


def test_an_array_larger_than_any_worker(ctx, files):
    rows = WORKER_BYTES * 9 // 8 // (64 * 8)
    stored = np.lib.format.open_memmap(files / "large.npy", "w+", float, (rows, 64))
    stored[::1000] = samples = np.random.default_rng(0).normal(size=stored[::1000].shape)
    stored.flush()
    x = tt.load("data/large.npy", device=DEVICE)
    assert x.nbytes > WORKER_BYTES > SERVER_BYTES
    gram, total, some = tt.resolve(x.T @ x, x.sum(axis=0), x[::1000])
    np.testing.assert_allclose(gram, samples.T @ samples, atol=1e-9)
    np.testing.assert_allclose(total, samples.sum(axis=0), atol=1e-9)
    assert np.array_equal(some, samples)
    assert np.array_equal(x[:, :16].resolve(), stored[:, :16])  # more than the server has, too


def test_what_does_not_fit_goes_to_the_cluster_unasked(ctx, dask, files):
    zarr = pytest.importorskip("zarr")
    shape = (SERVER_BYTES // 4096 + 8, 512)
    x = tt.arange(shape[0] * 512).reshape(shape).cumsum(axis=0)
    expected = np.arange(shape[0] * 512).reshape(shape).cumsum(axis=0)
    assert np.array_equal(np.roll(x, 3, 0)[:9].resolve(), np.roll(expected, 3, 0)[:9])
    assert str(x.device) == "cpu:0" and any(dask.has_what().values())
    with distributed.get_task_stream(dask) as stream:
        tt.save("data/sums.zarr", x)
    assert np.array_equal(zarr.open_array(files / "sums.zarr")[:], expected)
    assert len({task["worker"] for task in stream.data}) == 2
    assert np.array_equal(tt.load("data/sums.zarr").max(axis=1).resolve(), expected[:, -1])


def test_saves_and_checkpoints_need_no_room_on_the_server(server, files):
    zarr = pytest.importorskip("zarr")
    expected = np.arange(SERVER_BYTES // 8 + 4096).reshape(-1, 512)
    with tt.connect(server.url, name="large", new=True) as ctx:
        ctx["x"] = x = tt.arange(expected.size, device=DEVICE).reshape(-1, 512)
        tt.save("data/x.zarr", x)
        assert np.array_equal(zarr.open_array(files / "x.zarr")[:], expected)
        ctx.checkpoint()
        [saved] = files.parent.glob("state/contexts/large-*/x-*.npy")
        assert np.array_equal(np.load(saved, "r"), expected)
        del ctx["x"]


@pytest.mark.parametrize(
    ("suffix", "library"), [("npz", "numpy"), ("h5", "h5py"), ("safetensors", "safetensors")]
)
def test_other_formats_are_streamed(ctx, suffix, library):
    pytest.importorskip(library)
    expected = np.arange(1500 * 1600).reshape(1500, 1600)
    x = tt.arange(expected.size, device=DEVICE).reshape(expected.shape)
    tt.save(f"data/both.{suffix}", {"a": x, "b": -x.T})
    both = tt.load(f"data/both.{suffix}")
    assert np.array_equal(both["a"].resolve(), expected)
    assert np.array_equal(both["b"].resolve(), -expected.T)


def test_a_worker_killed_in_the_middle(ctx, dask, files, occupied):
    source = np.random.default_rng(1).normal(size=(400_000, 8))
    np.save(files / "x.npy", source)
    x = tt.load("data/x.npy", device=DEVICE) * 2
    ctx.sync()
    release = occupied()
    result = ((x - x.mean(axis=0)) ** 2).sum(axis=0)
    assert eventually(lambda: sum(map(len, dask.processing().values())) > 2)
    kill_a_holder(dask)
    release()
    np.testing.assert_allclose(result.resolve(), 4 * len(source) * source.var(axis=0))


def test_what_cannot_be_computed_again_is_an_error(server, dask, files):
    dask.wait_for_workers(2)
    with tt.connect(server.url, name="lost", new=True) as ctx:
        np.save(files / "changing.npy", np.ones(1000))
        loaded = tt.load("data/changing.npy", device=DEVICE)
        uploaded = tt.asarray(np.ones(1 << 18), device=DEVICE)
        ctx["uploaded"], ctx["safe"] = uploaded, tt.ones(3)
        ctx.sync()
        np.save(files / "changing.npy", np.zeros(1001))
        for pid in dask.run(os.getpid).values():
            os.kill(pid, signal.SIGKILL)
        dependent = loaded + 1
        with pytest.raises(RuntimeError, match="has changed since it was loaded"):
            ctx.sync()
        ctx.sync()  # it has been seen
        with pytest.raises(RuntimeError, match="has changed since it was loaded"):
            dependent.resolve()
        with pytest.raises(RuntimeError, match="has changed since it was loaded"):
            loaded.summarize_value()
        with pytest.raises(RuntimeError, match=r"is lost.*uploaded"):
            uploaded.resolve()
        with pytest.raises(RuntimeError, match="all was saved but 'uploaded'"):
            ctx.checkpoint()
        assert len(list(files.parent.glob("state/contexts/lost-*/safe-*.npy"))) == 1
        assert tt.ones(5, device=DEVICE).sum().resolve() == 5
        del ctx["uploaded"]


def test_a_lost_chunk_is_not_read_again_from_a_store_that_has_changed(ctx, dask, files):
    zarr = pytest.importorskip("zarr")
    dask.wait_for_workers(2)
    names = "same", "written", "retyped"
    stores = [zarr.create_array(files / f"{x}.zarr", data=np.ones(1000)) for x in names]
    same, *changed = (tt.load(f"data/{x}.zarr", device=DEVICE) for x in names)
    stores[1][500] = 2
    metadata = files / "retyped.zarr/zarr.json"
    metadata.write_text(metadata.read_text().replace('"float64"', '"int64"').replace("0.0", "0"))
    for pid in dask.run(os.getpid).values():
        os.kill(pid, signal.SIGKILL)
    for name, x in zip(names[1:], changed, strict=True):
        with pytest.raises(RuntimeError, match=f"{name}.zarr.* has changed since it was loaded"):
            x.sum().resolve()
    assert same.sum().resolve() == 1000
    sums = [key for key in dask.get_metadata([]) if isinstance(key, tuple)]
    del same
    assert eventually(lambda: not all(dask.get_metadata([key], None) for key in sums))


def test_sync_waits_for_its_own_work_and_can_be_cancelled(server, dask, occupied):
    release = occupied()
    with tt.connect(server.url, new=True) as other, tt.connect(server.url, new=True) as ctx:
        x = tt.ones(1 << 20, device=DEVICE) + 1
        assert eventually(lambda: sum(map(len, dask.processing().values())) > 2)
        other.sync()
        for wait in (ctx.sync, x.resolve, x[0].resolve):
            with interrupted_after(0.2):
                wait()
            assert tt.ones(2).sum().resolve() == 2  # so the server's thread has stopped waiting
        release()
        ctx.sync()
        assert x.sum().resolve() == 2 << 20


def test_a_checkpoint_waits_for_the_cluster_and_holds_up_no_other(server, dask, files, occupied):
    release = occupied()
    with (
        tt.connect(server.url, name="quick", new=True) as quick,
        tt.connect(server.url, name="slow", new=True) as slow,
        ThreadPoolExecutor(1) as pool,
    ):
        slow["x"] = tt.ones(99, device=DEVICE)
        waiting = pool.submit(slow.checkpoint)
        assert eventually(lambda: sum(map(len, dask.processing().values())) > 2)
        quick.checkpoint()
        assert not waiting.done()
        release()
        waiting.result()
    [saved] = files.parent.glob("state/contexts/slow-*/x-*.npy")
    assert np.load(saved).sum() == 99


def test_a_lost_scheduler_harms_nothing_else(tmp_path):
    with (
        Cluster(tmp_path, 1) as cluster,
        Server("--cluster", cluster.address, env=IMPATIENT) as server,
        tt.connect(server.url, new=True) as ctx,
        server.open_channel() as channel,
    ):
        old = tt.arange(1000, device=DEVICE)
        ctx.sync()
        cluster.process.send_signal(signal.SIGSTOP)
        with pytest.raises(RuntimeError, match="scheduler has been silent"):
            old.sum().resolve()
        cluster.kill()
        for use in (old.resolve, lambda: tt.ones(999, device=DEVICE).resolve()):
            with pytest.raises(RuntimeError, match="scheduler") as caught:
                use()
            assert str(cluster.port) not in str(caught.value)
        assert tt.ones(3).sum().resolve() == 3
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 20)
        assert health.status == health.SERVING

        def works():
            try:
                return tt.ones(999, device=DEVICE).sum().resolve() == 999
            except RuntimeError:
                return False

        with Cluster(tmp_path, 1, port=cluster.port):
            assert eventually(works, 40)
            with pytest.raises(RuntimeError, match="is lost"):
                (old + 1).resolve()


def test_a_scheduler_that_is_not_there_stops_the_command(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        result = refused_start("--cluster", address, env=IMPATIENT)
    assert result.returncode == 1
    assert f"cannot reach a scheduler at {address}" in result.stderr


def test_without_dask_the_command_names_the_extra():
    code = """
        import runpy, sys
        sys.modules["distributed"] = None
        runpy.run_module("teletensor_server", run_name="__main__")
    """
    result = run_python(code, "serve", "--listen", "127.0.0.1:0", "--cluster", "127.0.0.1:0")
    assert result.returncode == 1
    assert "pip install 'teletensor[cluster]'" in result.stderr
