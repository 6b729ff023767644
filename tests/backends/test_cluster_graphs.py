"""Views and writes through them, on randomly cut arrays. Dask runs these graphs in this process."""

import numpy as np
import pytest

pytest.importorskip("distributed")

import dask.array as da
from teletensor_server.backends.chunked.kernels.views import seen, written

from support import EXHAUSTIVE
from support.random_views import plan_for, random_views, reshaped, sliced, transposed
from teletensor_server.backends.chunked.chunking import Chunking

CASES = 3000 if EXHAUSTIVE else 100


def randomly_cut(rng, array):
    def lengths(n):
        cuts = np.unique([0, n, *rng.integers(n, size=rng.integers(3))])
        return tuple(np.diff(cuts).tolist())

    return da.from_array(array, tuple(map(lengths, array.shape)))


def test_any_view_is_read_and_written():
    rng = np.random.default_rng(0)
    for base, order, view in random_views(3, CASES, [sliced, transposed, reshaped]):
        chunking = Chunking(int(rng.integers(base.nbytes // 8, base.nbytes)) + 8)
        x, moves = randomly_cut(rng, base), plan_for(base, order, view)
        assert np.array_equal(seen(chunking, x, moves).compute(scheduler="sync"), view)
        negated = written(chunking, x, moves, lambda old: -old).compute(scheduler="sync")
        assert np.array_equal(negated, np.where(np.isin(base, view), -base, base))


@pytest.mark.parametrize(
    ("shape", "unit", "counts", "first"),
    [
        ((1000, 4), None, (4, 1), (250, 4)),
        ((64, 64), None, (2, 2), (32, 32)),
        ((1000, 4), (100, 2), (5, 1), (200, 4)),
        ((1000, 4), (1000, 4), (4, 1), (250, 4)),  # the file's chunk is too large to keep
    ],
)
def test_chunks_keep_rows_and_a_file_s_chunks_whole(shape, unit, counts, first):
    chunks = Chunking(8192).choose(shape, np.dtype(float), unit)
    assert (tuple(map(len, chunks)), tuple(x[0] for x in chunks)) == (counts, first)


def test_an_outer_product_has_no_huge_chunks():
    product = Chunking(8192).each(np.multiply, [da.ones((999, 1)), da.ones(999)], np.dtype(float))
    assert product.shape == (999, 999)
    assert np.prod(product.chunksize) * 8 <= 2 * 8192
