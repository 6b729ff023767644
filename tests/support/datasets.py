"""Datasets as people have them, and how one on the server is compared with a local one."""

import numpy as np
import pytest

import teletensor as tt

xr = pytest.importorskip("xarray")
pytest.importorskip("netCDF4")


def weather(days=400, grid=(5, 6), start="2001-01-01", calendar="standard"):
    rng = np.random.default_rng(0)
    time = xr.date_range(start, periods=days, calendar=calendar, use_cftime=calendar != "standard")
    heat = 280 + rng.normal(size=(days, *grid)) + np.arange(days)[:, None, None] / 100
    heat[rng.random(heat.shape) < 0.05] = np.nan
    heat[:, 0, 0] = np.nan  # land
    variables = {
        "heat": (("time", "lat", "lon"), heat, {"units": "K", "range": np.float32([0, 400])}),
        "depth": (("lat", "lon"), rng.integers(9, size=grid, dtype="i2")),
    }
    coords = {"time": time, "lat": np.linspace(60, -60, grid[0]), "lon": np.arange(grid[1]) * 2.5}
    return xr.Dataset(variables, coords, {"title": "Wetter über Köln", "version": np.int32(3)})


def is_remote(x):
    return isinstance(x.data, tt.TensorHandle)


def assert_same(actual, expected, *, rtol=0):
    """With the order of the variables, their dtypes, and the types of the attributes."""
    actual, expected = actual.as_numpy(), expected.as_numpy()
    if rtol:
        xr.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol)
    else:
        xr.testing.assert_identical(actual, expected)
    pairs = [(actual, expected), *((actual[name], expected[name]) for name in expected.coords)]
    if isinstance(expected, xr.Dataset):
        assert list(actual.data_vars) == list(expected.data_vars)
        pairs += [(actual[name], expected[name]) for name in expected.data_vars]
    for x, y in pairs:
        assert getattr(x, "dtype", 0) == getattr(y, "dtype", 0), getattr(x, "name", "")
        assert {k: type(v) for k, v in x.attrs.items()} == {k: type(v) for k, v in y.attrs.items()}
    assert {k: type(v) for k, v in actual.indexes.items()} == {
        k: type(v) for k, v in expected.indexes.items()
    }
