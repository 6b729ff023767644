"""Local copies that nobody asked for with `resolve()`: their writes, gradients and sizes."""

import cmath
import functools
import logging
import math
import operator
import random
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, assert_equal_arrays

pytestmark = pytest.mark.usefixtures("shared_ctx")
GRID = np.arange(24.0).reshape(6, 4)


def cases(**functions):
    return pytest.mark.parametrize("call", functions.values(), ids=functions)


# ---- Writes


@cases(
    asarray=np.asarray,
    same_dtype=lambda x: np.asarray(x, float),
    contiguous=np.ascontiguousarray,
    view=lambda x: np.asarray(x[::-1, 1]),
    element_view=lambda x: np.asarray(x[0, 0, ...]),
    flat=lambda x: np.asarray(x.flat),
    to_numpy=lambda x: x.to_numpy(),
    dlpack=np.from_dlpack,
    masked=np.ma.array,
    strided=np.lib.stride_tricks.as_strided,
    nditer=lambda x: next(np.nditer(x, op_flags=["readwrite"])),
)
def test_what_numpy_would_not_have_copied_is_read_only(call):
    with pytest.raises(ValueError, match="read-only"):
        call(tt.asarray(GRID))[...] = -1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_read_only_copy_is_exact_and_stays_read_only(dtype):
    for local in (GRID.T.astype(dtype), np.zeros((0, 2), dtype), np.ones((), dtype)):
        copy = np.asarray(tt.asarray(local))
        assert_equal_arrays(copy, local)
        with pytest.raises(ValueError, match="WRITEABLE"):
            copy.setflags(write=True)


@cases(
    array=np.array,
    cast=lambda x: np.asarray(x, np.float32),
    resolve=lambda x: x.resolve(),
    resolve_after_to_numpy=lambda x: (x.to_numpy(), x.resolve())[1],
    scalar=lambda x: np.asarray(x.sum()),
    list=lambda x: np.asarray([x]),
    reversed=lambda x: np.ascontiguousarray(x[::-1]),
    permutation=lambda x: np.random.default_rng(0).permutation(x[0]),
)
def test_a_real_copy_is_writable(call):
    x = tt.asarray(GRID)
    copy = call(x)
    copy[...] = -1
    assert (copy == -1).all() and x.tolist() == GRID.tolist()


@cases(
    require=lambda x: np.require(x, requirements="W"),
    mean=lambda x: GRID.mean(0, out=x[0]),
    var=lambda x: GRID.var(0, out=x[0]),
    mean_of_all=lambda x: GRID.mean(out=x[0, 0, ...]),
    generator=lambda x: np.random.default_rng(0).random(out=x),
    permuted=lambda x: np.random.default_rng(0).permuted(x, out=x),
    buffer=np.frombuffer,
)
def test_local_code_that_cannot_fill_a_handle_raises(call):
    with pytest.raises((TypeError, ValueError)):
        call(tt.asarray(GRID))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@cases(
    generator=lambda x: np.random.default_rng(0).shuffle(x),
    legacy=lambda x: np.random.RandomState(0).shuffle(x),
    columns=lambda x: np.random.default_rng(0).shuffle(x.T),
    reversed=lambda x: np.random.default_rng(0).shuffle(x[::-1, 1:]),
    vector=lambda x: np.random.default_rng(0).shuffle(x[:, 1]),
    cube=lambda x: np.random.default_rng(0).shuffle(x.reshape(6, 2, 2)),
    python=lambda x: random.Random(0).shuffle(x),
    by_hand=lambda x: operator.setitem(x, 3, x[1]),
    method=lambda x: x.__setitem__(1, x[3]),
)
@pytest.mark.parametrize("make", [tt.asarray, tt.Variable])
def test_rows_move_as_an_ndarrays_do(call, make):
    x, expected = make(GRID), GRID.copy()
    call(x), call(expected)
    assert x.tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_under_another_name_loses_nothing():
    x, mix = tt.asarray(GRID), functools.partial(np.random.default_rng(0).shuffle)
    with pytest.raises(tt.Error, match="permutation"):
        mix(x)
    assert x.tolist() == GRID.tolist()


@cases(
    nditer=lambda x: [float(e) for e in np.nditer(x[::-1, ::2])],
    transposed=lambda x: [float(e) for e in np.nditer(x.T[::-1])],
    raw=lambda x: bytes(x.astype(int)),
    flat=lambda x: [(x.T.flat != 4).tolist(), (x.flat < x.T.flat).tolist()],
    text=lambda x: f"{(x / 10).astype('f4')[0, 1]}",
)
def test_elements_are_read_as_numpys_are(call):
    assert call(tt.asarray(GRID)) == call(GRID)


@pytest.mark.parametrize("key", [None, ..., (None, None)], ids=str)
@cases(converted=lambda x: x[1, 2], iterated=lambda x: next(iter(x))[2])
def test_an_array_made_from_a_scalar_that_was_read_shows_its_updates(call, key):
    def update(x):
        scalar = call(x)
        np.array(scalar)
        array = scalar[key]
        array *= 3
        return array.tolist(), float(scalar)

    assert update(tt.asarray(GRID)) == update(GRID)


def test_bytearray_takes_no_element_for_a_byte():
    with pytest.raises(tt.Error, match=r"tobytes\(\)"):
        bytearray(tt.arange(3))
    assert bytearray(tt.arange(3, dtype="uint8")) == bytearray(np.arange(3, dtype="uint8"))


# ---- Gradients


def accumulated(x):
    total = np.zeros(2)
    total += x**2
    return total


def filled(x, key):
    local = np.zeros(2)
    local[key] = x[key]
    return local


@cases(
    math=lambda x: math.exp(x[0]),
    cmath=lambda x: cmath.exp(x[0]).real,
    asarray=np.asarray,
    list=lambda x: np.array([x[0], x[1]]),
    scalar_type=lambda x: np.float64(x[0]),
    to_numpy=lambda x: x.to_numpy(),
    dlpack=np.from_dlpack,
    accumulator=accumulated,
    element=lambda x: filled(x, 0),
    slice=lambda x: filled(x, slice(2)),
    out=lambda x: np.cumsum(x, out=np.zeros(2)),
    at=lambda x: np.add.at(np.zeros(2), [0, 1], x) or 0,
    local_method=np.ones(2).dot,
    fallback=lambda x: np.frompyfunc(math.exp, 1, 1)(x).astype(float),
)
def test_a_conversion_that_would_cut_the_gradient_raises(call):
    with pytest.raises(tt.Error, match=r"no gradient passes.*(resolve|item)\(\)"):
        tt.grad(lambda x: (x + call(x)).sum())(tt.asarray([1.0, 2.0]))


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_traced_function_cannot_hide_a_conversion(is_cached):
    v, x = tt.Variable(2.0), tt.asarray(3.0)
    f = tt.function(lambda x: x * v * float(v))
    if is_cached:
        assert f(x).item() == 12
    with tt.GradientTape(), pytest.raises(tt.Error, match="no gradient passes"):
        f(x)


@pytest.mark.filterwarnings("ignore:.*does not run on the server")
def test_a_watched_value_can_be_printed_and_read_on_purpose(caplog):
    def loss(x):
        y = (x * x).sum()
        logging.getLogger("test").warning("loss %.1f", y)
        assert [str(y), f"{y:.1f}", "%.1f" % y, caplog.messages[-1][5:]] == ["5.0"] * 4  # noqa: UP031
        assert y.item() == y.resolve() == int(y) == float(tt.stop_gradient(y)) == 5
        assert np.array2string(x) == "[1. 2.]" and np.asarray(x > 1).any()
        return y

    assert tt.grad(loss)(tt.asarray([1.0, 2.0])).tolist() == [2, 4]


# ---- Sizes


@cases(
    asarray=np.asarray,
    to_numpy=lambda x: x.to_numpy(),
    tolist=lambda x: x.tolist(),
    dlpack=np.from_dlpack,
    iteration=list,
    masked=lambda x: np.asarray(x[x == 0]),
    strided=lambda x: np.lib.stride_tricks.as_strided(x[:2]),
    accumulator=lambda x: np.add(x, 1, out=np.zeros(x.shape)),
    list=lambda x: np.mean([x[:6000], x[6000:]], axis=0),
    rows=lambda x: np.array(list(x.reshape(12, -1))),
)
def test_a_conversion_stops_at_the_limit(shared_ctx, monkeypatch, call):
    monkeypatch.setattr(shared_ctx, "download_limit", 70_000)
    x, before = tt.zeros(12_000), shared_ctx.stats().bytes_received
    with pytest.raises(tt.Error, match=r"download_limit is 70,000.*resolve\(\)"):
        call(x)
    assert shared_ctx.stats().bytes_received - before < 72_000
    assert x.resolve().nbytes == 96_000


def test_a_loop_may_convert_more_than_the_limit_a_piece_at_a_time(shared_ctx, monkeypatch):
    monkeypatch.setattr(shared_ctx, "download_limit", 10_000)
    total = 0
    for row in tt.ones((4, 1000)):
        batch = np.asarray(row)
        total += batch.sum() + np.asarray(row).sum()
    assert total == 8000


def test_a_large_conversion_warns_once_for_each_line():
    half = tt.zeros(9 << 20, bool)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        np.asarray(half)
        for _ in range(2):
            np.any([half, half])
    [warning] = seen
    assert str(warning.message).startswith("numpy.any is downloading 18 MiB")
    assert warning.filename == __file__


def test_the_limit_is_a_number_of_bytes(ctx):
    assert ctx.download_limit == 2**30
    for wrong in (-1, "1GiB", math.nan, True):
        with pytest.raises(ValueError, match="download_limit is a number of bytes"):
            ctx.download_limit = wrong
    ctx.download_limit = None
    assert ctx.download_limit == math.inf


def test_only_a_network_is_limited(ctx, monkeypatch):
    ctx.download_limit = 0
    monkeypatch.setattr(type(ctx._attachment.link), "is_remote", False)
    assert np.asarray(tt.ones(1000)).sum() == 1000
