"""`open_dataset` and `save`, against xarray's own."""

from pathlib import Path

import numpy as np
import pytest

import teletensor as tt
from support import Server
from support.datasets import assert_same, is_remote, weather, xr
from teletensor_protocol import labels

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}


def everything(calendar="standard"):
    x = weather(40, calendar=calendar)
    ends = np.stack([x.time.values, x.time.values + (x.time.values[1] - x.time.values[0])], 1)
    x = x.assign(time_bnds=(("time", "nv"), ends), crs=((), np.int32(0), {"name": "plate"}))
    x = x.assign(wet=x.depth > 3, wait=("lon", np.arange(6).astype("m8[h]").astype("m8[ns]")))
    x = x.assign_coords(place=("lat", ["Oslo", "Köln", "", "Lima", "Cape Horn"]), height=2.0)
    x.time.attrs["bounds"], x.time.encoding["units"] = "time_bnds", "hours since 1990-01-01"
    return x.assign_coords(area=(("lat", "lon"), np.ones((5, 6), "f4")))


def write(x, path, kind, **options):
    if kind.startswith("zarr"):
        pytest.importorskip("zarr")
        x.to_zarr(path, zarr_format=int(kind[-1]), **options)
    else:
        x.to_netcdf(path, format=kind, engine="netcdf4", **options)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_64BIT", "zarr2", "zarr3"])
@pytest.mark.large
def test_a_file_opens_as_in_xarray(ctx, folder, kind, calendar):
    name = f"{kind}-{calendar}.{'zarr' if 'zarr' in kind else 'nc'}"
    write(everything(calendar), folder / name, kind, encoding={"heat": PACKED})
    for decode in (True, False):
        opened = tt.open_dataset(f"data/{name}", decode=decode)
        with xr.open_dataset(folder / name, decode_cf=decode) as expected:
            order = list(opened.data_vars) if "zarr" in kind else list(expected.data_vars)
            assert_same(
                opened, expected.assign({k: expected[k] for k in order})[[*order, *expected.coords]]
            )
        assert (
            is_remote(opened.heat) and is_remote(opened.depth) and is_remote(opened.area) != decode
        )
    assert "teletensor array on cpu:0" in repr(opened)


def test_times_that_cannot_be_decoded(ctx, folder):
    time = ("time", [0.5, 1.5], {"units": "months since 1960-01-01"})
    weather(2).assign_coords(time=time).to_netcdf(folder / "m.nc", encoding={"heat": PACKED})
    with pytest.raises(ValueError, match=r"nc': xarray cannot decode.*months since.*decode_times="):
        tt.open_dataset("data/m.nc")
    expected = xr.load_dataset(folder / "m.nc", decode_times=False)
    assert_same(tt.open_dataset("data/m.nc", decode_times=False), expected)


def test_groups_and_plain_hdf5(ctx, folder):
    weather(3).to_netcdf(folder / "groups.nc")
    weather(4, (2, 2)).to_netcdf(folder / "groups.nc", "a", group="model/run")
    with h5py.File(folder / "plain.h5", "w") as file:
        file["square"], file["inner/v"], file["wide"] = (
            np.eye(3),
            np.arange(4),
            np.ones((3, 5), ">f4"),
        )
        file["names"], file["wide"].attrs["tags"] = ["a", "bc"], ["x", "y"]
    for name, group in [
        ("groups.nc", None),
        ("groups.nc", "/model/run"),
        ("plain.h5", None),
        ("plain.h5", "inner"),
    ]:
        with xr.open_dataset(folder / name, group=group, engine="netcdf4") as expected:
            assert_same(tt.open_dataset(f"data/{name}", group=group), expected)
    with pytest.raises(KeyError, match="there is no 'other'"):
        tt.open_dataset("data/groups.nc", group="other")


@pytest.fixture(scope="module")
def months(folder):
    x = weather(200, (40, 50))
    for month, part in x.groupby("time.month"):
        packing = {"heat": {**PACKED, "add_offset": 280.0 + month, "zlib": True}}
        part.to_netcdf(folder / f"month{13 - month}.nc", encoding=packing)
    return sorted(folder.glob("month*.nc"))


def test_files_are_combined_in_two_round_trips_and_not_read(ctx, months):
    pytest.importorskip("dask")
    before = ctx.stats()
    opened = tt.open_dataset("data/month*.nc")
    after = ctx.stats()
    assert after.round_trips - before.round_trips <= 3  # with that of the stats
    assert after.live_bytes < 10_000 and after.bytes_received - before.bytes_received < 20_000
    assert opened.heat.sel(time="2001-03-05").max().item() > 280
    assert ctx.stats().live_bytes < 10_000
    with xr.open_mfdataset(months) as expected:
        assert_same(opened, expected)
    with xr.open_mfdataset(months[:2], combine="nested", concat_dim="time") as expected:
        assert_same(
            tt.open_dataset([f"data/{x.name}" for x in months[:2]], concat_dim="time"), expected
        )


def test_tiles_other_variables_and_other_grids(ctx, folder):
    x = weather(6)
    cases = {
        "tile": [x.isel(time=slice(t, t + 3), lon=slice(k, k + 3)) for t in (0, 3) for k in (0, 3)],
        "kind": [x, x.rename(heat="cold")],
        "grid": [x[["heat"]].isel(lat=slice(3)), x[["depth"]].isel(lat=slice(1, None))],
        "step": [x.isel(time=[t]) for t in range(3)],
    }
    for name, parts in cases.items():
        for i, part in enumerate(parts):
            part.to_netcdf(folder / f"{name}{i}.nc")
        try:
            expected = xr.open_mfdataset(str(folder / f"{name}?.nc"))
        except ValueError:  # as newer releases do for grids that differ
            with pytest.raises(ValueError, match="cannot be combined"):
                tt.open_dataset(f"data/{name}?.nc")
        else:
            assert_same(tt.open_dataset(f"data/{name}?.nc"), expected)
    with xr.open_mfdataset(
        str(folder / "kind0.nc"), combine="nested", concat_dim="run"
    ) as expected:
        assert_same(tt.open_dataset(["data/kind0.nc"], concat_dim="run"), expected)


@pytest.mark.parametrize("kind", ["NETCDF4", "zarr3"])
def test_a_file_that_changes_is_an_error(ctx, folder, kind):
    name = f"changing.{'zarr' if 'zarr' in kind else 'nc'}"
    write(x := weather(4), folder / name, kind)
    opened = tt.open_dataset(f"data/{name}")
    tt.save(f"data/{name}", np.zeros(6), key="heat", index=np.s_[1, 2])
    with pytest.raises(RuntimeError, match="has changed since it was loaded"):
        opened.heat.sum().item()
    x.heat[1, 2] = 0
    np.testing.assert_array_equal(tt.open_dataset(f"data/{name}").heat.values, x.heat)


def test_refusals(ctx, folder):
    with h5py.File(folder / "odd.h5", "w") as file:
        file["fine"], file["records"] = [1.0], np.zeros(2, "i4,f8")
        file["outside"] = h5py.ExternalLink("other.h5", "x")
    with pytest.raises(
        NotImplementedError, match=r"'outside' \(which drop_variables=.*external link"
    ):
        tt.open_dataset("data/odd.h5")
    assert list(tt.open_dataset("data/odd.h5", drop_variables=["outside", "records"])) == ["fine"]
    np.save(folder / "plain.npy", [1])
    with pytest.raises(NotImplementedError, match=r"Use tt\.load"):
        tt.open_dataset("data/plain.npy")
    with pytest.raises(PermissionError):
        tt.open_dataset("data/../outside.nc")
    x = weather(2)
    with pytest.raises(ValueError, match="only NetCDF and Zarr keep"):
        tt.save("data/x.npz", x)
    with pytest.raises(ValueError, match="cannot have the name"):
        tt.save("data/x.nc", x.rename(heat=".."))
    with pytest.raises(TypeError, match="the attribute 'maker': a object is not stored"):
        tt.save("data/x.nc", x.assign_attrs(maker=object()))
    assert not (folder / "x.nc").exists()


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_what_is_saved_opens_identically(ctx, folder, suffix, months):
    pytest.importorskip("zarr")
    large = tt.open_dataset("data/month*.nc")
    large["heat"][0] = 1e6  # which its packing could not hold
    for i, x in enumerate(
        [
            everything("noleap"),
            everything(),
            large,
            large.heat.mean("lon"),
            (large.heat * 2).rename(None),
        ]
    ):
        tt.save(f"data/saved{i}.{suffix}", x, compress=i == 3)
        with (xr.open_dataset if isinstance(x, xr.Dataset) else xr.open_dataarray)(
            folder / f"saved{i}.{suffix}"
        ) as saved:
            xr.testing.assert_identical(saved, x.as_numpy())


def test_missing_text_is_saved_as_missing(ctx, folder):
    pytest.importorskip("zarr")
    text, raw = (np.array(x, object) for x in (["a", np.nan, ""], [b"ab", np.nan, b"?"]))
    x = xr.Dataset({"text": ("n", text), "raw": ("n", raw)})
    for name, saved in [("gaps.nc", x), ("gaps.zarr", x[["text"]])]:
        tt.save(f"data/{name}", saved)
        xr.testing.assert_identical(xr.load_dataset(folder / name), saved)
    with pytest.raises(ValueError, match="cannot mark the missing text in 'raw'"):
        tt.save("data/gaps.zarr", x)
    with pytest.raises(ValueError, match=r"the complex 'z': use \.zarr"):
        tt.save("data/gaps.nc", xr.Dataset({"z": ("n", [1j])}))


def test_a_name_keeps_the_labels(tmp_path):
    x = everything("noleap")
    kept = {
        "all": x,
        "bins": x.heat.groupby_bins("lat", 2).mean(),
        "flat": x.depth.stack(cell=["lat", "lon"]),
    }
    with (
        Server("--state-dir", str(tmp_path)) as server,
        tt.connect(server.url, name="work", new=True) as ctx,
    ):
        ctx["kept"], ctx["heat"] = kept, x.heat.copy(data=tt.asarray(x.heat.values))
        ctx["heat"][0] = x.heat[0] = 7
        ctx.checkpoint()
    with (
        Server("--state-dir", str(tmp_path)) as server,
        tt.connect(server.url, name="work", new=True) as ctx,
    ):
        assert is_remote(ctx["heat"])
        assert_same(ctx["heat"], x.heat)
        for name, found in ctx["kept"].items():
            assert_same(found, (kept | {"all": everything("noleap")})[name])


def test_labels_of_version_1_are_read():
    text = (Path(__file__).parents[1] / "samples" / "labels-1.json").read_bytes()
    expected = everything("noleap").isel(time=slice(2))
    assert_same(labels.decode(text, [expected.heat.values].__getitem__), expected)


@pytest.mark.parametrize("dtype", ["M8[s/0]", "O", "i4,f8", "V8"])
def test_labels_hold_only_plain_dtypes(dtype):
    text, _ = labels.encode(xr.DataArray([1.0]), lambda *_: False)
    with pytest.raises(ValueError, match="labels have no dtype"):
        labels.decode(text.replace(b"<f8", dtype.encode()), None)


@pytest.mark.parametrize("name", ["part.zarr", "part.h5"])
def test_a_region_is_written(ctx, folder, name):
    expected = np.arange(600, dtype="i4").reshape(20, 30)
    if name.endswith("zarr"):
        pytest.importorskip("zarr").create_array(
            folder / name, name="a/x", data=expected, chunks=(7, 7)
        )
    else:
        with h5py.File(folder / name, "w") as file:
            file.create_dataset("a/x", data=expected, chunks=(7, 7), compression="gzip")
    for index, value in [
        (np.s_[3:18, 20:4:-3], np.arange(90).reshape(15, 6)),
        (5, 0),
        (np.s_[..., -1], np.ones(20)),
        (np.s_[:0], 1),
    ]:
        tt.save(f"data/{name}", tt.asarray(value), key="a/x", index=index)
        expected[index] = value
    for error, match, options in [
        (ValueError, "cannot hold", {"x": [1] * 19 + [0.5], "index": np.s_[:, 0]}),
        (ValueError, "broadcast", {"x": [1, 2], "index": 0}),
        (IndexError, "out of bounds", {"x": 1, "index": 20}),
        (KeyError, "key=", {"x": 1, "index": 0, "key": "a"}),
    ]:
        with pytest.raises(error, match=match):
            tt.save(f"data/{name}", **{"key": "a/x", **options})
    assert np.array_equal(tt.load(f"data/{name}", "a/x").resolve(), expected)
    with pytest.raises(FileNotFoundError):
        tt.save(f"data/no{name}", 1, index=0)
