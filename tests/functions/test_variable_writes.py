"""Writes that go through a view of a variable or through a name, and updates that race."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches
from support.modes import EXHAUSTIVE

M = np.arange(12.0).reshape(3, 4)[:, ::-1].copy()

WRITES = [
    "x()[0] = 7",
    "x()[0][1] = 7",
    "x()[0][1] += 7",
    "x()[1:][::-1][0, 2:] *= 2",
    "x()[[0, 2, 0]] += 1",
    "x()[x() > 4] /= 2",
    "x().T[...] = M.T * 2",
    "x().reshape(6, 2)[4] = -1",
    "x().ravel()[5] = -1",
    "x().T.flat[[1, 2]] = -1",
    "x().flat[3] -= 1",
    "x().view()[0] = 0",
    "x().real[0] = 0",
    "x().fill(0)",
    "x()[1].fill(3)",
    "x()[0] = 1; x()[1] = x()[0] + 1",
    "x()[1].sort()",
    "x()[2].put([0], [5])",
    "for row in x(): row += 1",
    "a, b, _ = x(); a[0] = 1; b[0] = a[0] + 1; a *= b",
    "np.add(M, 1, out=x())",
    "np.exp(M[0], out=x()[1])",
    "np.sum(x(), 0, out=x()[1])",
    "np.negative(x(), out=x(), where=M > 4)",
    "np.copyto(x()[0], 5)",
    "np.putmask(x().T, M.T > 4, 0)",
    "np.fill_diagonal(x()[:, 1:], 0)",
    "np.add.at(x()[0], [1, 1], 1)",
    "np.split(x(), 2, 1)[1][...] = 0",
    "x()[x()[:, 0].argmax()] += 1",
    "x()[x()[:, 0].argmax()][1] += 1",
    "x()[x()[:, 0].argmax(), 1] **= 2",
]


@pytest.fixture(scope="module")
def clients(server):
    """Two of one context. The first is the default."""
    second, first = (tt.connect(server.url, name=__name__, new=True) for _ in range(2))
    with first, second:
        yield first, second
        first.delete_context(__name__)


def writer(line):
    code = compile(line, line, "exec")
    return lambda x: exec(code, {"x": x, "np": np, "M": M})


@pytest.mark.parametrize("kind", ["variable", "named array", *["named variable"] * EXHAUSTIVE])
@pytest.mark.filterwarnings("ignore:.*has waited for the server")
def test_a_write_reaches_the_array(clients, wrap, kind):
    ctx = clients[0]
    found, expected = {}, {}
    for line in WRITES:
        v, write, local = tt.Variable(M), writer(line), M.copy()
        if kind != "variable":
            ctx["x"] = v if kind == "named variable" else M
        get = (lambda v=v: v) if kind == "variable" else (lambda: ctx["x"])
        write(lambda local=local: local)
        wrap(lambda write=write, get=get: write(get))()
        found[line], expected[line] = get().tolist(), local.tolist()
    assert found == expected


@pytest.mark.filterwarnings("ignore:.*asks the server")
def test_a_function_updates_a_view_or_a_named_array_that_it_is_passed(clients):
    ctx, v = clients[0], tt.Variable(M)
    ctx["x"] = M

    @tt.function
    def double(x):
        x *= 2

    @tt.function
    def add_one():
        ctx["x"] += 1

    for x in (v[1], v.T, ctx["x"], ctx["x"][1]):
        double(x)
    add_one()
    add_one()
    assert_matches(v, M * [[2], [4], [2]])
    assert_matches(ctx["x"], M * [[2], [4], [2]] + 2)


def test_a_function_that_looks_a_name_up_twice(clients):
    ctx = clients[0]
    ctx["x"] = [0, 0]

    def write(a, b):
        a[0] = 1
        b[1] = 2

    tt.function(write)(ctx["x"], ctx["x"])
    assert ctx["x"].tolist() == [1, 2]


def test_look_ups_of_a_name_are_one_array_as_in_a_dict(clients):
    def program(names):
        names["a"] = np.arange(6.0)
        whole, part = names["a"], names["a"][::2]
        names["a"][1:] = names["a"][:-1]
        names["a"] += names["a"][::-1]
        for i, element in enumerate(whole):
            names["a"][(i + 1) % 6] += element
        del names["a"]
        whole[0] = -1
        return whole.tolist(), part.tolist()

    assert program(clients[0]) == program({})


def test_a_registered_function_follows_a_named_array(clients):
    mine, theirs = clients
    mine["w"] = [1, 2]
    w = mine["w"]
    mine.register_function(tt.function(lambda: w * 2).trace(), "double")
    theirs["w"][0] = 5
    assert theirs.execute("double")[0].tolist() == mine.execute("double")[0].tolist() == [10, 4]


def test_a_gradient_passes_through_a_write_to_a_name(clients):
    ctx = clients[0]
    ctx["total"] = np.ones(2)

    def loss(w):
        ctx["total"][0] = w[0]
        ctx["total"] += w
        return ctx["total"].sum() + w.sum()

    assert tt.grad(loss)(tt.ones(2)).tolist() == [3, 2]


def test_a_write_reaches_only_the_name_that_it_came_through(clients):
    mine, theirs = clients
    x = tt.zeros(2)
    mine["a"] = mine["b"] = x
    mine.register_function(tt.function(lambda: x + 0).trace(), "captured")
    before, first, second = mine["a"].copy(), mine["a"], theirs["a"]
    first[0] = 1
    mine.sync()
    second[1] = 2
    theirs.sync()
    assert first.tolist() == mine["a"].tolist() == [1, 2] and type(mine["a"]) is tt.TensorHandle
    for other in (x, before, mine["b"], theirs.execute("captured")[0]):
        assert other.tolist() == [0, 0]
    mine["b"] = first
    first += 1
    assert (mine["a"].tolist(), mine["b"].tolist()) == ([2, 3], [1, 2])
    mine["a"] = before
    assert mine["a"].tolist() == [0, 0]


def test_an_array_that_has_lost_its_name_is_the_callers_own(clients):
    ctx = clients[0]
    ctx["a"], ctx["b"] = np.zeros(2), np.zeros(2)
    replaced, deleted, written = ctx["a"], ctx["b"], ctx["a"]
    written[0] = 5
    ctx["a"] = [7.0, 7.0]
    del ctx["b"]
    for x in (replaced, deleted, written):
        x[1] += 1
    assert [x.tolist() for x in (replaced, deleted, written)] == [[5, 2], [0, 1], [5, 2]]
    assert ctx["a"].tolist() == [7, 7] and "b" not in ctx


def test_a_view_of_a_variable_is_named_by_value(clients):
    ctx, v = clients[0], tt.Variable(M)
    ctx["row"], ctx["all"] = v[0], v[...]
    v += 1
    assert_matches(ctx["row"], M[0])
    assert_matches(ctx["all"], M)


def test_a_failed_write_leaves_the_name_as_it_was(clients):
    ctx = clients[0]
    ctx["x"] = [1, 2]
    x = ctx["x"]
    x[tt.asarray([5])] = 0
    assert isinstance(x.status().error, IndexError)
    assert ctx["x"].tolist() == x.recover().tolist() == [1, 2]


def test_a_labelled_array_is_refused(clients):
    ctx = clients[0]
    with pytest.raises(TypeError, match=r"'labelled'.*would lose its mask.*filled"):
        ctx["labelled"] = np.ma.masked_less(M, 3)
    xarray, pandas = pytest.importorskip("xarray"), pytest.importorskip("pandas")
    variable = xarray.Variable(("y", "x"), tt.asarray(M))
    before = ctx.stats().round_trips
    for x in (variable, pandas.Series([1.0], ["a"])):
        with pytest.raises(TypeError, match="would lose its"):
            ctx["labelled"] = x
    assert ctx.stats().round_trips == before and "labelled" not in ctx


def increment(v):
    one = tt.ones((), int, device=v.device)[()]
    v[0, 0] += 1
    v[0][1] += 1
    v[1] += 1
    v[1:, 2:] -= 1
    v[[0, 2], [2, 0]] += np.array([2, 3])
    v[np.eye(3, 4, 1, bool)] += one
    v[one] += 1
    v[one, one] += 1
    v.flat[9] += 1
    v += 1
    np.add.at(v, (2, [0, 0]), 1)


@pytest.mark.parametrize("kind", ["variable", "named variable", "named array"])
def test_every_increment_counts(clients, kind):
    v, rounds = tt.Variable(np.zeros((3, 4), int)), 500 if EXHAUSTIVE else 8
    clients[0]["v"] = v.copy() if kind != "named variable" else v
    clients[0].sync()

    def work(ctx):
        for _ in range(rounds):
            increment(v if kind == "variable" else ctx["v"])
            np.copyto(ctx["v"], 0, where=False)
        ctx.sync()

    once, interval = tt.zeros((3, 4), int), sys.getswitchinterval()
    increment(once)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, [*clients, clients[0]]))
    finally:
        sys.setswitchinterval(interval)
    assert_matches(v if kind == "variable" else clients[0]["v"], once.resolve() * 3 * rounds)


@pytest.mark.parametrize("make", [tt.Variable, np.array], ids=["variable", "array"])
def test_an_update_between_the_read_and_the_write(clients, make):
    mine, theirs = clients
    mine["v"] = make([0, 0])
    v = mine["v"]

    def after_adding(ctx, n):
        mine.sync()
        ctx["v"] += n
        ctx.sync()
        return 1

    v[0] += after_adding(theirs, 10)
    v[[1]] += after_adding(theirs, 10)
    assert v.tolist() == [21, 21]
    kept = v[0]
    kept += after_adding(theirs, 100)
    v[0] = kept
    assert v.tolist() == [22, 121]


def test_an_increment_gives_what_numpy_does(clients):
    def run(v):
        def overwrite():
            v[0] = 100
            return 1

        v[0] += overwrite()
        v[1] /= 2
        v[2] *= -1.5
        v[[0, 0]] += 1
        with pytest.raises(TypeError, match="cast"):
            v[[0]] += 0.5
        with pytest.raises(ValueError, match="sequence"):
            v[0] += np.ones(2, int)
        return v

    assert_matches(run(tt.Variable([1, 5, 3])), run(np.array([1, 5, 3])))


def test_clients_of_a_registered_function_share_what_it_updates(clients):
    mine, theirs = clients
    rng, calls = tt.random.default_rng(0), tt.zeros(())

    @tt.function
    def step():
        calls[...] += 1
        return rng.random()

    mine.register_function(step.trace(), "step")
    mine.register_function(tt.function(lambda: rng.random()).trace(), "draw")
    draws = []
    for _ in range(2):
        draws += [float(mine.execute("step")[0]), float(theirs.execute("step")[0])]
        draws += [float(rng.random()), float(theirs.execute("draw")[0]), float(step())]
    assert draws == np.random.default_rng(0).random(10).tolist()
    assert calls == 6
    assert not rng.normal(0, tt.asarray(-1.0)).status().ok
    assert float(theirs.execute("draw")[0]) == np.random.default_rng(0).random(11)[-1]


def test_a_restart_keeps_a_stream_and_a_write_to_a_name(tmp_path):
    with Server("--state-dir", tmp_path) as server, tt.connect(server.url, name="run") as ctx:
        rng = tt.random.default_rng(0)
        ctx.register_function(tt.function(lambda: rng.random(2)).trace(), "batch")
        ctx["a"] = ctx["b"] = tt.zeros(2)
        ctx.checkpoint()
        first = ctx.execute("batch")[0].tolist()
        ctx["a"][0] = 1
        ctx.checkpoint()
    with Server("--state-dir", tmp_path) as server, tt.connect(server.url, name="run") as ctx:
        second = ctx.execute("batch")[0].tolist()
        ctx["b"][1] = 2
        assert (ctx["a"].tolist(), ctx["b"].tolist()) == ([1, 0], [0, 2])
    assert first + second == np.random.default_rng(0).random(4).tolist()
