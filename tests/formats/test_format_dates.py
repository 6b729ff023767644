"""Dates and durations in files, against each format's usual reader."""

import datetime
import json

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches
from support.formats import each_format, read_with_library, write_with_library

NAT = np.iinfo(np.int64).min
TICKS = np.array([40, -3, NAT, 7, 19_000])


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@each_format("npy", "npz", "zarr")
def test_formats_that_keep_the_dtype(folder, suffix):
    for dtype in ("M8[ns]", "m8[10ms]", "M8[M]"):
        x = TICKS.view(dtype)
        write_with_library(folder / f"{dtype[3]}.{suffix}", {"x": x})
        loaded = folder.load(f"{dtype[3]}.{suffix}", index=np.s_[::-2])
        assert_matches(loaded if suffix == "npy" else loaded["x"], x[::-2])
        tt.save(folder(f"x.{suffix}"), x if suffix == "npy" else {"arr_0": x})
        saved = read_with_library(folder / f"x.{suffix}")["arr_0"]
        assert (saved.dtype, saved.tobytes()) == (x.dtype, x.tobytes())


def test_the_other_byte_order_and_zarr_2(folder, zarr):
    x = TICKS.view("M8[s]")
    np.save(folder / "x.npy", x.astype(">M8[s]"))
    zarr.create_array(folder / "x.zarr", data=x, chunks=(2,), zarr_format=2)
    for name in ("x.npy", "x.zarr"):
        assert_matches(folder.load(name), x)


@pytest.mark.parametrize("unit", [{"unit": "s/0"}, {"scale_factor": 0}, {"scale_factor": "1s/0"}])
def test_a_zarr_unit_is_checked_before_numpy_parses_it(folder, zarr, unit):
    zarr.create_array(folder / "x.zarr", data=TICKS.view("M8[s]"))
    metadata = json.loads((folder / "x.zarr/zarr.json").read_text())
    metadata["data_type"]["configuration"].update(unit)
    (folder / "x.zarr/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(TypeError, match="is not one of numbers or dates"):
        folder.load("x.zarr")


@each_format("h5", "safetensors", "csv")
def test_formats_without_times_refuse_them(folder, suffix):
    with pytest.raises(TypeError, match=r"has no datetime64\[ns\]: use one of \.npy"):
        tt.save(folder(f"x.{suffix}"), TICKS.view("M8[ns]"))
    assert not folder.contents()


# ---- Tables


def write_table(pa, path, table):
    if path.suffix == ".parquet":
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=2)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=2)


def read_table(pa, path):
    if path.suffix == ".parquet":
        return pytest.importorskip("pyarrow.parquet").read_table(path)
    return pa.ipc.open_file(path).read_all()


tables = pytest.mark.parametrize("name", ["x.parquet", "x.arrow"])


@tables
def test_columns_of_times_load_with_nat_for_null(folder, pa, name):
    kinds = [*map(pa.timestamp, ["s", "ms", "us", "ns"]), pa.timestamp("us", "Asia/Tokyo")]
    kinds += [pa.duration("s"), pa.duration("ns"), pa.date32(), pa.date64()]
    days = [0, -1, None, 3, 18_000]
    scale = {pa.date64(): 86_400_000}
    columns = {str(k): pa.array([n and n * scale.get(k, 1) for n in days], k) for k in kinds}
    write_table(pa, folder / name, pa.table(columns))
    expected = read_table(pa, folder / name)
    for key, x in folder.load(name, index=np.s_[1:], missing=0).items():
        assert_matches(x, expected[key].to_numpy()[1:])


@tables
def test_times_change_their_unit_only_exactly(folder, pa, name):
    local = np.array(["2020-01-01T00:00", "NaT", "9999-01-01T12:00"], "M8[ms]")
    clock = [datetime.time(1)] * 3
    write_table(pa, folder / name, pa.table({"a": local, "n": [1, 2, 3], "clock": clock}))
    assert_matches(folder.load(name, "a", dtype="M8[h]"), local.astype("M8[h]"))
    assert_matches(folder.load(name, columns=["a", "a"]), np.stack([local, local], 1))
    for dtype in ("M8[D]", "M8[ns]"):
        with pytest.raises(ValueError, match="cannot hold"):
            folder.load(name, "a", dtype=dtype)
    for options in (
        {"key": "a", "dtype": int},
        {"key": "n", "dtype": "m8[s]"},
        {"columns": [0, 1]},
    ):
        with pytest.raises(TypeError, match="does not load as"):
            folder.load(name, **options)
    with pytest.raises(TypeError, match="'clock' holds time64"):
        folder.load(name)


@tables
def test_times_are_saved_in_a_unit_that_holds_them(folder, pa, name):
    second = "ms" if name == "x.parquet" else "s"
    units = {"M8[M]": "D", "M8[D]": "D", "M8[15m]": second, "M8[10ms]": "ms", "M8[ns]": "ns"}
    arrays = {x: TICKS.view(x) for x in (*units, "m8[D]", "m8[us]")}
    tt.save(folder(name), {**arrays, "pairs": np.stack([arrays["M8[ns]"]] * 2, 1)})
    table, loaded = read_table(pa, folder / name), folder.load(name)
    for key, unit in {**units, "m8[D]": "s", "m8[us]": "us"}.items():
        assert table[key].null_count == 1
        assert_matches(loaded[key], table[key].to_numpy())
        assert_matches(loaded[key], arrays[key].astype(f"{key[:2]}[{unit}]"))
    assert_matches(loaded["pairs"][:, 1], arrays["M8[ns]"])
    for dtype in ("m8[M]", "M8[ps]"):
        with pytest.raises(TypeError, match="has no"):
            tt.save(folder(name), TICKS.view(dtype))
    for dtype in ("M8[D]", "M8[h]"):
        with pytest.raises(ValueError, match=r"cannot hold|days from 1970"):
            tt.save(folder(name), np.array([2**62], dtype))


# ---- The CF conventions

FRACTIONS = [0, 0.1, 1 / 3, -2.5, 30_000.7]
ENCODINGS = [
    ("i4", [0, -5, 45_000], {"units": "days since 1900-01-01", "calendar": "gregorian"}),
    ("i8", [1, NAT, 2**60 + 1], {"units": "nanoseconds since 1970-01-01T00:00:00.000000001"}),
    ("i8", [2**55 + 1, -9], {"units": "nanoseconds since 2000-01-01", "_FillValue": -9}),
    ("u2", [1, 9, 65_000], {"units": "Hours since 2000-1-2 3:04:05.5", "missing_value": 9}),
    ("f8", [*FRACTIONS, np.nan], {"units": "days since 1950-01-01 00:00:00 UTC"}),
    ("f4", FRACTIONS, {"units": "seconds since 1992-10-8 15:15:42.5 -06:00"}),
    ("i2", [1, 2, 7], {"units": "minute since 2000-01-01", "scale_factor": 0.25, "_FillValue": 7}),
    ("f8", [17_522_904, 17_522_904.1], {"units": "hours since 1-1-1 00:00:0.0"}),
    ("i4", [730_000], {"units": "days since 0001-01-01", "calendar": "proleptic_gregorian"}),
    ("i4", [150_000], {"units": "days since 1500-02-28"}),
    ("f8", [120_000.1], {"units": "days since 1700-01-01"}),
    ("f8", FRACTIONS, {"units": "hr since 2000-01-01"}),
    ("i4", [3, -1], {"units": "hours", "dtype": "timedelta64[s]", "_FillValue": -1}),
    ("f8", [1.5, np.nan], {"units": "days", "dtype": "timedelta64[ms]"}),
    ("i8", [3000, -1000], {"units": "milliseconds", "dtype": "timedelta64[s]"}),
]


@pytest.fixture
def write_netcdf(folder, h5py):
    netcdf = pytest.importorskip("netCDF4")

    def write(name, variables, kind="NETCDF4"):
        with netcdf.Dataset(folder / name, "w", format=kind) as file:
            for key, (dtype, numbers, attributes) in variables.items():
                numbers, attributes = np.array(numbers, dtype), dict(attributes)
                axes = [file.createDimension(f"{key}_{n}", n) for n in numbers.shape]
                fill = attributes.pop("_FillValue", None)
                variable = file.createVariable(key, dtype, axes, fill_value=fill)
                variable.set_auto_maskandscale(False)
                variable[...] = numbers
                variable.setncatts(attributes)

    return write


@pytest.mark.filterwarnings("ignore:Ambiguous reference date")
def test_cf_times_are_xarrays(folder, write_netcdf):
    xr = pytest.importorskip("xarray")
    write_netcdf("x.nc", {f"v{i}": x for i, x in enumerate(ENCODINGS)})
    with xr.open_dataset(folder / "x.nc") as expected:
        loaded = folder.load("x.nc")
        assert len(loaded) == len(ENCODINGS)
        for key, x in loaded.items():
            assert (key, x.dtype, x.tolist()) == (
                key,
                expected[key].dtype,
                expected[key].values.tolist(),
            )


def test_files_with_different_starts_are_joined(folder, write_netcdf):
    for year, kind in ((2000, "NETCDF4"), (2001, "NETCDF3_CLASSIC")):
        write_netcdf(f"{year}.nc", {"t": ("i4", [1], {"units": f"days since {year}-01-01"})}, kind)
    assert_matches(folder.load("*.nc", "t"), np.array(["2000-01-02", "2001-01-02"], "M8[ns]"))
    with pytest.raises(ValueError, match="their units are"):
        folder.load("*.nc", "t", decode=False)


def test_cf_times_that_datetime64_lacks_are_refused(folder, write_netcdf):
    days = {"units": "days since 2000-01-01"}
    variables = {
        "model": ("i4", [59], {**days, "calendar": "noleap", "bounds": "ends"}),
        "ends": ("i4", [[59, 60]], {}),
        "months": ("i4", [1], {"units": "months since 2000-01-01"}),
        "no_day": ("i4", [1], {"units": "days since 2000-02-30"}),
        "late": ("i4", [100_000], days),
        "endless": ("f8", [np.inf], days),
        "part": ("f8", [0.5], {"units": "seconds", "dtype": "timedelta64[s]"}),
    }
    write_netcdf("x.nc", variables)
    for key, (_, numbers, _) in variables.items():
        with pytest.raises((TypeError, ValueError), match="pass decode=False"):
            folder.load("x.nc", key)
        assert folder.load("x.nc", key, decode=False).tolist() == numbers
    assert "'noleap'" in tt.info(folder("x.nc"))["ends"].problem
