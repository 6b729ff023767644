"""Any part of any source, against NumPy. They need no server."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import EXHAUSTIVE
from support.random_views import broadcast, random_views, reshaped, sliced, transposed
from teletensor_protocol.indexing import slices_of
from teletensor_server.backends import view_plans
from teletensor_server.backends.sources import cutting, joins, source, views
from teletensor_server.backends.sources.formulas import Mapped
from teletensor_server.backends.sources.leaves import InMemory, Made
from teletensor_server.backends.sources.picks import Picked, Scattered
from teletensor_server.backends.sources.unpacked import Unpacked
from teletensor_server.runtime import jobs

CASES = 5000 if EXHAUSTIVE else 200


def randomly_tiled(rng, array):
    def lengths(n):
        return tuple(np.diff(np.unique([0, n, *rng.integers(n, size=rng.integers(3))])).tolist())

    def tile(part):
        return Made(part.shape, part.dtype, lambda ranges: part[(*slices_of(ranges), ...)].copy())

    chunks = tuple(map(lengths, array.shape))
    return joins.tiled(
        chunks, {at: tile(array[(*slices_of(x), ...)]) for at, x in cutting.blocks(chunks)}
    )


def check(rng, x, expected):
    """In its own blocks, and a random part with so little memory that it has to be split."""
    reading = source.Reading(jobs.unlimited())
    assert x.shape == expected.shape
    chunks = cutting.choose(x, max(x.nbytes // 3, 8), max(x.nbytes // 2, 8))
    assert tuple(map(sum, chunks)) == x.shape and min(map(min, chunks), default=1) > 0
    part = tuple(range(rng.integers(n), n, rng.integers(1, 4)) for n in x.shape)
    for ranges in [part, *(y for _, y in cutting.blocks(chunks))]:
        wanted = expected[(*slices_of(ranges), ...)]
        assert np.array_equal(source.read(x, ranges, max(x.nbytes // 4, 64), reading), wanted)
    pruned = joins.pruned(x, part)
    assert np.array_equal(
        source.read(pruned, pruned.whole, 1 << 30, reading), expected[slices_of(part)]
    )


def windowed(rng, x):
    if not x.ndim or x.size > 2000:
        return x
    axis = rng.integers(x.ndim)
    return sliding_window_view(x, rng.integers(x.shape[axis]) % 4 + 1, axis)


def moves_to(base, order, view):
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return view_plans.plan_sliding(base.shape, order, int(view.flat[0]), view.shape, strides)


def test_any_view_is_read():
    rng, unplanned = np.random.default_rng(0), 0
    for base, order, view in random_views(
        1, CASES, [sliced, transposed, reshaped, broadcast, windowed]
    ):
        if (moves := moves_to(base, order, view)) is None:
            unplanned += 1
        else:
            check(rng, views.seen(randomly_tiled(rng, base), *moves), view)
    assert unplanned <= CASES // 100


def test_any_view_is_written():
    rng = np.random.default_rng(0)
    for base, order, view in random_views(3, CASES, [sliced, transposed, reshaped]):
        x, moves = randomly_tiled(rng, base), moves_to(base, order, view)
        negated = joins.written(x, moves, lambda old: Mapped(np.negative, [old], old.dtype))
        check(rng, negated, np.where(np.isin(base, view), -base, base))


def test_points_are_read_and_written():
    rng = np.random.default_rng(0)
    for _ in range(CASES // 4):
        array = rng.random(rng.integers(1, 9, rng.integers(1, 4)))
        count = rng.integers(1, 30)
        indices = [rng.integers(n, size=count) for n in array.shape[: rng.integers(array.ndim) + 1]]
        x = randomly_tiled(rng, array.copy())
        check(rng, Picked(x, indices), array[tuple(indices)])
        array[tuple(indices)] = values = rng.random(array[tuple(indices)].shape)
        check(rng, Scattered(x, indices, randomly_tiled(rng, values)), array)


@pytest.mark.parametrize("steps", [(1, 1), (2, 3), (4, 6), (5, 1)])
def test_what_ranges_have_in_common(steps):
    for first, second in np.ndindex(7, 7):
        a, b = range(first, 40, steps[0]), range(second, 33, steps[1])
        assert list(source.common(a, b)) == sorted({*a} & {*b})


def test_a_shared_part_is_read_once():
    reads = []
    x = Made((8,), np.dtype(float), lambda ranges: reads.append(ranges) or np.ones(len(ranges[0])))
    for _ in range(20):
        x = Mapped(np.add, [x, x], x.dtype)
    assert source.read(x, x.whole, 1000, source.Reading(jobs.unlimited())).tolist() == [2**20] * 8
    assert len(reads) == 1


@pytest.mark.parametrize(("room", "most_reads"), [(1 << 30, 4), (70_000, 1000), (0, 1000)])
def test_a_files_chunks_are_decoded_once_if_there_is_room(room, most_reads):
    rng, reads = np.random.default_rng(0), []
    array = rng.random((150, 90))
    x = InMemory(array)
    x.grains = source.Grain(20), source.Grain(60)
    kept = Unpacked(InMemory, room, 50_000)

    def read(ranges):
        def decode(part):
            reads.append(part)
            return array[slices_of(part)].copy()

        found = kept.read(x, ranges, decode, jobs.unlimited())
        assert np.array_equal(found, array[slices_of(ranges)])

    for column in range(90):
        read((range(150), range(column, column + 1)))
    assert len(reads) <= most_reads
    for _ in range(CASES):
        read(tuple(range(rng.integers(n), n, rng.integers(1, 200) // 9 + 1) for n in x.shape))
