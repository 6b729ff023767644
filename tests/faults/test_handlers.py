"""Promise 3: a handler that was written for NumPy's error catches it, and no failure is lost."""

import contextlib
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, assert_matches, endless_loop, here
from support.op_samples import ROWS
from support.sample_inputs import SOURCES, evaluate
from teletensor._remote.attachment import Attachment

pytestmark = pytest.mark.usefixtures("shared_ctx")

MISTAKES = [
    "np.linalg.cholesky(-m)",
    "np.linalg.inv(m * 0)",
    "np.linalg.solve(m * 0, m)",
    "np.linalg.eig(m * np.nan)",
    "np.linalg.matrix_power(m * 0, -1)",
    "x[i]",
    "x[[0, 7]]",
    "x[x > 1][[0, 3]]",
    "m[np.ones(2, bool), [0, 1, 0]]",
    "m[np.ones(2, bool), [0, 1, 0]] = 1",
    "np.take(x, i)",
    "x[i] = 1",
    "m[i[2]]",
    "x[x > 1].reshape(5)",
    "x[1:][i] += 1",
    "np.add.at(x, i, 1)",
    "np.add.at(m, (0, i), 1)",
    "np.add.at(m, (0, 0, i), 1)",
    "np.add.at(m, i[2], 1)",
    "np.power.at(x, i[:2], -x[1])",
    "x[x > 1] = i",
    "x ** -x",
    "x **= -x",
    "x ** 3, x ** -1",
    "x **= -1",
    "function(lambda a: a ** -1)(x)",
    "np.power(x, -x, out=x)",
    "x[x > 9].max()",
    "np.argmin(x[x > 9])",
    "x[x > 1] + i",
    "np.nanargmax(m * np.nan)",
    "np.bincount(-i)",
    "np.repeat(i, -i)",
    "np.average(i, weights=i * 0)",
    "xp.random.default_rng(0).normal(0, -m - 1)",
    "function(lambda a: np.linalg.inv(a * 0) + 1)(m)",
    "function(lambda a: a.__setitem__(i, 0))(x)",
]


def trips_of(ctx, work):
    before = ctx.stats().round_trips
    work()
    return ctx.stats().round_trips - before


def outcome(code, xp):
    space = {"np": np, "xp": xp, "function": tt.function if xp is tt else lambda f: f}
    space.update(m=xp.eye(2), x=xp.arange(4), i=xp.asarray([0, 1, 7]))
    try:
        exec(code, space)
    except (ValueError, IndexError, ZeroDivisionError) as error:
        return next(x for x in type(error).__mro__ if not issubclass(x, tt.Error)), space["x"]
    return None, space["x"]


@pytest.mark.parametrize("code", MISTAKES)
def test_a_handler_catches_what_it_would_with_numpy(shared_ctx, code):
    expected, _ = outcome(code, np)
    for _ in range(2):  # an op that has been sent before takes another path
        caught, x = outcome(code, tt)
        assert caught is expected is not None
        assert x.tolist() == [0, 1, 2, 3]
    shared_ctx.sync()


def test_only_an_op_that_can_fail_waits_and_only_for_its_handler(shared_ctx):
    m, x = tt.eye(2), tt.arange(4)
    sure = tt.function(lambda a: a @ a + 1)

    def cannot_fail():
        x[x > 1] = 0
        x[1:] += 1
        x[x > 1][::-1]
        x[[0, 3]] += np.take(x, np.arange(2))
        return x**3, x - 1, m**m, m / 0, x[x > 1].mean() * 2, np.sort(x), np.linalg.det(m), sure(m)

    def can_fail():
        return np.linalg.inv(m), x[x * 0]

    def under(kind, work):
        with contextlib.suppress(kind):
            work()

    assert trips_of(shared_ctx, can_fail) == 0
    for kind, work, trips in [
        (Exception, cannot_fail, 0),
        (KeyError, can_fail, 0),
        (IndexError, can_fail, 1),
        (Exception, can_fail, 2),
    ]:
        assert trips_of(shared_ctx, lambda: under(kind, work)) == trips  # noqa: B023


def test_want_of_memory_is_caught_by_a_handler_that_names_it(shared_ctx):
    with pytest.raises(MemoryError):
        tt.zeros(10**13)
    with contextlib.suppress(Exception):
        trips = trips_of(shared_ctx, lambda: tt.zeros(1 << 20))
    assert trips == 0


def test_a_handler_is_not_given_an_earlier_ops_failure(shared_ctx):
    np.linalg.inv(tt.zeros((2, 2)))
    bad = np.linalg.inv(tt.zeros((3, 3)))
    try:
        np.linalg.cholesky(tt.eye(2)), np.linalg.cholesky(bad)
    except np.linalg.LinAlgError:
        pytest.fail("neither factorisation failed")
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError, match="inv: Singular"):
            shared_ctx.sync()


@pytest.mark.filterwarnings("ignore:.*has waited")
@pytest.mark.parametrize("name", ROWS if EXHAUSTIVE else sorted(ROWS)[::16])
def test_no_sample_fails_behind_its_handlers_back(shared_ctx, name):
    def fed(expression, dtype, change):
        names = set(re.findall(r"\w+", expression)) & SOURCES[dtype].keys()
        arrays = {x: tt.asarray(SOURCES[dtype][x]) for x in names}
        arrays.update({x: arrays[x][:2, :5].copy() for x in names & set("abc")})
        return {x: y if x == "k" else change(y) for x, y in arrays.items()}

    changes = [
        (float, lambda x: x * 0),
        (float, lambda x: x * np.nan if x.dtype.kind == "f" else x * 99),
        (int, lambda x: -x * 99),
        (float, lambda x: x[tt.zeros(len(x), bool)]),
    ]
    if EXHAUSTIVE:
        changes += [
            (float, lambda x: x * np.inf if x.dtype.kind == "f" else x),
            (float, lambda x: -x if x.dtype.kind == "f" else x),
            (complex, lambda x: x * np.nan if x.dtype.kind == "c" else x),
            (float, lambda x: x[tt.arange(len(x)) > 0]),
        ]
    late = []
    for expression in ROWS[name] if EXHAUSTIVE else ROWS[name][:2]:
        for dtype, change in changes:
            arrays = fed(expression, np.dtype(dtype), change)
            with contextlib.suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                evaluate(expression, tt, arrays)
            while (failure := unseen(shared_ctx)) is not None:
                late += [f"{expression}: {failure!r}"] * (not isinstance(failure, MemoryError))
    assert late == []


def look_for_a_file():
    with contextlib.suppress(FileNotFoundError):
        tt.load("absent.npy")


def unseen(ctx):
    try:
        return ctx.sync()
    except tt.Error as error:
        return error


@pytest.mark.parametrize(
    "wait",
    [
        lambda ctx, x: x.resolve(),
        lambda ctx, x: np.tile(x, 1 << 17).resolve(),
        lambda ctx, x: len(x[x > 0]),
        lambda ctx, x: ctx["awaited"],
        lambda ctx, x: look_for_a_file(),
    ],
    ids=["small", "large", "length", "name", "file"],
)
def test_a_failure_that_no_handle_holds_is_raised_once_by_the_next_wait(shared_ctx, wait):
    x = shared_ctx["awaited"] = tt.arange(3)
    line = here(1)
    dependent = np.linalg.inv(tt.zeros((2, 2))) + 1
    wait(shared_ctx, x + x)
    del dependent
    assert x.status().ok
    with pytest.raises(np.linalg.LinAlgError, match=re.escape(line)):
        wait(shared_ctx, x + x)
    wait(shared_ctx, x + x)
    del shared_ctx["awaited"]
    shared_ctx.sync()


def test_a_failure_that_was_read_is_not_raised_again():
    x = tt.arange(3)
    bad = x**-x
    with pytest.raises(ValueError, match="negative"):
        bad.resolve()
    del bad
    assert_matches(x, [0, 1, 2])


def test_nor_is_another_op_of_the_same_call(shared_ctx):
    slope = tt.grad(lambda x: tt.nn.sparse_softmax_cross_entropy(x, -1))(tt.ones(3))
    assert not slope.status().ok
    del slope
    assert_matches(tt.ones(1), [1.0])
    assert "out of range" in str(unseen(shared_ctx))


def test_closing_logs_the_failures_that_nobody_saw(ctx, caplog):
    zeros = tt.zeros((2, 2))
    seen, mended, line = np.linalg.inv(zeros), tt.arange(2), here(2)
    mended **= -mended
    held = np.linalg.cholesky(zeros)
    assert not seen.status().ok and mended.recover().tolist() == [0, 1]
    zeros[tt.asarray([5])]
    ctx.close()
    first, second = caplog.messages
    assert "LinAlgError: cholesky" in first and line in first and "IndexError" in second
    del held


def test_closing_gives_up_on_work_that_does_not_end_and_says_so(ctx, caplog, monkeypatch):
    monkeypatch.setattr("teletensor._transport.link._VERDICT_SECONDS", 0)
    np.linalg.inv(endless_loop(tt.ones((1, 1))))
    ctx.close()
    assert "closed before its last ops had run" in caplog.text


def test_an_unseen_failure_is_logged_at_the_end_of_a_script(server):
    code = "import sys, teletensor as tt; tt.connect(sys.argv[1]); tt.linalg.inv(tt.zeros((2, 2)))"
    ended = subprocess.run([sys.executable, "-c", code, server.url], capture_output=True, text=True)
    assert "inv: Singular matrix (issued at <string>:1)" in ended.stderr


def test_a_line_that_keeps_waiting_is_named_once(ctx):
    x = tt.ones(())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        line = sys._getframe().f_lineno + 2
        for _ in range(320):
            float(x + 1)
    assert [(x.filename, x.lineno) for x in caught] == [(__file__, line)]
    assert "300 times" in str(caught[0].message)


def test_a_handler_waits_for_the_positions_of_an_at_and_not_for_its_work(shared_ctx, monkeypatch):
    awaited, submit = [], Attachment.submit
    x, rows = tt.zeros((2, 3)), tt.asarray([1, 1, 0])
    monkeypatch.setattr(Attachment, "submit", lambda *a: awaited.append(a[1].name) or submit(*a))
    monkeypatch.setattr(Attachment, "_await", lambda *_: awaited.append("a wait"))
    with contextlib.suppress(IndexError):
        np.add.at(x, rows, 1.0)
    assert awaited[-3:] == ["gather", "a wait", "scatter"]
    assert x.tolist() == [[1, 1, 1], [2, 2, 2]]
