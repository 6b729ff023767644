"""Loops that read elements, or use masks and positions under a handler, seldom wait."""

import contextlib
import itertools
import operator
import threading
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches, public_type
from teletensor._handles import blocks
from teletensor._handles.known import Known


class Waits:
    def __init__(self, ctx):
        self._ctx, self._before = ctx, ctx.stats().round_trips

    def __call__(self):
        return self._ctx.stats().round_trips - self._before


def read_ahead(local):
    x = tt.asarray(local)
    x[0].resolve(), x[0].resolve()
    assert type(x[0]) is Known
    return x


def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key


def longest_run(a):
    table = np.zeros_like(a, np.int32, shape=(40, 40))
    for i, j in itertools.product(range(1, 40), repeat=2):
        same = table[i - 1, j - 1] + 1 if a[i] == a[j + 7] else 0
        table[i, j] = max(table[i - 1, j], table[i, j - 1], same)
    a[:40] = table[-1]


def follow_links(a):
    seen, at = np.zeros_like(a, bool), a[0]
    while not seen[at]:
        seen[at] = True
        at = (a[at] + at) % len(a)
    a[seen] = -1


def clip_to_the_mean(a):
    mean, count = a.mean(), (a > 2).sum()
    for i in range(len(a)):
        if mean < a[i] and i < count:
            a[i] = a[:count].size


def sum_neighbours(a):
    totals = [sum(a[a[i] : a[i] + 3]) for i in range(len(a)) if not np.isnan(np.abs(a[i]))]
    a[:] = np.array(totals)


@pytest.mark.parametrize(
    "program", [insertion_sort, sum_neighbours, clip_to_the_mean, longest_run, follow_links]
)
def test_a_loop_that_reads_what_it_writes(shared_ctx, program):
    local = np.random.default_rng(0).integers(0, 9, 90)
    x, waits = tt.asarray(local), Waits(shared_ctx)
    program(x), program(local)
    assert waits() <= 10
    assert_matches(x + 0, local)


def test_a_scan_fetches_ever_more_and_a_search_little(ctx):
    x, waits = tt.arange(2_000_000), Waits(ctx)
    low, high = 0, len(x)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if x[middle] < 1_234_567 else (low, middle)
    assert low == 1_234_567 and ctx.stats().bytes_received < x.nbytes // 10
    x, waits = x + 1, Waits(ctx)
    assert sum(int(x[i]) for i in range(0, 200_000, 100)) == sum(range(1, 200_001, 100))
    assert waits() <= 7


def test_blocks_stay_bounded_and_go_with_their_array(ctx, monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_FETCH_BYTES", 8192)
    monkeypatch.setattr(blocks, "_MAX_BYTES", 32768)
    x = tt.arange(50_000)
    assert [int(x[i]) for i in range(0, 50_000, 500)] == list(range(0, 50_000, 500))
    [kept] = ctx._attachment.blocks.values()
    assert len(kept) <= 8
    del x
    assert not ctx._attachment.blocks


@pytest.mark.parametrize("seed", range(4))
def test_reads_among_writes_of_every_kind(shared_ctx, seed):
    rng = np.random.default_rng(seed)
    local = np.asarray(rng.integers(-3, 3, (30, 40)), ["f8", "i2", "f4", "?"][seed], "CF"[seed % 2])
    lines = ["a[i, j] = a[j, i]", "a[i, j] = 1", "a[i, j] = -0.0", "a[i, j] = 0.0", "a[i, j] = 2.5"]
    lines += ["a[i] = a[j, 0]", "a[:, j] = a[:, i]", "a[i, j] = a[:, i].max()", "a[[i], j] = True"]
    lines += [
        "a[i, j] *= a[j, i]",
        "a.T[j, i] = a[0, 0] > 0",
        "a[i, 2:] = a[i, :-2]",
        "a *= a[i, j]",
    ]
    x = tt.asarray(local)
    for _ in range(150):
        line, (i, j) = lines[rng.integers(len(lines))], rng.integers(30, size=2).tolist()
        with np.errstate(all="ignore"):
            for a in (x, local):
                exec(line, {"a": a, "i": i, "j": j})
        for at in [(i, j), (j, i), (i, 39), (29, j)]:
            assert_matches(x[at], local[at])
    assert_matches(x.copy(), local)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8", "?"])
def test_a_known_scalar_is_numpys_beside_anything(shared_ctx, dtype):
    local = np.array([3, 0, 100]).astype(dtype)
    x = read_ahead(local)
    names = "add sub mul truediv floordiv mod pow and_ lshift lt eq iadd".split()  # noqa: SIM905
    others = ["2", "-1", "300", "0.5", "1j", "np.float32(2)", "a[2]", "a[1]", "a.copy()", "a.sum()"]

    def outcome(a, name, other, order):
        try:
            return getattr(operator, name)(*[a[0], eval(other, {"a": a, "np": np})][::order])
        except Exception as error:
            return public_type(error)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in itertools.product(names, others, (1, -1)):
            got, want = outcome(x, *case), outcome(local, *case)
            if isinstance(want, type):
                assert got is want, case
            else:
                want = np.asarray(want)
                assert (got.dtype, got.shape) == (want.dtype, want.shape), case
                np.testing.assert_allclose(got.copy().resolve(), want, 1e-6, err_msg=str(case))


def test_a_known_scalar_goes_wherever_a_handle_does(shared_ctx):
    x = read_ahead(np.array([2.0, np.nan, -0.0]))
    assert_matches(np.stack([x[0], x[1], x[2]]), np.array([2, np.nan, -0.0]))
    assert_matches(np.where(x > 0, x[2], x[0]), np.array([-0.0, 2, 2]))
    assert float(tt.grad(lambda y: y * y)(x[0])) == 4
    assert float(tt.function(lambda y: y + x[0])(x[0])) == 4
    assert (np.sqrt(x[0] * 8).item(), {x[0]: 1}[2], str(x[2])) == (4, 1, "-0.0")
    changed = x[0]
    changed[...] = 5
    assert (float(changed + 1), float(x[0])) == (6, 2)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        x[0] / x[2]


def test_threads_that_store_known_numbers_lose_nothing(shared_ctx):
    x = read_ahead(np.zeros(4))

    def count(i):
        for _ in range(200):
            x[i] = float(x[i]) + 1

    threads = [threading.Thread(target=count, args=(i,)) for i in range(4)]
    for step in ("start", "join"):
        list(map(operator.methodcaller(step), threads))
    assert [float(x[i]) for i in range(4)] == (x + 0).tolist() == [200] * 4


def test_positions_are_checked_once_for_a_handler(shared_ctx):
    x, positions, waits = tt.arange(10.0), tt.arange(600) % 20 - 10, Waits(shared_ctx)
    try:
        total = sum(x[positions[i : i + 6]] for i in range(0, 600, 6))
        assert waits() <= 4
        x[:9][positions[:6]]
    except IndexError:
        assert float(total.sum()) == 2700
    else:
        pytest.fail("-10 is out of range there")
    positions[3] = 10
    with pytest.raises(IndexError):
        x[positions[:6]]


def test_lengths_from_one_mask_need_no_check_and_others_get_one(shared_ctx):
    def program(a):
        inside = abs(a) < 3
        a[inside] = a[inside] ** 2 + a[::-1][inside]
        a[a > 1] = 1 / a[a > 1]
        a[a[:, 0] < 0] = a[a[:, 0] < 0] * a[0]

    local = np.arange(-6.0, 6).reshape(4, 3)
    x, waits = tt.asarray(local), Waits(shared_ctx)
    with contextlib.suppress(Exception):
        program(x)
    program(local)
    assert waits() <= 1
    x[1, 1] = local[1, 1] = -1
    with pytest.raises(ValueError):
        x[x > -99] = x[x > 0]
    for wrong in ("x[x > 0] + x[x < 99]", "x[x > 0][1:] + x[x > 0]"):
        with pytest.raises(ValueError):
            eval(wrong)
    picked = x[x > 0]
    x[1, 1] = 1
    with pytest.raises(ValueError):
        x[x > 0] = picked
    local[1, 1] = 1
    assert_matches(x, local)
