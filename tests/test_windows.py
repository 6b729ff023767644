"""Windows turned back into moves, against NumPy's own views."""

import math

import numpy as np
import pytest

from support import EXHAUSTIVE
from teletensor_protocol import layout
from teletensor_server.backends import windows
from teletensor_server.backends.windows import Broadcast, Flip, Reshape, Slice, Transpose

CASES = 200_000 if EXHAUSTIVE else 5000


def numbered(shape, order):
    """Each element is its own offset."""
    flat = np.arange(math.prod(shape))
    return flat.reshape([shape[axis] for axis in order]).transpose(layout.inverse(order))


def plan_for(base, order, view):
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return windows.plan(base.shape, order, int(view.flat[0]), view.shape, strides)


def moved(x, moves):
    for move in moves:
        expected = windows.shape_after(x.shape, move)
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


def random_base(rng):
    shape = tuple(rng.choice([1, 2, 3, 4, 6, 7, 12], rng.integers(5)).tolist())
    order = tuple(rng.permutation(len(shape)).tolist())
    return numbered(shape, order), order


def sliced(rng, x):
    def term(n):
        start = int(rng.integers(n))
        step = int(rng.choice([1, 1, 2, 3, -1, -2]))
        stop = int(rng.integers(start, n)) + 1 if step > 0 else None
        return [start, slice(None), slice(None, None, step), slice(start, stop, step)][
            rng.integers(4)
        ]

    return x[(*map(term, x.shape), ...)]


def transposed(rng, x):
    return x.transpose(rng.permutation(x.ndim))


def broadcast(rng, x):
    x = np.expand_dims(x, rng.integers(x.ndim + 1))
    return np.broadcast_to(x, [rng.integers(1, 3) if n == 1 else n for n in x.shape])


def reshaped(rng, x):
    shape, left = [], x.size
    for _ in range(rng.integers(3)):
        shape.append(rng.choice([d for d in range(1, min(left, 50) + 1) if left % d == 0]))
        left //= shape[-1]
    result = x.reshape(*shape, left)
    return result if np.may_share_memory(result, x) else x


def random_views(seed, makers):
    rng = np.random.default_rng(seed)
    for _ in range(CASES):
        view, order = base, _ = random_base(rng)
        for _ in range(rng.integers(5)):
            view = makers[rng.integers(len(makers))](rng, view)
        yield base, order, view


def test_slices_and_transposes_never_merge_axes():
    for base, order, view in random_views(0, [sliced, transposed, broadcast]):
        moves, shape = plan_for(base, order, view), base.shape
        assert np.array_equal(moved(base, moves), view)
        for move in moves:
            before, shape = shape, windows.shape_after(shape, move)
            if isinstance(move, Reshape):
                assert [n for n in before if n > 1] == [n for n in shape if n > 1]


def test_any_chain_of_views_has_a_plan():
    for base, order, view in random_views(1, [sliced, transposed, broadcast, reshaped, reshaped]):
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
                windows.plan(base.shape, order, offset, shape, strides)
        elif (moves := windows.plan(base.shape, order, offset, shape, strides)) is not None:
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
