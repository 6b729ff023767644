"""Ops on the cluster. The server may gather so little that an op is distributed, or is refused."""

import gc

import numpy as np
import pytest

pytest.importorskip("distributed")

import distributed

import teletensor as tt
from support import Server, blocks, eventually, flatten, here, run_python
from support.cluster import DEVICE, Cluster
from teletensor_server.backends.cluster.results import MAX_OPS_IN_GRAPH

SMALL = ("--cluster-chunk-size", "2400", "--cluster-gather-limit", "1000")
RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(120, 8)),  # four chunks of rows
    "s": RNG.normal(size=(30, 30)),  # four tiles
    "n": RNG.integers(-3, 4, (30, 30)),
    "h": np.where(RNG.random((30, 30)) < 0.2, np.nan, RNG.normal(size=(30, 30))),
    "z": RNG.normal(size=(60, 6)) + 1j * RNG.normal(size=(60, 6)),
    "c": RNG.normal(size=(6, 10, 12)),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("spill")) as running:
        yield running


@pytest.fixture(scope="module")
def server(cluster, files):
    np.savez(files / "packed.npz", x=ARRAYS["x"])
    roots = (
        "--writable-root",
        f"data={files}",
        "--root",
        f"packed=zip://::file://{files}/packed.npz",
    )
    with Server("--cluster", cluster.address, *roots, *SMALL) as running:
        yield running


def there(array):
    return tt.asarray(array, device=DEVICE)


def assert_close(handles, expected):
    handles, expected = flatten(handles), flatten(expected)
    assert all(str(x.device) == DEVICE for x in handles)
    for actual, wanted in zip(flatten(tt.resolve(*handles)), expected, strict=True):
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(actual, wanted, rtol=1e-11, atol=1e-11)


def run(code, xp):
    """The value of its last line."""
    names = {k: there(x) if xp is tt else x.copy() for k, x in ARRAYS.items() if k in code}
    *statements, last = code.split("; ")
    names.update(np=np, xp=xp, windows=np.lib.stride_tricks.sliding_window_view)
    exec("\n".join(statements), names)
    return eval(last, names)


@pytest.mark.parametrize(
    "code",
    [
        "np.where(x > 0, np.exp(x), 2), np.divmod(n, 4), n.astype('i1') + 100, s + s.T, z.imag * 1",
        "x[:40, :1] * x[:50, 0], np.clip(x, -1, x[0]), n ** abs(n)",
        "xp.zeros((40, 40)), xp.ones(999, 'i2'), xp.full((9, 90), 2.5), np.full_like(x, 3)",
        "xp.arange(7, 3000, 3), xp.arange(0.1, 99, 0.1, dtype='f4'), xp.eye(40, 50, k=3)",
        "g = xp.random.default_rng(3); g.normal(1, 2, (90, 9)), g.random((2, 500), 'f4')"
        ", g.integers(0, 9, 701), g.random(3)",
        "x.sum(), x.mean(0), x.std(0, ddof=1), s.var(1), z.var(0), n.mean(), (n | 1).prod(0)",
        "s.min(0), h.max(1), (n > 2).any(0), (n > -3).all(), np.count_nonzero(n, axis=1)",
        "n.argmax(), n.argmin(0), n.T.argmax(), h.argmax(1), c.argmin(1, keepdims=True)",
        "np.nansum(h), np.nanmean(h, 0), np.nanstd(h, 1), np.nanmin(h, 0), np.nanvar(h)",
        "np.linalg.norm(x, axis=1), np.linalg.norm(s), np.linalg.norm(z, 1, 0)"
        ", np.linalg.vector_norm(n, ord=np.inf), np.linalg.norm(n, 0, 0)",
        "x.cumsum(0), n.cumsum(), s.cumprod(1), np.median(s, 0), np.sort(x, 1), s.argsort(0)",
        "x.T @ x, s @ s, s @ s[0], s[0] @ s, c @ c[0].T, (n > 2) @ (n < -2), np.dot(s, n)",
        "np.tensordot(c, c, ([0, 2], [0, 2])), np.einsum('ij,jk,k->i', s, s, s[0])"
        ", np.vecdot(z, z)",
        "x[5:111:3, ::-1] + 0, x[77] + 0, x[-1, 2], c[None, ::2, 3] + 0"
        ", np.diagonal(s) + 0, x[:0] + 0",
        "x.reshape(8, 120) + 0, s.T.reshape(-1), c.reshape(60, 3, 4)[7:, 1] + 0"
        ", c.transpose(2, 0, 1) + 0",
        "x[x[:, 0] > 0], s[s > 1], x[[5, 100, -1, 5]], c[1, :, [[3], [4]]]"
        ", x[x > 99], np.take(x, [9], 0)",
        "x[3:99:2, 1:] = 7; x[100] = x[0]; x[::-1, 0] += x[:, 1]; x[4, 4] = -1; x *= 2; x",
        "s += s.T; s.T[2:20] = s[0]; s.reshape(-1)[25:700:7] -= 1; s[s < 0] = 0; z.real = 1; s, z",
        "np.concatenate([x, x[:7], x[:0]]), np.stack([s, n.T], 1), np.hstack([s, n])",
        "windows(x, 9, 0).mean(-1), np.nanstd(windows(h, (2, 3)), (2, 3))"
        ", windows(c, 4, 2).max(-1)[::2] + 0",
        "np.roll(x, 37, 0), np.roll(c, (1, -5), (0, 2)), np.roll(s, 7), np.pad(s, 2, 'edge')",
        "np.quantile(s, [0.1, 0.5], axis=0), np.nanpercentile(h, 30, axis=1)"
        ", np.fft.rfft(s, axis=0), np.fft.ifft(z, 8), np.fft.fft2(c)",
        "np.unique(n, return_counts=True), np.argwhere(n > 0), np.histogram(x, 5, density=True)"
        ", np.cov(x.T), np.average(x, 0, x[:, 0] ** 2), np.bincount(abs(n).ravel(), s.ravel())",
    ],
)
def test_ops_stay_distributed(ctx, code):
    with tt.device(DEVICE):
        assert_close(run(code, tt), run(code, np))


@pytest.mark.parametrize("code", ["x", "z", "n[:, :9]", "x.T"])
def test_svd_has_numpys_signs(ctx, code):
    a, matrix = run(code, tt), run(code, np)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    expected = np.linalg.svd(matrix, full_matrices=False)
    assert_close([u, s, vh], list(expected))
    assert_close([u * s @ vh, np.linalg.svdvals(a)], [matrix * 1.0, expected.S])


@pytest.mark.parametrize("shape", [(700, 7), (151, 5), (9, 7)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_qr_has_numpys_signs(ctx, shape, imaginary):
    matrix = RNG.normal(size=shape) + imaginary * RNG.normal(size=shape)
    q, r = np.linalg.qr(a := there(matrix))
    expected = np.linalg.qr(matrix)
    assert_close([q, r, q @ r], [*expected, matrix])
    assert_close(np.linalg.qr(a, "r"), expected.R)


def test_workers_decode_what_they_load(ctx, files):
    h5py = pytest.importorskip("h5py")
    numbers = np.arange(6000, dtype="i2").reshape(100, 60)
    with h5py.File(files / "meant.h5", "w") as file:
        file["packed"] = file["matlab"] = numbers
        file["packed"].attrs.update(scale_factor=0.5, _FillValue=67)
        file["matlab"].attrs["MATLAB_class"] = "int16"
    loaded = tt.load("data/meant.h5", index=np.s_[1:, ::-1], device=DEVICE)
    packed = np.where(numbers == 67, np.nan, numbers / 2)
    np.testing.assert_array_equal(loaded["packed"].resolve(), packed[1:, ::-1], strict=True)
    np.testing.assert_array_equal(loaded["matlab"].resolve(), numbers.T[1:, ::-1], strict=True)
    stored = tt.load("data/meant.h5", "packed", decode=False, device=DEVICE)
    np.testing.assert_array_equal(stored.resolve(), numbers, strict=True)


def test_functions_control_flow_and_gradients(ctx):
    @tt.function
    def shrink(x):
        [x] = tt.while_loop(lambda x: abs(x).max() > 1, lambda x: (x / 2,), (x,))
        x[0] += 1
        return tt.cond(x.sum() > 1e9, lambda: -x, lambda: x - x.mean(axis=0))

    x = ARRAYS["x"] / 4
    x[0] += 1
    assert_close(shrink(there(ARRAYS["x"])), x - x.mean(axis=0))
    gradient = tt.grad(lambda w: ((there(x) @ w) ** 2).mean())(there(x[0]))
    assert_close(gradient, 2 * x.T @ (x @ x[0]) / len(x))


def test_a_summary_shows_the_edges(ctx):
    array = np.arange(3000).reshape(50, 60)
    assert str(array) in there(array).summarize_value()


def test_other_ops_gather_a_small_array_and_refuse_a_large_one(ctx):
    s = ARRAYS["s"]
    assert_close(np.linalg.inv(there(s[:9, :9])), np.linalg.inv(s[:9, :9]))
    with pytest.raises(NotImplementedError, match=r"eig: cluster:0 cannot.*--cluster-gather-limit"):
        np.linalg.eig(there(s)).eigenvalues.resolve()
    with pytest.raises(NotImplementedError, match=r"svd: .* with full_matrices=False"):
        np.linalg.svd(there(ARRAYS["x"])).U.resolve()
    with pytest.raises(MemoryError, match="at most 100,000"):
        tt.zeros(10**14, device=DEVICE).sum().resolve()


def test_a_large_array_leaves_only_when_asked(ctx):
    x = there(ARRAYS["x"])
    with tt.device("cpu:0"):
        assert (x[0] + 1).resolve().tolist() == (ARRAYS["x"][0] + 1).tolist()
        with pytest.raises(NotImplementedError, match=r"add: .* on cluster:0 .*to_device"):
            (x + 1).resolve()
    assert np.array_equal(x.to_device("cpu:0").resolve(), ARRAYS["x"])
    assert_close(tt.ones(8) + x, ARRAYS["x"] + 1)


def test_a_failure_stays_with_its_dependents(ctx):
    n = there(ARRAYS["n"])
    failed, line = (2**n).sum(), here()
    with pytest.raises(ValueError, match="negative integer powers") as caught:
        failed.resolve()
    assert line in str(caught.value)
    n **= n
    with pytest.raises(ValueError, match="negative integer powers"):
        ctx.sync()
    assert_close(n.recover(), ARRAYS["n"])
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.svd(there(ARRAYS["x"]) / 0, full_matrices=False).U.resolve()
    with pytest.raises(IndexError, match="index 30 is out of bounds"):
        n[there([30])].resolve()


def test_graphs_do_not_grow(ctx, dask):
    class Sizes(distributed.SchedulerPlugin):
        name, largest = "sizes", 0

        def update_graph(self, scheduler, *, tasks, **_):
            self.largest = max(self.largest, len(tasks))

    dask.register_plugin(Sizes())
    x = there(ARRAYS["x"])
    steps = 6 * MAX_OPS_IN_GRAPH
    for i in range(steps):
        x[i % 120] = i  # which Dask cannot fuse away
    assert x.max().resolve() == steps - 1
    largest = dask.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["sizes"].largest)
    assert 0 < largest < 12 * MAX_OPS_IN_GRAPH


def test_chunks_go_with_the_last_handle(ctx, dask):
    def chunks():
        gc.collect()
        ctx.sync()
        return [len(keys) for keys in dask.has_what().values()]

    assert eventually(lambda: sum(chunks()) == 0)
    x = (tt.ones((1200, 4), device=DEVICE) + 1) * 2
    assert eventually(lambda: sum(chunks()) == 16)  # and no temporaries
    ctx["kept"] = x
    del x
    assert sum(chunks()) == 16
    del ctx["kept"]
    assert eventually(lambda: sum(chunks()) == 0)


@pytest.mark.parametrize("suffix", ["npy", "zarr", "h5", "parquet", "safetensors", "npz", "csv"])
def test_files_are_loaded_and_saved(ctx, suffix):
    library = {"zarr": "zarr", "h5": "h5py", "parquet": "pyarrow", "safetensors": "safetensors"}
    pytest.importorskip(library.get(suffix, "numpy"))
    x, path = ARRAYS["x"], f"data/x.{suffix}"
    tt.save(path, there(x))
    assert_close(tt.load(path, device=DEVICE), x)
    if suffix != "csv":
        index = np.s_[110:3:-1, None, 1:]
        assert_close(tt.load(path, index=index, device=DEVICE), x[index])


def test_workers_open_a_root_that_is_a_url(ctx):
    assert_close(tt.load("packed/x.npy", device=DEVICE), ARRAYS["x"])


def test_the_formats_refusals_hold(ctx, files, tmp_path):
    h5py, zarr = pytest.importorskip("h5py"), pytest.importorskip("zarr")
    with h5py.File(files / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("other.h5", "x")
    with pytest.raises(ValueError, match="external link"):
        tt.load("data/link.h5", device=DEVICE)
    # Only a worker comes across this one.
    zarr.create_array(files / "leak.zarr", data=ARRAYS["x"], chunks=(30, 8))
    (files / "leak.zarr/c/2/0").rename(tmp_path / "outside")
    (files / "leak.zarr/c/2/0").symlink_to(tmp_path / "outside")
    with pytest.raises(PermissionError, match="leads out of the root") as caught:
        tt.load("data/leak.zarr", device=DEVICE)
    assert str(files) not in str(caught.value)


def test_the_manual_s_example(cluster, tmp_path):
    zarr = pytest.importorskip("zarr")
    zarr.create_array(tmp_path / "survey.zarr", data=ARRAYS["x"])
    with Server("--cluster", cluster.address, "--writable-root", f"data={tmp_path}", *SMALL) as own:
        result = run_python(blocks("docs/cluster.md", "py"), env={"TELETENSOR_ADDRESS": own.url})
    assert (result.returncode, result.stderr) == (0, "")
    assert zarr.open_array(tmp_path / "scores.zarr").shape == (120, 2)


def test_a_named_array_is_restored_to_the_cluster(cluster, tmp_path):
    flags = ("--state-dir", str(tmp_path), *SMALL)
    with (
        Server("--cluster", cluster.address, *flags) as first,
        tt.connect(first.url, name="work", new=True) as ctx,
    ):
        ctx["x"] = there(ARRAYS["x"]) + 1
        ctx.checkpoint()
    for more, device in [(("--cluster", cluster.address), DEVICE), ((), "cpu:0")]:
        with Server(*more, *flags) as later, tt.connect(later.url, name="work", new=True) as ctx:
            assert str(ctx["x"].device) == device
            assert np.array_equal(ctx["x"].resolve(), ARRAYS["x"] + 1)


def test_looking_and_previews(ctx):
    array = RNG.normal(size=(300, 40))
    x = there(array) + 1
    ctx.sync()
    assert eventually(lambda: str((array + 1).T[1:]) in repr(x.T[1:]))
    assert eventually(lambda: "(300, 40)  float64  cluster:0" in str(ctx))
    preview = x.preview()
    assert (preview.mean, preview.std) == pytest.approx((array.mean() + 1, array.std()))
    assert (preview.counts.sum(), preview.thumbnail.shape) == (array.size, (100, 40))
    assert preview.counts.tolist() == np.histogram(array + 1, preview.bin_edges)[0].tolist()
    x[0, :9] = np.nan
    assert (x.preview().nans, x.preview().thumbnail.min()) == (9, 1)
    with pytest.raises(ValueError, match="monotonic"):
        np.histogram(x, [2, 1])[0].resolve()
