"""`teletensor.scipy.interpolate`, against SciPy's."""

import copy
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.sparse.linalg

import teletensor as tt
from support.scipy_calls import (
    assert_same,
    cases,
    check_call,
    check_traced,
    computing,
    noise,
    skip_between_versions,
)
from teletensor.scipy import interpolate

pytestmark = pytest.mark.usefixtures("shared_ctx")

CALLS = cases(
    scipy.interpolate,
    """
    CubicSpline(x, y)(at)
    CubicSpline(x, y.T, -1, "natural", False)(at, 1)
    CubicSpline(x, y, bc_type=((1, y[0]), "clamped"))(0.5, extrapolate="periodic")
    CubicSpline(x, loop, bc_type="periodic")(at + 9)
    CubicSpline(x, loop, bc_type="periodic").antiderivative(2)(at + 3)
    CubicSpline(x, y).derivative(5).c
    CubicSpline(x, y).derivative(-1)(local_at)
    CubicSpline(x, y).integrate(x[1], 7)
    CubicSpline(x, v).solve(1.5, extrapolate=False)
    CubicSpline(x, y).roots().tolist()
    CubicSpline(local_x, local_y).derivative()(at)
    CubicSpline(local_x, local_v).integrate(0, x[4])
    CubicHermiteSpline(x, y, y * 2)(at)
    PchipInterpolator(x, y)(at, nu=2)
    Akima1DInterpolator(x, v, method="makima")(at)
    PPoly(z[:4], x[:11])(at)
    PPoly(cube[:, :3, :], x[:7], False, 1)(at)
    PPoly.from_spline(splrep(x, v)).roots()
    PPoly.from_spline(make_interp_spline(x, v))(at)
    PPoly.from_spline(splrep(local_x, local_v))(at)
    BPoly(z[:4], x[:11]).derivative()(at)
    BPoly(z[:4], x[:11]).integrate(1, 2)
    BSpline(x, y[:9], 2, "periodic")(at)
    BSpline(x, y[:9].T, 2, axis=1)(at, 3)
    BSpline(local_x, local_v, 3, False)(at)
    make_interp_spline(x, y).tck
    make_interp_spline(x, y.T, 5, axis=1).derivative(2)(at)
    make_interp_spline(x, loop, bc_type="periodic")(at + 9)
    make_interp_spline(x, loop, 1, bc_type="periodic")(at + 9)
    make_interp_spline(x, v, 0).antiderivative()(at)
    make_interp_spline(x, v).integrate(1, 3, extrapolate=False)
    make_interp_spline(x, y).integrate(1, 3)
    make_interp_spline(x, v).insert_knot(2.2, 2).tck
    make_interp_spline(local_x, local_y).antiderivative()(at)
    make_lsq_spline(x, y, np.r_[[0.0] * 4, 3, [7.0] * 4])(at)
    make_smoothing_spline(x, v, lam=0.1)(at)
    make_splrep(x, v, s=30)(at)
    make_splprep([x, v], s=3)[0](at / 6)
    NdBSpline((x, x), z[:9, :8], (2, 3))(points, nu=(1, 0))
    NdBSpline((local_x, local_x), local_z[:8, :8], 3)(points[0])
    UnivariateSpline(x, v)(at)
    UnivariateSpline(x, v, s=0, ext="const").derivative()(at)
    UnivariateSpline(x, v, k=4, s=20).antiderivative()(at, 1, "zeros")
    UnivariateSpline(x, v, s=20).get_knots()
    UnivariateSpline(x, v, s=20).get_coeffs()
    UnivariateSpline(x, v, s=20).get_residual()
    UnivariateSpline(local_x, local_v, s=9).derivative()(at)
    InterpolatedUnivariateSpline(x, v).roots()
    InterpolatedUnivariateSpline(x, v).integral(1, 4)
    InterpolatedUnivariateSpline(x, v).derivatives(2.5)
    LSQUnivariateSpline(x, v, [2, 4])(at)
    RectBivariateSpline(x, x[:10], z)(x[2:] - 0.1, 1.0)
    RectBivariateSpline(x, x[:10], z, kx=2, s=50).ev(at, 2.0, dy=1)
    RectBivariateSpline(x, x[:10], z).integral(0, 2, 1, 3)
    RectBivariateSpline(x, x[:10], z).partial_derivative(1, 2)(at, at, grid=False)
    RectBivariateSpline(x, x[:10], z).get_knots()
    RectBivariateSpline(local_x, local_x[:10], local_z).ev(at, at)
    RectBivariateSpline(local_x, local_x[:10], local_z).partial_derivative(1, 0)(x, x)
    SmoothBivariateSpline(z.ravel(), z.T.ravel(), z.ravel() ** 2)(x, x)
    LSQBivariateSpline(z.ravel(), z.T.ravel(), z.ravel() ** 2, [0], [0])(x, x)
    RegularGridInterpolator((x, x[:10]), z)(points)
    RegularGridInterpolator((x[::-1], x[:10]), z, "nearest", False, 7)((at, at[:1]))
    RegularGridInterpolator([x], y, bounds_error=False, fill_value=None)(at.ravel())
    RegularGridInterpolator((x[::-1], x[:10]), z, "cubic")(points, nu=(0, 1))
    RegularGridInterpolator((x, x[:10]), z)([1.0, 2.0], "pchip")
    RegularGridInterpolator((x[::-1], x[:10]), z).grid
    RegularGridInterpolator((local_x[::-1], local_x[:10]), local_z)(points)
    RegularGridInterpolator((local_x, local_x[:10]), local_z, "quintic")(points)
    interpn((x, x[:10]), z, points)
    interpn((local_x, local_x[:10]), z, (at, at), "splinef2d", False)
    griddata(points, points[:, 0], (at, at), "cubic")
    interp1d(x[::-1], v)(x / 2 + 1)
    interp1d(x, y, "cubic", 0, fill_value="extrapolate")(at)
    interp1d(x, y.T, "previous", fill_value="extrapolate")(at)
    interp1d(x, y.T, "nearest", bounds_error=False, fill_value=(y[0], 9))(at)
    interp1d(x, v * np.nan, 2, bounds_error=False)(at)
    interp1d(local_x, local_v, "next", fill_value="extrapolate")(at)
    interp1d(local_x, local_v, "quadratic", bounds_error=False)(at)
    interp1d(local_x, local_v, fill_value="extrapolate")(at)
    pchip_interpolate(x, y, at, [0, 1])
    splrep(x, v, s=9)
    splrep(x, loop, per=True)[0]
    splev(at, splrep(x, v, t=[2, 3]), 1, 3)
    splev(at, splrep(local_x, local_v))
    splev(at, make_interp_spline(local_x, local_v))
    splev(at / 6, splprep([x, v], s=2)[0])
    splprep(y.T, per=1, s=0)
    splint(1, 3, splrep(x, v))
    splint(1, 3, make_interp_spline(x, v))
    sproot(splrep(x, v))
    splder(splrep(x, v), 2)
    splantider(make_interp_spline(x, v))(at)
    """,
)
REFUSED = cases(
    scipy.interpolate,
    """
    CubicSpline(v, y)(at)
    CubicSpline(x, y[1:])(at)
    CubicSpline(x, v * np.nan)(at)
    PPoly(z, x)(at)
    BSpline(v, v, 2)(at)
    make_interp_spline(x, v).derivative(4)(at)
    make_interp_spline(x, v, axis=3)(at)
    UnivariateSpline(x, v, k=6)(at)
    UnivariateSpline(x, v, ext="raise")(at)
    RectBivariateSpline(x, x, z)(x, x)
    RegularGridInterpolator((x, x), z)(points)
    RegularGridInterpolator((x, x[:10]), z)(points + 9)
    interp1d(x, v)(at)
    interp1d(x, v, "other")(x)
    splev(at, splrep(x, v), der=4)
    """,
)

# They give a result for each column.
NEED_LENGTHS = ("CubicSpline(x, y).roots().tolist()", "splprep(y.T, per=1, s=0)")


def arrays(dtype=float, order="C"):
    def made(*shape):
        return noise(*shape, dtype=dtype, order=order)

    x, v = np.linspace(0, 6, 12) ** 1.5 / 6**0.5, made(12)
    return {
        "x": x,
        "v": v,
        "loop": np.r_[v[:-1], v[0]],
        "y": made(12, 3),
        "z": made(12, 10),
        "cube": made(2, 5, 6),
        "at": noise(4, 5, order=order) + 3,
        "points": abs(noise(20, 2, order=order)) % 4,
    }


@pytest.mark.parametrize("line", CALLS)
def test_a_call_gives_scipys_results(line, shared_ctx):
    skip_between_versions(line, "kx=2, s=50")
    assert check_call(interpolate, scipy.interpolate, computing(line, arrays()), shared_ctx)


@pytest.mark.parametrize("line", REFUSED)
def test_a_bad_call_raises_scipys_error(line):
    assert not check_call(interpolate, scipy.interpolate, computing(line, arrays()))


@pytest.mark.large
@pytest.mark.parametrize("line", CALLS)
def test_other_dtypes_and_orders(line):
    for kind in [("f4", "F"), ("c16", "C"), ("i8", "C")]:
        check_call(interpolate, scipy.interpolate, computing(line, arrays(*kind)))


@pytest.mark.large
@pytest.mark.parametrize("line", [x for x in CALLS if x not in NEED_LENGTHS])
def test_in_a_function_of_any_lengths(line):
    check_traced(interpolate, scipy.interpolate, computing(line, arrays()))


@pytest.fixture
def xv():
    return arrays()["x"], arrays()["v"]


def test_a_spline_is_fitted_once_and_called_without_waiting(shared_ctx, issued):
    x = tt.linspace(0, 1, 5000)
    y = np.sin(x)
    y.status()
    issued.clear()
    before = shared_ctx.stats()
    spline = interpolate.CubicSpline(x, y)
    values = [spline(x, nu) for nu in range(3)]
    assert (values[2].shape, values[2].dtype, spline.c.shape) == ((5000,), np.float64, (4, 4999))
    assert issued == {"pack_op": 4}
    after = shared_ctx.stats()
    assert after.round_trips == before.round_trips
    assert after.bytes_received < before.bytes_received + 2000
    assert float(abs(values[0] - y).max()) < 1e-15


def test_a_local_one_is_scipys_own(xv):
    ours, theirs = interpolate.CubicSpline(*xv), scipy.interpolate.CubicSpline(*xv)
    assert isinstance(ours, scipy.interpolate.CubicSpline) and isinstance(ours, interpolate.PPoly)
    assert isinstance(theirs, interpolate.PPoly) and not isinstance(ours, interpolate.BSpline)
    assert type(ours(1.0)) is type(ours.c) is np.ndarray
    assert scipy.integrate.quad(ours, 1, 2) == scipy.integrate.quad(theirs, 1, 2)
    assert pickle.loads(pickle.dumps(ours))(1.5) == copy.deepcopy(ours)(1.5) == theirs(1.5)


def test_a_remote_one_passes_for_scipys(xv):
    ours, theirs = interpolate.CubicSpline(*map(tt.asarray, xv)), scipy.interpolate.CubicSpline(*xv)
    assert isinstance(ours, interpolate.CubicSpline) and isinstance(ours, interpolate.PPoly)
    assert scipy.integrate.quad(ours, 0, 0.1) == pytest.approx(scipy.integrate.quad(theirs, 0, 0.1))
    root = theirs.roots(extrapolate=False)[0]
    assert scipy.optimize.brentq(ours, root - 0.01, root + 0.01) == pytest.approx(root)
    # What the server lacks is done here.
    assert interpolate.BPoly.from_power_basis(ours)(1.5) == pytest.approx(theirs(1.5))


def test_a_local_one_sends_its_arrays_again_only_when_they_change(shared_ctx):
    axis, values = np.arange(100.0), noise(100, 100)
    grid, at = interpolate.RegularGridInterpolator((axis, axis), values), tt.ones((1, 2))
    assert grid(at).item() == values[1, 1]
    before = shared_ctx.stats().bytes_sent
    assert grid(at * 2).item() == values[2, 2]
    assert shared_ctx.stats().bytes_sent < before + values.nbytes / 10
    values[1, 1] = 5
    assert grid(at).item() == 5


def test_writes_into_a_remote_ones_arrays_are_seen(xv):
    x, v = map(tt.asarray, xv)
    grid, spline = interpolate.RegularGridInterpolator([x], v), interpolate.CubicSpline(x, v)
    v[0] = spline.c[3, 0] = 8
    assert grid([0.0]).item() == spline(0.0).item() == 8


@pytest.mark.parametrize("put", [np.array, tt.asarray])
def test_a_traced_function_follows_changes_to_it(xv, put):
    spline = interpolate.CubicSpline(*map(put, xv))
    function, at = tt.function(lambda x: spline(x)), tt.asarray([-1.0, 0.0])
    assert function(at)[1].item() == xv[1][0]
    spline.c[3, 0] = 8
    assert function(at)[1].item() == 8
    spline.extrapolate = False
    assert np.isnan(function(at)[0].item())


def test_methods_that_change_it(xv):
    def compute(module, put):
        x, v = map(put, xv)
        smooth, pieces = module.UnivariateSpline(x, v), module.PchipInterpolator(x, v)
        smooth.set_smoothing_factor(3)
        pieces.extend(np.ones((2, 1)), [9.0])
        return smooth(x), pieces(x + 2)

    assert check_call(interpolate, scipy.interpolate, compute)


def test_a_solver_of_scipys_is_named_to_the_server():
    def compute(module, put):
        x, z, points = (put(arrays()[name]) for name in ("x", "z", "points"))
        solver = scipy.sparse.linalg.spsolve
        return module.RegularGridInterpolator((x, x[:10]), z, "cubic", solver=solver)(points)

    assert check_call(interpolate, scipy.interpolate, compute)


def test_a_users_subclass(xv):
    class Doubled(interpolate.CubicSpline):
        def __call__(self, x):
            return 2 * super().__call__(x)

    class Flattening:  # from SciPy 1.18 on, nothing calls this
        def _evaluate(self, x, nu, extrapolate, out):
            out[...] = 1

    x, v = map(tt.asarray, xv)
    assert_same(Doubled(x, v)(x).resolve(), 2 * scipy.interpolate.CubicSpline(*xv)(xv[0]))
    ours, theirs = (
        type("Flat", (Flattening, m.CubicSpline), {}) for m in (interpolate, scipy.interpolate)
    )
    assert ours(x, v)(x).tolist() == theirs(*xv)(xv[0]).tolist()
    assert not isinstance(interpolate.CubicSpline(*xv), Doubled)


def test_states_that_would_overrun_a_kernel_are_refused(xv):
    x, v = map(tt.asarray, xv)
    spline, knots = interpolate.make_interp_spline(x, v), tt.arange(60.0)
    assert not spline(x, nu=50).resolve().any()
    spline.c = spline.c[:3]
    for attempt in (
        lambda: spline(x),
        lambda: interpolate.splev(x, (knots, v, 3)),
        lambda: interpolate.splev(x, (knots, knots, 25)),
        lambda: interpolate.splev(x, (knots, knots, -1)),
        lambda: interpolate.splint(0, 9, (knots, knots, 9)),
    ):
        with pytest.raises((ValueError, NotImplementedError), match=r"degree|coefficients"):
            attempt().resolve()


def test_it_can_have_a_name(ctx, xv):
    x, v = map(tt.asarray, xv)
    ctx["curve"] = interpolate.interp1d(x, v, "cubic", bounds_error=False, fill_value=(0, 1))
    expected = scipy.interpolate.interp1d(*xv, "cubic", bounds_error=False, fill_value=(0, 1))
    assert_same(ctx["curve"](x + 1).resolve(), expected(xv[0] + 1))
