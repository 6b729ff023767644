"""Where torch and JAX depart from NumPy, and what the server does about it.

These run on each device of the back end that TELETENSOR_TEST_BACKEND names.
"""

import functools
from unittest.mock import Mock

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import teletensor as tt
from support import BACKEND, DTYPES, Server, assert_matches, compare, eventually
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.backend import Backend

pytestmark = pytest.mark.skipif(BACKEND == "numpy", reason="needs TELETENSOR_TEST_BACKEND")


@pytest.fixture(scope="module")
def server():
    with Server("--cpu-devices", "2", "--memory-limit", "1GiB") as running:
        yield running


@pytest.fixture(params=["cpu:0", "gpu:0"])
def device(ctx, request):
    if request.param not in ctx.devices():
        pytest.skip("there is no GPU")
    with tt.device(request.param):
        yield request.param


def assigned(x, key, value):
    x[key] = value
    return x


DEPARTURES = [
    "xp.asarray(16777217) * 1.0, xp.asarray([2**40 + 5]) + 0, xp.asarray([7]) / 2",
    "A([1], 'i8') + A([1], 'f4'), A([1], 'i4') / A([3], 'i4'), A([1, 2], 'i4').mean()",
    "A([100], 'i1') + A(100, 'i8'), A([200], 'u1').sum(), A([1], 'f4') + A(2.0, 'f8')",
    "A([1], 'u1') + 300",
    "(q := A([2**60 + 1], 'u8')) + 1, q % 10, q // 3, q & 3, np.maximum(q, 3), (2**62 + 1) // q",
    "A([0.1], 'f2') == 0.1, A([0.1], 'f4') == 0.1, A([6e4], 'f2') / 1e5, A([3e38], 'f4') / 1e39",
    "np.floor(A([49.0, 98, 147]) / 49), np.floor(A([0.3, 0.6, 0.7]) / 0.1)",
    "(w := A([3e38], 'f4')) * 10 / 10, np.log(np.exp(w)), (w + w) - w, (A([-0.0]) + 0) ** -1",
    "A([1], 'u1') < 300, A([1], 'u1') > -1, A([2**63], 'u8') > A([-1], 'i8')",
    "A([2**64 - 1], 'u8') + A([2], 'u8'), A([2**32 - 1, 1], 'u4').max(), A([9], 'u2') // 2",
    "xp.arange(5)[A([1, 0, 1], 'u1')], xp.arange(5)[::-1], xp.arange(5, dtype='u4')[::-2]",
    "xp.arange(24).reshape(2, 3, 4)[0, :, [0, 1]]",
    "np.std(A([1, 2.0])), np.median(A([1, 2, 3, 4])), np.sum(A([1, 2]), ()), np.sign(A([np.nan]))",
    "A([2]) ** A([-1])",
    "A([3, 2]) ** A([70, 64]), A([1, -1]) << A([64, 70]), A([-8]) >> A([64])",
    "A([1, -1]) // A([0, 0]), A([1]) % A([0]), A([-(2**63)]) // A([-1]), A([1.0]) % 0",
    "A([1, 2], 'i4') @ A([0.5, 2], 'f4'), A([True]) @ A([True])",
    "A([300.0, -1.0]).astype('u1'), A([1 + 2j]).astype(bool)",
    "np.sinh(A([-89.0] * 32, 'f4')), np.cosh(A([710.2, -np.inf] * 16)), np.sinh(A([-np.inf, 1e3]))",
    "assigned(A([0, 0], 'i1'), 0, A([-128])[0]), assigned(A([0], 'i1'), 0, A([127.9])[0])",
    "assigned(A([0], 'i1'), 0, A([128])[0])",
    "assigned(A([0], 'i4'), 0, A([np.nan])[0])",
    "xp.arange(3)[A([10])]",
    "np.take(xp.arange(3), A([-4]))",
    "np.take_along_axis(xp.arange(3), A([3]), 0)",
    "assigned(xp.arange(3), A([0, 10]), 1)",
    "assigned(xp.zeros(3), A([1] * 5000), xp.arange(5000))",
    "np.linalg.inv(A([[1.0, 2], [2, 4]]))",
    "np.linalg.solve(xp.zeros((2, 2), dtype='f4'), xp.ones(2))",
    "np.linalg.cholesky(A([[1.0, 2], [2, 1]]))",
    "np.linalg.svd(A([[np.nan, 2], [2, 1]]))",
    "np.conj(A([1j])), np.conj(A([[1j]])).T @ A([[2j]])",
    "np.sort(A([np.nan, 1, -np.nan, -np.inf])), np.argmax(A([1, np.nan, np.nan]))",
    "(d := A(['2020-03', 'NaT', '1969-12'], 'M8[D]'))[::-1], d - d[0], np.sort(d), d < d[0]",
    "(t := xp.arange(3).astype('m8[s]')) * 2.5, t.sum(), t / t[1] + 1, t.astype(int) + 1",
    "assigned(xp.zeros((2, 2), 'M8[s]').T, 0, '2020-01-01'), xp.full(2, np.timedelta64(1, 'D'))",
]


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("expression", DEPARTURES)
def test_numpys_answer(device, expression, is_traced):
    def compute(xp):
        def body():
            names = {"A": lambda x, dtype=None: xp.asarray(x, dtype=dtype), "assigned": assigned}
            return eval(expression, {"np": np, "xp": xp, **names})

        return tt.function(body)() if is_traced and xp is tt else body()

    compare(compute, check_order=False)


def test_dates_stay_numpys_arrays_and_share_nothing(device):
    local = np.arange("2020-01-01", "2020-01-07", dtype="M8[D]")
    x = tt.asarray(local)
    copies = x.copy(), x[::2].copy(), x.to_device("cpu:1")
    x += np.timedelta64(1, "D")
    for copy, expected in zip(copies, (local, local[::2], local), strict=True):
        assert_matches(copy, expected)
    assert_matches(x, local + np.timedelta64(1, "D"))
    assert x.summarize_value() == str(x.resolve()) and "2020-01-07" in repr(x)


def test_a_number_divided_by_itself_is_one(device):
    x = tt.full(50_000, 49.0)
    assert (x / 49.0 == 1).all()
    assert (x / x.max() == 1).all()


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_quotients_and_whole_roots_are_numpys(device, dtype, is_traced):
    def compute(x, y):
        root = np.sqrt(np.floor(x / 4) ** 2)
        return x / y, x / x, x / 49, 1 / x, x / x.max(axis=1, keepdims=True), x // y, root

    arrays = np.random.default_rng(0).uniform(1, 1000, (2, 256, 256)).astype(dtype)
    results = (tt.function(compute) if is_traced else compute)(*map(tt.asarray, arrays))
    for result, expected in zip(results, compute(*arrays), strict=True):
        np.testing.assert_array_equal(result.resolve(), expected)


@pytest.mark.parametrize("n", [8, 9, 8190, 8192, 9000])
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_half_a_spectrum_has_real_ends(device, dtype, n):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 4097, 2))
    half = (real + 1j * imaginary).astype(dtype)
    half[[0, 4, 4095, 4096]] += 30j
    for transform in (np.fft.irfft, np.fft.hfft):
        assert_matches(transform(tt.asarray(half), n, 0), transform(half, n, 0))


def test_products_keep_all_of_float32(device):
    x = tt.full((256, 256), 1 + 2**-20, dtype="f4")
    assert (x @ tt.eye(256, dtype="f4") == x).all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_is_stored_as_it_is(device, dtype):
    array = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, 96, np.uint8)
    array = np.asfortranarray(array.view(dtype).reshape(2, -1))
    x = tt.asarray(array)
    assert x.device == device
    for copy in (x, x.to_device("cpu:1"), x[::-1].copy()[::-1]):
        assert copy.resolve().tobytes() == array.tobytes()
    assert x.resolve().flags.f_contiguous


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("side", [60, 1200])
def test_windows_of_larger_arrays(device, order, side):
    def compute(xp):
        x = xp.asarray(np.arange(side * side, dtype="f4").reshape(side, side).copy(order))
        x[::-2, 1:] += x[1::2, :-1]
        x.T[3] = -1
        x[5:, ::-1][xp.asarray([2, 0])] = x[7]
        np.add.at(x, (xp.asarray([1, 1]), 2), x[0, :2])
        return x, x[::-1, 3::2].T + 0, x.ravel(order)[7:-7:3] + 0, x.diagonal(1) + 0

    compare(compute)


@pytest.mark.parametrize("shape", [(), (0, 3), (4, 5), (2000,), (2, 40, 50), (7,) * 5])
def test_summaries(device, shape):
    array = np.arange(np.prod(shape, dtype=int), dtype="u4").reshape(shape)
    text = tt.asarray(array).summarize_value()
    with tt.connect(new=True):
        assert text == tt.asarray(array, device="cpu:0").summarize_value()


def test_a_failed_update_destroys_nothing(device):
    x = tt.arange(50_000)
    x[tt.asarray([0, 50_000])] = 7
    with pytest.raises(IndexError, match="50000"):
        x.resolve()
    assert_matches(x.recover(), np.arange(50_000))


def test_an_update_reaches_no_snapshot(ctx, device):
    x = tt.zeros(50_000)
    ctx["x"], copy, same = x, x.copy(), x.astype(float)
    ctx.publish("x")
    published = ctx.published[f"{ctx.user}/x"]
    del ctx["x"]
    x += 1
    assert [float(y.sum()) for y in (x, copy, same, published)] == [50_000, 0, 0, 0]


def test_too_much_memory_harms_nothing(device, live):
    x = tt.arange(9)
    before = live()
    for make in (lambda: tt.ones(2**40), tt.function(lambda: tt.ones(2**40) + x[0])):
        with pytest.raises(MemoryError):
            make().resolve()
    assert live() == before
    assert x.sum() == 36


def test_an_allocation_that_the_library_refuses_is_a_memory_error():
    with Server("--memory-limit", "900000TiB") as vast, tt.connect(vast.url, new=True):
        with pytest.raises(MemoryError, match="out of memory"):
            tt.ones(2**55).resolve()
        assert tt.ones(3).sum() == 3


@pytest.mark.skipif(BACKEND != "torch", reason="these are torch's words")
@pytest.mark.parametrize(
    ("message", "is_passing"),
    [
        ("CUDA error: out of memory", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_a_full_or_busy_card_is_no_fault(monkeypatch, message, is_passing):
    from teletensor_server.backends.on_torch.device import TorchDevice, torch

    monkeypatch.setattr(torch.Tensor, "__matmul__", Mock(side_effect=RuntimeError(message)))
    backend = Backend("torch", [TorchDevice("cpu:0", "cpu")])
    assert backend.works() == is_passing


def test_the_health_check_passes(server):
    with server.open_channel() as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 60)
    assert reply.status == reply.SERVING


def fallbacks(server):
    return dict(server.ask("GetStatus", pb.Empty()).numpy_fallbacks)


def test_only_what_is_left_to_numpy_is_counted(server, device):
    x = tt.asarray(np.random.default_rng(0).random((50, 50), "f4"))
    x.resolve()
    before = fallbacks(server)

    def loss(w):
        hidden = tt.nn.relu(x @ w)[:, ::2] / np.linalg.norm(w)
        return tt.nn.sparse_softmax_cross_entropy(hidden, tt.arange(50) % 9).mean()

    x -= 0.1 * tt.grad(loss)(x)
    tt.resolve(np.linalg.inv(x), np.fft.fft(x), np.sort(x), x[tt.asarray([3])], np.std(x, 0))
    assert fallbacks(server) == before
    np.interp(x[0], x[1], x[2]).resolve()
    assert fallbacks(server) == {**before, "interp": before.get("interp", 0) + 1}


def test_a_checkpoint_opens_under_another_back_end(tmp_path):
    arrays = {str(dtype): np.arange(6).reshape(2, 3).astype(dtype, "F") for dtype in DTYPES}
    for turn, backend in enumerate(["numpy", BACKEND, "numpy"]):
        with (
            Server("--backend", backend, "--state-dir", str(tmp_path)) as running,
            tt.connect(running.url, name="kept", new=True) as ctx,
        ):
            assert ctx.backend == backend
            if not turn:
                ctx["count"] = count = tt.Variable(0)
                ctx.register_function(
                    tt.function(functools.partial(count.assign_add, 1)).trace(), "step"
                )
            for name, array in arrays.items():
                ctx[name] = ctx[name].copy("K") if turn else tt.asarray(array)
                assert_matches(ctx[name], array)
                assert ctx[name].flags.f_contiguous
            ctx.execute("step")
            assert ctx["count"] == turn + 1
            ctx.checkpoint()


def _long_product(x):
    return np.linalg.matrix_power(x, 2**62).sum() + 1


@pytest.mark.parametrize("work", [np.linalg.svdvals, _long_product, tt.function(_long_product)])
def test_a_long_op_on_the_cpu_can_be_stopped(work):
    with Server() as own, tt.connect(own.url) as ctx, tt.device("cpu:0"):
        kept = tt.arange(1000.0)
        result = work(tt.random.default_rng(0).random((4000, 4000)))
        ctx._attachment.flush()
        assert eventually(own.worker().children)
        ctx._attachment.outbox.cancel()  # as Ctrl-C does
        with pytest.raises(RuntimeError, match="cancelled"):
            result.resolve()
        assert_matches(kept + 1, np.arange(1.0, 1001))
