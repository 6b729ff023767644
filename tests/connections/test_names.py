"""Named contexts: arrays, variables and functions that outlive a client."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, Server, assert_matches, eventually, run_python


@pytest.fixture
def name(request):
    return request.node.name


@pytest.fixture
def pair(server, name):
    """Two clients of one context. The first is the default."""
    second, first = (tt.connect(server.url, name=name, new=True) for _ in range(2))
    with first, second:
        yield first, second
        first.delete_context(name)


def test_names_are_a_mapping(ctx):
    assert ctx and len(ctx) == 0 and ctx.name is None
    ctx["b"], ctx["a/../é"], ctx["b"] = 1, [1.5, 2], tt.ones(2)
    assert list(ctx) == ["b", "a/../é"] and "b" in ctx and "c" not in ctx
    assert {k: x.tolist() for k, x in dict(ctx).items()} == {"b": [1, 1], "a/../é": [1.5, 2]}
    del ctx["b"]
    assert ctx.get("b", 7) == 7
    for use in (ctx.__getitem__, ctx.__delitem__):
        for missing in ("b", 3, "", "\ud800"):
            with pytest.raises(KeyError, match="nothing is named"):
                use(missing)
    with pytest.raises(ValueError, match="a name is"):
        ctx[3] = 1
    with pytest.raises(TypeError, match="name 'text'"):
        ctx["text"] = "words"
    with pytest.raises(TypeError, match="register_function"):
        ctx["f"] = tt.function(np.negative)
    with pytest.raises(RuntimeError, match="cannot set the name"):
        tt.function(lambda x: ctx.__setitem__("inside", x))(np.ones(1))


def test_a_name_keeps_the_value_and_not_the_cell(pair):
    mine, theirs = pair
    for dtype in DTYPES:
        local = np.arange(24).reshape(2, 3, 4).astype(dtype)
        x = tt.asarray(local)
        trips = mine.stats().round_trips
        mine["whole"], mine["view"], mine["element"] = x, x.T[::-2], x[1, 1, 1]
        x[...] = 0
        assert mine.stats().round_trips == trips
        theirs["whole"].copy()[0] = 0
        for name, expected in (
            ("whole", local),
            ("view", local.T[::-2]),
            ("element", local[1, 1, 1]),
        ):
            np.testing.assert_array_equal(theirs[name].resolve(), expected, strict=True)


def test_a_name_holds_only_its_own_memory(ctx, live):
    x = tt.zeros(100_000)
    ctx["few"], ctx["positive"] = x[:2], x[x > 0]
    del x
    assert live() == (0, 16)
    assert ctx["positive"].shape == (0,)
    del ctx["few"]
    assert live() == (0, 0)


def test_naming_a_failed_value_keeps_what_was_there(ctx, failing, caplog):
    ctx["x"] = np.arange(3)
    bad = failing()
    assert not bad.status().ok
    ctx["x"] = bad
    with pytest.raises(ValueError, match=r"'x' was not set.*negative.*conftest.py"):
        ctx.sync()
    assert_matches(ctx["x"], np.arange(3))
    assert ["'x' was not set" in message for message in caplog.messages] == [True]


def test_a_named_variable_is_the_same_for_every_client(pair):
    mine, theirs = pair
    mine["w"] = v = tt.Variable(np.zeros(3), trainable=False)
    mine.sync()
    w = theirs["w"]
    assert isinstance(w, tt.Variable) and not w.trainable
    assert mine["w"] is v and theirs["w"] is w
    before, number = v.read_value(), v.to_numpy()
    w.assign([1.0, 2.0, 3.0])
    w[1:] += 10
    w *= 2
    theirs.sync()
    assert v.tolist() == v.to_numpy().tolist() == [2, 24, 26]
    assert before.tolist() == number.tolist() == [0, 0, 0]
    del mine["w"]
    v.assign_sub(np.ones(3))
    mine.sync()
    assert w.tolist() == [1, 23, 25]


@pytest.mark.parametrize("how", ["assign_add", "function", "loop"])
def test_updates_from_two_clients_are_atomic(pair, how):
    pair[0]["a"], pair[0]["b"] = tt.Variable(np.zeros(5000)), tt.Variable(np.zeros(5000))
    pair[0].sync()

    def work(ctx, names):
        a, b = (ctx[name] for name in names)
        one = tt.ones(5000, device=a.device)

        def step(one):
            a.assign_add(one)
            b.assign_add(one)
            return one

        def loop(one):
            tt.while_loop(lambda x: x.any(), step, (one,), maximum_iterations=1)

        run = {"assign_add": step, "function": tt.function(step), "loop": tt.function(loop)}[how]
        for _ in range(500):
            run(one)
        ctx.sync()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, pair, ("ab", "ba")))
    assert [np.unique(pair[0][name]).tolist() for name in "ab"] == [[1000], [1000]]


def test_a_failed_update_fails_only_its_own_client(failing, pair):
    mine, theirs = pair
    mine["w"] = v = tt.Variable(np.arange(3))
    for spoil in (v.assign, v.assign_add, tt.function(v.assign_add)):
        spoil(failing())
        v.assign_add(np.ones(3, int))
        assert not v.status().ok
        assert theirs["w"].tolist() == v.recover().tolist() == [0, 1, 2]
    v.assign(failing())
    assert not v.status().ok
    v.assign([7, 8, 9])
    mine.stats()
    theirs["w"].assign_add([1, 1, 1])
    theirs.sync()
    assert v.tolist() == [8, 9, 10]


def test_a_row_of_a_named_variable_or_array_is_written_in_place():
    with Server("--memory-limit", "12MB") as server, tt.connect(server.url, name="table") as ctx:
        ctx["table"] = tt.Variable(tt.zeros((1000, 1000)))
        table = ctx["table"]
        for i in range(3):
            table[i] = i  # a copy would not fit
            table[i] += 1
        assert table.sum() == 6000
        ctx["table"] = table.read_value()
        del table
        for i in range(3):
            ctx["table"][i] *= 2
            ctx["table"][i, 0] += 1
        assert ctx["table"].sum() == 12_003


def test_gradients_and_traces_see_another_clients_update(pair):
    mine, theirs = pair
    v = tt.Variable(3.0)
    traced, fetching = tt.function(lambda: v * 2), tt.function(lambda: tt.ones(()) * float(v))
    assert (traced(), fetching()) == (6, 3)
    mine["v"] = v
    assert fetching() == 3
    with tt.GradientTape() as tape:
        y = mine["v"] * v
    mine.sync()
    theirs["v"].assign(5.0)
    theirs.sync()
    assert (tape.gradient(y, mine["v"]), traced(), fetching()) == (6, 10, 5)


def test_a_name_that_a_function_reads_is_never_stale(ctx):
    f = tt.function(lambda x: x * ctx["k"])
    for ctx["k"] in (2.0, 3.0):
        assert f(np.ones(())) == ctx["k"]


def test_a_function_brings_its_captures(pair):
    mine, theirs = pair
    total, table, draws = tt.Variable(0.0), tt.arange(3.0), tt.random.default_rng(0)

    @tt.function
    def step(i):
        total.assign_add(table[i])
        return draws.random()

    mine.register_function(step.trace(np.int64(0)), "step")
    numbers = [float(theirs.execute("step", np.int64(2))[0]) for _ in range(2)]
    assert numbers == np.random.default_rng(0).random(2).tolist()
    mine.execute("step", np.int64(1))
    assert total == 5


WORK = """
import sys, time, numpy as np, teletensor as tt
ctx = tt.connect(sys.argv[1], name=sys.argv[2])
ctx.register_function(tt.function(lambda x: 2 * x).trace(np.ones(())), "double")
ctx["slow"] = tt.while_loop(lambda n: n < 30_000, lambda n: n + 1, (tt.zeros(()),))[0]
ctx["v"] = v = tt.Variable(1.0)
v.assign_add(1.0)
"""


def assert_finds_the_work(ctx):
    assert (ctx.execute("double", ctx["slow"])[0], ctx["v"]) == (60_000, 2)


def test_a_clean_exit_waits_for_names_and_for_nothing_else(server, name):
    endless = "tt.while_loop(lambda n: n == n, lambda n: n + 1, (v,)); ctx.close()"
    for ending in ("", "time.sleep(0.01);" + endless):
        result = run_python(WORK + ending, server.url, name)
        assert (result.returncode, result.stderr) == (0, "")
        with tt.connect(server.url, name=name) as ctx:
            assert_finds_the_work(ctx)
            ctx.delete_context(name)


def test_a_killed_client_leaves_its_names(server, name):
    code = WORK + "ctx.sync(); print(flush=True); time.sleep(60)"
    command = [sys.executable, "-c", code, server.url, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        child.kill()
    with tt.connect(server.url, name=name) as ctx:
        assert_finds_the_work(ctx)


def test_a_context_that_is_dropped_still_sets_its_names(server, name):
    tt.connect(server.url, name=name, new=True)["x"] = 1
    with tt.connect(server.url, name=name) as ctx:
        gc.collect()
        assert eventually(lambda: "x" in ctx)


def test_contexts_are_listed_and_deleted():
    with Server("--memory-limit", "10MB") as server:
        other = tt.connect(server.url, name="b")
        other["x"] = x = tt.zeros(1_000_000)
        other.sync()
        with tt.connect(server.url, name="a") as ctx:
            assert ctx.list_contexts() == ["a", "b"]
            ctx.delete_context("b")
            with pytest.raises(LookupError, match="'b' was deleted"):
                x.resolve()
            assert eventually(lambda: tt.zeros(1_000_000).status().ok)
            with pytest.raises(LookupError, match="no context is named 'b'"):
                ctx.delete_context("b")
            ctx.delete_context("a")
            assert "closed" in repr(ctx)
        with tt.connect(server.url, name="b") as ctx:
            assert (list(ctx), ctx.list_contexts()) == ([], ["b"])


def test_a_test_or_a_count_of_names_moves_a_few_bytes(server):
    with tt.connect(server.url, name="many", new=True) as ctx:
        x = tt.ones(1)
        for i in range(500):
            ctx[f"name {i}"] = x
            ctx.publish(f"name {i}")
        shared, before = len(list(ctx.published)), ctx.stats().bytes_received
        assert "name 5" in ctx and len(ctx) == 500 and len(ctx.published) == shared
        assert f"{ctx.user}/name 5" in ctx.published and "name 5" not in ctx.published
        assert not any(x in ctx for x in ("", "name", 5, None, "\ud800"))
        assert ctx.stats().bytes_received - before < 1000
        ctx.delete_context("many")
