"""Scratch space is reserved before a kernel runs, and no result holds old bytes."""

import tracemalloc

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, flatten, within
from teletensor_protocol import ops, specs
from teletensor_server.backends.device import HOST
from teletensor_server.backends.on_numpy import scratch
from teletensor_server.backends.on_numpy.scratch import estimate_of
from teletensor_server.backends.on_numpy.scratch.model import ESTIMATES
from teletensor_server.engine import programs
from teletensor_server.ir.steps import specs_of
from teletensor_server.runtime.memory import Account, Budget, Value

MIB = 1 << 20
LIMIT = 64 * MIB
REFUSAL = rf"cannot allocate [\d,]+ bytes.*limit is {LIMIT:,}"


@pytest.fixture(scope="module")
def server():
    # With this, glibc fills what it allocates and frees with bytes that are not 0.
    with Server(*within(LIMIT), env={"MALLOC_PERTURB_": "165"}) as running:
        yield running


def evaluate(expression, **names):
    def huge(*shape, dtype=float):
        return tt.broadcast_to(tt.ones((), dtype), shape)

    return flatten(eval(expression, {"np": np, "tt": tt, "huge": huge, **names}))


def test_every_kernel_has_an_estimate():
    effects = (ops.Effect.NEW, ops.Effect.UPDATE)
    with_kernels = set(ops.CATALOGUE.values()) - {ops.packs.pack_op}  # whose memory is metered
    computing = {op.name: estimate_of(op) for op in with_kernels if op.effect in effects}
    assert ESTIMATES.keys() - computing.keys() <= {"matvec", "vecmat"}


# x takes 24 MiB. Each result would fit beside it, or has a size that depends on data.
TOO_MUCH = [
    "np.argsort(x, stable=True)",
    "np.unique(x, return_counts=True)",
    "np.isin(x, x)",
    "np.median(huge(10**6, 10**6))",
    "np.var(huge(10**6, 10**6))",
    "np.argmax(huge(10**6, 10**6))",
    "np.take(huge(10**6, 10**6), 0)",
    "np.linalg.det(huge(5000, 5000))",
    "np.linalg.inv(x.reshape(-1, 1536)[:1536])",
    "np.linalg.svdvals(huge(5000, 5000))",
    "np.linalg.eig(x.reshape(-1, 1536)[:1536])",
    "tt.roots(x[:9000])",
    "np.polyfit(x[:9000], x[:9000], 5000)",
    "np.fft.fft(x[:4], 1_000_003)",
    "np.fft.fftn(x[:4].reshape(2, 2), (1, 2_000_000), (0, 1))",
    "np.einsum('ij,jk->', huge(9000, 9000), huge(9000, 9000, dtype='i1'), optimize=True)",
    "huge(9, 10**7, dtype='i1') @ huge(10**7)",
    "np.nonzero(huge(10**6, 10**6))",
    "huge(10**6, 10**6)[huge(10**6, 10**6, dtype=bool)]",
    "np.repeat(x[:2], tt.asarray([1, 10**10]))",
    "np.tile(x, (10**6, 0))",
    "np.bincount(tt.asarray([10**10]))",
    "np.bincount(tt.asarray([1]), minlength=10**10)",
    "np.histogram(np.append(x[:999], 1e13), 'fd')",
    "np.histogram(x[:999], 'sqrt', (0, 1e13))",
    "np.histogramdd(x[:20].reshape(1, 20), 1)",
    "tt.random.default_rng(0).choice(10**7, 10**6, replace=False)",
    "tt.nn.gelu(x[::-1])",  # backwards, so that it is not fused
    "tt.function(lambda x: np.linalg.det(tt.broadcast_to(x + 1, (5000, 5000))))(x[0])",
    "tt.function(lambda x: np.fft.fft(x + 1, 1_000_003).sum())(x[:4])",
]


@pytest.mark.parametrize("expression", TOO_MUCH)
def test_scratch_space_over_the_limit_is_refused(live, expression):
    x = tt.arange(3.0 * MIB)
    before = live()
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.resolve(*evaluate(expression, x=x))
    assert live() == before
    assert x[::MIB].tolist() == [0, MIB, 2 * MIB]


def test_a_refusal_names_the_result_and_its_scratch_space_together(ctx):
    with pytest.raises(MemoryError, match=f"cannot allocate {2 * 40 * MIB:,} bytes"):
        np.sort(tt.broadcast_to(tt.ones((), complex), (5 * MIB // 2,))).resolve()


def test_a_refused_update_destroys_nothing(ctx):
    x = tt.full(5 * MIB, 3)
    x **= 2  # of integers, it cannot be done in place
    with pytest.raises(MemoryError, match=REFUSAL):
        x.resolve()
    assert int(x.recover().sum()) == 15 * MIB


def test_a_kernel_that_fails_gives_its_scratch_space_back(live):
    x = tt.zeros((500, 500))
    before = live()
    failed = np.linalg.inv(x), np.linalg.eig(x + np.nan)[0]
    for result in failed:
        with pytest.raises(np.linalg.LinAlgError):
            result.resolve()
    assert live()[1] == before[1]


def test_ordinary_work_on_most_of_the_limit_runs(live):
    def compute(xp):
        x = xp.ones((7 * 1024, 1024))  # 56 MiB
        x += 2
        x[::2, 1::3] *= 2
        x[5, 7] = 99
        np.maximum(x, x[0].copy(), out=x)
        np.add.at(x, ([1, 1], 2), 1)
        sums = [x.sum(), x.mean(0), x.max(1), x.argmax(), np.linalg.norm(x), np.count_nonzero(x)]
        products = [x @ x[0], x.T @ x[:, :9], np.dot(x, x[0]), np.einsum("ij,ij->i", x, x)]
        mask = x > 50
        return [*sums, *products, x[mask], *np.nonzero(mask), x[[3, 5]], np.take(x, [7], 1)]

    for result, expected in zip(compute(tt), compute(np), strict=True):
        assert_matches(result, expected)


def test_only_the_true_size_of_a_result_stays_counted(live):
    x = tt.arange(2 * MIB) % 5
    before = live()[1]
    distinct, counts = np.unique(x), np.bincount(x)
    assert distinct.tolist() == [0, 1, 2, 3, 4]
    assert live()[1] - before == distinct.nbytes + counts.nbytes == 80


class Job:
    has_company = False

    def __init__(self, limit):
        self.account = Account(Budget(limit), Budget())


def run_step(name, attrs, arrays, job):
    op, unlimited = ops.CATALOGUE[name], Job(2**62).account
    operands = [Value(unlimited, specs.spec_of(x, x.dtype), 0) for x in arrays]
    for value, array in zip(operands, arrays, strict=True):
        value.array = array
    return programs.prepare(op, op.bind(attrs), specs_of(operands), HOST).run(job, operands)


NOISE = np.random.default_rng(0).random((600, 600))


@pytest.mark.parametrize(
    ("name", "attrs", "arrays"),
    [
        ("var", {"axis": [0]}, [NOISE.astype("i1")]),
        ("nanmean", {}, [NOISE]),
        ("median", {"axis": [1]}, [NOISE.T]),
        ("argmax", {"axis": 0}, [NOISE]),
        ("cumsum", {}, [NOISE.astype("i2").T]),
        ("unique", {"return_inverse": True}, [NOISE]),
        ("argwhere", {}, [NOISE > 0.5]),
        ("gather", {"index": [":", "@"]}, [NOISE, NOISE[0] > 0.1]),
        ("take", {"axis": 0}, [NOISE.T, np.arange(9)]),
        ("matmul", {}, [NOISE.astype("f4"), NOISE[0]]),
        ("rfftn", {"axes": [0, 1]}, [NOISE]),
        ("i0", {}, [NOISE]),
        ("nn_log_softmax", {}, [NOISE.astype("f2")]),
    ],
)
def test_what_is_reserved_is_between_the_peak_and_twice_that(name, attrs, arrays):
    run_step(name, attrs, arrays, Job(2**62))  # for what it imports
    tracemalloc.start()
    try:
        run_step(name, attrs, arrays, Job(2**62))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    run_step(name, attrs, arrays, Job(2 * peak))
    with pytest.raises(MemoryError):
        run_step(name, attrs, arrays, Job(peak - scratch.NEGLIGIBLE_BYTES // 4))


def test_small_ops_keep_their_shortcuts():
    small = specs.spec_of(np.ones((64, 64)), np.dtype(float))
    for name, count in (("matmul", 2), ("sort", 1), ("var", 1), ("nn_softmax", 1)):
        assert programs.prepare(ops.CATALOGUE[name], (), [small] * count, HOST).kernel is not None


@pytest.mark.parametrize(
    "expression",
    [
        "tt.empty(N), tt.empty(9), np.empty_like(x), np.empty((3, N), order='F', like=x)",
        "np.add(x, 1, where=x > 0), np.divmod(x, 2, where=False), np.clip(x, 1, 2, where=x > 0)",
        "np.pad(x, N, 'empty')",
        "np.unpackbits(tt.zeros(0, 'u1'), count=N), np.unpackbits(tt.zeros((N, 0), 'u1'), 1, 9)",
        "np.fft.irfft(x[:0], N), np.fft.hfft(tt.zeros((N, 0)), 4), np.fft.fft(x[:0], N)",
        "np.fft.irfftn(tt.zeros((9, 0)), (9, N), (0, 1))",
        "tt.ones((N, 0)) @ tt.ones((0, 2)), np.linalg.lstsq(tt.ones((0, N)), x[:0])[0]",
    ],
)
def test_what_numpy_leaves_unwritten_is_zero(ctx, expression):
    for size in (9, 5000):  # NumPy keeps small buffers for itself, and glibc the others
        tt.full(size, 7.0).resolve()
    for result in evaluate(expression, N=5000, x=tt.zeros(5000)):
        assert result.size
        assert not result.resolve().any()
