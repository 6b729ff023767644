"""Filters on the cluster. The server may gather so little that each is distributed, or refused."""

import functools

import pytest

pytest.importorskip("distributed")

import teletensor as tt
from support import Server, block_pack, images
from support.cluster import DEVICE, Cluster
from support.images import FILTERS, assert_same, check
from teletensor.scipy import ndimage

pytestmark = pytest.mark.usefixtures("shared_ctx")

ARRAYS = images.images((36, 41))
there = functools.partial(tt.asarray, device=DEVICE)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = block_pack.install(tmp_path_factory.mktemp("site"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", env["PYTHONPATH"])  # the cluster's workers need the pack too
        cluster = Cluster(tmp_path_factory.mktemp("spill"))
    small = "--cluster-chunk-size", "4000", "--cluster-gather-limit", "1000"
    with cluster, Server("--cluster", cluster.address, *small, env=env) as running:
        yield running


@pytest.mark.parametrize("code", [x for x in FILTERS if "(1, 1.5)" not in x])
def test_the_cluster_gives_scipys_bits(code):
    check(code, ARRAYS, there)


def test_a_packs_ops_are_distributed(shared_ctx):
    x, ops = ARRAYS["x"], shared_ctx.ops
    assert_same(ops.polar(there(x), x[0], 3), block_pack.polar(x, x[0], 3))
    assert_same(ops.echo(there(x), x[0, :2]), block_pack.echo(x, x[0, :2]))
    assert_same(ops.slope(there(x)), block_pack.slope(x))


def test_what_cannot_be_cut_is_refused_unless_it_is_small():
    check("nd.label(m[:9, :9])", ARRAYS, there)
    with pytest.raises(NotImplementedError, match="elementwise, or a filter"):
        ndimage.label(there(ARRAYS["m"]))


def test_a_failure_leaves_the_output_as_it_was():
    x = there(ARRAYS["x"])
    with pytest.raises(RuntimeError, match="boundary mode"):
        ndimage.sobel(x, output=x, mode="other").resolve()
    assert_same(x.recover(), ARRAYS["x"])
