"""Random programs of views and updates, run on arrays and on handles in step."""

import math
import random
import warnings

import numpy as np

import teletensor as tt
from support import assert_equal_arrays


def random_index(rng, shape):
    def term(n):
        if n and rng.random() < 0.25:
            return rng.randrange(-n, n)
        start, stop = (rng.choice([None, None, None, rng.randint(-n - 1, n + 1)]) for _ in "ab")
        return slice(start, stop, rng.choice([None, None, 2, -1, -2]))

    cut = rng.randint(0, len(shape))
    index = [term(n) for n in shape[:cut]]
    if rng.random() < 0.3:
        index += [..., *map(term, shape[rng.randint(cut, len(shape)) :])]
    if rng.random() < 0.2:
        index.insert(rng.randint(0, len(index)), None)
    return tuple(index)


def random_picks(rng, shape):
    """Gives, for either library, an index that mixes lists, arrays and masks with basic terms."""
    terms, count = list(random_index(rng, shape)), rng.randint(1, 3)
    for axis, (term, n) in enumerate(zip(terms, shape, strict=False)):
        if term is None or term is ...:
            break
        if n and rng.random() < 0.6:
            mask = [rng.random() < 0.6 for _ in range(n)]
            integers = rng.sample(range(-n, 0), min(count, n))
            terms[axis] = rng.choice([mask, integers, [[i] for i in integers], integers[0]])
    is_remote = [isinstance(term, list | int) and rng.random() < 0.6 for term in terms]
    return lambda xp: tuple(
        xp.asarray(term)[()] if remote else term
        for term, remote in zip(terms, is_remote, strict=True)
    )


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [1]))
        size //= shape[-1]
    return (*shape, size)


def random_step(rng, a):
    """A function of (xp, x, y) that does the same to arrays and to handles."""
    index, other = random_index(rng, a.shape), random_index(rng, a.shape)
    axes, shape = rng.sample(range(a.ndim), a.ndim), random_shape(rng, math.prod(a.shape))
    number, order = rng.randint(1, 9), rng.choice("CF")
    picks = random_picks(rng, a.shape)

    def assign(xp, x, y):
        x[index] = x[other] if number % 2 else y[other]

    def assign_number(xp, x, y):
        x[index] = number

    def add_to_part(xp, x, y):
        x[index] += number

    def assign_picked(xp, x, y):
        x[picks(xp)] = number if number % 3 == 0 else -x[picks(xp)] if number % 2 else y[other]

    def add_to_picked(xp, x, y):
        x[picks(xp)] += number

    def add_at(xp, x, y):
        if x.flags.writeable:  # NumPy forgets to check
            np.add.at(x, picks(xp), number)

    def add_into(xp, x, y):
        np.add(y, number, out=x, where=x % 3 == 0)

    def add_overlapping(xp, x, y):
        x += xp.flip(x) if number % 2 else y

    return rng.choice(
        [
            lambda xp, x, y: x[index],
            lambda xp, x, y: x[index],
            lambda xp, x, y: x.transpose(axes),
            lambda xp, x, y: x.reshape(shape, order=order),
            lambda xp, x, y: x.reshape(shape),
            lambda xp, x, y: x.ravel(order),
            lambda xp, x, y: x.squeeze(),
            lambda xp, x, y: x.copy(order),
            lambda xp, x, y: x * 2 - y,
            lambda xp, x, y: -x,
            lambda xp, x, y: x.sum(axis=axes[0]) if axes else x,
            lambda xp, x, y: xp.concat([x, y])[: len(x)],
            lambda xp, x, y: xp.broadcast_to(x, (2, *x.shape))[1],
            lambda xp, x, y: x[picks(xp)],
            lambda xp, x, y: x[x % 2 == 0],
            *(assign, assign_number, add_to_part, add_overlapping),
            *(assign_picked, add_to_picked, add_at, add_into),
        ]
    )


def run_random_program(seed):
    rng = random.Random(seed)
    start = np.arange(48).reshape(random_shape(rng, 48)).copy(rng.choice("CF"))
    arrays, handles = [start], [tt.asarray(start)]
    for _ in range(80):
        i, j = (rng.randrange(len(arrays)) for _ in "ij")
        step = random_step(rng, arrays[i])
        try:
            with warnings.catch_warnings():  # what old versions deprecate, new ones refuse
                warnings.simplefilter("error", DeprecationWarning)
                result = step(np, arrays[i], arrays[j])
        except (ValueError, IndexError, TypeError, DeprecationWarning):
            continue
        handle = step(tt, handles[i], handles[j])
        if isinstance(result, np.ndarray) and result.size:
            arrays.append(result)
            handles.append(handle)
        if len(arrays) > 8:
            gone = rng.randrange(len(arrays))
            del arrays[gone], handles[gone]
    for value, array in zip(tt.resolve(*handles), arrays, strict=True):
        assert_equal_arrays(value, array)
