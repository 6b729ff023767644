"""`np.errstate` makes ops fail where NumPy's do."""

import contextlib
import re
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, SAME_NUMPY, assert_matches, here
from support.op_samples import ROWS
from support.sample_inputs import evaluate, inputs_of

pytestmark = pytest.mark.usefixtures("shared_ctx")

CONDITIONS = ("divide", "over", "under", "invalid")
CODE = [
    "x / 0",
    "np.log(x)",
    "np.sqrt(x - 1)",
    "np.exp(x * 1000)",
    "np.exp(x * -1000)",
    "(x * 5e307).sum()",
    "np.prod(x + 1e200)",
    "(x * 1e300).astype('f4')",
    "(x + np.nan).astype(int)",
    "i // 0",
    "i % i",
    "i.sum() * 2**62",
    "i[3] * 2**62",
    "i[3, ...] * 2**62",
    "np.multiply(i[3], 2**62)",
    "np.multiply(2**62, i[3], dtype=int)",
    "np.int64(2**62) * i[3]",
    "i * 2**62",
    "np.std(x * 1e200)",
    "x /= 0",
    "x[1:] *= 1e308",
    "x[i] /= 0",
    "np.divide.at(x, i, 0)",
    "np.divide(1, x, out=x)",
    "x.astype('f4')[1:] = x[1:] * 1e300",
    "np.where(x > 0, 1 / x, 0)",
    "function(lambda a: 1 / a * 2 + 1)(x)",
    "x + np.nan > 1, np.sort(x + np.nan), x * 2 + 1",
]


def raises(code, xp, condition):
    space = {"np": np, "function": tt.function if xp is tt else lambda f: f}
    space.update(x=xp.arange(4.0), i=xp.arange(4))
    try:
        with np.errstate(all="ignore", **{condition: "raise"}):
            exec(code, space)
    except FloatingPointError:
        assert xp is np or space["x"].tolist() == [0, 1, 2, 3]
        return True
    return False


@pytest.mark.parametrize("code", CODE)
def test_each_condition_raises_where_numpys_does(shared_ctx, code):
    assert [raises(code, tt, x) for x in CONDITIONS] == [raises(code, np, x) for x in CONDITIONS]
    shared_ctx.sync()


@pytest.mark.skipif(not SAME_NUMPY, reason="versions differ in what they report")
@pytest.mark.parametrize("name", ROWS if EXHAUSTIVE else sorted(ROWS)[::24])
def test_the_samples_raise_where_numpys_do(name):
    def fails(expression, xp):
        arrays = inputs_of(expression, xp, np.dtype(float))
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                with np.errstate(all="raise"):
                    evaluate(expression, xp, arrays)
            except FloatingPointError:
                return True
        return False

    assert [x for x in ROWS[name] if fails(x, tt) != fails(x, np)] == []


@pytest.mark.parametrize("size", [3, 1 << 19], ids=["small", "fusable"])
def test_without_a_handler_it_is_raised_on_reading(shared_ctx, size):
    x = tt.zeros(size)
    before = shared_ctx.stats().round_trips
    with np.errstate(divide="raise"):
        line = here(1)
        bad = (2 / (x * 3) + 1).sum()
        good = (x + 1).sum()
    infinite = (2 / (x * 3) + 1).sum()
    assert shared_ctx.stats().round_trips == before
    assert (float(good), float(infinite)) == (size, np.inf)
    with pytest.raises(FloatingPointError, match=f"divide by zero.*{re.escape(line)}"):
        float(bad)


def test_a_failed_update_can_be_recovered():
    x = tt.arange(4.0) + 0
    previous = np.seterr(divide="raise")
    try:
        x[1:] /= 0
    finally:
        np.seterr(**previous)
    assert not x.status().ok
    assert_matches(x.recover(), np.arange(4.0))


def test_a_function_follows_the_state_inside_it_and_that_of_each_call():
    @tt.function
    def quiet(a):
        with np.errstate(divide="ignore"):
            return 1 / a

    @tt.function
    def strict(a):
        with np.errstate(divide="raise"):
            return 1 / a

    plain, zero = tt.function(lambda a: 1 / a), tt.zeros(())
    assert float(plain(zero)) == np.inf
    with np.errstate(divide="raise"):
        assert float(quiet(zero)) == np.inf
        with pytest.raises(FloatingPointError):
            plain(zero)
    assert float(plain(zero)) == np.inf
    with pytest.raises(FloatingPointError):
        strict(zero)


def test_gradients_pass_through_such_ops(wrap):
    with np.errstate(all="raise"):
        gradient = tt.grad(wrap(lambda a: (a * a).sum() + np.exp(a).prod()))(tt.zeros(2))
    assert_matches(gradient, [1.0, 1.0])


def test_a_warning_that_a_filter_makes_an_error_reaches_its_handler():
    x = tt.zeros(2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="divide by zero encountered in log"):
            np.log(x)
        with np.errstate(divide="ignore"), contextlib.suppress(RuntimeWarning):
            logs = np.log(x)
    with contextlib.suppress(RuntimeWarning):
        logs = logs + np.log(x)
    assert logs.tolist() == [-np.inf] * 2


def test_a_callback_is_refused():
    with np.errstate(divide="call", call=print), pytest.raises(tt.Error, match='use "raise"'):
        tt.ones(2) / 0
