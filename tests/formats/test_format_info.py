"""`tt.info` lists what a file holds, and loads none of it."""

import numpy as np
import pytest

import teletensor as tt


def test_an_array_that_is_far_over_the_limit(folder, shared_ctx):
    np.lib.format.open_memmap(folder / "x.npy", "w+", "f4", (1 << 20, 1 << 10))
    before = shared_ctx.stats()
    found = tt.info(folder("x.npy"))
    assert found["arr_0"][:2] == ((1 << 20, 1 << 10), "f4")
    assert shared_ctx.stats().round_trips - before.round_trips == 1
    assert "(1048576, 1024)" in repr(found) and "4.0 GiB" in repr(found)
    assert tt.info([folder("x.npy")] * 3, axis=1)["arr_0"].shape == (1 << 20, 3 << 10)
    with pytest.raises(TypeError, match="no option 'axes'"):
        tt.info(folder("x.npy"), axes=1)


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
@pytest.mark.filterwarnings("ignore")
def test_a_dataset_with_dates_and_text(folder, h5py, zarr, name):
    xr = pytest.importorskip("xarray")
    dataset = xr.Dataset(
        {"sst": (("time", "x"), np.ones((4, 6)), {"units": "K", "range": [1, 2]})},
        {"time": np.arange("2020-01-01", "2020-01-05", dtype="M8[D]"), "x": list("abcdef")},
        {"title": "<b>run</b>"},
    )
    if name == "x.nc":
        dataset.to_netcdf(folder / name, encoding={"sst": {"chunksizes": (2, 3)}})
    else:
        dataset.to_zarr(folder / name, encoding={"sst": {"chunks": (2, 3)}})
    found = tt.info(folder(name))
    assert set(found) == {"sst", "time", "x"} and found.attributes == dataset.attrs
    assert found["sst"][:4] == ((4, 6), "f8", (2, 3), ("time", "x")) and not found["sst"].problem
    assert dataset.sst.attrs.items() <= found["sst"].attributes.items()
    assert found["time"][:2] == ((4,), "M8[ns]") and not found["time"].problem
    assert found["x"].problem and list(tt.info(folder(name), "sst")) == ["sst"]
    assert "(time: 4, x: 6)" in str(found) and "<b>run" not in found._repr_html_()


def test_tables(folder):
    (folder / "x.csv").write_text("site,depth\nA,1\nB,2\n")
    found = tt.info(folder("x.csv"))["arr_0"]
    assert found.columns == ("site", "depth") and "'A' is not a number" in found.problem
    assert tt.info(folder("x.csv"), columns=["depth"])["arr_0"][:2] == ((2, 1), "i8")
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"a": [1.0], "b": ["x"], "c": [b"x"]}), folder / "x.parquet")
    a, b, c = tt.info(folder("x.parquet")).values()
    assert (a.dtype, b.is_categorical, c.dtype) == ("f8", True, None) and "binary" in c.problem
