"""A traced function is never silently stale."""

import functools
import random
import sys
import textwrap
import types

import numpy as np
import pytest

import teletensor as tt

pytestmark = pytest.mark.usefixtures("shared_ctx")

# Each is the set-up, an expression that gives 2, and a change that makes it give 3.
CHANGES = [
    ("k = 2", "k", "k = 3"),
    ("k = tt.asarray(2.0)", "k", "k = tt.asarray(3.0)"),
    ("k = tt.Variable(2.0)", "k", "k = tt.Variable(3.0)"),
    ("k = tt.Variable(2.0)", "float(k)", "k.assign(3.0)"),
    ("k = tt.full(2, 2.0)", "k.tolist()[0]", "k += 1"),
    ("k = tt.zeros(2)", "len(k)", "k.resize(3)"),
    ("k = np.full(4, 2.0)", "k[0]", "k[0] = 3"),
    ("k = np.arange(300_000.0)", "tt.asarray(k)[2]", "k[2:4] = 3, 2"),
    ("k = np.full((4, 4), 2.0); view = k[::2, ::2]", "view[1, 1]", "k += 1"),
    ("k = {'a': [1, {'b': 2}]}", "k['a'][1]['b']", "k['a'][1]['b'] = 3"),
    ("k = dict.fromkeys(range(99), 2)", "k[70]", "k[70] = 3"),
    ("k = [1] * 200", "sum(k) / 100", "k += [1] * 100"),
    ("k = {}", "k.get('a', 2)", "k['a'] = 3"),
    ("import array; k = array.array('i', [2])", "k[0]", "k[0] = 3"),
    ("from unittest import mock; k = mock.Mock(a=2)", "k.a", "k.a = 3"),
    ("c = tt.ones(1).device._target.context; k = 2", "getattr(c, 'backend') and k", "k = 3"),
    ("import collections as c; k = c.UserDict(a=2)", "k['a']", "k['a'] = 3"),
    ("import collections as c; j = {'a': 2}; k = c.ChainMap({}, j)", "k['a']", "j['a'] = 3"),
    ("j = {'a': 2}; k = types.MappingProxyType(j)", "k['a']", "j['a'] = 3"),
    ("j = {'a': 2}; k = j.values()", "sum(k)", "j['a'] = 3"),
    ("k = 2", "globals()['k']", "k = 3"),
    ("k = {1, 2}", "len(k)", "k.add(0)"),
    ("k = types.SimpleNamespace(a=2)", "k.a", "k.a = 3"),
    ("k = types.SimpleNamespace(a=2)", "getattr(k, 'a')", "k.a = 3"),
    ("k = types.SimpleNamespace()", "getattr(k, 'a', 2)", "k.a = 3"),
    ("k = types.ModuleType('settings'); k.a = 2", "k.a", "k.a = 3"),
    ("class K: a = 2\nk = K()", "k.a", "K.a = 3"),
    ("class K: a = 2\nk = K()", "k.a", "k.a = 3"),
    ("class K: __slots__ = 'a'\nk = K(); k.a = 2", "k.a", "k.a = 3"),
    ("class K: p = property(lambda self: self.a)\nk = K(); k.a = 2", "k.p", "k.a = 3"),
    ("class K: __call__ = lambda self: self.a\nk = K(); k.a = 2", "k()", "k.a = 3"),
    ("class K: m = staticmethod(lambda: j)\nj = 2", "K.m()", "j = 3"),
    ("class K: m = lambda self: self.a\nk = K(); k.a = 2; m = k.m", "m()", "k.a = 3"),
    ("def g(): return 2", "g()", "def g(): return 3"),
    ("k = 2\ndef g(): return [k for _ in 'a'][0]", "g()", "k = 3"),
    ("k = 2; g = tt.function(lambda: tt.ones(()) * k)", "g()", "k = 3"),
    ("k = 2; g = tt.grad(lambda x: x * k)", "g(1.0)", "k = 3"),
    ("k = [2]; g = functools.partial(lambda a: a[0], k)", "g()", "k[0] = 3"),
    ("k = [2]; g = lambda a=k: a[0]", "g()", "k[0] = 3"),
    ("k = 2", "tt.cond(x > 0, lambda: k, lambda: 0)", "k = 3"),
    ("k = {'n': 0, 'a': 2}", "k.update(n=k['n'] + 1) or k['a']", "k['a'] = 3"),
]


def notebook():
    cells = {"np": np, "tt": tt, "types": types, "functools": functools, "__name__": "__main__"}
    return cells, lambda source: exec(textwrap.dedent(source), cells)


@pytest.mark.parametrize(("setup", "expression", "change"), CHANGES)
def test_a_change_retraces_and_nothing_else_does(setup, expression, change):
    cells, run = notebook()
    run(setup)
    run(f"traces = []\n@tt.function\ndef f(x):\n traces.append(1)\n return x * ({expression})")
    f, one = cells["f"], np.float64(1)
    assert [float(f(one)), float(f(one)), len(cells["traces"])] == [2, 2, 1]
    run(change)
    assert [float(f(one)), float(f(one)), len(cells["traces"])] == [3, 3, 2]


def test_a_closure_value():
    scale, traces = 0.0, 0

    @tt.function
    def f(x):
        nonlocal traces
        traces += 1
        return x * scale

    results = []
    for scale in (0.0, float("0"), -0.0, 0):  # noqa: B007 (f reads it)
        results += [f(np.ones(1, int)), f(np.ones(2, int))]
    assert [str(x.resolve()[0]) for x in results[::2]] == ["0.0", "0.0", "-0.0", "0"]
    assert traces == 6


def test_a_data_frame():
    frame = pytest.importorskip("pandas").DataFrame({"a": [2.0]})
    f = tt.function(lambda x: x * frame["a"].to_numpy())
    assert f(np.ones(1)).tolist() == [2]
    frame["a"] = 3.0
    assert f(np.ones(1)).tolist() == [3]


def test_a_cell_that_is_run_again_with_an_edit():
    cells, run = notebook()
    results = []
    for n in (1, 2, 1):
        run(f"@tt.function\ndef f(x): return x + {n}")
        results.append(cells["f"](np.zeros(())))
    assert list(map(float, results)) == [1, 2, 1]


def test_names_that_the_function_does_not_read_are_not_watched():
    cells, run = notebook()
    run("traces = []; k = types.SimpleNamespace(a=2)")
    run("@tt.function\ndef f(x): return traces.append(1) or x.mean() * k.a")
    run("for mean in range(3): x = k.epoch = mean; f(np.ones(2))")
    assert cells["traces"] == [1]
    run("f(np.ones(3)); traces.clear(); f(np.ones(3)); f(np.ones(2))")
    assert cells["traces"] == []


@pytest.mark.parametrize("draw", [np.random.rand, random.random, np.random.default_rng(0).random])
def test_local_random_numbers_are_drawn_again(draw):
    f = tt.function(lambda x: x + draw())
    with pytest.warns(UserWarning, match="local random numbers"):
        assert len({float(f(np.zeros(()))) for _ in range(3)}) == 3


def test_state_that_is_rebound_warns():
    model = types.SimpleNamespace(w=tt.ones(2))
    with pytest.warns(UserWarning, match=r"binds 'w' to a traced array.*tt\.Variable"):
        tt.function(lambda: setattr(model, "w", model.w - 1))()


def test_a_module_that_is_imported_inside(monkeypatch):
    settings = types.ModuleType("lab_settings")
    monkeypatch.setitem(sys.modules, "lab_settings", settings)

    @tt.function
    def f(x):
        import lab_settings

        return x * lab_settings.k

    for settings.k in (2, 3):
        assert f(np.ones(())) == settings.k


@pytest.mark.parametrize("t", ["t", "k.t", "d['t']"])
def test_a_count_that_the_function_computes_with(t):
    cells, run = notebook()
    run("t = 0; k = types.SimpleNamespace(t=0); d = {'t': 0}")
    run(f"@tt.function\ndef f(x):\n global t\n {t} += 1\n return x * {t}")
    with pytest.warns(UserWarning, match=r"changes 't' and computes with it.*tt\.Variable"):
        assert [float(cells["f"](np.ones(()))) for _ in range(3)] == [1, 2, 3]


@pytest.mark.filterwarnings("error")
def test_a_number_that_is_set_once_costs_one_more_trace():
    layer = types.SimpleNamespace(width=0, traces=0)

    @tt.function
    def f(x):
        layer.traces += 1
        layer.width = layer.width or len(x)
        return x / layer.width

    assert [f(np.ones(2)).tolist() for _ in range(4)] == [[0.5, 0.5]] * 4
    assert layer.traces == 2


def test_local_random_numbers_in_a_loop_warn():
    rng = np.random.default_rng(0)
    for body in (lambda x: x + rng.random(), lambda x: x + np.random.rand()):
        with pytest.warns(UserWarning, match="drawn once, for all turns"):
            tt.while_loop(lambda x: x < 0, body, (tt.zeros(()),))
