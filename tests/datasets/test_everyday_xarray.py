"""xarray's methods on handles give its own answers, and download nothing."""

import numpy as np
import pytest

import teletensor as tt
from support import Server
from support.datasets import assert_same, is_remote, weather, xr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Polyfit may be")
X = weather(400, (30, 40)).heat
X[2:, 1, 1] = X[1:, 1, 2] = np.nan  # as many points as a line has unknowns, and fewer
POINTS = {
    "lat": xr.DataArray([-33.0, 60, 70], dims="p"),
    "lon": xr.DataArray([5, 7.7, 1], dims="p"),
}
NOONS = X.time.values[5:9] + np.timedelta64(12, "h")
EXPRESSIONS = [
    "x.sel(time='2001-03', lat=slice(30, 0))",
    "x.sel(lat=[1, 50], lon=10, method='nearest')",
    "x.isel(lat=xr.DataArray([0, 2], dims='p'), lon=xr.DataArray([5, 1], dims='p'))",
    "x.isel(time=x.fillna(0).argmax('time'))",
    "x.idxmax('lat')",
    "x.idxmax('time')",
    "x.where(x > 281, -1)",
    "x.groupby('time.month') - x.groupby('time.month').mean()",
    "x.resample(time='QS').first()",
    "x.resample(time='MS').last()",
    "x.rolling(time=7, center=True).mean()",
    "x.rolling(time=30, min_periods=3).std()",
    "x.coarsen(lat=3, lon=4).mean()",
    "x.weighted(np.cos(np.deg2rad(x.lat))).mean(('lat', 'lon'))",
    "xr.concat([x[:9], x[-3:]], 'time')",
    "x.quantile([0.1, 0.9], 'time')",
    "x.shift(time=2) - x.roll(lon=3)",
    "x.diff('time').cumsum('time')",
    "x.sortby(['lat', -x.lon])",
    "x.where((x.lat > -55) & (x.lon > 3), drop=True)",
    "x.differentiate('lat')",
    "x.reindex(lon=np.arange(41) * 2.5)",
    "assigned(x)",
    "own(x).polyfit('time', 1).polyfit_coefficients",
    "own(x).polyfit('time', 2, full=True).polyfit_residuals",
    "own(x.to_dataset()).polyfit('lat', 1, w=np.arange(30.0)).heat_polyfit_coefficients",
    "own(x).interp(lat=np.linspace(-70, 60, 9), lon=[0, 2.5, 3])",
    "own(x).interp(time=NOONS, lon=4)",
    "own(x).interp(POINTS)",
    "own(x).interp(POINTS, method='nearest')",
    "own(x[:, 3, 3]).interp(time=x.time[:50])",
    "own(x.fillna(0).astype('f4')).interp(lat=[-99, 3], kwargs={'fill_value': 'extrapolate'})",
    "own(x.fillna(0)).interp(lon=[1, 99, 33], method='cubic')",
]


def assigned(x):
    x = x.copy()
    x.loc[{"time": "2001-02-03", "lon": [0, 5]}] = 0
    x[5:, 3] += 1
    return x


def evaluate(expression, x):
    return eval(expression, {**globals(), "x": x, "own": lambda y: y.tt if is_remote(x) else y})


@pytest.fixture(scope="module")
def small_server(folder):
    X.to_netcdf(folder / "heat.nc", encoding={"heat": {"zlib": True, "chunksizes": (9, 30, 40)}})
    with Server(
        "--root", f"data={folder}", "--memory-limit", "3MiB", "--spill-limit", "99MiB"
    ) as running:
        yield running


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.large
def test_it_stays_on_the_server(ctx, expression):
    x = X.copy(data=tt.asarray(X.values))
    before = ctx.stats()
    result = evaluate(expression, x)
    after = ctx.stats()
    assert after.bytes_received - before.bytes_received < X.nbytes // 20
    assert after.round_trips - before.round_trips < 6
    assert is_remote(result)
    assert_same(result, evaluate(expression, X), rtol=1e-7)


@pytest.mark.large
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_works_on_more_than_fits_in_memory(small_server, expression):
    with tt.connect(small_server.url, new=True):
        result = evaluate(expression, tt.open_dataset("data/heat.nc").heat)
        assert_same(result, evaluate(expression, X), rtol=1e-7)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    "expression",
    [
        "x.heat.idxmax('time')",
        "x.heat.assign_coords(lat=list('abcde')).idxmin('lat')",
        "x.where(x.heat > 280)",
        "own(x).interp(lat=[3.0])",
        "own(x.set_coords('bounds')).interp(time=x.time[2:4])",
    ],
)
@pytest.mark.large
def test_text_and_dates_go_along(ctx, folder, calendar, expression):
    x = weather(9, calendar=calendar)
    x["bounds"] = ("time", "side"), np.stack([x.time.values] * 2, 1)
    x["station"] = "lat", list("vwxyz")
    x.to_netcdf(folder / "bounded.nc")
    found = eval(expression, {"x": tt.open_dataset("data/bounded.nc"), "own": lambda y: y.tt})
    expected = eval(expression, {"x": xr.load_dataset(folder / "bounded.nc"), "own": lambda y: y})
    xr.testing.assert_allclose(found.as_numpy(), expected)


def test_xarrays_own_polyfit_takes_few_round_trips(ctx):
    x = X.copy(data=tt.asarray(X.values))
    before = ctx.stats().round_trips
    fitted = x.polyfit("time", 1, full=True)
    assert ctx.stats().round_trips - before < 9
    assert_same(fitted, X.polyfit("time", 1, full=True), rtol=1e-7)


def test_xarrays_own_interp_says_that_it_downloads(ctx):
    with pytest.warns(UserWarning, match=r"x\.tt\.interp") as caught:
        found = X[:2].copy(data=tt.asarray(X.values[:2])).interp(lat=[1.0])
    assert caught[0].filename == __file__
    assert_same(found, X[:2].interp(lat=[1.0]))


@pytest.mark.parametrize("reduction", ["std", "nanvar", "nanmean", "nanmedian", "argmax"])
@pytest.mark.parametrize("shape, axis", [((301, 700), 0), ((70_001,), 0), ((3, 40_001), 1)])
def test_windows_are_reduced_with_numpys_bits(ctx, reduction, shape, axis):
    def reduced(x):
        return getattr(np, reduction)(
            np.lib.stride_tricks.sliding_window_view(x, 12, axis), axis=-1
        )

    x = np.random.default_rng(0).random(shape)
    assert np.array_equal(reduced(tt.asarray(x)).resolve(), reduced(x))


def test_a_slice_is_plotted(ctx):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    x = X.copy(data=tt.asarray(X.values))
    before = ctx.stats().bytes_received
    mesh = x.isel(time=3).plot(ax=figure.subplots())
    assert ctx.stats().bytes_received - before < 4 * X[0].nbytes
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), X.values[3])
