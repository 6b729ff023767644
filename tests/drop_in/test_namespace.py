"""`teletensor.numpy` has NumPy's names, and a line means with it what it means with NumPy."""
# ruff: noqa: E501

import contextlib
import importlib
import inspect
import io
import pickle
import warnings

import numpy
import pytest

import teletensor as tt
import teletensor.numpy as tnp
from support import assert_equal_arrays, public_type

pytestmark = pytest.mark.usefixtures("shared_ctx")

CONNECTING = 1  # round trip
MODULES = ["", ".fft", ".lib", ".lib.stride_tricks", ".linalg", ".ma", ".polynomial", ".random"]
MODULES += [".polynomial.chebyshev", ".polynomial.polynomial", ".testing", ".typing"]
SETUP = "v = np.arange(1.0, 7); m = v.reshape(2, 3) ** 2; k = np.array([3, 0, 2])"


def run(np, lines):
    """The value of the last of the lines, or the type of their error."""
    *statements, last = f"{SETUP}; {lines}".split("; ")
    names = {"np": np, "numpy": numpy, "io": io, "pickle": pickle, "__name__": "program"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".* does not run on the server")
        try:
            exec("\n".join(statements), names)
            return eval(last, names)
        except Exception as error:
            return public_type(error)


def check(got, want, *, is_remote):
    if isinstance(want, list | tuple):
        assert type(got).__name__ == type(want).__name__
        for x, y in zip(got, want, strict=True):
            check(x, y, is_remote=is_remote)
    elif type(want) is numpy.ndarray and want.dtype.kind in "biufcMm" and want.dtype.isnative:
        assert isinstance(got, tt.TensorHandle) == is_remote
        assert_equal_arrays(numpy.asarray(got), want)
    elif isinstance(got, tt.TensorHandle):
        assert is_remote
        assert_equal_arrays(got.resolve(), want)
    else:
        assert (type(got), repr(got)) == (type(want), repr(want))


@pytest.mark.parametrize("path", MODULES)
def test_no_name_is_missing(path):
    ours, theirs = (importlib.import_module(x + path) for x in ("teletensor.numpy", "numpy"))
    names = {*getattr(theirs, "__all__", ()), *(x for x in dir(theirs) if not x.startswith("_"))}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        assert [name for name in names if not hasattr(ours, name)] == []
        assert set(dir(ours)) >= set(dir(theirs))
        for name in names:
            with contextlib.suppress(TypeError, ValueError):  # not all of NumPy's have one
                if not inspect.isclass(x := getattr(theirs, name)):
                    expected = inspect.signature(x)
                    assert inspect.signature(getattr(ours, name)) == expected, name


def test_a_star_import_and_a_missing_name():
    names = {}
    exec("from teletensor.numpy import *", names)
    assert set(names) - {"__builtins__"} == set(numpy.__all__)
    with pytest.raises(AttributeError, match="removed"):
        tnp.float_  # noqa: B018
    with pytest.raises(ImportError):
        importlib.import_module("teletensor.numpy.nothing")


def test_what_holds_no_array_is_numpys_own():
    for name in ["float32", "dtype", "pi", "newaxis", "s_", "errstate", "finfo", "ma", "seterr"]:
        assert getattr(tnp, name) is getattr(numpy, name)
    assert tnp.linalg.LinAlgError is numpy.linalg.LinAlgError
    assert tnp.__version__ == numpy.__version__


ON_THE_SERVER = """
np.zeros((2, 3), np.float32, "F"), np.ones(2, bool), np.full((2,), 7), np.eye(2, k=1), np.identity(2)
np.arange(5), np.arange(1, 2, 0.25), np.linspace(0, 1, 4), np.logspace(0, 2, 3), np.tri(3)
np.ndarray((2, 0), dtype=int), np.empty((0, 2)), np.zeros(2, like=v), np.ones(2, device="cpu")
np.array([[1, 2], [3, 4.5]]), np.array(3), np.array(range(3), ndmin=2), np.asarray((True, False))
np.array([v, v * 2]), np.array([[v[0], 1], [v.sum(), 2.5]]), np.asarray([m[0], [1, 2, 3]], "f4")
np.array(numpy.ones((2, 3)).T), np.asarray(numpy.arange(3)), np.ascontiguousarray(m.T)
np.mgrid[0:3, 1:2:3j], np.mgrid[:4], np.ogrid[0:2, 0.5:2], np.mgrid[0 : k[0], :2]
np.r_[v, 0, 1:3], np.r_[1:4, 0.5], np.r_[m, m], np.r_[k.astype("i1"), 2], np.r_["0,2", v, v]
np.c_[v, v], np.c_[m, [1, 2]], np.c_[[1, 2], [3, 4]], np.c_[v[:1], 3]
np.indices((2, 3)), np.indices((2, 1), float, sparse=True), np.fromfunction(lambda i, j: i - j, (2, 2))
np.hanning(5), np.hamming(4), np.bartlett(4), np.blackman(5), np.kaiser(4, 2.0)
np.tril_indices(3), np.diag_indices(2), np.meshgrid([1, 2], range(3)), np.ix_([0, 1], [2])
np.tile([1, 2], 2), np.repeat(3, 2), np.outer([1, 2], [3, 4]), np.pad([1], 2), np.diag([1, 2])
np.sort([3, 1, 2]), np.unique([1, 1, 2], return_counts=True), np.concatenate([[1], [2.0]])
np.fromiter((x * x for x in range(3)), int), np.frombuffer(b"ab", "u1"), np.fromstring("1 2", sep=" ")
np.sin([0.0, 1.0]), np.add([v, v], 1), np.add.outer([1, 2], range(2)), np.maximum.reduce([v, 7 - v])
np.add.reduce(m, 1), np.multiply.accumulate(k), np.add.reduceat(v, [0, 2]), np.divmod(v, 4)
np.add(v, 1, out=v); np.negative(m, m); np.add.at(k, [0, 0], 1); v, m, k
np.mean([v, v * 3], axis=0), np.max([v.sum(), m.sum()]), np.vstack([v, [0] * 6])
np.linalg.solve([[2, 0], [0, 4]], [1, 1]), np.linalg.slogdet(m @ m.T), np.linalg.norm(m, axis=0)
np.fft.rfft(v), np.fft.fftfreq(4, 0.5), np.fft.fftshift([1, 2, 3]), np.emath.logn(2, v)
np.polynomial.polynomial.polyval(m, [1, 2, 3]), np.polynomial.legendre.leggauss(3)
np.polynomial.chebyshev.chebfit(v, v**2, 2), np.poly(k), np.polynomial.hermite.hermval(v, k)
np.apply_along_axis(lambda row: row[::-1], 1, m), np.pad(v, 1, lambda *_: None)
np.lib.stride_tricks.as_strided(v, (4, 3), (8, 8)), np.require(m.T, "f4", "C"), np.asarray_chkfinite(v)
w = np.lib.stride_tricks.as_strided(v, (2,), (16,)); w[:] = 0; np.require(k, None, "W")[0] = 1; v, k
f = io.BytesIO(); np.save(f, m); f.seek(0); np.load(f)
f = io.BytesIO(); np.savez(f, v, k=k); f.seek(0); list(dict(np.load(f)).values())
f = io.StringIO(); np.savetxt(f, m); f.seek(0); f.getvalue(), np.loadtxt(f, unpack=True)
[x.__imul__(2) for x in np.nditer(m.T, op_flags=["readwrite"])] and m
it = np.nditer([v[::-1], m.ravel()], ["external_loop"], [["writeonly"], ["readonly"]]); it[0] = it[1]; v
np.ndarray.sum(m, axis=0), v.view(np.ndarray), np.zeros(2, ">f4").astype(float).tolist()
np.arange("2020-01", "2020-03", dtype="M8[M]"), k.astype("m8[s]"), np.array(["2020-02", "NaT"], "M8")
k * np.timedelta64(1, "D"), np.datetime64("2020-01-01") + k, np.is_busday(k.astype("M8[D]"))
"""
HERE = """
np.sqrt(2.0), np.sum([1, 2]), np.prod(m.shape), np.power(1j, 0.5), np.mean(range(4)), np.dot(2, 3)
np.array(["a", "bc"]), np.array([1, None]), np.zeros(2, "i4,f4"), np.full(2, "x"), np.ones(1, object)
k.astype("m8[1000ms]").tolist(), np.zeros(1, np.longdouble).dtype, np.arange(2, dtype=">i4")
k.astype(str), v.astype(object), k.astype(">i2"), np.where(k > 1, "a", "b")
np.array([k, v], object).shape, np.array(["a", "b", "c", "d"])[k], np.array(k, dtype=str)
np.sin(numpy.ones(2)), np.stack([numpy.ones(1)]), np.zeros_like(numpy.ones(2)), np.asmatrix([1])
a = numpy.zeros(4); np.reshape(a, (2, 2))[0] = 1; np.copyto(a[2:], v[:2]); a
b = bytearray(2); np.frombuffer(b, "u1")[0] = 7; b
isinstance(v, np.ndarray), isinstance(numpy.ones(1), np.ndarray), isinstance([1], np.ndarray)
isinstance(v.sum(), np.ndarray), np.isscalar(v[0]), np.isscalar(v), type(v) == np.ndarray
isinstance(np.add, np.ufunc), np.add.nin, np.add.identity, np.abs is np.absolute, np.sin.__name__
pickle.loads(pickle.dumps(np.add)) is np.add, pickle.loads(pickle.dumps(np.sum)) is np.sum
T = type("T", (np.ndarray,), {}); x = v.view(T); isinstance(x, T), isinstance(v, T), x.tolist()
np.testing.assert_equal({"a": v}, {"a": v}), np.testing.assert_allclose(m, m + 1e-12)
T = type("T", (np.ndarray,), {}); x = np.ones(2).view(T); x[0] = 3; x.tolist()
a = np.asmatrix(m[:, 1:]); m[0, 1] = 5; m += 1; a, v[1:].base is v, np.isfortran(m.T), repr(k.flags)
k.astype("M8[D]").astype(str), np.datetime_as_string(k.astype("M8[s]")), k + np.ma.masked_equal([1, 2, 3], 2)
it = np.nditer(m, ["multi_index"], ["readwrite"]); [(it.multi_index, float(x)) for x in it]
[v.__setitem__(i[0] - 5, x + 9) for i, x in np.ndenumerate(v)] and v.tolist()
[v.__setitem__(5, x + 1) for x in np.nditer(v)] and v.tolist()
a = np.ma.array(v); v[1] = 9; a, m * np.matrix(np.eye(3))
np.testing.assert_array_equal(v, v + 1)
np.testing.assert_equal(v[0], 2)
np.zeros(-1)
np.array([[1], [1, 2]])
np.asarray_chkfinite(v / 0)
np.polynomial.Polynomial(k)(2.0), np.format_float_positional(v[1] / 3, 2), np.shape(m), np.ndim(1)
"""


@pytest.mark.parametrize("lines", ON_THE_SERVER.strip().splitlines())
def test_arrays_are_numpys_and_on_the_server(lines):
    want = run(numpy, lines)
    assert not isinstance(want, type)
    check(run(tnp, lines), want, is_remote=True)


@pytest.mark.parametrize("lines", HERE.strip().splitlines())
def test_numbers_and_what_the_server_cannot_hold_stay_here(lines):
    check(run(tnp, lines), run(numpy, lines), is_remote=False)


def test_a_scalar_passes_for_numpys():
    import numbers

    total, count = tnp.ones(2).sum(), tnp.arange(2).sum()
    assert isinstance(total, float) and isinstance(total, numbers.Real)
    assert isinstance(count, tnp.integer) and not isinstance(count, float)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "Newton-CG"])
def test_a_solver_takes_what_its_callbacks_make(method):
    from scipy.optimize import minimize

    def solve(np):
        goal = np.array([1.0, 2])
        slopes = [lambda p: np.array([2 * p[0] - 2, 2 * p[1] - 4]), lambda p: 2 * (p - goal)]
        cost = lambda p: np.sum((p - goal) ** 2)  # noqa: E731
        return [minimize(cost, np.zeros(2), method=method, jac=x).x.tolist() for x in slopes]

    assert solve(tnp) == solve(numpy)


def test_large_arrays_are_made_where_they_live(ctx):
    n = 1000
    made = [tnp.zeros((n, n)), tnp.mgrid[:n, :n], tnp.indices((n, n)), tnp.tile([1.0, 2], n * n)]
    made += [tnp.r_[made[0], made[0]], tnp.polynomial.polynomial.polyval(made[3], [1, 2])]
    made += [*tnp.meshgrid(range(n), range(n)), tnp.array([made[0], made[0]])]
    stats = ctx.stats()
    assert stats.round_trips == CONNECTING and stats.bytes_sent < 100 * n
    assert all(x.size >= n * n for x in made)


def test_a_write_reaches_the_local_array_that_was_converted(ctx):
    local = numpy.zeros((3, 2))
    rows, snapshot = tnp.asarray(local[1:]), tnp.array(local)
    rows[0] += 1
    rows[[1], [1]] = 5
    snapshot += 9
    assert local.tolist() == [[0, 0], [1, 1], [0, 5]]
    with pytest.raises(ValueError, match="read-only"):
        local[0] = 1
    twin = tnp.asarray(local[1:])
    twin[0, 0] += 1
    twin[0, 0] -= rows[0, 0] - 1
    assert local.tolist() == [[0, 0], [1, 1], [0, 5]]
    other = numpy.ones(2)
    total = tnp.asarray(other).sum()
    assert total == 2 and other.flags.writeable
    del local
    before = ctx.stats().round_trips
    rows += 1
    assert ctx.stats().round_trips == before
    assert rows.tolist() == [[2, 2], [1, 6]]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_view_that_would_lose_a_write_is_read_only():
    x = tnp.arange(6.0)
    with pytest.raises(ValueError, match="overlap"):
        tnp.lib.stride_tricks.as_strided(x, (2, 2), (8, 8))[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        tnp.asmatrix(x)[0] = 1
    with pytest.raises(ValueError, match="outside"):
        tnp.lib.stride_tricks.as_strided(x, (4,), (16,))


@pytest.mark.parametrize(
    "options", [{}, {"precision": 2, "linewidth": 40}, {"threshold": 5, "edgeitems": 1}]
)
@pytest.mark.parametrize("shape", [(), (0, 2), (7,), (2000,), (40, 50), (3, 7, 8, 9)])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?", "c16"])
def test_text_is_numpys(options, shape, dtype):
    local = (numpy.random.default_rng(0).normal(size=shape) * 100).astype(dtype)
    x, local = tnp.array(local), numpy.array(local)
    with numpy.printoptions(**options):
        assert (str(x), f"{x}", tnp.array_repr(x)) == (str(local), f"{local}", repr(local))
        assert tnp.array2string(x, separator=",") == numpy.array2string(local, separator=",")


def test_printing_moves_only_what_it_shows_and_repr_is_the_handles(ctx):
    x = tnp.ones((1000, 1000)) * 2
    assert repr(x).startswith("TensorHandle")
    before = ctx.stats().round_trips
    assert str(x).startswith("[[2. 2. 2. ... 2. 2. 2.]")
    assert ctx.stats().round_trips == before + 1 and ctx.stats().bytes_received < 10_000


def test_small_arrays_that_were_made_here_are_read_without_waiting(ctx):
    x = tnp.array([[1, 2], [3, 4]])
    x[0, 1] = x[1, 0] * 2
    assert (x.T.tolist(), int(x[1, 1]), ctx.stats().round_trips) == (
        [[1, 3], [6, 4]],
        4,
        CONNECTING,
    )
    assert (x + 0).tolist() == [[1, 6], [3, 4]]
