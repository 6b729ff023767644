"""Views, elements and lengths are operands: they cost no record, and no definition."""

import gc
import itertools
import threading
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, eventually
from teletensor._core import layouts
from teletensor._remote import op_table
from teletensor._transport.outbox import Batch

GRID = np.arange(48.0).reshape(6, 8)


def records_of(ctx, work):
    """With the lock held, so that the sender cannot copy an element meanwhile."""
    attachment = ctx._attachment
    first = attachment.next_id
    attachment.outbox.locked(work)
    return attachment.next_id - first


@pytest.fixture
def defined(monkeypatch):
    names, add = [], Batch.add_command

    def spy(batch, command):
        names.extend([command.define.op] * command.HasField("define"))
        return add(batch, command)

    monkeypatch.setattr(Batch, "add_command", spy)
    return names


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("A[1, 3]", 0),
        ("A[1, 1:-1] + B[2, 2:]", 1),
        ("A[1, 3] += B[1, 4]", 1),
        ("A[1, 3] /= A[1, 4]", 1),
        ("A[1, 3] -= B[1, :3] @ B[:3, 1]", 2),
        ("A[1, 3] = B[2, 2]", 1),
        ("A[1, 3] = 7", 1),
        ("A[np.int64(1), np.uint8(3)] = B[np.int32(-1), 0] + B[0, ..., np.intp(2)]", 2),
        ("A[1:, ::2] *= B[:-1, 1::2]", 1),
        ("A[1, 1:-1] = 0.5 * (B[1, 2:] + B[1, :-2])", 3),
        ("A[1:] = A[:-1]", 1),
        ("A[0, 0] = np.dot(B[1, :5], B[2, 3:])", 2),
        ("A[0, 0] = np.sum(B[1])", 2),
        ("A[0] = np.where(B[0] > 3, B[1], B[2, ::-1])", 3),
        ("A[:, :6] = B.T[:6] @ B[:, 2:]", 2),
        ("A[2] = np.float64(3) * B[2] - B[0, 1]", 3),
    ],
)
def test_a_line_takes_one_record_for_each_op_and_store(shared_ctx, line, count):
    local = {"np": np, "A": GRID.copy(), "B": GRID + 1}
    remote = {"np": np, "A": tt.asarray(GRID), "B": tt.asarray(GRID + 1)}
    assert records_of(shared_ctx, lambda: exec(line, remote)) == count
    exec(line, local)
    assert_matches(remote["A"], local["A"])


def triangle(a, n):
    for i in range(1, n):
        a[i, :i] += np.maximum(a[i - 1, :i], a[:i, i]) / 2
        a[i, i] = np.dot(a[i, :i], a[:i, i]) / np.sum(a[:i, :i] * a[:i, :i])
    return a


def test_new_lengths_define_nothing(ctx, defined):
    start = np.random.default_rng(0).random((40, 40))
    triangle(tt.asarray(start), 4)
    assert defined
    defined.clear()
    assert_matches(triangle(tt.asarray(start), 40), triangle(start.copy(), 40))
    assert defined == []


def test_new_lengths_are_still_checked(shared_ctx):
    v = tt.arange(9.0)
    for n in range(2, 9):
        assert float(v[:n] @ v[:n]) == sum(i * i for i in range(n))
        with pytest.raises(ValueError, match="matmul"):
            v[:n] @ v[: n + 1]
        with pytest.raises(ValueError, match="broadcast"):
            v[:n] = v[: n + 1]
    with pytest.raises(ValueError, match="zero-size"):
        [np.max(v[:n]) for n in (3, 2, 1, 0)]


def test_the_table_stays_small_and_right_when_its_numbers_run_out(ctx, monkeypatch):
    monkeypatch.setattr(op_table, "MAX_OP_NUMBER", 12)
    monkeypatch.setattr(op_table, "_MAX_REMEMBERED", 8)
    v, table = tt.arange(300.0), ctx._attachment._table
    totals = [np.sum(v[:n] * v[n - 1] + tt.ones(n)) for n in range(1, 300)]
    assert len(table.entries) <= 8 and len(table._plans) <= 10
    expected = [np.sum(np.arange(n) * (n - 1.0) + 1) for n in range(1, 300)]
    assert_matches(np.stack(totals), np.array(expected))


def test_an_element_is_a_copy(shared_ctx):
    a = tt.asarray(GRID)
    first, column = a[0, 1], [a[i, 2] for i in range(6)]
    a[0, 1], a[5, 7] = a[5, 7], a[0, 1]
    a *= 2
    first += 1
    assert (float(first), float(a[0, 1]), float(a[5, 7])) == (2, 94, 2)
    assert_matches(np.stack(column), GRID[:, 2])


def test_an_element_neither_has_its_array_copied_nor_keeps_it(ctx):
    big = tt.ones(1 << 20)
    kept = big[5]
    big[5] = 3
    assert ctx.stats().live_bytes == big.nbytes + 8
    last = big[6]
    del big
    gc.collect()
    assert eventually(lambda: type(last._cell.value.source) is not tuple)  # with no further op
    assert ctx.stats().live_bytes == 16
    assert (float(kept), float(last)) == (1, 1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i8", "c8", "?"])
def test_increments_of_elements_are_numpys(shared_ctx, dtype):
    """Some are stored where they came from, some elsewhere, and some are kept for later."""
    rng = np.random.default_rng(0)
    start = (rng.random((3, 4)) * 100 + 1).astype(dtype)
    operands = ["A[{}, {}]", "B[{}, {}]", "s", "t", "1", "127", "300", "0.1", "True", "A.sum()"]
    forms = [
        "A[{i}] {op}= {y}",
        "A.T[1:][{j}, {k}] {op}= {y}",
        "s = A[{i}]; s {op}= {y}",
        "t = A[{i}]; t {op}= {y}; A[{i}] = t",
        "t = A[{i}]; t {op}= {y}; A[0, 0] = t; t {op}= t",
        "t = A[{i}]; t {op}= {y}; A[{i}] = 3; A[{i}] = t",
        "t = A[{i}]; t {op}= {y}; A[{j}, {k} : {k} + 1] = t",
        "A[{i}, ...] {op}= {y}",
        "A[{i}] = s",
    ]
    local, remote = ({"A": xp.array(start), "B": xp.array(start)} for xp in (np, tt))
    for space in (local, remote):
        exec("s, t = A[0, 0], B[1, 1]", space)
    for _ in range(120):
        j, k, m, n = rng.integers(3, size=4)
        y = rng.choice(operands).format(m, n)
        line = rng.choice(forms).format(i=f"{j}, {k}", j=j, k=k, op=rng.choice([*"+-*/"]), y=y)
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                exec(line, {**local, "A": local["A"].copy()})
            except (TypeError, ValueError, OverflowError):
                continue
            exec(line, local)
        exec(line, remote)
    for name in "Ast":
        assert_matches(remote[name], local[name])


def test_an_increment_has_no_array_copied():
    with Server("--memory-limit", "12MB") as small, tt.connect(small.url, new=True):
        x, expected = tt.ones((1000, 1000)), np.ones((1000, 1000))
        for a in (x, expected):
            for i in range(1, 600):
                a[i, i] += a[i - 1, i - 1]
                kept = a[i, i]
                kept /= 3.0
                a[i, i] = kept
                a[i, 0] = a[i, i]
        assert_matches(x, expected)


def test_layouts_stay_few_and_right_when_they_start_afresh(shared_ctx, monkeypatch):
    monkeypatch.setattr(layouts, "_MAX_LAYOUTS", 7)
    start = np.random.default_rng(0).random((30, 30))
    assert_matches(triangle(tt.asarray(start), 30), triangle(start.copy(), 30))
    assert len(layouts.LAYOUTS) <= len(layouts._grown) <= 7


def test_a_failed_increment_of_an_element_can_be_recovered(shared_ctx):
    a = tt.arange(4.0)
    total = a[2]
    total += a[tt.asarray([9])][0]
    assert not total.status()
    assert float(total.recover()) == 2
    assert_matches(a, np.arange(4.0))


def test_threads_that_write_their_own_rows_lose_nothing(shared_ctx):
    a = tt.zeros((4, 50))

    def fill(row):
        for _ in range(10):
            for column in range(50):
                a[row, column] += row + 1

    threads = [threading.Thread(target=fill, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_matches(a, np.repeat(10.0 * np.arange(1, 5), 50).reshape(4, 50))


def test_elements_are_read_in_blocks_that_an_update_outdates(ctx):
    local = np.asfortranarray(np.arange(1200).reshape(400, 3))
    a, before = tt.asarray(local), ctx.stats().round_trips
    assert [int(a[i, 1]) for i in range(400)] == local[:, 1].tolist()
    assert ctx.stats().round_trips - before <= 10
    a[399, 1] = -1
    assert [int(a[i, 1]) for i in (397, 398, 399)] == [*local[397:399, 1], -1]
    a[398, 1].resolve()[...] = 0
    assert int(a[398, 1]) == local[398, 1]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i8", "?"])
def test_arithmetic_on_elements_is_read_without_waiting(shared_ctx, dtype):
    local = (np.random.default_rng(0).normal(size=40) * 90).astype("i8").astype(dtype)
    lines = ["a[i] > 3", "0.1 * a[i] / a[j] <= a[0]", "(a[i] * a[j] + 100) // 7", "abs(a[i]) % 3"]
    lines += ["a[i] + a[j] == 3", "a[i] != -1", "1 / a[i]", "2 + a[i]"]
    remote, before = tt.asarray(local), shared_ctx.stats().round_trips
    for i, line in itertools.product(range(40), lines):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            got, want = (eval(line, {"a": a, "i": i, "j": 39 - i}) for a in (remote, local))
            assert_matches(got, want)
            if i == 7:
                assert_matches(got.copy(), want)  # the server's own result
    assert shared_ctx.stats().round_trips - before <= 3 + len(lines)


def test_known_arithmetic_is_of_the_values_that_it_was_given(shared_ctx):
    a = tt.arange(10.0)
    assert [bool(a[i] > 0) for i in range(3)] == [False, True, True]
    total, before = a[1] * 1, a[2] + a[3]
    for _ in range(2000):
        total = total + a[1]
    a[2] = 100
    changed = a[3] + 1
    changed[...] = 9
    assert [float(x) for x in (before, a[2] + a[3], total, changed + 1)] == [5, 103, 2001, 10]
    assert [float(a[i]) for i in range(3)] == [0, 1, 100]
    with np.errstate(divide="raise"):
        ratio = a[1] / a[0]
    with pytest.raises(FloatingPointError):
        float(ratio)


def test_a_handler_waits_for_no_index_that_is_in_a_block(shared_ctx):
    positions, rows = tt.asarray([2, 0, -1] * 30 + [9]), tt.asarray(GRID)
    expected, before = GRID.copy(), shared_ctx.stats().round_trips
    try:
        for i in range(91):
            rows[positions[i]] += rows[positions[i], 1]
            expected[(2, 0, -1)[i % 3]] += expected[(2, 0, -1)[i % 3], 1]
    except IndexError as error:
        message = str(error)
    assert "index 9 is out of bounds" in message
    assert shared_ctx.stats().round_trips - before <= 6
    assert_matches(rows, expected)


@pytest.mark.parametrize("scalar", [np.float32(0.1), np.float64(0.1), np.int8(100), np.int64(-3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.int64])
def test_numpys_scalars_keep_their_dtype_and_value(shared_ctx, scalar, dtype):
    local = np.array([1, 3, 90], dtype)
    x = tt.asarray(local)
    for op in (np.add, np.multiply, np.true_divide, np.less, np.maximum, np.hypot):
        assert_matches(op(x, scalar), op(local, scalar))
        assert_matches(op(scalar, x), op(scalar, local))
    assert_matches(x * scalar, local * scalar)


def test_a_tape_follows_an_element_that_was_read_before_it(shared_ctx):
    a = tt.arange(4.0)

    def work():
        element = a[3]
        with tt.GradientTape() as tape:
            tape.watch(element)
            y = element * element
        return tape.gradient(y, element), tt.grad(lambda x: x**3)(a[2])

    assert list(map(float, shared_ctx._attachment.outbox.locked(work))) == [6, 12]


@pytest.mark.parametrize("size", [5, 1 << 18])
def test_an_op_can_wait_for_a_handler_while_an_element_is_alive(shared_ctx, size):
    x, beyond = tt.arange(size), tt.full(size, size)
    with pytest.raises(IndexError):
        x[1][None][beyond]
    with pytest.raises(IndexError):
        _ = x[1], x[beyond]


def test_elements_hold_no_memory_that_the_next_op_needs():
    with Server("--memory-limit", "2MB") as server, tt.connect(server.url) as ctx:
        x, local = tt.ones(20_000), np.ones(20_000)

        def work():
            return [y[0] for i in range(30) for y in (x * i, tt.asarray(local))]

        assert float(sum(ctx._attachment.outbox.locked(work))) == sum(range(30)) + 30


def test_a_shape_may_depend_on_data_while_an_element_is_alive(shared_ctx):
    x = tt.arange(5)
    element, above = shared_ctx._attachment.outbox.locked(lambda: (x[4], x[x > 1]))
    assert (int(element), above.tolist()) == (4, [2, 3, 4])


def test_reading_a_block_loses_no_other_failure(ctx):
    x = tt.ones(4)
    assert float(x[0]) == 1
    tt.ones(10**15)
    with pytest.raises(MemoryError, match="ones"):
        float(x[1])


def test_a_local_integer_array_wraps_beside_an_element(shared_ctx):
    with np.errstate(all="raise"):
        assert int(tt.asarray([127], np.int8)[0] + np.array(3, np.int8)) == -126


def test_einsum_gives_a_view_of_a_view_whose_place_depends_on_data(shared_ctx):
    def work(a, picks):
        np.einsum("ii->i", a[picks[0]])[:] = -1
        kept = a[a > 9]
        np.einsum("i->i", kept)[0] = 0
        return np.concatenate([a.ravel(), kept])

    local = np.arange(18).reshape(2, 3, 3), np.array([1])
    assert_matches(work(*map(tt.asarray, local)), work(*local))


def test_a_part_of_complex_numbers_takes_an_integer_as_real_ones_do(shared_ctx):
    local = GRID * (1 + 7j)
    remote = tt.asarray(local)
    for z in (local, remote):
        z.imag[1:] //= 200
    assert_matches(remote, local)


def test_the_shorter_ways_name_the_users_line(shared_ctx):
    a = tt.asarray(GRID)
    lines = ["b = a[0] + a[1]", "b = 2.0 * a", "b = a; a[0] = a[1] * 2.0", "b = a; a[0, 0] += 1.0"]
    lines += ["b = np.dot(a[0], a[1])", "b = np.float64(2) * a[0]", "b = a; a[1:] *= 2.0"]
    for line in lines:
        space = {"a": a, "np": np}
        exec(compile(line, "the user's file", "exec"), space)
        assert space["b"]._cell.value.site[0].co_filename == "the user's file"
