"""Kernels on Dask's arrays, whose graphs run in this process."""

import numpy as np
import pytest

pytest.importorskip("dask")

import dask.array as da

from support import EXHAUSTIVE
from teletensor_protocol import ops, specs
from teletensor_server.backends.chunked.chunking import Chunking
from teletensor_server.backends.chunked.kernels import tallies
from teletensor_server.backends.chunked.kernels.table import ChunkedCall
from teletensor_server.backends.resident import DeclinedError


@pytest.mark.parametrize(
    ("shape", "counts", "first"), [((1000, 4), (4, 1), (250, 4)), ((64, 64), (2, 2), (32, 32))]
)
def test_the_longest_side_is_cut_first(shape, counts, first):
    chunks = Chunking(8192).choose(shape, np.dtype(float))
    assert (tuple(map(len, chunks)), tuple(x[0] for x in chunks)) == (counts, first)


def test_an_outer_product_has_no_huge_chunks():
    product = Chunking(8192).each(np.multiply, [da.ones((999, 1)), da.ones(999)], np.dtype(float))
    assert product.shape == (999, 999)
    assert np.prod(product.chunksize) * 8 <= 2 * 8192


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_quantiles_of_a_long_lane_are_exact():
    rng, declined = np.random.default_rng(0), 0
    for turn in range(2000 if EXHAUSTIVE else 60):
        x = rng.normal(size=rng.integers(1, 900)) * 10.0 ** rng.integers(3)
        x = [x, np.sort(x), x.astype("i2"), np.where(x > 1, np.nan, x), x / (x < 1)][turn % 5]
        q = np.array([0, 1, *rng.random(2)])
        given = ops.CATALOGUE["nanquantile"], (), [specs.dense(q.shape, q.dtype)], 1 << 20
        call = ChunkedCall(*given, lambda y: y.compute(scheduler="sync"), chunking=Chunking(2400))
        try:
            found = tallies.quantiles(call, da.from_array(x, rng.integers(150, 400)), [0], q)
        except DeclinedError:
            declined += 1
        else:
            np.testing.assert_allclose(found.compute(scheduler="sync"), np.nanquantile(x, q), 1e-12)
    assert declined < turn / 4
