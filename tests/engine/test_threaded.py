"""Large ops that threads share give NumPy's bytes, or are left to NumPy's kernel."""

import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import BACKEND, SAME_NUMPY, Server, axis_order, flatten, public_type
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import CancelledError
from teletensor_server.backends.on_numpy import scratch, threaded
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded.team import Team
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Account, Budget

pytestmark = [
    pytest.mark.large,
    pytest.mark.skipif(BACKEND != "numpy" or not SAME_NUMPY, reason="compares bytes"),
]

# The server, which also lists the ops that threads have run to the end.
PROGRAM = """
import sys
from teletensor_server import cli
from teletensor_server.backends.on_numpy.threaded.table import KERNELS

def noting(kernel):
    def run(call, *inputs, **attrs):
        results = kernel(call, *inputs, **attrs)
        with open(sys.argv[0] + ".log", "a") as log:
            print(call.op.name, file=log)
        return results
    return run

KERNELS.update({op: (noting(kernel), measure) for op, (kernel, measure) in KERNELS.items()})
cli.main()
"""
N = 6007


def inputs():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(N)
    k = rng.integers(0, 40, N)
    square = rng.standard_normal((12, 20, 20))
    payloads = x.copy()
    payloads.view("u8")[k == 3] = 0x7FF8 << 48 | np.arange(np.sum(k == 3), dtype="u8")
    return {
        "x": x,
        "k": k,
        "wide": rng.integers(-(2**63), 2**63, N),
        "close": np.where(k == 0, 1e300 * x, 1 + rng.integers(0, 900, N) * 2.0**-52),
        "mostly": np.where(k == 0, x, 1.5),
        "nans": np.select([k == 3, k == 4, k == 5], [-np.nan, np.inf, -np.inf], x),
        "payloads": payloads,
        "zeros": x.round(),
        "minus": np.where(k < 9, -0.0, x),
        "long": rng.standard_normal(200_000),
        "cube": rng.standard_normal((13, 17, 30)).round(1),
        "picks": rng.integers(-13, 13, (47, 49)),
        "square": square,
        "definite": square @ square.mT + np.eye(20),
        "half": (rng.standard_normal((3, 70, 600)) * 2.0 ** rng.integers(-14, 7, 600)).astype("f2"),
    }


ARRAYS = inputs()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Compares an expression's results with NumPy's, and says whether threads computed any."""
    program = tmp_path_factory.mktemp("threaded") / "serve"
    program.write_text(f"#!{sys.executable}\n{PROGRAM}")
    program.chmod(0o700)
    log = program.with_suffix(".log")

    def compare(expression):
        log.write_text("")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected = flatten(eval(expression, {"np": np, **ARRAYS}))
        except Exception as error:
            with pytest.raises(public_type(error)) as raised:
                tt.resolve(*flatten(eval(expression, {"np": np, **handles})))
            assert str(error) in str(raised.value)
            return False
        results = flatten(eval(expression, {"np": np, **handles}))
        for handle, array in zip(results, expected, strict=True):
            result = np.asarray(handle.resolve())
            assert (result.dtype, result.shape) == (array.dtype, array.shape)
            assert result.tobytes() == array.tobytes()
            assert axis_order(array.shape, handle.strides) == axis_order(array.shape, array.strides)
        return any((name == "copy") == ("copy" in expression) for name in log.read_text().split())

    flags = "--fusion-block-size", "64", "--fusion-threads", "5"
    with Server(*flags, command=program) as server, tt.connect(server.url, new=True):
        handles = {name: tt.asarray(x) for name, x in ARRAYS.items()}
        yield compare


OF_A_VECTOR = [
    "np.sort({})",
    "np.sort({}, stable=True)",
    "np.argsort({}, stable=True)",
    "np.unique({})",
    "np.unique({}, return_counts=True)",
    "np.unique({}, return_inverse=True)",
    "np.unique({}, True, True, True)",
    "np.median({})",
    "np.nanmedian({})",
    "np.quantile({}, [0, 0.1, 0.5, 0.999, 1])",
    "np.nanpercentile({}, 33.3, method='nearest', keepdims=True)",
]
VECTORS = [
    *("x", "x[::-2]", "x.astype('f4')", "k - 20", "k.astype('u4')", "wide", "wide.astype('u8')"),
    *("close", "nans", "nans.astype('f4')", "minus"),
]


@pytest.mark.parametrize("vector", VECTORS)
def test_threads_order_a_vector(run, vector):
    for expression in OF_A_VECTOR:
        assert run(expression.format(vector)), expression


@pytest.mark.parametrize(
    "vector",
    [
        *(
            "zeros",
            "payloads",
            "mostly",
            "x * 0",
            "np.full_like(x, -np.nan)",
            "np.sort(x)",
            "k.astype('i1')",
        ),
        *("x.astype('f2')", "x + 1j * k", "k > 9"),
    ],
)
def test_a_vector_that_may_be_left_to_numpy(run, vector):
    for expression in [*OF_A_VECTOR, "np.argsort({})", "np.histogram({})"]:
        if not (vector == "k > 9" and "histogram" in expression):  # which warns
            run(expression.format(vector))


SHARED = [
    *("np.argsort(x)", "np.argsort(wide[:, None], 0)", "np.sort(x[None])"),
    *("np.argsort(zeros, stable=True)", "np.argsort(payloads, stable=True)"),
    *("np.unique(zeros, True, True)", "np.unique(payloads, True, return_counts=True)"),
    *("np.unique(abs(cube).T, return_inverse=True)", "np.unique(abs(cube)[:, ::2])"),
    *("np.sort(cube)", "np.sort(cube.T, 1)", "np.sort(cube[:, ::-1], 0, stable=True)"),
    *("np.argsort(cube.T, 0)", "np.partition(cube, [2, 5], 1)", "np.argpartition(cube, 7)"),
    *("np.median(cube, 0)", "np.median(cube.T, (0, 2), keepdims=True)", "np.median(abs(cube).T)"),
    *("np.quantile(cube, [0.2, 0.7], 1)", "np.percentile(cube.T, 30, -1, keepdims=True)"),
    *("np.nanquantile(nans[:6000].reshape(6, -1), [[0.1, 0.5]], 1)", "np.quantile(k, 0.3)"),
    *("np.histogram(x)", "np.histogram(cube.T, 41)", "np.histogram(k, 39)"),
    *("np.histogram(x.astype('f4'), 50, (-1.1, 0.7), density=True)", "np.histogram(-abs(zeros))"),
    *("np.histogram(nans, 7, (-1, 1))", "np.histogram(cube, 20, (-1, 1))"),
    *("np.histogram(k.astype('i1'), 5, (-300, 20))", "np.histogram(nans, np.arange(-2, 3))"),
    "np.histogram(k, [0, 3, 3, 7.5, 39], density=True)",
    *("np.histogram(long, 9, weights=long[::-1])", "np.histogram(long, 9, (0, 1), True, long)"),
    *("np.histogram(long, weights=long.astype('f4'))", "np.histogram2d(x, k, (5, 7))"),
    *("np.histogramdd(x[:6000].reshape(-1, 2), [4, [0, 1, 2]], [(-1, 1), (0, 1)])",),
    *("np.bincount(k)", "np.bincount(k[::2].astype('u1'), minlength=70)", "np.bincount(k > 3)"),
    *(
        "x[k]",
        "cube[picks.astype('i1')]",
        "x[picks.T]",
        "cube[picks]",
        "cube[:, picks]",
        "cube.T[..., picks[0], :]",
    ),
    *("cube[picks, :, picks[0]]", "cube[None, :, picks[:, :1], picks[0]]", "cube[2, picks]"),
    *("x[k > 9]", "x[k > 99]", "cube[cube > 0]", "long.reshape(-1, 2)[long[::2] > 0]"),
    *(
        "np.take(cube, picks)",
        "np.take(cube, picks, 0)",
        "np.take(cube, picks[0], 2)",
        "np.take(x, k * 999, mode='wrap')",
    ),
    *("np.take_along_axis(cube, np.argsort(cube, 1), 1)", "np.take_along_axis(x, k, 0)"),
    *("np.searchsorted(np.sort(nans), nans)", "np.searchsorted(np.arange(9), cube.T, 'right')"),
    *("np.digitize(nans, [-1, 0, 2])", "np.digitize(cube, [1, 0.5, -1], True)"),
    *("np.concatenate([x, k, x[:0]])", "np.concatenate([cube.T, cube.T], 1)"),
    *("np.stack([x, nans], -1)", "x.copy()", "cube.T.copy()", "cube[:, ::-2].copy('F')"),
    *("np.fft.fft(cube)", "np.fft.ifft(cube.T, 40, 1)", "np.fft.rfft(cube.astype('f4'), axis=0)"),
    *("np.fft.irfft(cube, norm='ortho')", "np.fft.hfft(cube, 9)", "np.fft.ihfft(cube)"),
    *("np.fft.fft2(cube)", "np.fft.ifftn(cube.astype('f4'))", "np.fft.rfftn(cube)"),
    *("np.fft.irfftn(cube.T)", "np.fft.rfftn(cube, (20, -1, 9), (2, 0, 1), 'forward')"),
    *(
        f"np.linalg.{name}(square)"
        for name in ("inv", "det", "slogdet", "qr", "svd", "pinv", "eig", "eigvals")
    ),
    *(f"np.linalg.{name}(definite)" for name in ("cholesky", "eigh", "eigvalsh", "matrix_rank")),
    *("np.linalg.solve(square, square[0])", "np.linalg.solve(square, x[:20])"),
    *("np.linalg.matrix_power(square, -3)", "np.linalg.inv(square.astype('c8').mT)"),
    *("np.linalg.eig(definite)", "np.linalg.eig(np.concatenate([definite, square]).astype('f4'))"),
    *("np.linalg.svd(cube.reshape(-1, 3, 2))", "np.histogram(close, 1 + np.arange(9) * 2.0**-45)"),
    *("square @ square", "square @ square.mT", "square[:, None] @ definite[:3]"),
    *("picks @ picks.T", "np.dot(picks, picks.T)", "np.inner(picks, picks)"),
    *(
        "half[0] @ half[1].T",
        "half[0].T[:99] @ half[1]",
        "half @ half[0, :9].T",
        "half.mT[:, :9] @ half[0]",
    ),
    *("half[0, 0] @ half.mT", "half @ half[0, 0]", "np.dot(half[0], half[1].T)"),
    *("np.inner(half[0], half[1, ::2])", "half[0] @ k[:6000].reshape(600, -1).astype('i1')"),
    *("(half[0] * 900) @ half[1].T",),
]
LEFT_TO_NUMPY = [
    *("np.sort(zeros)", "np.sort(payloads)", "np.median(zeros)", "np.unique(zeros)"),
    *("np.argsort(k)", "np.argsort(nans)", "np.argsort(np.where(x == x[8], x[7], x))"),
    *("np.partition(x, 9)", "np.unique(nans, equal_nan=False)", "np.fft.fft(x)"),
    *("np.bincount(k, x)", "np.histogram(long, [0, 1, 2], weights=long)"),
    *("np.histogram(x.astype('f4') + 1e5, 60)", "np.searchsorted(x[:99], x)"),
    "(half[0] * np.where(x[:600] > 2, np.nan, 1).astype('f2')) @ half[1].T",
    # Errors.
    *("x[k * 200]", "np.take(x, k * 200)", "np.bincount(k - 1)", "np.histogram(nans)"),
    *("np.histogram(x, [1, 0])", "np.quantile(x, x[:9])", "np.linalg.cholesky(square)"),
    "np.linalg.inv(square * (np.arange(12) < 11)[:, None, None])",
]


@pytest.mark.parametrize("expression", SHARED)
def test_threads_share_an_op(run, expression):
    assert run(expression)


@pytest.mark.parametrize("expression", LEFT_TO_NUMPY)
def test_numpys_kernel_keeps_what_threads_would_change(run, expression):
    assert not run(expression)


def test_errstate_is_honoured(run):
    half = tt.full((64, 64), 300, "f2")
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        (half @ half.T).resolve()


def job_with(limit):
    return Job(Account(Budget(limit), Budget()), False)


NOISE = np.random.default_rng(0).random((1000, 1000))
WHOLE = (NOISE * 5000).astype(int)


@pytest.mark.parametrize(
    ("name", "attrs", "arrays"),
    [
        ("sort", {}, [NOISE.ravel()]),
        ("argsort", {}, [NOISE.ravel()]),
        ("unique", {"return_inverse": True, "return_counts": True}, [WHOLE.T]),
        ("nanmedian", {}, [NOISE[::-1]]),
        ("median", {"axis": [0]}, [NOISE]),
        ("histogram", {}, [NOISE[::-1]]),
        ("gather", {"index": ["@"]}, [NOISE, NOISE > 0.1]),
        ("rfftn", {"axes": [0, 1]}, [NOISE]),
        ("inv", {}, [NOISE.reshape(-1, 20, 20).astype("f4")]),
        ("matmul", {}, [NOISE[:50].astype("f2"), NOISE.astype("f2")]),
    ],
)
def test_threads_reserve_what_they_hold_and_decline_without_it(name, attrs, arrays):
    op = ops.CATALOGUE[name]
    given, bound = [specs.spec_of(x, x.dtype) for x in arrays], op.bind(attrs)
    kernel = threaded.bind(
        op, bound, given, op.infer(given, bound), Options(threads=3, block_size=1 << 14)
    )
    kernel(job_with(2**62), arrays)  # for what it imports
    tracemalloc.start()
    try:
        kernel(job_with(2**62), arrays)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < scratch.NEGLIGIBLE_BYTES
    for limit, fits in (4 * peak, True), (peak - scratch.NEGLIGIBLE_BYTES // 2, False):
        job = job_with(limit)
        assert (kernel(job, arrays) is not None) == fits
        assert job.account.used == 0


def test_a_team_has_all_its_threads_at_once_and_stops_when_cancelled():
    job, begun = job_with(0), []
    meeting = threading.Barrier(64, job.cancel, timeout=60)

    def task(index):
        begun.append(index)
        meeting.wait()

    with pytest.raises(CancelledError):
        Team(job, Options(threads=64), 50_000_000).map(task, range(1000))
    assert sorted(begun) == list(range(64))
