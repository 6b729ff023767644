"""Random chains of NumPy's views, and the moves that the server plans for them."""

import math

import numpy as np

from teletensor_protocol import layout
from teletensor_server.backends import view_plans


def numbered(shape, order):
    """Each element is its own offset."""
    flat = np.arange(math.prod(shape))
    return flat.reshape([shape[axis] for axis in order]).transpose(layout.inverse(order))


def plan_for(base, order, view):
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return view_plans.plan(base.shape, order, int(view.flat[0]), view.shape, strides)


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


def random_views(seed, count, makers):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        view, order = base, _ = random_base(rng)
        for _ in range(rng.integers(5)):
            view = makers[rng.integers(len(makers))](rng, view)
        yield base, order, view
