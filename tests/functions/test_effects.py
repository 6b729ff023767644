"""A traced function has the effects of its Python, and sees what its Python would see."""

import collections
import copy
import random
import types

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, assert_matches
from support.traces import python_runs

pytestmark = [
    pytest.mark.usefixtures("shared_ctx"),
    pytest.mark.filterwarnings("ignore:the traced function", "ignore:.*waited for the server"),
]

IMPORTS = """
import collections, contextvars, dataclasses, datetime, functools, io, itertools, logging, os
import pathlib, queue, random, secrets, threading, time, types, uuid
import numpy as np, teletensor as tt
"""


def define(setup, body, **names):
    cells = {"__name__": "__main__", **names}
    exec(f"{IMPORTS}\n{setup}\ndef f(x):\n global n\n {body}", cells)
    return cells


def plain(x):
    if isinstance(x, dict):
        return plain(list(x.items()))
    if isinstance(x, list | tuple | set | collections.deque):
        return [plain(y) for y in x]
    return x.tolist() if hasattr(x, "tolist") else x


# Each is the set-up, the body, and what to look at afterwards.
EFFECTS = [
    ("n = 0", "n += 1; return x", "n"),
    ("n = 0", "n += 1; return x * n", "n"),
    ("n = tt.zeros(2)", "n = n + x; return n", "n"),
    ("n = None", "n = x[1:]; return x", "n"),
    ("n = np.zeros(2)", "n[0] += 1; return x * n", "n"),
    ("log = []", "log.append(x.sum()); return x", "log"),
    ("log = [0] * 99", "log.append({'loss': x * 2}); return x", "log"),
    ("log = []", "log.append(types.SimpleNamespace(y=-x)); return x", "[e.y for e in log]"),
    ("log = collections.deque(maxlen=2)", "log.append(x + 1); return sum(log)", "log"),
    ("k = set()", "k.add(len(k)); return x", "k"),
    ("k = collections.Counter()", "k['calls'] += 1; return x", "k"),
    ("k = [1, 2, 3, 4, 5]", "return x * k.pop()", "k"),
    ("k = {'a': {'w': tt.ones(2)}}", "k['a']['w'] = k['a']['w'] * x; return x", "k"),
    ("k = types.SimpleNamespace(w=tt.ones(2))", "setattr(k, 'w', k.w - x); return x", "k.w"),
    ("k = types.SimpleNamespace()", "k.last = x * 2; return x", "k.last"),
    ("class K: __slots__ = 'w'\nk = K(); k.w = 0", "k.w = k.w + x; return x", "k.w"),
    ("class K: n = 0", "K.n += 1; return x", "K.n"),
    ("k = threading.local(); k.n = 0", "k.n += 1; return x", "k.n"),
    ("k = contextvars.ContextVar('k', default=0)", "k.set(k.get() + 1); return x", "k.get()"),
    ("def g(seen=[]): seen.append(1); return len(seen)", "return x * g()", "g()"),
    ("def g():\n g.n += 1\ng.n = 0", "g(); return x", "g.n"),
    ("g = tt.function(np.sin); g.n = 0", "g.n += 1; return g(x)", "g.n"),
    ("k = iter(range(9))", "return x * next(k)", "next(k)"),
    ("k = (tt.ones(2) * i for i in range(9))", "return x * next(k)", "next(k)"),
    ("k = {'a': itertools.count()}", "for i in k['a']: return x * i", "next(k['a'])"),
    ("g = itertools.cycle([1, 2, 3]).__next__", "return x * g()", "g()"),
    ("g = functools.partial(next, iter(range(9)))", "return x * g()", "g()"),
    ("k = np.arange(9).flat", "return x * next(k)", "next(k)"),
    ("k = io.StringIO('1\\n2\\n3\\n4\\n')", "for line in k: return x * int(line)", "k.tell()"),
    ("k = queue.Queue(); [*map(k.put, range(9))]", "return x * k.get()", "k.qsize()"),
    ("k = queue.Queue()", "k.put(x * 2); return x", "k.queue"),
    ("k = queue.SimpleQueue()", "k.put(x * 2); return x", "[k.get() for _ in range(k.qsize())]"),
    ("k = io.StringIO()", "print('step', file=k); return x", "k.getvalue()"),
    (
        "k = io.StringIO(); log = logging.Logger('a'); log.addHandler(logging.StreamHandler(k))",
        "log.warning('step'); return x",
        "k.getvalue()",
    ),
    (
        "path.write_text('')",
        "with open(path, 'a') as k: k.write('a')\n return x",
        "path.read_text()",
    ),
    ("random.seed(0)", "return x * random.random()", "random.random()"),
    ("k = random.Random(0)", "return x * k.gauss(0, 1)", "k.random()"),
    ("np.random.seed(0)", "return x * np.random.rand(2)", "np.random.rand()"),
    ("k = np.random.default_rng(0)", "return x * k.random(2)", "k.random()"),
    ("g = np.random.RandomState(0).rand", "return x * g()", "g()"),
    ("k = np.random.default_rng(0)", "return x * k.spawn(1)[0].random()", "k.random()"),
    ("k = tt.random.default_rng(0)", "return x * k.spawn(1)[0].random()", "k.random()"),
]


@pytest.mark.parametrize(("setup", "body", "state"), EFFECTS)
def test_effects_are_those_of_the_python(tmp_path, setup, body, state):
    def program(wrap):
        cells = define(setup, body, path=tmp_path / "log")
        f = wrap(cells["f"])
        results = [f(tt.arange(2.0) + i) for i in range(4)]
        return plain([results, eval(state, cells)])

    assert program(tt.function) == program(lambda f: f)


FRESH = [
    *("time.perf_counter_ns()", "datetime.datetime.now().microsecond", "partial_clock()"),
    *("np.random.default_rng().random()", "np.random.RandomState().rand()", "secrets.randbits(50)"),
    *("random.Random().random()", "uuid.uuid4().int % 2**50", "hash(os.urandom(8))"),
    "next(iter(time.perf_counter_ns, 0))",
]


@pytest.mark.parametrize("expression", FRESH)
def test_the_clock_and_entropy_are_read_at_each_call(expression):
    setup = "partial_clock = functools.partial(time.perf_counter_ns)"
    f = tt.function(define(setup, f"return x + {expression}")["f"])
    with pytest.warns(UserWarning, match="the clock|local random numbers"):
        assert len({f(np.zeros((), int)).item() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("library", "setup", "expression"),
    [
        ("scipy.stats", "", "m.norm.rvs()"),
        ("scipy.stats", "k = m.norm(); k.random_state = np.random.default_rng(0)", "k.rvs()"),
        ("pandas", "k = m.Series(np.arange(1e4))", "k.sample(9).sum()"),
        ("pandas", "", "m.Timestamp.now().value % 10**9"),
        *[("torch", "", "m.rand(()).item()")] * EXHAUSTIVE,
    ],
)
def test_other_libraries_draw_at_each_call(library, setup, expression):
    f = tt.function(define(setup, f"return x + {expression}", m=pytest.importorskip(library))["f"])
    assert len({f(np.zeros(())).item() for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "expression",
    [
        "int(path.read_text())",
        "np.loadtxt(path)",
        "np.fromfile(path, sep=' ')[0]",
        "path.stat()[6]",
    ],
)
def test_a_file_is_read_at_each_call(tmp_path, expression):
    cells = define("", f"return x * {expression}", path=tmp_path / "scale")
    f = tt.function(cells["f"])
    for n in range(1, 5):
        cells["path"].write_text(str(n).zfill(n))
        assert f(np.ones(())) == n


def test_print_prints_at_each_call_until_it_is_switched_off(capsys, monkeypatch):
    runs, verbose = python_runs(monkeypatch), True

    @tt.function
    def f(x):
        if verbose:
            print("step")
        return x + 1

    with pytest.warns(UserWarning, match="f calls print, .* op by op") as caught:
        for verbose in (True, True, True, False, False):  # noqa: B007 (f reads it)
            assert f(np.ones(())) == 2
    assert (capsys.readouterr().out, len(caught)) == ("step\n" * 3, 1)
    assert runs == ["traced", "op by op", "op by op", "traced"]


def test_seeding_is_an_effect_even_when_it_changes_nothing_at_first():
    f = tt.function(lambda x: np.random.seed(1) or x)
    np.random.seed(1)
    assert len({(f(np.ones(())), np.random.rand())[1] for _ in range(3)}) == 1


def descend(state, x):
    for name in state["params"]:
        state["params"][name] = state["params"][name] - x
    state["moments"] = {"mean": [x.mean(), 0.5], "last": x}
    state["order"].reverse()
    state.pop("spare", None)


def test_edits_of_arguments_are_repeated_by_one_trace(monkeypatch):
    runs = python_runs(monkeypatch)

    def program(step):
        params, order = {"w": tt.ones(2), "b": np.zeros(2)}, [tt.ones(1), tt.zeros(1)]
        state = {"params": params, "order": order, "spare": 1}
        for i in range(5):
            step(state, x := tt.arange(2.0) + i)
        x += 1
        assert state["params"] is params and state["order"] is order
        return plain(state)

    assert program(tt.function(descend)) == program(descend)
    assert runs == ["traced"] * 2  # the first call changes the structure


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("a.append(b * 2)", "[], tt.ones(1)"),
        ("a[0][0] = a[0][0] + b.pop()", "([tt.ones(1)],), [1, 2, 3]"),
        ("a['n'] += 1; b.add(a['n'])", "{'n': 0}, set()"),
        ("a.w = a.w * 2; b[0] = b[0] + a.w", "State(tt.ones(1)), [tt.ones(1)]"),
        ("a['s'] = State(a.pop('s').w + b)", "{'s': State(tt.ones(1))}, tt.ones(1)"),
        ("a[0] = a[0] + 1; b[1] = b[0] * 2", "[[tt.ones(1), tt.ones(1)]] * 2"),
        ("a[0] = a[0] + 1; b[...] = outside[0]", "outside, tt.ones(1)"),
        ("a.shape = a.shape + (1,)", "tt.ones(1), None"),
        ("a.T[0] += 1; b.w += 1", "tt.arange(4.0).reshape(2, 2).T, State(0)"),
        ("a += 1; outside.append(b * 1)", "[tt.ones(2)] * 2"),
    ],
)
def test_arguments_change_as_in_the_python(body, arguments):
    def program(wrap):
        cells = define("State = dataclasses.make_dataclass('State', 'w')", "pass")
        exec(f"outside = [tt.ones(1)]\ndef g(a, b): {body}", cells)
        g, given = wrap(cells["g"]), eval(arguments, cells)
        for _ in range(3):
            g(*given)
        states = [x["s"] if isinstance(x, dict) and "s" in x else x for x in given]
        return plain([cells["outside"], [getattr(x, "w", x) for x in states]])

    assert program(tt.function) == program(lambda f: f)


def test_a_log_among_the_arguments_is_not_traced_at_every_call(monkeypatch):
    runs, log = python_runs(monkeypatch), []
    f = tt.function(lambda x, log: log.append(x * len(log)))
    for _ in range(20):
        f(tt.ones(()), log)
    assert (tt.stack(log).tolist(), runs.count("op by op")) == (list(range(20)), 11)


def test_what_cannot_be_done_once_the_python_has_acted_is_refused():
    shared, log = [tt.ones(1)], []
    with pytest.raises(NotImplementedError, match="also reaches by another way"):
        tt.function(lambda a: shared.append(a[0]) or a[-1])(shared)
    with pytest.raises(NotImplementedError, match="input_signature describes"):
        tt.function(lambda a: a.clear(), input_signature=[[tt.TensorSpec()]])([np.ones(1)])
    with pytest.raises(NotImplementedError, match=r"has a handler .* and changes a list"):
        tt.function(lambda a: log.append(1) or is_definite(a))(np.eye(2))


def test_an_update_of_a_local_array_is_refused_op_by_op_too():
    log = []
    f = tt.function(lambda x: x.fill(0) if len(log) > 1 else log.append(1))
    f(np.ones(1)), f(np.ones(1))
    with pytest.raises(NotImplementedError, match="local array"):
        f(np.ones(1))


def is_definite(a):
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return False
    return True


def test_a_handler_inside_fires():
    f = tt.function(is_definite)
    assert [bool(f(np.eye(2) * k)) for k in (1, -1, 1)] == [True, False, True]
    with pytest.raises(NotImplementedError, match="a branch has a handler for an error of chol"):
        tt.cond(tt.asarray(True), is_definite, lambda a: False, tt.eye(2))


def test_op_by_op_stays_in_the_context_of_its_arguments(server):
    x, f = tt.ones(2), tt.function(lambda x: tt.ones(2) * (random.random() >= 0) + x)
    with tt.connect(server.url, new=True):
        for _ in range(3):
            assert_matches(f(x), np.full(2, 2.0))


@pytest.mark.parametrize(
    ("setup", "statement", "message", "is_fit_for_cond"),
    [
        ("k = iter(range(9))", "x = x + next(k)", "an iterator", False),
        ("k = np.random.default_rng(0)", "x = x + k.random()", "random numbers", False),
        ("", "x = x + np.random.default_rng().random()", "random numbers", True),
        ("", "x = x + time.time()", "reads the clock", True),
        ("n = 0", "n += 1; x = x + n", "changes 'n' and computes with it", False),
        ("n = None", "n = x + 1", "keeps a traced array in 'n'", False),
    ],
)
def test_python_that_runs_once_for_many_is_refused(setup, statement, message, is_fit_for_cond):
    x = tt.zeros(())
    uses = [
        lambda f: tt.while_loop(lambda x: x < 0, f, (x,)),
        lambda f: tt.while_loop(lambda x: f(x) < 0, lambda x: x, (x,), maximum_iterations=1),
        lambda f: tt.function(lambda x: tt.while_loop(lambda x: x < 0, f, (x,)))(x),
        lambda f: tt.function(f).trace(x),
        *[lambda f: tt.cond(x > 0, f, lambda x: x, x)] * (not is_fit_for_cond),
    ]
    for use in uses:
        with pytest.raises(NotImplementedError, match=message):
            use(define(setup, f"{statement}; return x")["f"])
    if is_fit_for_cond:
        f = define(setup, f"{statement}; return x")["f"]
        g = tt.function(lambda x: tt.cond(x == 0, f, lambda x: x, x))
        assert len({float(g(x)) for _ in range(3)}) == 3


def test_a_branch_may_fill_a_cache_but_not_edit_its_operands():
    x, cells = tt.ones(()), define("g = functools.cache(lambda: 2)", "return x * g()")
    assert tt.cond(x > 0, cells["f"], copy.copy, x) == 2
    for operand, edit in [
        ([], list.append),
        (types.SimpleNamespace(), lambda k, y: setattr(k, "y", y)),
    ]:
        with pytest.raises(NotImplementedError, match="whichever is chosen"):
            tt.cond(x < 0, edit, lambda *_: None, operand, 1)
