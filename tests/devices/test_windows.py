"""Windows turned back into moves, against NumPy's own views."""

import numpy as np
import pytest

from support import EXHAUSTIVE
from support.random_views import (
    broadcast,
    numbered,
    plan_for,
    random_base,
    random_views,
    reshaped,
    sliced,
    transposed,
)
from teletensor_server.backends import view_plans
from teletensor_server.backends.view_plans import Broadcast, Flip, Reshape, Slice, Transpose

CASES = 200_000 if EXHAUSTIVE else 5000


def moved(x, moves):
    for move in moves:
        expected = view_plans.shape_after(x.shape, move)
        match move:
            case Transpose(axes):
                x = x.transpose(axes)
            case Reshape(shape):
                x = x.reshape(shape)
            case Slice(ranges):
                x = x[tuple(slice(r.start, r.stop, r.step) for r in ranges)]
            case Flip(axes):
                x = np.flip(x, axes)
            case Broadcast(shape):
                x = np.broadcast_to(x, shape)
        assert x.shape == expected
    return x


def test_slices_and_transposes_never_merge_axes():
    for base, order, view in random_views(0, CASES, [sliced, transposed, broadcast]):
        moves, shape = plan_for(base, order, view), base.shape
        assert np.array_equal(moved(base, moves), view)
        for move in moves:
            before, shape = shape, view_plans.shape_after(shape, move)
            if isinstance(move, Reshape):
                assert [n for n in before if n > 1] == [n for n in shape if n > 1]


def test_any_chain_of_views_has_a_plan():
    makers = [sliced, transposed, broadcast, reshaped, reshaped]
    for base, order, view in random_views(1, CASES, makers):
        assert np.array_equal(moved(base, plan_for(base, order, view)), view)


def test_any_strides_give_the_right_elements_or_no_plan():
    rng, planned = np.random.default_rng(2), 0
    for _ in range(CASES):
        base, order = random_base(rng)
        shape = tuple(rng.integers(1, 5, rng.integers(4)).tolist())
        strides = tuple(rng.integers(-13, 14, len(shape)).tolist())
        offset = int(rng.integers(base.size))
        expected = offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)
        if expected.min() < 0 or expected.max() >= base.size:
            with pytest.raises(IndexError, match=f"not all in an array of {base.size}"):
                view_plans.plan(base.shape, order, offset, shape, strides)
        elif (moves := view_plans.plan(base.shape, order, offset, shape, strides)) is not None:
            assert np.array_equal(moved(base, moves), expected)
            planned += 1
    assert planned > CASES // 4


def test_usual_views_take_one_move():
    x = numbered((6, 4), (0, 1))
    assert plan_for(x, (0, 1), x) == []
    assert plan_for(x, (0, 1), x.T) == [Transpose((1, 0))]
    assert plan_for(x, (0, 1), x[1:5, ::2]) == [Slice((range(1, 5), range(0, 3, 2)))]
    assert plan_for(x, (0, 1), x.reshape(6, 2, 2)) == [Reshape((6, 2, 2))]


def test_a_sliding_window_has_no_plan():
    x = np.arange(9)
    assert plan_for(x, (0,), np.lib.stride_tricks.sliding_window_view(x, 3)) is None
