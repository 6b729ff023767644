"""A traced function is never silently stale."""

import cProfile
import dataclasses
import functools
import sys
import textwrap
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE
from support.traces import python_runs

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
    ("k = types.SimpleNamespace(a=2)", "int(str(k)[-2])", "k.a = 3"),
    ("k = types.SimpleNamespace()", "2 + (k != types.SimpleNamespace())", "k.a = 3"),
    ("k = [types.SimpleNamespace(a=2)]; g = lambda y: f'{y}'", "int(g(k)[-3])", "k[0].a = 3"),
    ("k = types.SimpleNamespace(a=2); t = '{0.a}'", "int(t.format(k))", "k.a = 3"),
    ("g = functools.singledispatch(lambda a: 2)", "g(1)", "g.register(int, lambda a: 3)"),
    ("k = ValueError(2)", "k.args[0]", "k.args = (3,)"),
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
    ("import threading as t; k = t.local(); k.a = 2", "k.a", "k.a = 3"),
    ("import threading as t; k = t.local()", "getattr(k, 'a', 2)", "k.a = 3"),
    ("import threading as t\nclass K(t.local): a = 2\nk = K()", "k.a", "k.a = 3"),
    ("import contextvars as c; k = c.ContextVar('k', default=2)", "k.get()", "k.set(3)"),
    (
        "import contextvars as c; j = [2]; k = c.ContextVar('k', default=j)",
        "k.get()[0]",
        "j[0] = 3",
    ),
    (
        "import os; os.environ['SCALE'] = '2'",
        "int(os.getenv('SCALE'))",
        "os.environ['SCALE'] = '3'",
    ),
    ("import os", "int(os.environ.get('SCALE', 2))", "os.environ['SCALE'] = '3'"),
    ("import shlex; shlex.k = 2", "shlex.k", "shlex.k = 3"),
    (
        "import colorsys as c; c.ONE_THIRD = 0.5",
        "c.hls_to_rgb(0, 1, 1)[0] + 1 + (c.ONE_THIRD < 0.5)",
        "c.ONE_THIRD = 1 / 3",
    ),
    ("class K: pass\nk = K(); k.a = 2", "k.a", "k.__dict__ = {'a': 3}"),
    ("class J: a = 3\nclass K: a = 2\nk = K()", "k.a", "k.__class__ = J"),
    ("class K:\n def __neg__(self): return 2\nk = K()", "-k", "K.__neg__ = lambda self: 3"),
    ("k = types.SimpleNamespace()", "2 + hasattr(k, 'a')", "k.a = None"),
    ("class K(tt.Variable): pass\nk = K(1.0); k.a = 2", "k.a * k", "k.a = 3"),
    ("k = bytearray([2])", "k[0]", "k[0] = 3"),
    ("j = bytearray([2]); k = memoryview(j)", "k[0]", "j[0] = 3"),
    (
        "j = bytearray([2]); k = np.frombuffer(j, 'u1'); k.flags.writeable = False",
        "k[0]",
        "j[0] = 3",
    ),
    ("k = np.full(1, 2); k.setflags(False)", "k[0]", "k.setflags(True); k += 1; k.setflags(False)"),
    ("k = np.array([{'a': 2}])", "k[0]['a']", "k[0]['a'] = 3"),
    ("k = np.ma.array([2, 1], mask=[0, 1])", "k.sum()", "k.mask[1] = False"),
    ("k = np.poly1d([2.0])", "k(5)", "k[0] = 3"),
    (
        "class K: __getattr__ = lambda self, name: j[name]\nj = {'a': 2}; k = K()",
        "k.a",
        "j['a'] = 3",
    ),
    ("class K: __getattr__ = lambda self, name: 2\nk = K()", "k.a", "k.a = 3"),
    ("class J: a = 2\nclass K(J): pass", "K.a", "K.a = 3"),
    ("k = types.ModuleType('settings'); k.a1 = 2; n = 1", "getattr(k, f'a{n}')", "k.a1 = 3"),
    ("k1 = 2; n = 1", "globals()[f'k{n}']", "k1 = 3"),
    ("k = 2", "eval('k')", "k = 3"),
    ("import copy; k = types.SimpleNamespace(a=2)", "copy.copy(k).a", "k.a = 3"),
    ("import weakref\nclass K: a = 2\nj = K(); k = weakref.ref(j)", "k().a", "j.a = 3"),
    (
        "import operator as o; g = o.attrgetter('a'); k = types.SimpleNamespace(a=2)",
        "g(k)",
        "k.a = 3",
    ),
    ("k = types.SimpleNamespace(a=2)", "int('{0.a}'.format(k))", "k.a = 3"),
    ("k = 2; g = functools.cache(lambda: k); g()", "g()", "k = 3; g.cache_clear(); g()"),
    ("g = functools.lru_cache(lambda: [2]); g()", "g()[0]", "g()[0] = 3"),
    ("k = [2]; g = functools.singledispatch(lambda a, k=k: k[0])", "g(1)", "k[0] = 3"),
    ("k = [2]; g = np.vectorize(lambda a, k=k: k[0], [int]); g(1)", "g(1)", "k[0] = 3"),
]


def notebook():
    cells = {"np": np, "tt": tt, "types": types, "functools": functools, "__name__": "__main__"}
    return cells, lambda source: exec(textwrap.dedent(source), cells)


@pytest.fixture
def runs(monkeypatch):
    monkeypatch.setenv("SCALE", "")  # so that it is put back
    monkeypatch.delenv("SCALE")
    return python_runs(monkeypatch)


@pytest.mark.parametrize(("setup", "expression", "change"), CHANGES)
def test_a_change_retraces_and_nothing_else_does(runs, setup, expression, change):
    cells, run = notebook()
    run(setup)
    run(f"@tt.function\ndef f(x): return x * ({expression})")
    f, one = cells["f"], np.float64(1)
    assert [float(f(one)), float(f(one)), runs] == [2, 2, ["traced"]]
    run(change)
    assert [float(f(one)), float(f(one)), runs] == [3, 3, ["traced"] * 2]


@pytest.mark.parametrize(
    ("library", "setup", "expression", "change"),
    [
        ("pandas", "k = m.DataFrame({'a': [2.0]})", "k['a'].to_numpy()[0]", "k['a'] = 3.0"),
        ("pandas", "k = m.DataFrame({'a': [2], 'b': [3]})", "k.a[0]", "k.columns = ['b', 'a']"),
        ("pandas", "k = m.Series([2, 3], ['a', 'b'])", "k['a']", "k.index = ['b', 'a']"),
        ("xarray", "k = m.DataArray(np.full(1, 2))", "k.values[0]", "k[0] = 3"),
        ("scipy.sparse", "k = m.csr_array([[2.0]])", "k.toarray()[0, 0]", "k[0, 0] = 3"),
        *[("torch", "k = m.full((1,), 2)", "k.numpy()[0]", "k += 1")] * EXHAUSTIVE,
        *[("jax.numpy", "k = m.full(1, 2)", "np.asarray(k)[0]", "k += 1")] * EXHAUSTIVE,
    ],
)
def test_other_libraries_arrays(runs, library, setup, expression, change):
    cells, run = notebook()
    cells["m"] = pytest.importorskip(library)
    run(f"{setup}\n@tt.function\ndef f(x): return x * ({expression})")
    for expected in (2, 3):
        assert [float(cells["f"](np.float64(1))) for _ in range(4)] == [expected] * 4
        runs.clear()
        assert (cells["f"](np.float64(1)), runs) == (expected, [])
        run(change)


PURE = [
    ("import math", "np.tanh(x) * math.sqrt(2) + np.linalg.norm(np.eye(2)) * np.finfo(float).eps"),
    ("", "x * np.random.default_rng(0).random()"),
    ("", "x * tt.random.default_rng().random()"),
    ("import itertools as i", "sum(x * a for a, _ in zip(i.count(), sorted({1, 2})))"),
    ("import logging; log = logging.getLogger('quiet'); log.debug('')", "log.debug('%s', x) or x"),
    ("import time, sys; loud = False", "print(time.time(), file=sys.stderr) if loud else x"),
    ("import re, json", "x * len(re.sub('a+', '', json.dumps({'aa': 1})))"),
    ("import enum; K = enum.Enum('K', 'a b'); k = K.a", "x * k.value if k is K['a'] else x"),
    ("import dataclasses as d; K = d.make_dataclass('K', 'a'); k = K(2)", "d.replace(k, a=x).a"),
    ("import collections as c; K = c.namedtuple('K', 'a'); k = K(2)", "k._replace(a=x).a"),
    ("import threading; lock = threading.Lock()\ndef g(x):\n with lock: return x", "g(x)"),
    ("def g(x):\n with np.errstate(all='ignore'): return 1 / x", "g(x)"),
    ("rng = np.random.default_rng(); training = False", "x * rng.random() if training else x"),
    ("g = tt.custom_gradient(lambda x: (x, lambda g: g))", "tt.grad(lambda y: g(y).sum())(x)"),
    (
        "import contextlib; stack = []\n@contextlib.contextmanager\n"
        "def scaled(k):\n stack.append(k); yield; stack.pop()\n"
        "def g(x):\n with scaled(2): return x * stack[-1]",
        "g(x)",
    ),
    (
        "class Layer:\n def __init__(self, inner): self.w, self.inner = tt.Variable(2.0), inner\n"
        " def __call__(self, x): return self.inner(x) * self.w\n"
        " def parameters(self): return [v for v in vars(self).values() if hasattr(v, 'assign')]\n"
        "model = Layer(Layer(np.sin))",
        "model(x) + sum(model.parameters())",
    ),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("setup", "expression"), PURE)
def test_pure_python_is_traced_once(runs, setup, expression):
    cells, run = notebook()
    run(f"{setup}\n@tt.function\ndef f(x): return {expression}")
    for _ in range(3):
        cells["f"](tt.ones(2))
        np.random.rand()
    assert runs == ["traced"]


@pytest.mark.parametrize(
    ("library", "expression"),
    [
        ("einops.array_api", "m.reduce(m.rearrange(x, '(a b) -> b a', a=2), 'b a -> a', 'sum')"),
        ("scipy.special", "x * m.gamma(2.5) * m.binom(4, 2)"),
    ],
)
def test_pure_libraries_are_traced_once(runs, library, expression):
    cells, run = notebook()
    cells["m"] = pytest.importorskip(library)
    run(f"def g(x): return {expression}\nf = tt.function(g)")
    cells["g"](tt.ones(4))  # it fills the library's caches
    assert len({tuple(cells["f"](tt.ones(4)).tolist()) for _ in range(3)}) == 1
    assert runs == ["traced"]


def test_comparing_one_setting_does_not_watch_the_others(runs):
    settings = types.SimpleNamespace(mode="a", step=0)
    f = tt.function(lambda x: x * 2 if settings.mode == "a" else x)
    for step in range(3):
        settings.step = step
        assert f(np.ones(())) == 2
    assert runs == ["traced"]


def test_each_thread_has_its_own_mode():
    mode = threading.local()
    f = tt.function(lambda x: x * mode.scale)

    def call(scale):
        mode.scale = scale
        return float(f(np.ones(())))

    with ThreadPoolExecutor(1) as pool:
        assert [call(2), pool.submit(call, 3).result(), float(f(np.ones(())))] == [2, 3, 2]


def test_equal_arguments_that_differ():
    @dataclasses.dataclass(frozen=True)
    class Settings:
        name: str
        scale: object = dataclasses.field(compare=False)

    f = tt.function(lambda x, settings, more: x * settings.scale * max(more))
    given = [(2, {1}), (3, {1}), (3.0, {1}), (3, {1.0})]
    found = [f(np.int8(1), Settings("a", scale), more).item() for scale, more in given]
    assert list(map(repr, found)) == ["2", "3", "3.0", "3.0"]


def test_a_function_that_is_registered_anew(ctx):
    f = tt.function(lambda x: ctx.execute("scaled", x)[0])
    for k in (2, 3):
        ctx.register_function(tt.function(lambda x, k: x * k).trace(np.ones(()), k), "scaled")
        assert f(np.ones(())) == k
        ctx.remove_function("scaled")


def test_a_profiler_goes_on_after_a_trace(runs):
    f = tt.function(lambda x: x + 1)
    with cProfile.Profile() as profile:
        f(np.ones(()))
        f(np.ones(()))
        notebook()
    assert runs == ["traced"]
    assert notebook.__code__ in [entry.code for entry in profile.getstats()]


def test_a_closure_value(runs):
    scale = 0.0
    f = tt.function(lambda x: x * scale)
    results = []
    for scale in (0.0, float("0"), -0.0, 0):  # noqa: B007 (f reads it)
        results += [f(np.ones(1, int)), f(np.ones(2, int))]
    assert [str(x.resolve()[0]) for x in results[::2]] == ["0.0", "0.0", "-0.0", "0"]
    assert runs == ["traced"] * 6


def test_a_cell_that_is_run_again_with_an_edit():
    cells, run = notebook()
    results = []
    for n in (1, 2, 1):
        run(f"@tt.function\ndef f(x): return x + {n}")
        results.append(cells["f"](np.zeros(())))
    assert list(map(float, results)) == [1, 2, 1]


def test_names_that_the_function_does_not_read_are_not_watched(runs):
    _, run = notebook()
    run("k = types.SimpleNamespace(a=2, epoch=0, loader=iter([]))")
    run("@tt.function\ndef f(x): return x.mean() * k.a")
    run("for mean in range(3): x = k.epoch = mean; f(np.ones(2))")
    assert runs == ["traced"]


def test_a_module_that_is_imported_inside(monkeypatch):
    settings = types.ModuleType("lab_settings")
    monkeypatch.setitem(sys.modules, "lab_settings", settings)

    @tt.function
    def f(x):
        import lab_settings

        return x * lab_settings.k

    for settings.k in (2, 3):
        assert f(np.ones(())) == settings.k


@pytest.mark.filterwarnings("error")
def test_a_users_module_with_a_standard_ones_name(monkeypatch, tmp_path):
    module = types.ModuleType("statistics")
    module.__file__ = str(tmp_path / "statistics.py")
    exec("scale = 2\ndef scaled(x): return x * scale", vars(module))
    monkeypatch.setitem(sys.modules, "statistics", module)
    f, x = tt.function(lambda x: module.scaled(x)), tt.ones(())
    assert f(x).item() == 2
    module.scale = 5
    assert f(x).item() == 5


def test_setting_up_costs_one_more_trace(runs):
    class Layer:
        width = 0
        table = functools.cached_property(lambda self: tt.arange(2.0) + np.random.rand() * 0)

    layer, ones = Layer(), functools.lru_cache(tt.ones)

    @tt.function
    def f(x):
        layer.width = layer.width or len(x)
        return x / layer.width + layer.table * ones(2)

    assert [f(np.ones(2)).tolist() for _ in range(4)] == [[0.5, 1.5]] * 4
    assert (runs, ones(2).tolist()) == (["traced"] * 2, [1, 1])
