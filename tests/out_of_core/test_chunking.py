"""How Dask's arrays are cut. It needs no cluster."""

import numpy as np
import pytest

pytest.importorskip("dask")

import dask.array as da

from teletensor_server.backends.chunked.chunking import Chunking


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
