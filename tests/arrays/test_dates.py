"""Dates and durations against NumPy: values, dtypes and the types of errors."""

import ast
import datetime
import re

import numpy as np
import pytest

import teletensor as tt
from support import (
    EXHAUSTIVE,
    SAME_NUMPY,
    Server,
    assert_equal_arrays,
    assert_matches,
    compare,
    compare_each,
)
from support.sample_inputs import put_in

pytestmark = [
    pytest.mark.usefixtures("shared_ctx"),
    pytest.mark.filterwarnings("ignore:The 'generic' unit:DeprecationWarning"),
]

NAT = np.iinfo(np.int64).min
TICKS = np.array([[40, -3, NAT, 7], [7, 0, 19, -25], [2, 33, 7, 11]])
UNITS = [*"YMWDhms", "ms", "us", "ns", "ps", "fs", "as", "10ms", "15m", "3M"]
NOON = datetime.datetime(1970, 1, 1, 12)


def evaluate(expression, xp, unit="h", **more):
    """`d` has dates and `t` durations, each with a NaT in its first row. `e` and `u` have none."""
    arrays = {"d": TICKS.view(f"M8[{unit}]"), "t": TICKS.view(f"m8[{unit}]"), "i": TICKS[2]}
    arrays |= {"e": arrays["d"][1], "u": arrays["t"][2]}
    used = arrays.keys() & set(re.findall(r"\w+", expression))
    names = {name: xp.asarray(arrays[name].copy()) for name in used}
    names |= {"np": np, "xp": xp, "put_in": put_in, "datetime": datetime, "NOON": NOON}
    return eval(expression, {**names, "D": np.datetime64, "T": np.timedelta64, **more})


def check(expressions, unit="h", **more):
    """A line with one expression may raise. In a line of several, that would hide the others."""
    lines = [line.strip() for line in expressions.strip().splitlines()]
    with np.errstate(all="ignore"):
        for line in lines:
            if isinstance(ast.parse(line, mode="eval").body, ast.Tuple):
                evaluate(line, np, unit, **more)
    compare_each({x: lambda xp, x=x: evaluate(x, xp, unit, **more) for x in lines})


@pytest.mark.parametrize("unit", UNITS)
def test_every_unit(unit):
    check(
        """
        d, t, d.T[::-1], d[0, 2], d - e, d + u, t * 2.5, t / u, d < e, np.sort(d), np.nanmin(d)
        d.astype(int), i.astype(d.dtype), put_in(d, (1, 1), e[0]), np.unique(t), t.sum(1)
        e.astype('M8[M]')
        u.astype('m8[us]')
        """,
        unit,
    )


SAMPLES = {
    "arithmetic": """
        d + T(90, 'm'), T(1, 'D') + d, d - D('1970-01-02'), D('1970') - d, d + 1, d - i, -t, abs(t)
        t + u, t * i, 3 * t, t / 2, t // 2, t // u, t % u, divmod(t, u), t / T(1, 's')
        d + T('NaT', 's'), d - D('NaT', 's'), i * T(1, 'D'), D('2020-01') + i, d[1, 0] - d[2, 1]
        np.add(d, u, out=d), np.add(e, u, out=e.copy(), where=i > 5), np.subtract.outer(e, e)
        np.maximum(d, e), np.fmin(d, e), np.isnat(d), np.isnat(t), np.isfinite(d), np.isnan(t)
        d.__iadd__(u), t.__imul__(2), e.__iadd__(T(90, 'm')), d[1:].__isub__(T(1, 'D'))
        d + d
        d * 2
        d + 1.5
        t + 1.5
        t * t
        -d
        np.sqrt(t)
        round(u.astype('m8[ns]')[0])
        np.isnat(i)
        d.__isub__(e)
        t + T(1, 'M')
        """,
    "comparisons": """
        d == e, d != d, d >= D('1970-01-01T07'), t < T(1, 'D'), D('1970') < d, t > 7, t == 7
        d == 1.5, d != 1, d == t, i == d, i != D('1970'), t == [1.5] * 4, d == None, t != None
        d == '1970-01-01T07', d != 'x', d == np.array(['a'] * 4), e[0] in d, np.array_equal(d, d)
        d < 1
        d < t
        d > '1970-01-01'
        d == t[:2]
        """,
    "Python's objects": """
        e > NOON, NOON >= e, d == NOON, d != datetime.datetime(1970, 1, 1, 7), d == NOON.date()
        u < datetime.timedelta(hours=7), t == datetime.timedelta(hours=7), t == NOON, i == NOON
        e.astype('M8[D]') < NOON.date(), e.astype('M8[ns]') == NOON, e.astype('M8[D]') != NOON
        d == NOON.replace(hour=7, tzinfo=datetime.timezone.utc), bool(e[0] < NOON)
        e.astype('M8[ns]') < NOON
        e < NOON.date()
        e - NOON
        e + datetime.timedelta(1)
        """,
    "casts": """
        d.astype('M8[D]'), d.astype('M8[ns]'), d.astype('M8'), t.astype('m8'), t.astype(float)
        d.view('i8'), i.view('m8[s]'), (i / 2).astype('m8[s]'), t.astype(bool), d.astype('m8[h]')
        xp.asarray(d, 'M8'), xp.asarray(d, 'M8[s]'), xp.asarray([e[0], e[1]]), d.real, t.byteswap()
        xp.asarray(['2020-01', 'NaT', '2020-03-04'], 'M8'), xp.asarray('2020-01-01T10', 'M8[s]')
        xp.asarray([NOON, None], 'M8[ms]'), xp.asarray([1, 2], 'm8[s]'), xp.asarray(D('NaT', 's'))
        xp.asarray(np.arange(3), 'M8[D]'), xp.asarray(np.arange(3).astype('>M8[D]'), 'M8[h]')
        d.astype('M8[D]', casting='safe')
        xp.asarray(['soon'], 'M8[D]')
        """,
    "assignments": """
        put_in(d, (0, 0), '2001-02-03T04'), put_in(t, 0, 'NaT'), put_in(e, 1, None)
        put_in(d, 1, NOON), put_in(t, (0, 1), datetime.timedelta(2)), put_in(e, 0, D('2020'))
        put_in(d, np.isnat(d), D('1999-12-31')), put_in(t, ([0, 2], 1), [5, 6]), put_in(e, 0, 5)
        put_in(d, (..., slice(2)), ['2001', '2002-03']), put_in(t, 1, u.astype('m8[m]') // 2)
        put_in(d[::2].T, 1, d[1, 0]), d, put_in(i, 0, u[1].astype(int)), t.fill(T(1, 'D')), t
        np.add.at(t, [0, 0], T(1, 'D')), t, np.copyto(d, e, where=i > 5), d
        put_in(d, 0, 'soon')
        put_in(e, 0, 1.5)
        """,
    "sorting and searching": """
        np.argsort(d, None, 'stable'), np.sort(t, 0), np.lexsort(d), np.partition(e, 2)[2]
        np.searchsorted(np.sort(d, None), e), np.sort(e).searchsorted(D('1970-01-01T06:30'))
        np.unique(d), np.unique(t, True, True, True), np.unique(d[1:], axis=0), np.nonzero(t)
        np.isin(d, e), np.isin(d, [D('1970-01-01')]), np.intersect1d(d, e), np.setdiff1d(d, e)
        np.union1d(e, e.astype('M8[D]')), np.setxor1d(t, u), d[d > e], d[[2, 0], 1:], d.take(i % 5)
        np.where(d > e, d, D('NaT', 's')), np.select([i > 7], [e], D('1999'))
        np.clip(d, e[1], e[0])
        np.histogram(e, np.sort(e)[::3]), t.clip(T(0, 's')), np.count_nonzero(t), t.any(), t.all(0)
        """,
    "joining": """
        np.concatenate([e, e.astype('M8[s]')]), np.stack([u, u]), np.append(e, D('2020'))
        np.diff(d)
        np.diff(e, prepend=D('1970')), np.ediff1d(e), np.roll(d, 1), np.tile(e, 2), d.repeat(2, 0)
        np.insert(e, 1, D('2020')), np.delete(d, 1, 1), np.pad(e, 1, 'edge'), np.triu(t)
        np.pad(e, 1, constant_values=D('NaT', 'h')), np.gradient(u), np.iscomplex(d)
        np.concatenate([e, u])
        np.concatenate([e, i])
        """,
    "reductions": """
        d.min(), d.max(1), e.argmin(), d.argmax(0), np.nanmin(d), np.nanmax(t, 0), np.ptp(e)
        t.sum(0), u.sum(), t.mean(1), u.mean(), np.median(u), np.median(t, 0), t.cumsum(1)
        np.quantile(e, [0.25, 0.5]), np.percentile(u, 30)
        np.maximum.accumulate(e), np.add.reduceat(u, [0, 2]), e.min(initial=D('1960', 'h'))
        d.sum()
        d.mean()
        t.prod()
        t.std()
        e[:0].min()
        """,
    "creation": """
        xp.zeros(2, 'M8[D]'), xp.ones(2, 'm8[s]'), np.zeros_like(d), np.ones_like(t)
        xp.full(2, D('2020-05')), xp.full(2, '2020-05-06', 'M8[s]'), xp.full(2, NOON, 'M8[m]')
        np.full_like(d, 'NaT'), xp.full((2, 2), ['2020', '2021'], 'M8[D]'), xp.full(2, e[0])
        np.full_like(d[d > e], '2020'), np.full_like(t[t > u], T(1, 'D')), xp.full(1, T(5, 'ns'))
        xp.arange('2020-01', '2020-03', dtype='M8[D]'), xp.arange('2020-01', '2021', dtype='M8')
        xp.arange(D('2020-02'), D('2020-02-03'), T(7, 'h')), xp.arange(D('2021'), D('2018'), -1)
        xp.arange(D('2020-01-01'), 3), xp.arange(D('2020-01-01'), T(2, 'D'), T(12, 'h'))
        xp.arange(T(5, 's')), xp.arange(3, dtype='m8[10ms]'), xp.arange(T(1, 'm'), T(9, 's'))
        xp.arange(NOON.date(), datetime.date(1970, 1, 9), datetime.timedelta(3))
        xp.arange(D('2020-01-01'), D('2020-04-01'), T(1, 'W')), xp.arange(e[1], e[0], u[0])
        xp.arange(D('1700', 'ns'), D('1900', 'ns'), T(10**18, 'ns')), xp.arange(D('2020'), '2022')
        xp.arange(D('2020-01-01'), D('2020-04-01'), T(1, 'M'))
        xp.arange(D('2020'))
        xp.arange(D('2020'), D('NaT', 'Y'))
        xp.arange(D('2020'), D('2021'), 0)
        xp.arange(D('2020'), D('2022'), 0.5)
        xp.arange(D('2020'), D('2022'), D('2020'))
        """,
}


@pytest.mark.parametrize("subject", SAMPLES)
def test_samples(subject):
    for unit in ("h", "10ms", "s") if EXHAUSTIVE else ("h",):
        check(SAMPLES[subject], unit)


def test_scalars_of_pandas():
    pd = pytest.importorskip("pandas")
    check(
        """
        d > S, S >= d, d == S, d != pd.NaT, t + S, S - t, d + P, P + d, d - P, t / P, P / u, t // P
        u // P, P // t, t % P, pd.NaT == d, d - pd.NaT
        t < P, i * P, d == S.tz_localize('UTC'), put_in(d, 0, S), put_in(t, (0, 0), P)
        d < S.tz_localize('UTC')
        d + S
        """,
        pd=pd,
        S=pd.Timestamp("1970-01-01 07:00"),
        P=pd.Timedelta(90, "min"),
    )
    assert evaluate("e.max()", tt) - pd.Timestamp("1970-01-01") == pd.Timedelta(19, "h")


@pytest.mark.parametrize("dtype", ["M8[D]", "M8[s]", "M8[ns]", "m8[s]", "m8[M]"])
def test_reading(dtype):
    local = TICKS.view(dtype)
    x = tt.asarray(local)
    assert x.tolist() == local.tolist() and x.item(1) == local.item(1)
    assert [*map(repr, x[0])] == [*map(repr, local[0])]
    assert [str(x[1, i]) for i in range(4)] == [*map(str, local[1])]
    assert f"{x[0, 0]}" == f"{local[0, 0]}" and {local[1, 0]: "found"}[x[1, 0]] == "found"
    assert x.summarize_value() == str(local) and str(local) in repr(x)
    assert str(x.dtype) in x._repr_html_() and x.tobytes() == local.tobytes()
    assert_equal_arrays(np.asarray(x), local)
    assert not np.asarray(x).flags.writeable


def test_a_preview_has_times():
    local = np.datetime64("2020-01-01T00:00:00.000000001") + TICKS.view("m8[D]")
    preview = tt.asarray(local).preview()
    assert (preview.min, preview.max, preview.nans) == (np.nanmin(local), np.nanmax(local), 1)
    assert preview.counts.sum() == 11 and preview.bin_edges.dtype == local.dtype
    assert abs(preview.mean - np.datetime64("2020-01-09T21:49:05")) < np.timedelta64(1, "s")
    assert str(preview.min) in repr(preview) and "NaT" in preview._repr_html_()
    assert np.isnat(tt.full(3, "NaT", "m8[s]").preview().max)


def test_functions_and_variables():
    step = np.timedelta64(1, "m")

    @tt.function
    def advance(x, limit):
        x[0] = "1970-01-01"
        late = tt.cond(x.max() > limit, lambda: x + step, lambda: x - step)
        return tt.while_loop(lambda y: y.min() < limit, lambda y: y + 600 * step, [late])

    for step in (np.timedelta64(1, "m"), np.timedelta64(60, "s")):  # equal, but not alike
        [result] = advance(evaluate("e", tt), np.datetime64("1970-01-01T03"))
        assert_matches(result, evaluate("put_in(e, 0, 0)", np) + 1801 * step)
    clock = tt.Variable(np.datetime64("2020-01-01"))
    clock.assign("2021-02-28")
    clock += np.timedelta64(1, "D")
    assert clock.item() == datetime.date(2021, 3, 1)


def test_large_arrays_take_none_of_the_short_cuts_for_numbers():
    ticks = np.random.default_rng(0).integers(-(10**6), 10**6, (600, 500))
    ticks[::7, ::11] = NAT

    def compute(xp):
        d = xp.asarray(ticks.view("M8[s]"))
        t = (d - d[1]) * 2 + np.timedelta64(1, "m")
        some = t[1:7].mean(), t.sum(0), t.max(), np.nanmin(d), d.argmin(), (t > t[1, 1]).sum()
        return d.T.copy(), np.sort(d, None)[::999], np.concatenate([t, t])[::99], *some

    compare(compute)


@pytest.mark.skipif(not SAME_NUMPY, reason="versions differ in whether they wrap round or raise")
@pytest.mark.parametrize(
    "update", ["x += x", "x *= 4", "x[:] = x.view('m8[D]')", "np.add.at(x, [0, 1], x)"]
)
def test_an_overflow_is_numpys_and_a_failed_update_destroys_nothing(update):
    before = np.array([1, 2**62 + 1], "m8[s]")
    x, expected = tt.asarray(before), before.copy()
    try:
        exec(update, {"x": expected, "np": np})
    except OverflowError:
        expected = before
        with pytest.raises(OverflowError):
            exec(update, {"x": x, "np": np})
    else:
        exec(update, {"x": x, "np": np})
    assert_matches(x, expected)


@pytest.mark.parametrize("dtype", ["m8[2001ms]", "M8[1000us]", "M8[0s]", "M8[s/0]"])
def test_units_that_numpy_mishandles_are_refused(dtype):
    with pytest.raises(TypeError, match="is not supported"):
        tt.zeros(1, dtype)


def test_what_the_server_lacks_is_refused_or_fetched():
    d = evaluate("e", tt)
    with pytest.raises(TypeError, match=r"convert it with np\.datetime64"):
        assert d > "1970"
    with pytest.raises(TypeError, match=r"matmul: takes .* numbers, not datetime64\[h\]"):
        d @ d
    with pytest.warns(UserWarning, match="does not run on the server"):
        assert np.searchsorted(np.sort(d), NOON) == 3


def test_xarray_keeps_dates_on_the_server():
    xr = pytest.importorskip("xarray")

    def compute(xp):
        d = xr.DataArray(evaluate("d.astype('M8[ns]')", xp), dims=("y", "x"))
        gaps = d - d.isel(y=1)
        late = d.where(d > np.datetime64("1970-01-01T05", "ns"))
        found = gaps / np.timedelta64(1, "h"), late, d.isnull(), d.diff("x"), d.count("x")
        return [x.data for x in (*found, d.fillna(d[1]), d.max("y"), xr.concat([d, d], "y"))]

    compare(compute, check_order=False)


def test_named_dates_outlive_the_server(tmp_path):
    local = TICKS.view("M8[10ms]").T
    with Server("--state-dir", str(tmp_path)) as server, tt.connect(server.url, name="log") as ctx:
        ctx["times"] = tt.asarray(local)
        ctx.checkpoint()
    with Server("--state-dir", str(tmp_path)) as server, tt.connect(server.url, name="log") as ctx:
        assert_matches(ctx["times"], local)
