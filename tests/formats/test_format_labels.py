"""A save takes no array whose labels it would drop."""

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches


def assert_refused(folder, x, lost):
    for given in (x, {"a": x}, [x, x]):
        with pytest.raises(TypeError, match=f"would lose its {lost}.*: pass "):
            tt.save(folder("x.npz"), given)
    assert not folder.contents()


def test_xarray_objects_are_refused_and_the_remedy_keeps_all(folder):
    xr = pytest.importorskip("xarray")
    x = xr.Dataset({"sst": ("lat", tt.ones(2))}, coords={"lat": [-30.0, 30.0]})
    for labelled, lost in (x, "coordinates"), (x.sst, "dimensions"):
        with pytest.raises(ValueError, match="only NetCDF and Zarr keep"):
            tt.save(folder("x.npz"), labelled)
        for given in {"a": labelled}, [labelled]:
            with pytest.raises(TypeError, match=f"would lose its {lost}"):
                tt.save(folder("x.npz"), given)
    assert_refused(folder, x.sst.variable, "dimensions")
    with pytest.raises(TypeError, match="DataArray would lose"):
        tt.save(folder("x.npz"), x.data_vars)
    tt.save(folder("x.npz"), {name: v.data for name, v in x.variables.items()})
    assert {k: v.tolist() for k, v in folder.load("x.npz").items()} == {
        "sst": [1, 1],
        "lat": [-30, 30],
    }


def test_pandas_objects_are_refused_unless_their_labels_only_count(folder):
    pd = pytest.importorskip("pandas")
    x = pd.DataFrame({"a": [1.5, 2.5]}, index=[7, 3])
    assert_refused(folder, x, "column names")
    assert_refused(folder, x.reset_index(drop=True), "column names")
    assert_refused(folder, x["a"], "index")
    tt.save(folder("x.npz"), dict(x.reset_index()))
    assert_matches(folder.load("x.npz", "index"), [7, 3])
    tt.save(folder("x.npy"), pd.DataFrame(np.eye(2)))
    assert_matches(folder.load("x.npy"), np.eye(2))


def test_masks_and_column_names_are_not_dropped(folder):
    assert_refused(folder, np.ma.masked_less([1, 2], 2), "mask")
    assert_refused(folder, pytest.importorskip("pyarrow").table({"a": [1]}), "column names")
