"""Promises 2 and 6 for NumPy's idioms: what waits, and what moves."""

import numpy as np
import pytest

import teletensor as tt
from support import assert_equal_arrays, assert_matches

pytestmark = pytest.mark.usefixtures("ctx")


@pytest.fixture
def trips(ctx):
    """Counts the round trips since it was last called."""
    counts = [0]

    def since():
        counts.append(ctx.stats().round_trips)
        return counts[-1] - counts[-2]

    since()
    return since


@pytest.mark.parametrize(
    "code",
    [
        "y = x[x > 0].sum()",
        "y = (x[x > 0] - x[x > 0].mean()) ** 2",
        "x[x > 0] *= 2; y = x",
        "x[x[:, 0] > 0, 1:] = x[0, 1:]; y = x",
        "y = x[np.nonzero(x > 0)][::-1][:3]",
        "y = np.median(np.unique(x))",
        "y = np.concatenate([x[x > 0], x[x < 0]]).cumsum()",
        "y = x[x[:, 0] > 0].T @ x[x[:, 0] > 0]",
        "y = x[x[:, 0].argmax()] * x[0, x[0].argmin()]",
        "y = np.histogram(x[x > 0], 5)[0]",
    ],
)
def test_shapes_that_depend_on_data_do_not_wait(trips, code):
    data = np.random.default_rng(0).integers(-9, 9, (8, 4))
    remote, local = ({"np": np, "x": xp.asarray(data.copy())} for xp in (tt, np))
    exec(code, remote)
    assert trips() == 0
    exec(code, local)
    assert_equal_arrays(remote["y"].resolve(), local["y"])


def test_a_dimension_that_depends_on_data_is_fetched_once(trips):
    x = tt.arange(10)
    y = x[x > 3]
    assert (y.ndim, y.dtype, trips()) == (1, np.int64, 0)
    assert (len(y), y.shape, y.size, (y + 1).shape, trips()) == (6, (6,), 6, (6,), 1)


def test_an_index_out_of_range_on_the_server_destroys_nothing():
    x = tt.arange(4)
    with pytest.raises(IndexError, match="out of bounds"):
        x[x + 1].resolve()
    x[x + 1] = 7
    with pytest.raises(IndexError, match="out of bounds"):
        x.resolve()
    assert_matches(x.recover(), np.arange(4))


def test_iteration_fetches_in_blocks(trips):
    x = tt.arange(100_000)
    assert (list(x), next(reversed(x))) == (list(range(100_000)), 99_999)
    assert trips() <= 6
    assert [float(row[1]) for row in x.reshape(-1, 50)] == list(range(1, 100_000, 50))
    assert trips() <= 3
    assert sum(x.reshape(-1, 50).flat) == sum(range(100_000))
    assert trips() <= 3


def test_iteration_sees_writes_made_meanwhile():
    def run(x):
        seen = []
        for i, element in enumerate(x[:-1]):
            x[i + 1] += element
            seen.append(int(element))
        for row in x.reshape(-1, 2):
            row *= 2
            seen.append(row.tolist())
        return seen

    assert run(tt.arange(12)) == run(np.arange(12))


def test_another_function_fetches_small_inputs_with_a_warning():
    with pytest.warns(UserWarning, match="numpy.array2string does not run on the server") as caught:
        assert np.array2string(tt.arange(3)) == "[0 1 2]"
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("call", [np.array2string, np.frompyfunc(abs, 1, 1)])
def test_another_function_refuses_large_inputs(ctx, call):
    x = tt.zeros(2**17)
    before = ctx.stats().bytes_received
    with pytest.raises(tt.Error, match=r"resolve\(\)"):
        call(x)
    assert ctx.stats().bytes_received - before < 1000


def test_another_function_cannot_write_into_a_handle():
    x = tt.arange(3.0)
    with pytest.raises(tt.Error, match="cannot write into a handle"):
        np.frompyfunc(abs, 1, 1)(x, out=x)


def test_random_numbers_are_drawn_on_the_server_and_follow_the_seed(ctx, trips):
    before = ctx.stats().bytes_sent
    first, again, other = (tt.random.default_rng(seed) for seed in (1, 1, 2))
    a, b, c, d = (rng.normal(3, 2, 10**6) for rng in (first, again, other, first))
    assert trips() == 0
    assert ctx.stats().bytes_sent - before < 5000
    assert [np.array_equal(a, x) for x in (b, c, d)] == [True, False, False]
    assert_matches(a[-5:], np.random.default_rng(1).normal(3, 2, 10**6)[-5:])


def test_a_handle_has_the_ndarrays_methods_and_attributes():
    missing = {name for name in dir(np.zeros(1)) if name[0] != "_"} - set(dir(tt.TensorHandle))
    of_local_memory = {"ctypes", "data", "getfield", "setfield"}
    removed_from_numpy = {"itemset", "newbyteorder", "ptp", "tostring"}
    assert missing - removed_from_numpy == of_local_memory


def test_a_conversion_is_repeated_only_after_an_update(trips):
    x = tt.arange(3)
    assert not x.to_numpy().flags.writeable
    assert (x.to_numpy().tolist(), trips()) == ([0, 1, 2], 1)
    x[1:][0] = 5
    assert (x.to_numpy().tolist(), trips()) == ([0, 5, 2], 1)


def test_only_one_number_is_fetched_to_become_text(trips):
    x = tt.arange(4)
    assert (str(x), repr(x.sum())[:12], trips()) == (repr(x), "TensorHandle", 0)
    assert (f"{x.sum()} at {x.mean()}", str(x[1] > 0)) == ("6 at 1.5", "True")


def test_a_list_of_numbers_is_converted_with_one_trip_each(trips):
    assert np.array([row.sum() for row in tt.ones((9, 2))]).tolist() == [2] * 9
    assert trips() == 9
