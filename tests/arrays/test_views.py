"""Promise 7: a handle behaves like an ndarray."""

import copy

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, Server, assert_equal_arrays, assert_matches
from support.random_programs import run_random_program

pytestmark = pytest.mark.usefixtures("shared_ctx")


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
def test_products_of_transposes(ctx, product, order, dtype):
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


def test_an_update_that_fails_is_named_in_plain_words():
    x = tt.arange(3)
    with pytest.raises(ValueError, match=r"^update in place: could not broadcast"):
        x[1:] = x * 2
    with pytest.raises(ValueError, match=r"^update in place: pow: Integers to negative"):
        x **= x - 1
