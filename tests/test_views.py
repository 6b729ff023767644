"""Promise 7: a handle behaves like an ndarray."""

import copy
import math
import random
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Server, assert_equal_arrays, assert_matches

pytestmark = pytest.mark.usefixtures("ctx")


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


@pytest.mark.parametrize("seed", range(120 if EXHAUSTIVE else 30))
def test_random_programs_of_views_and_updates(seed, live):
    run_random_program(seed)
    assert live() == (0, 0)


def test_an_element_is_a_copy_that_acts_as_numpys_scalar():
    x = tt.arange(4)
    element = alias = x[1]
    element += 0.5
    x[2] += 1.5
    x[1] = 9
    assert_matches(element, 1.5)
    assert_matches(alias, 1)
    assert_matches(x, [0, 9, 3, 3])


@pytest.mark.parametrize(
    "same", [lambda s: s.copy(), lambda s: s.T, lambda s: s.reshape(()), np.squeeze]
)
def test_a_scalar_stays_one(same):
    total = alias = same(tt.arange(3).sum())
    total += 1
    assert (int(total), int(alias)) == (4, 3)


def test_parts_of_complex_numbers_follow_updates():
    z = tt.asarray([[1 + 2j, 3 - 1j]])
    real, imag = z.real, z.T.imag[::-1]
    z += 1 + 1j
    assert (real.tolist(), imag.tolist()) == ([[2, 4]], [[0], [3]])
    imag[0] = 7
    real *= 2
    assert z.tolist() == [[4 + 3j, 8 + 7j]]


@pytest.mark.parametrize("dtype", ["float32", "int16", "complex128"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a.T @ a,
        lambda a, b: a @ a.T,
        lambda a, b: a.T @ b.T,
        lambda a, b: a.T @ a[:, 0],
        lambda a, b: a[0] @ a.T,
        lambda a, b: a.T @ np.stack([a, a + 1]),
        lambda a, b: a[::-1].T @ a,
        lambda a, b: a[1:].T @ a[:2],
        lambda a, b: a.reshape(4, 3) @ b.T,
        lambda a, b: a.imag.T @ a.real,
    ],
)
def test_products_of_transposes(product, order, dtype):
    values = np.arange(12) * (1 - 2j if dtype == "complex128" else 1)
    a, b = (np.array(values.reshape(shape), dtype, order=order) for shape in [(3, 4), (4, 3)])
    x, y = tt.asarray(a), tt.asarray(b)
    for _ in range(2):  # an op takes a shorter way once it has been sent
        assert_matches(product(x, y), product(a, b))
        a += 1
        x += 1


def test_a_product_that_does_not_fit_names_the_shape_of_the_transpose():
    x = tt.ones((3, 4))
    with pytest.raises(ValueError, match=r"\(4, 3\) and \(4, 3\)"):
        x.T @ x.T


def test_shares_memory():
    x = tt.arange(10)
    pairs = [(x, x[2:]), (x[::2], x[1::2]), (x[:3], x[5:]), (x, x.copy())]
    assert [np.shares_memory(*pair) for pair in pairs] == [True, False, False, False]
    assert [np.may_share_memory(*pair) for pair in pairs] == [True, True, False, False]


def test_a_result_keeps_the_value_that_its_input_had():
    x = tt.zeros(3)
    earlier = [x + 1, x.copy(), copy.deepcopy(x), tt.asarray(x, copy=True), x.astype(x.dtype)]
    x += 5
    assert [y.resolve()[0] for y in earlier] == [1, 0, 0, 0, 0]


def test_results_that_share_a_buffer_on_the_server_stay_apart(ctx):
    x = tt.arange(6.0)
    [same], [folded] = ctx.execute("identity", x), ctx.execute("reshape", x, shape=(2, 3))
    x[0] = 7
    same[1] = 8
    folded[0, 2] = 9
    assert [y.ravel()[:3].tolist() for y in (x, same, folded)] == [[7, 1, 2], [0, 8, 2], [0, 1, 9]]


def test_a_dropped_input_is_not_reused_while_a_view_of_it_lives(ctx):
    for _ in range(3):  # the later passes take the server's shortcut
        x = tt.arange(4.0) + 0
        [view] = ctx.execute("permute_dims", x)
        x = x + 1
        assert (x.tolist(), view.tolist()) == ([1, 2, 3, 4], [0, 1, 2, 3])


@pytest.mark.parametrize("make", [lambda x: tt.broadcast_to(x, (2, 3))[0], tt.imag])
def test_read_only_handles_refuse_writes(make):
    with pytest.raises(ValueError, match="read-only"):
        make(tt.ones(3))[0] = 1


def test_updates_need_no_second_copy_of_the_array():
    """The server has room for the array once, so any copy of it would fail."""
    with Server("--memory-limit", "12MB") as small, tt.connect(small.url, new=True) as ctx:
        x, expected = tt.zeros((1000, 1000)), np.zeros((1000, 1000))
        for a in (x, expected):
            row = a[3]
            for i in range(1, 900):
                a[i, i] = i
                a[i] += a[i - 1]
                a[:, 0] = a[i]
            a *= 0.5
            row += 1
        ctx.sync()
        assert_matches(x, expected)


def test_dropping_the_last_handle_frees_the_memory(live):
    x = tt.zeros(1000)
    view = x[:10]
    del x
    assert live() == (1, 8000)
    del view
    assert live() == (0, 0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "take", [lambda x: x, lambda x: x[1:, ::2], lambda x: x[::-1].T, lambda x: x.imag[:, 1:]]
)
def test_as_strided_reads_what_it_would_on_an_array(order, take):
    def windows(x):
        return np.lib.stride_tricks.as_strided(x, (2, 2, 2, 2), x.strides * 2)

    array = (np.arange(30).reshape(5, 6) * (1 + 2j)).copy(order)
    result = windows(take(tt.asarray(array)))
    assert_equal_arrays(result, windows(take(array)))
    assert not result.flags.writeable
