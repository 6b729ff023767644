"""`scipy.special` on handles, against SciPy itself."""

import itertools
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy
import scipy.special

import teletensor as tt
from support import SAME_NUMPY, Server
from teletensor._gradients import registry
from teletensor.scipy import special
from teletensor_protocol.errors import NoGradientError
from teletensor_protocol.ops.special import ufuncs
from teletensor_server.backends.on_numpy.special_limits import LIMITS, QUICK

pytestmark = pytest.mark.usefixtures("shared_ctx")

SCIPY = tuple(map(int, scipy.__version__.split(".")[:2]))
PUBLIC = sorted(name for name in ufuncs() if name[0] != "_")
IN_THE_WORKER = [name for name in PUBLIC if name in QUICK or name in LIMITS]
X = np.linspace(0.1, 0.9, 6)
rng = np.random.default_rng(0)


def remote(x):
    return tt.asarray(x) if isinstance(x, np.ndarray) else x


def assert_same(got, wanted, message="", rtol=0):
    assert isinstance(got, tuple) == isinstance(wanted, tuple), message
    for x, y in zip(got, wanted, strict=True) if isinstance(got, tuple) else [(got, wanted)]:
        assert isinstance(x, tt.TensorHandle), message
        assert (x.dtype, x.shape) == (y.dtype, y.shape), message
        # Beside another NumPy the server has another SciPy too.
        allowed = max(rtol, 0 if SAME_NUMPY else np.finfo(np.result_type(y, 1.0)).eps ** 0.5)
        np.testing.assert_allclose(x.resolve(), y, allowed, err_msg=message)


def check_loops(name, kinds):
    ufunc = ufuncs()[name]
    for loop in ufunc.types:
        given = loop.partition("->")[0]
        if set(given) <= set(kinds):
            orders = [np.arange(6) % 2 + 1 + i for i in range(ufunc.nin - 1)]
            inputs = [x.astype(kind) for x, kind in zip([*orders, X], given, strict=True)]
            inputs = [x + 0.25j if x.dtype.kind == "c" else x for x in inputs]
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                wanted = ufunc(*inputs)
            assert_same(ufunc(*map(remote, inputs)), wanted, f"{name} {loop}")


def test_ufuncs_give_scipys_bits():
    for name in IN_THE_WORKER[::4]:
        check_loops(name, "ldD")
    for name in ("mathieu_cem", "pro_ang1_cv"):  # in a child
        check_loops(name, "d")


@pytest.mark.large
def test_every_loop_of_every_ufunc():
    for name in PUBLIC:
        if name.startswith("obl_rad") and SCIPY < (1, 17):
            continue  # SciPy's own writes outside its memory
        # In single precision, SciPy's own never ends for some spheroidal functions.
        check_loops(name, "d" if name.startswith(("obl_", "pro_")) else "lfdFD")


@pytest.mark.parametrize(
    "name", ["erf", "xlogy", pytest.param("eval_legendre", marks=pytest.mark.large)]
)
def test_dtypes_and_python_numbers_choose_scipys_loop(name):
    ufunc = ufuncs()[name]
    operands = [True, 2, 0.5, 1j, np.float32(2), [1, 2], *(np.ones(2, x) for x in "?blfD")]
    for inputs in itertools.product(operands, repeat=ufunc.nin):
        if any(isinstance(x, np.ndarray) for x in inputs):
            try:
                wanted = ufunc(*inputs)
            except TypeError:
                with pytest.raises(TypeError, match=name):
                    ufunc(*map(remote, inputs))
            else:
                assert_same(ufunc(*map(remote, inputs)), wanted, str(inputs))


def test_a_ufuncs_keywords(wrap):
    def program(x, column):
        out, pair = np.full_like(x, 7), (np.zeros_like(x), np.zeros_like(x))
        assert special.erfinv(x, out=out, where=x > 0.5) is out
        special.sici(x, out=pair)
        own = x.copy()
        special.gammaln(own[::2], own[::2])
        narrow = special.betainc(2, column, x, dtype=np.float32)
        return out, *pair, own, narrow, special.beta.outer(x, x), special.erf(x.sum())

    column = np.array([[1.0], [2.0]])
    assert_same(wrap(program)(remote(X), remote(column)), program(X, column))


def test_a_local_out_is_written():
    out = np.zeros(6)
    assert special.erf(remote(X), out=out) is out
    np.testing.assert_array_equal(out, special.erf(X))


def test_a_known_number_beside_a_handle():
    x = remote(X)
    first, second = list(x)[:2]
    assert_same(special.betainc(first, x, second), special.betainc(X[0], X, X[1]))


def test_lengths_and_dtypes_that_depend_on_data(wrap):
    def program(x):
        y = np.real_if_close(x[x > 0.3] + 0j)
        return special.erf(y), special.jv(1, y), special.logsumexp(y), special.softmax(y)

    assert_same(wrap(program)(remote(X)), program(X), rtol=1e-15)


def test_mistakes_raise_scipys_errors_at_once():
    x = remote(X)
    with pytest.raises(ValueError, match="broadcast"):
        special.beta(x, x[:4])
    with pytest.raises(OverflowError):
        special.eval_hermite(2**70, x)
    with pytest.raises(TypeError):
        special.erf(x, out=tt.zeros(6, int))


def test_what_the_server_cannot_do_runs_here():
    with pytest.warns(UserWarning, match="scipy.special.agm.reduce"):
        assert special.agm.reduce(remote(X)) == special.agm.reduce(X)
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        special.gammaln(tt.zeros(3))


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"function": "seterr"}, "no ufunc"),
        ({"function": "_sf_error_test_function"}, "no ufunc"),
        ({"function": "beta"}, "takes 2 inputs"),
        ({"function": "erf", "loop": ["float64"]}, "has 2 dtypes"),
        ({"function": "erf", "loop": ["int8", "int8"]}, "erf"),
    ],
)
def test_only_scipys_ufuncs_and_loops_are_run(shared_ctx, attrs, message):
    with pytest.raises(tt.Error, match=message):
        shared_ctx.execute("scipy_special", remote(X), **attrs)


def test_large_arrays_of_any_layout():
    x = rng.random((300, 400))
    programs = [
        lambda x: special.erf(x.T[::-1]),
        lambda x: special.fresnel(x.astype("f4")),
        lambda x: special.eval_hermite(np.arange(40), x[:, :1]),
        lambda x: special.kv(1, x[:20].T * 1e5),  # in a child
    ]
    for program in programs:
        got, wanted = program(remote(x)), program(x)
        assert_same(got, wanted)
        assert isinstance(got, tuple) or got.strides == wanted.strides


@pytest.mark.large
def test_arrays_that_do_not_fit_go_in_chunks():
    with Server("--memory-limit", "32MiB") as small, tt.connect(small.url, new=True):
        x, local = tt.linspace(0, 1, 5_000_000), np.linspace(0, 1, 5_000_000)
        for function in (special.erf, lambda x: special.eval_legendre(3, x), special.itstruve0):
            y = function(x)
            assert_same(y[::100_000], function(local[::100_000]))
            assert_same(y.max(), function(local[-1]))
        assert_same(special.fresnel(x)[1][-5:], special.fresnel(local[-5:])[1])


def test_scipys_own_names_download_nothing(shared_ctx, monkeypatch):
    if SCIPY < (1, 16):
        pytest.skip("with SCIPY_ARRAY_API, this SciPy converts what it does not know")
    xr = pytest.importorskip("xarray")
    monkeypatch.setattr(shared_ctx, "download_limit", 0)
    local = rng.random(1 << 15)
    x, out = remote(local), tt.zeros(1 << 15)
    for name in ("erfinv", "erf", "ndtr", "digamma", "sinc", "zeta", "dawsn"):
        function = getattr(scipy.special, name)
        assert_same(function(x), function(local), name)
    assert_same(scipy.special.xlogy(2, x), scipy.special.xlogy(2, local))
    assert_same(scipy.special.polygamma(1, x), scipy.special.polygamma(1, local))
    assert scipy.special.erf(x, out=out) is out
    labelled = scipy.special.erfinv(xr.DataArray(x, dims="t"))
    assert labelled.dims == ("t",)
    assert_same(labelled.data, scipy.special.erfinv(local))


@pytest.mark.large
def test_without_scipys_switch(server, monkeypatch):
    monkeypatch.delenv("SCIPY_ARRAY_API")
    program = f"""if True:
        import sys, numpy as np, teletensor as tt
        ctx = tt.connect({server.url!r}, new=True)
        x = tt.linspace(0, 1, 100_000)
        assert float(np.exp(x)[0]) == 1 and "scipy" not in sys.modules
        from scipy.special import erfinv, zeta
        ctx.download_limit = 0
        y = erfinv(x) + zeta(3, x) + erfinv(x, dtype="f4")
        assert "teletensor.scipy" not in sys.modules
        x = x.resolve()
        assert np.array_equal(y.resolve(), erfinv(x) + zeta(3, x) + erfinv(x, dtype="f4"))
    """
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True, timeout=60)


# ---- The functions that are no ufuncs

TABLE = np.array([[1.0, 3, 3, -2], [-np.inf] * 4, [np.inf, 0, 1, 2], [np.nan, 1, 2, 3], [900] * 4])
WEIGHTS = np.array([0.0, -2, 0.5, 1])
WHOLE = np.arange(-2, 7)
SIGNED = np.array([-2.5, -0.5, 0.25, 3]) if SCIPY >= (1, 15) else X
CALLS = [
    *(("softmax", [x], {"axis": axis}) for x in (TABLE, X.astype("f4")) for axis in (None, -1)),
    *(("log_softmax", [x], {"axis": axis}) for x in (TABLE, WHOLE) for axis in (None, 0)),
    *(("logsumexp", [x], {}) for x in (X, X.astype("f4"), WHOLE, np.array(2.0))),
    ("logsumexp", [TABLE, 1], {}),
    ("logsumexp", [rng.random((3, 4, 5)), (0, 2)], {"keepdims": True}),
    ("logsumexp", [TABLE[[0, 4]]], {"axis": 1, "b": WEIGHTS}),
    ("logsumexp", [TABLE[[0, 4]]], {"axis": 1, "b": WEIGHTS, "return_sign": True}),
    ("logsumexp", [[1, 2, 3, 4]], {"b": WEIGHTS}),
    ("logsumexp", [X], {"b": 2}),
    *(("polygamma", [n, X], {}) for n in (0, 2, np.arange(6))),
    ("zeta", [X + 1], {}),
    ("zeta", [3], {"q": X}),
    ("multigammaln", [X + 3, 4], {}),
    *(("factorial", [x], {}) for x in (WHOLE, X, np.array([np.nan, -0.5, 200]), np.array(4))),
    ("comb", [WHOLE[:, None], WHOLE], {}),
    ("comb", [WHOLE[3:], 2], {"repetition": True}),
    ("perm", [5, WHOLE], {}),
    ("sinc", [X], {}),
    ("lambertw", [X], {}),
    ("lambertw", [-0.2], {"k": WHOLE}),
    ("jvp", [1, X, 2], {}),
    ("assoc_laguerre", [X, 2], {}),
    *(
        (f"spherical_{kind}n", [np.arange(3)[:, None], z, derivative], {})
        for kind in "ijky"
        for z, derivative in [(SIGNED, False), (SIGNED, True), (X + 1j, False), (2, True)]
    ),
]
if SCIPY >= (1, 16):
    CALLS.append(("logsumexp", [TABLE, 1, WEIGHTS], {"return_sign": True}))
    CALLS.append(("logsumexp", [TABLE, 1], {"return_sign": True}))
    CALLS.append(("spherical_jn", [1, SIGNED.astype("f4")], {}))


def test_other_functions_give_scipys_values(wrap):
    for name, args, kwargs in CALLS:
        if name == "multigammaln" and wrap is tt.function:
            continue  # it reads its argument, to raise SciPy's error
        with np.errstate(all="ignore"):
            wanted = getattr(scipy.special, name)(*args, **kwargs)
        function = getattr(special, name)
        got = wrap(lambda *args, f=function, **kwargs: f(*args, **kwargs))(
            *map(remote, args), **{key: remote(x) for key, x in kwargs.items()}
        )
        # Older versions add up in another order.
        rtol = 1e-6 if name == "logsumexp" and SCIPY < (1, 16) else 0
        assert_same(got, wanted, f"{name} {args} {kwargs}", rtol)


def test_other_functions_leave_the_rest_to_scipy():
    assert special.comb(30, 15, exact=True) == 155117520
    assert special.roots_legendre is scipy.special.roots_legendre
    with pytest.warns(UserWarning, match="factorial with these arguments"):
        assert special.factorial(tt.asarray([25]), exact=True)[0] == 15511210043330985984000000
    with pytest.raises(ValueError, match="must be above"):
        special.multigammaln(remote(X), 3)


# ---- Gradients

POINTS = np.array([0.03, 0.35, 0.8])
WITH_RULES = sorted(x.rpartition(".")[2] for x in registry.RULES if x.startswith("scipy.special."))
# The arguments that come before the one that has a gradient.
FIXED = {
    **dict.fromkeys(["jv", "yv", "iv", "kv", "kve", "hankel1", "hankel2", "stdtr"], (1.5,)),
    **dict.fromkeys(["gammainc", "gammaincc", "gammaincinv", "gammainccinv"], (2,)),
    **dict.fromkeys(["betainc", "betaincc", "betaincinv", "betainccinv"], (2, 1.5)),
    **dict.fromkeys(["chdtr", "chdtrc", "_zeta"], (3,)),
    **{name: (1,) for name in WITH_RULES if name.startswith("_spherical")},
}


def check_rule(name, order):
    ufunc, fixed = ufuncs()[name], FIXED.get(name, ())
    after = (0, 1e-12) if name == "_lambertw" else ()
    x = POINTS + 0.2 * (name in ("psi", "_zeta") or "_spherical" in name)
    inputs = [-x if name == "ndtri_exp" else x, POINTS[::-1] + 0.1]
    inputs = inputs[: ufunc.nin - len(fixed) - len(after)]

    def function(*xs):
        y = ufunc(*fixed, *xs, *after)
        return np.stack(y) if isinstance(y, tuple) else y

    try:
        tt.check_gradients(function, *map(remote, inputs), order=order)
    except AssertionError as error:
        pytest.fail(f"{name}: {error}")


def test_first_derivatives():
    for name in WITH_RULES:
        check_rule(name, 1)


@pytest.mark.large
def test_second_derivatives():
    for name in WITH_RULES:
        check_rule(name, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.erf(x + 0.5j),
        lambda x: special.jv(np.arange(3, dtype="u1"), x * (1 + 1j)),
        lambda x: special.gammaln(-x - 1.1),
        lambda x: special.log_ndtr(40 * x - 20),
        lambda x: special.i1e(5 * x - 2),
        lambda x: special.boxcox(2.0, x - 0.35),
        lambda x: special.polygamma([0, 1, 2], x + 1),
        lambda x: special.softmax(x) * special.log_softmax(2 * x),
        lambda x: special.logsumexp(np.stack([x, x]) + 800, axis=0),
        lambda x: special.logsumexp(x + 800, b=x - 0.35, return_sign=True)[0],
        lambda x: special.spherical_jn(1, x + 1),
    ],
)
def test_gradients_in_other_places(function):
    tt.check_gradients(function, remote(POINTS), order=2)


def test_gradients_where_a_formula_would_divide_by_zero(wrap):
    def slope(function, x):
        return wrap(tt.grad(lambda x: function(x).sum()))(tt.asarray([x])).item()

    assert slope(special.j1, 0.0) == slope(special.i1, 0.0) == slope(special.i1e, 0.0) == 0.5
    assert slope(lambda y: special.xlogy(0, y), 0.0) == 0
    assert slope(special.log_ndtr, -1e4) == pytest.approx(1e4)
    assert slope(special.log_ndtr, 50.0) == 0
    assert slope(special.logsumexp, 1e3) == 1
    assert tt.grad(lambda x: special.beta(x, 2).sum())(tt.ones(2, "f4")).dtype == "f4"


def test_a_missing_gradient_is_an_error_until_it_is_given(monkeypatch):
    x = remote(X)
    with pytest.raises(NoGradientError, match=r"scipy\.special\.jv .* input 0"):
        tt.grad(lambda v: special.jv(v, 1.0).sum())(x)
    with pytest.raises(NoGradientError, match=r"scipy\.special\.ber has no gradient"):
        tt.grad(lambda x: special.ber(x).sum())(x)
    monkeypatch.setattr(registry, "RULES", registry.RULES.copy())
    tt.register_gradient("scipy.special.ber", lambda g, y, x: g * special.berp(x))
    tt.check_gradients(special.ber, x, order=1)
