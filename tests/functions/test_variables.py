"""`tt.Variable`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches
from support.traces import python_runs

pytestmark = pytest.mark.usefixtures("ctx")

M = np.float32([[1, 2], [3, 4]])


def test_a_variable_reads_like_a_handle():
    v = tt.Variable(M)
    assert_matches(np.tanh(v) @ v.T + [v[0], v[1]], np.tanh(M) @ M.T + M)
    assert_matches(tt.Variable(12, tt.float32), np.float32(12))
    assert_matches(tt.arange(5)[tt.Variable([3, 1])], [3, 1])
    assert ({v: "state"}[v], repr(v)[:9]) == ("state", "Variable(")


def test_a_value_that_was_read_stays_as_it_was():
    source = tt.asarray(M)
    v = tt.Variable(source)
    reads = [v.read_value(), v.copy(), v + 0, v[[0, 1]], copy.deepcopy(v), tt.function(lambda: v)()]
    element = v[0, 0]
    v.assign_add(M)
    v[0] = 9
    v *= 2
    for x in [*reads, source]:
        assert_matches(x, M)
    reads[0][...] = source[...] = 0
    assert_matches(v, np.float32([[18, 18], [12, 16]]))
    assert element == 1


def test_views_follow_it():
    v = tt.Variable(M)
    views = [tt.asarray(v), v[:], v.T.T, v.reshape(2, 2), v.view(), np.broadcast_to(v, (2, 2))]
    views.append(tt.function(lambda: v[:2])())
    rows = list(v)
    assert rows[1].tolist() == [3, 4]
    v.assign(M.T * 2)
    v[0] = 9
    for x in [*views, tt.stack(rows), np.stack([row.resolve() for row in rows])]:
        assert x.tolist() == [[9, 9], [4, 8]]


@pytest.mark.parametrize("wrap", [lambda f: f, tt.function], ids=["eager", "traced"])
def test_every_kind_of_write_reaches_it(wrap):
    def write(v):
        v[0, 1] += 5
        v[v > 6] = -1
        np.fill_diagonal(v, 8)
        np.put(a=v, ind=[2], v=[6])
        np.add.at(v, slice(1), 1)
        np.multiply(v, 2, out=v)
        v.flat[3] = 0

    v, expected = tt.Variable(M), M.copy()
    wrap(write)(v)
    write(expected)
    assert_matches(v, expected)


def test_a_wrong_dtype_or_shape_is_refused():
    v = tt.Variable(M)
    for method in (v.assign, v.assign_add, v.assign_sub):
        for run in (method, tt.function(method)):
            for wrong in (M.astype(float), tt.ones((2, 2), int), [[1j] * 2] * 2):
                with pytest.raises(TypeError, match="the variable is float32"):
                    run(wrong)
            for wrong in (M[0], 1.0, tt.ones((1, 2), "f4")):
                with pytest.raises(ValueError, match=r"of shape \(2, 2\), not"):
                    run(wrong)
    with pytest.raises(TypeError, match="int64"):
        tt.Variable(1).assign(1.5)
    with pytest.raises(TypeError, match="shape cannot change"):
        v.shape = (4,)
    assert_matches(v.assign([[1, 2], [3, 5]]).assign_sub([[0, 0], [0, 1.0]]), M)


def test_a_value_in_another_memory_order():
    v = tt.Variable(M)
    v.assign(tt.asarray(M).T * 1)
    v[0, 1] = 0
    assert_matches(v.reshape(-1), np.float32([1, 0, 2, 4]))


@pytest.mark.parametrize("how", ["captured", "passed", "both", "twice", "registered"])
def test_updates_keep_program_order_in_a_function(ctx, how):
    v = tt.Variable(1.0)

    def body(a, b):
        first = a.read_value()
        b.assign_add(10.0)
        second = a * 1
        a.assign(a * 2)
        b.assign_sub(1.0)
        return first, second, a

    if how == "registered":
        ctx.register_function(tt.function(lambda: body(v, v)).trace(), "f")
    function, arguments = {
        "captured": (tt.function(lambda: body(v, v)), []),
        "passed": (tt.function(lambda a: body(a, a)), [v]),
        "both": (tt.function(lambda a: body(a, v)), [v]),
        "twice": (tt.function(body), [v, v]),
        "registered": (ctx.execute, ["f"]),
    }[how]
    results = [*function(*arguments), *function(*arguments), v]
    assert list(map(float, results)) == [1, 11, 21, 21, 31, 61, 61]


def test_updates_are_atomic_among_threads():
    a, b = tt.Variable(0), tt.Variable(0)
    both = tt.function(lambda: (a.assign_add(1), b.assign(b + 2)))

    def work(_):
        for _ in range(1500):
            a.assign_add(1)
            both()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (int(a), int(b)) == (12_000, 12_000)


def test_a_failed_update_loses_nothing(ctx, failing):
    a, b = tt.Variable([1, 2, 3]), tt.Variable(5)
    step = tt.function(lambda x: (b.assign_add(1), a.assign_add(x**-x)))
    for update in (lambda: a.assign(failing()), lambda: a.assign_add(failing())):
        update()
        a.assign_add([1, 1, 1])
        with pytest.raises(ValueError, match="negative"):
            a.resolve()
        assert_matches(a.recover(), [1, 2, 3])
    for _ in range(2):
        step(np.ones(3, int))
    assert not a.status()
    assert_matches(b.recover(), 5)
    assert_matches(a.assign([7, 8, 9]), [7, 8, 9])


def test_a_variable_that_a_function_makes():
    class Lazy:
        total = None

        @tt.function
        def add(self, x):
            if self.total is None:
                self.total = tt.Variable(tt.zeros_like(x))
            return self.total.assign_add(x)

    lazy = Lazy()
    assert [float(lazy.add(np.ones(()))) for _ in range(3)] == [1, 2, 3]
    fresh = tt.function(lambda x: tt.Variable(x).assign_add(x))
    assert [float(fresh(np.ones(()))) for _ in range(2)] == [2, 2]


def test_training_holds_no_more_than_its_variables(live):
    w, x = tt.Variable(np.zeros(50)), tt.ones(50)

    def step():
        with tt.GradientTape() as tape:
            loss = ((w - x) ** 2).sum()
        w.assign_sub(0.1 * tape.gradient(loss, w))

    for run in (step, tt.function(step)):
        for _ in range(200):
            run()
        assert live() == (2, 800)
    np.testing.assert_allclose(w.resolve(), 1)


def test_a_variable_that_is_passed_is_still_itself(monkeypatch):
    w = tt.Variable(3.0)
    rates, runs = {w: 0.25}, python_runs(monkeypatch)

    @tt.function
    def step(variables):
        with tt.GradientTape() as tape:
            loss = w * w
        for v, g in zip(variables, tape.gradient(loss, variables), strict=True):
            v.assign_sub(rates[v] * g)

    step([w])
    step([w])
    assert (float(w), runs) == (0.75, ["traced"])


def test_a_function_keeps_no_variable_that_it_was_passed(live):
    f = tt.function(lambda v: v.assign_add(1.0))
    assert [float(f(tt.Variable(float(n)))) for n in range(3)] == [1, 2, 3]
    assert live() == (0, 0)


def test_the_parts_of_a_complex_variable_can_be_set():
    v = tt.Variable([1j, 2j])
    v.real, v.imag = [3, 4], 5
    assert_matches(v, [3 + 5j, 4 + 5j])
