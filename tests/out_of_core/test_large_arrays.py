"""Arrays that are larger than the server's memory, with no cluster."""

import os
import signal
import threading

import numpy as np
import psutil
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import teletensor as tt
from support import Server, eventually, flatten

pytestmark = pytest.mark.large

LIMIT = 8 << 20
FLAGS = ("--memory-limit", str(LIMIT), "--spill-limit", "200MiB")
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(140_000, 8)),
    "c": np.where(RNG.random((120, 90, 100)) < 0.1, np.nan, RNG.normal(size=(120, 90, 100))),
    "n": np.asfortranarray(RNG.integers(0, 9, (1100, 1000))),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, array in ARRAYS.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(*FLAGS, "--writable-root", f"data={folder}") as running:
        yield running


def run(code, xp):
    """The value of its last line."""
    names = {k: tt.load(f"data/{k}.npy") if xp is tt else x.copy("K") for k, x in ARRAYS.items()}
    *statements, last = code.split("; ")
    names.update(np=np, xp=xp, windows=sliding_window_view)
    exec("\n".join(statements), names)
    return eval(last, names)


def assert_close(handles, expected):
    for x, wanted in zip(flatten(handles), flatten(expected), strict=True):
        actual = x.resolve()
        assert (actual.dtype, actual.shape, str(x.device)) == (wanted.dtype, wanted.shape, "cpu:0")
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "code",
    [
        "np.where(x > 0, np.exp(x), 2), np.divmod(n, 4), n.T.astype('f4') * 2, n ** 2",
        "xp.ones((1500, 1000)).sum(0), xp.arange(3, 4e6, 3)[::7], xp.eye(1200, k=2)[5::3]"
        ", xp.linspace(0, 1, 1_200_001), (x[:1500, :1] * x[:900, 1]).max(1), np.full_like(x, 3)[9]",
        "g = xp.random.default_rng(3); g.normal(1, 2, (1100, 1000)), g.random(3)",
        "x.sum(), x.std(0), x.mean(1), np.nanmean(c, 0), np.nanvar(c, (1, 2)), n.argmax(0)"
        ", np.nanmax(c), (n > 7).any(1), np.linalg.norm(x, axis=0)",
        "np.nancumsum(c, 0), np.sort(n, 0), np.median(c, 1), np.fft.rfft(n, axis=0)",
        "np.quantile(n, [0.1, 0.5], axis=0), np.percentile(x, 30, axis=1, keepdims=True)",
        "x.T @ x, x @ x[:8, 0], n @ x[:1000], np.einsum('ij,ij->j', x, x)"
        ", np.linalg.svd(x, compute_uv=False)",
        "np.linalg.lstsq(x[:, :7], x[:, 7])"
        ", np.linalg.lstsq(x[:120, :3], np.nan_to_num(c).reshape(120, -1))",
        "x[5::3, ::-1] + 0, x[77], c[None, ::2, 3], n.reshape(-1, 50)[:, 7], np.diagonal(n)"
        ", c.reshape(-1, 4, 25).transpose(2, 0, 1) + 0",
        "x[x[:, 0] > 1], x[x > -2], x[x > 99], c[[5, 100, -1, 5]], c[:, [1, 2], [3, 4]]"
        ", c[[1], :, [[3], [4]]], np.take_along_axis(n, n.argmax(0)[None], 0), np.take(n, [9], 1)",
        "x[3::2, 1:] = 7; x[100] = x[0]; x[::-1, 0] += x[:, 1]; x *= 2; x[x < 0] = 0"
        "; c[[3, 9], :, [1, 1]] = c[:2, :, 0]; n[n[:, 0] > 7] = n[0]; x, c, n",
        "np.concatenate([x, x[:7], x[:0]])[::5], np.roll(c, (5, -7), (0, 2)), np.roll(n, 3)[:3]"
        ", np.repeat(n, 2, 0)[::9], np.tile(x[:900], (2, 90))",
        "np.pad(c, 2)[::3], np.pad(n, (3, 1), 'reflect')[:9], np.pad(n, 4, 'wrap')[:, -9:]"
        ", np.pad(x, ((9, 0), (1, 2)), constant_values=((1, 2), (3, 4)))[:20]",
        "windows(c, 7, 0).mean(-1), np.nanstd(windows(c, 3, 2)[..., ::2, :], -1)"
        ", windows(n, (2, 3)).max((2, 3))[::4]",
        "np.histogram(x, 7), np.histogram(x, [-1, 0, 2]), np.bincount(n.ravel('K'))"
        ", np.isin(n, [2, 3]).sum(), np.digitize(x, [0, 1])[::9]",
        "np.histogram(x, 5, weights=x * x, density=True), np.bincount(k := n.ravel('K'), k / 2)"
        ", np.histogramdd(x, [2, 1, 1, [-1, 0, 1], 1, 1, 1, 3], weights=x[:, 0])[0]"
        ", np.histogram2d(c[c == c], -c[c == c], 3, density=True)",
        "np.unique(n), np.unique(c.round(), return_counts=True), np.nonzero(c > 3)"
        ", np.argwhere(n.T)[-9:], np.flatnonzero(x > 99), np.argwhere(x > 99)",
        "np.median(x), np.median(c), np.nanmedian(c), np.median(n), np.median(x, 0, keepdims=True)"
        ", np.nanpercentile(c, [[0, 0.1], [33.3, 100]]), np.quantile(n, 0.25)",
        "x[:9, 0][n], x[:2][:, n % 8].sum(1), np.take(x[:5, :2], n, 0, mode='wrap')[::9]",
        "c[np.ix_(np.arange(119, 0, -1), np.arange(90), np.arange(99) ^ 1)]"
        ", c[np.arange(-100, 0), 7, np.arange(100)[::-1, None]]"
        ", c[None, [[[4]]], [[1], [2]], [5, 6]]"
        ", n[np.arange(1090)[None], np.arange(999, -1, -1)[:, None]]",
        "np.gradient(c, x[:120, 0].cumsum(), axis=0), np.gradient(n, 0.5, axis=1, edge_order=2)",
        "np.cov(x.T), np.corrcoef(x[:, :7].T * 1j), np.average(x, 0, x[:, 0] ** 2), np.average(n)"
        ", np.average(n, 1, n), np.trapezoid(c, x[:90, 0], axis=1), np.polyval([1, 2], x)[::9]",
    ],
)
def test_ops_give_numpys_answers(ctx, code):
    assert_close(run(code, tt), run(code, np))


def test_functions_and_gradients(ctx):
    @tt.function
    def shrink(x):
        [x] = tt.while_loop(lambda x: abs(x).max() > 2, lambda x: (x / 2,), (x,))
        x[0] += 1
        return x, (x * x + 1).sum(0) + tt.ones((1500, 1000)).sum()

    x = ARRAYS["x"] / 4
    x[0] += 1
    shrunk, total = shrink(tt.load("data/x.npy"))
    assert_close([shrunk, total], [x, (x * x + 1).sum(0) + 1.5e6])
    gradient = tt.grad(lambda w: ((shrunk @ w) ** 2).mean())(tt.asarray(x[0]))
    assert_close(gradient, 2 * x.T @ (x @ x[0]) / len(x))


@pytest.mark.parametrize("count, share", [(30, 0.06), (15, 0.06), (2, 0.6)])
def test_arrays_that_fit_one_by_one_are_used_together(ctx, count, share):
    arrays = [RNG.random((50, int(LIMIT * share) // 400)).T for _ in range(count)]
    handles = list(map(tt.asarray, arrays))
    for line in [
        "np.stack(x), np.concatenate([y[None, 1:] for y in x], 1), np.stack([y[3] for y in x])",
        "x[0] * x[-1] + x[0], x[0][:9] - x[1][-9:], x[0].T @ x[1]",
    ]:
        assert_close(eval(line, {"np": np, "x": handles}), eval(line, {"np": np, "x": arrays}))
    assert_close(handles, arrays)


def test_an_upload_and_a_save(ctx, folder):
    x = tt.asarray(ARRAYS["n"])
    assert ctx.stats().live_bytes < LIMIT // 8
    tt.save("data/saved.npy", x + 1)
    assert np.array_equal(np.load(folder / "saved.npy"), ARRAYS["n"] + 1)
    assert str(ARRAYS["n"]) in x.summarize_value()


def test_many_updates_store_only_what_they_touch(ctx, server):
    x, expected = tt.zeros((3000, 1000)), np.zeros((3000, 1000))
    for i in range(150):
        x[i % 40] += i
        expected[i % 40] += i
    assert_close(x, expected)
    assert 0 < server.status_of().spilled_bytes < LIMIT // 4
    del x
    ctx.sync()
    assert eventually(lambda: server.status_of().spilled_bytes == 0)


def test_an_operand_keeps_the_value_that_it_had(ctx):
    row = tt.ones(8)
    shifted = tt.load("data/x.npy") + row
    row += 1
    assert_close(shifted[:3], ARRAYS["x"][:3] + 1)


def test_failures(ctx):
    n = tt.load("data/n.npy")
    with pytest.raises(MemoryError, match=r"--memory-limit.*needs its arrays whole"):
        np.linalg.eigvals(n[:1000]).resolve()
    with pytest.raises(MemoryError, match="only along axes that fit in one chunk"):
        np.sort(n.ravel("K")).resolve()
    with pytest.raises(MemoryError, match="only for values that fit in one chunk"):
        np.unique(tt.load("data/x.npy")).resolve()
    with pytest.raises(MemoryError, match=r"would take .* chunks"):
        tt.zeros(10**14).resolve()
    with pytest.raises(MemoryError, match="--spill-limit"):
        tt.random.default_rng(0).random(30_000_000)[0].resolve()
    with pytest.raises(IndexError, match="index 1100 is out of bounds"):
        n[tt.asarray([1100])].resolve()
    with pytest.raises(IndexError, match="index 8 is out of bounds"):
        tt.ones(8)[n][0].resolve()
    n **= n - 1
    with pytest.raises(ValueError, match="negative integer powers"):
        ctx.sync()
    assert_close(n.recover(), ARRAYS["n"])


def test_ctrl_c_stops_it_and_no_port_is_opened(ctx, server):
    x = tt.arange(2e8)
    threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        np.sin(x * 1e9).sum().resolve()
    assert x[5].item() == 5
    assert not [y for y in server.worker().net_connections() if y.status == psutil.CONN_LISTEN]


@pytest.mark.parametrize("change", ["rewritten", "mapped", "backdated", "truncated"])
def test_a_file_that_changes_is_an_error(ctx, folder, change):
    path = folder / f"{change}.npy"
    mapped = np.lib.format.open_memmap(path, "w+", float, (1_100_000,))
    mapped[:] = 1
    x, before = tt.load(f"data/{change}.npy"), path.stat()
    assert x[0].item() == 1
    if change == "mapped":
        mapped[-1] = 2
    elif change == "truncated":
        os.truncate(path, 1000)
    else:
        np.save(path, np.full(1_100_000, 2.0))
    if change == "backdated":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(RuntimeError, match="has changed since it was loaded"):
        (x[-1] + 0).resolve()


def test_a_file_can_be_replaced_by_a_save(ctx, folder):
    np.save(folder / "own.npy", ARRAYS["x"])
    x = tt.load("data/own.npy")
    tt.save("data/own.npy", x * 2)
    assert_close(tt.load("data/own.npy")[-5:] - x[-5:], ARRAYS["x"][-5:])


def test_files_are_joined(ctx, folder):
    parts = np.split(ARRAYS["c"], [50, 50, 51])
    for i, part in enumerate(parts):
        np.save(folder / f"part{i}.npy", part.astype("f4") if i == 2 else part)
    parts[2] = parts[2].astype("f4")
    joined = tt.load("data/part*.npy", index=np.s_[::-1, None, :, 1:])
    assert_close(joined, np.concatenate(parts)[::-1, None, :, 1:])
    (folder / "part3.npy").unlink()
    with pytest.raises(FileNotFoundError, match=r"part3\.npy"):
        joined.sum().resolve()


def test_a_huge_npy_file_opens_without_being_read(tmp_path):
    huge = np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", "f4", (1 << 18, 1 << 18))
    huge[70_000, 5] = 3
    with Server("--root", f"data={tmp_path}") as server, tt.connect(server.url, new=True) as ctx:
        x = tt.load("data/huge.npy")
        assert x[69_999:70_001, 4:6].tolist() == [[0, 0], [0, 3]]
        assert ctx.stats().live_bytes < 1 << 20


def test_names_are_restored_and_one_that_is_too_large_holds_up_no_other(tmp_path):
    flags = (*FLAGS, "--state-dir", str(tmp_path))
    with Server(*flags) as first, tt.connect(first.url, name="work", new=True) as ctx:
        ctx["large"] = tt.arange(1.2e6)
        ctx["huge"] = {"array": tt.arange(1e8), "small": tt.ones(2)}
        ctx["small"] = tt.ones(2)
        with pytest.raises(OSError, match=r"all was saved but 'huge.*--checkpoint-limit"):
            ctx.checkpoint()
        first.kill()
    with Server(*flags) as later, tt.connect(later.url, name="work", new=True) as ctx:
        assert sorted(ctx) == ["large", "small"]
        assert ctx["large"].sum().item() == np.arange(1.2e6).sum()


def test_with_no_state_directory_nothing_is_left_on_disk(tmp_path):
    with Server(*FLAGS, "--no-state", env={"TMPDIR": str(tmp_path)}) as server:
        with tt.connect(server.url, new=True):
            x = tt.arange(1.2e6).cumsum()
            assert x[-1].item() == np.arange(1.2e6).sum()
            assert sum(path.stat().st_size for path in tmp_path.rglob("*")) > x.nbytes
        assert eventually(lambda: not list(tmp_path.glob(".teletensor-partial*")))


def test_a_spill_limit_of_zero_refuses(folder):
    flags = ("--memory-limit", str(LIMIT), "--spill-limit", "0", "--root", f"data={folder}")
    with Server(*flags) as server, tt.connect(server.url, new=True):
        for make in (lambda: tt.ones(LIMIT), lambda: tt.load("data/x.npy")):
            with pytest.raises(MemoryError, match="--memory-limit"):
                make().resolve()
