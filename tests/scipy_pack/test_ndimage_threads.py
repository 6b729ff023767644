"""Filters, and any pack's ops that can be cut, share threads. Here even small arrays are cut."""

import inspect

import numpy as np
import pytest

import teletensor as tt
from support import BACKEND, Server, block_pack, images, interrupted_after
from support.images import FILTERS, assert_same, check
from teletensor.scipy import ndimage
from teletensor_server.backends.on_numpy import pack_blocks
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded.team import Team
from teletensor_server.bundled.scipy.ndimage import OPS
from teletensor_server.runtime import jobs

pytestmark = [
    pytest.mark.usefixtures("shared_ctx"),
    pytest.mark.skipif(BACKEND != "numpy", reason="the flags are those of NumPy's back end"),
]

ARRAYS = images.images((90, 101))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = block_pack.install(tmp_path_factory.mktemp("site"))
    with Server("--fusion-threads", "3", "--fusion-block-size", "64", env=env) as running:
        yield running


@pytest.mark.parametrize(
    "code",
    [
        *FILTERS,
        "nd.median_filter(x.ravel(), 7), nd.median_filter(x.ravel().round(), 4, mode='wrap')",
        "y = np.where(m, x, np.nan); nd.grey_opening(y, 5), nd.maximum_filter1d(y.ravel(), 9)",
        "nd.rank_filter(np.where(m, x, np.nan), -1, 5), nd.uniform_filter1d(x.ravel(), 5)",
        "nd.uniform_filter(x, (1.5, 1)), nd.minimum_filter(u, 2.5)",
        "nd.gaussian_filter(x.reshape(9, 10, -1), 1), nd.median_filter(u.reshape(3, 30, -1), 5)",
        "nd.binary_dilation(~m, iterations=0, mask=u > 90), nd.gaussian_filter(x, 60)",
        "k, n = nd.label(m < 1); i = np.arange(n + 3); nd.mean(x, k, i), nd.sum(u, k, i[:0:-1])",
        "nd.sum_labels(x, u, [[7, -1], [300, 7]]), nd.mean(x, u.astype('i1'), [-3, 3])",
    ],
)
def test_threads_give_scipys_bits(code):
    check(code, ARRAYS)


@pytest.mark.parametrize(
    ("name", "argument", "stages"),
    [("gaussian_filter", 1, 2), ("uniform_filter", 3, 2), ("median_filter", 3, 1), ("sobel", 0, 1)],
)
def test_a_filter_is_cut_and_needs_no_process(name, argument, stages):
    op, options = OPS[name], Options(threads=2, block_size=64)
    op.check(bound := inspect.signature(op.function).bind(ARRAYS["x"], argument))
    work = pack_blocks.plan(f"scipy.ndimage.{name}", bound, options)
    assert (work.can_be_stopped, len(work.cuts)) == (True, stages)
    found = work.run(Team(jobs.unlimited(), options, 1 << 30))
    assert_same(found, op(*bound.args, **bound.kwargs))


def test_an_error_is_that_of_the_whole_array(shared_ctx):
    x = tt.asarray(ARRAYS["x"])
    with pytest.raises(ValueError, match=f"root: {(ARRAYS['x'] < 0).sum()} are negative"):
        shared_ctx.ops.root(x).resolve()
    with pytest.raises(RuntimeError, match="boundary mode not supported"):
        ndimage.sobel(x, mode="other").resolve()


@pytest.mark.parametrize(("name", "is_in_worker"), [("brief", True), ("unhurried", False)])
def test_an_elementwise_op_gets_threads(shared_ctx, server, name, is_in_worker):
    sizes, threads, processes = tt.resolve(*shared_ctx.ops[name](tt.zeros((60, 100))))
    assert sizes.max() <= 256 and len(np.unique(threads)) > 1
    assert (processes == server.worker().pid).all() == is_in_worker


def test_a_packs_ops_give_what_they_would_whole(shared_ctx):
    x, u, ops = ARRAYS["x"], ARRAYS["u"], shared_ctx.ops
    for a, b in ((x, u[0]), (x[:, :1], u[:1]), (x.T, np.asarray(2.0))):
        assert_same(ops.polar(tt.asarray(a), b, 3), block_pack.polar(a, b, 3))
    assert_same(ops.echo(tt.asarray(x), x[0, :3]), block_pack.echo(x, x[0, :3]))
    assert_same(ops.slope(tt.asarray(u)), block_pack.slope(u))


@pytest.mark.parametrize(
    "work", [lambda ctx, x: ctx.ops.endless(x), lambda ctx, x: ndimage.median_filter(x, 21)]
)
def test_long_work_can_be_stopped(ctx, work):
    x = tt.random.default_rng(0).random((3000, 3000))
    ctx.sync()
    with interrupted_after(0.1):
        work(ctx, x).resolve()
    assert (x[0, 0] < 1).item()
