"""Files whose attributes say what their numbers mean load as their usual readers give them."""

import warnings

import numpy as np
import pytest

import teletensor as tt
from support import assert_equal_arrays

# Wheels of netCDF4 say so on import, and NumPy itself hides it.
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")

F4, F8 = np.float32, np.float64
NUMBERS = np.array([[-1, 0, 7, 100], [-99, 33, -128, 127], [5, -1, 2, 3]])
ENCODINGS = [
    ("i2", {"scale_factor": F4(0.1), "add_offset": F4(273.15), "_FillValue": -99}),
    ("i2", {"scale_factor": F8(0.1), "add_offset": F8(273.15)}),
    ("i4", {"scale_factor": F4(0.1), "add_offset": F4(273.15), "missing_value": 7}),
    ("i4", {"scale_factor": F4(0.1)}),
    ("i2", {"scale_factor": F4(0.1), "add_offset": F8(0.3)}),
    ("i1", {"add_offset": F4(0.3)}),
    ("i2", {"scale_factor": np.int32(1000)}),
    ("i2", {"_FillValue": -99, "missing_value": np.int16([7, 33])}),
    ("i4", {"_FillValue": -1}),
    ("i8", {"missing_value": np.nan}),
    ("f4", {"_FillValue": 100}),
    ("f4", {"_FillValue": np.nan, "scale_factor": F8(0.1)}),
    ("f4", {"_FillValue": 100, "scale_factor": F8(0.1)}),
    ("f8", {"missing_value": F8(-99), "valid_min": 0}),
    ("i1", {"_Unsigned": "true"}),
    ("i2", {"_Unsigned": "true", "_FillValue": -1, "scale_factor": F4(0.5)}),
    ("u1", {"_Unsigned": "false", "_FillValue": 100}),
    ("i1", {"dtype": "bool"}),
    ("i4", {"units": "days"}),
]


@pytest.fixture
def xr():
    return pytest.importorskip("xarray")


@pytest.fixture
def netcdf(h5py):
    return pytest.importorskip("netCDF4")


@pytest.fixture(params=["nc", "zarr2", "zarr3"])
def through_xarray(request, folder, xr):
    """Writes a Dataset. Returns the file's name, and what xarray reads from it."""
    pytest.importorskip("netCDF4" if request.param == "nc" else "zarr")
    pytest.importorskip("h5py")

    def write(dataset, **options):
        name = "x.nc" if request.param == "nc" else "x.zarr"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of what is unusual on purpose
            if request.param == "nc":
                dataset.to_netcdf(folder / name, engine="netcdf4")
            else:
                dataset.to_zarr(folder / name, zarr_format=int(request.param[-1]))
            return name, xr.load_dataset(folder / name, **options)

    return write


def test_values_have_xarrays_dtype_and_bits(folder, xr, through_xarray):
    variables = {
        f"v{i}": (("y", "x"), NUMBERS.astype(dtype), attributes)
        for i, (dtype, attributes) in enumerate(ENCODINGS)
    }
    variables["one"] = ((), np.int16(7), ENCODINGS[0][1])
    encoding = {"_FillValue": None}  # or xarray adds its own
    dataset = xr.Dataset(
        {k: (*v, {} if "_FillValue" in v[2] else encoding) for k, v in variables.items()}
    )
    name, expected = through_xarray(dataset)
    loaded, stored = folder.load(name), folder.load(name, decode=False)
    assert sorted(loaded) == sorted(stored) == sorted(expected)
    for key in loaded:
        assert_equal_arrays(loaded[key].resolve(), expected[key].values)
        assert_equal_arrays(stored[key].resolve(), dataset[key].values)
    index = np.s_[::-1, 0]
    assert_equal_arrays(folder.load(name, "v0", index=index).resolve(), expected.v0.values[index])


def test_times_and_their_bounds_are_decoded(folder, xr, through_xarray):
    units = {"units": "days since 2000-01-01", "bounds": "ends"}
    dataset = xr.Dataset(
        {"ends": (("time", "two"), [[0, 1]]), "wait": ("time", np.array([5], "m8[s]"))},
        {"time": ("time", [3], units), "pair": ("two", [1, 2])},
    )
    name, expected = through_xarray(dataset)
    for key in ("time", "ends", "wait"):
        assert expected[key].dtype.kind in "mM"
        assert_equal_arrays(folder.load(name, key).resolve(), expected[key].values)
    assert folder.load(name, "pair").tolist() == [1, 2]
    assert folder.load(name, "time", decode=False).tolist() == [3]


def test_a_packed_array_of_several_blocks(folder, h5py):
    numbers = (np.arange(1_200_000) % 1000).astype(">i2").reshape(-1, 600)
    with h5py.File(folder / "x.h5", "w") as file:
        file["plain"] = numbers
        file.create_dataset("chunked", data=numbers, chunks=(700, 500), shuffle=True)
        for dataset in file.values():
            dataset.attrs.update(scale_factor=F4(0.5), missing_value=7)
    expected = np.where(numbers == 7, np.nan, numbers / 2).astype(F4)
    for index in np.s_[..., 1999:3:-7]:
        for x in folder.load("x.h5", index=index).values():
            assert_equal_arrays(x.resolve(), expected[index])


@pytest.mark.parametrize(
    "attributes", [{"missing_value": "-999"}, {"scale_factor": [1, 2]}, {"add_offset": 1j}]
)
def test_an_attribute_that_makes_no_sense_is_refused(folder, h5py, attributes):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("v", data=[1]).attrs.update(attributes)
    with pytest.raises(ValueError, match=f"its {next(iter(attributes))} is.*decode=False"):
        folder.load("x.h5")


@pytest.mark.parametrize("version", [2, 3])
def test_a_plain_zarr_arrays_fill_value_is_a_value(folder, zarr, version):
    zarr.create_array(folder / "x.zarr", data=NUMBERS, fill_value=0, zarr_format=version)
    assert_equal_arrays(folder.load("x.zarr").resolve(), NUMBERS)


def test_netcdf_variables_are_not_simply_its_datasets(folder, netcdf):
    with netcdf.Dataset(folder / "x.nc", "w") as file:
        file.createDimension("step", None)
        file.createDimension("site", 2)
        file.createVariable("step", "f4", ("step",))[:1] = 1
        file.createVariable("long", "f8", ("step", "site"))[:4] = 2
        file.createVariable("site", "i2", ("step",), fill_value=-5)[:2] = 3
        for dtype in ("i1", "u2", "i8", "u8", "f8"):
            file.createVariable(dtype, dtype, ("site", "step"))
    with netcdf.Dataset(folder / "x.nc") as file:
        file.set_auto_mask(False)
        expected = {name: x[:] for name, x in file.variables.items()}
    loaded = folder.load("x.nc", decode=False)
    assert sorted(loaded) == sorted(expected)
    for name, x in loaded.items():
        assert_equal_arrays(x.resolve(), expected[name])
    assert_equal_arrays(folder.load("x.nc", "site", index=np.s_[::-2]).resolve(), F4([np.nan, 3]))


def test_a_dimension_is_no_key(folder, netcdf):
    with netcdf.Dataset(folder / "x.nc", "w") as file:
        file.createVariable("v", "f4", (file.createDimension("site", 2),))
    with pytest.raises(KeyError, match="no 'site', only 'v'"):
        folder.load("x.nc", "site")


def test_formats_that_are_not_read_or_not_written_are_named(folder, h5py):
    (folder / "x.hdf").write_bytes(b"\x0e\x03\x13\x01".ljust(32, b"\0"))
    with pytest.raises(NotImplementedError, match="h4toh5"):
        folder.load("x.hdf")
    for name in "x.nc", "x.mat":
        with pytest.raises(ValueError, match="only read"):
            tt.save(folder(name), NUMBERS)


def put(group, name, kind, data, attributes=(), **options):
    """As MATLAB does. With no data, it makes a group."""
    node = (
        group.create_group(name)
        if data is None
        else group.create_dataset(name, data=data, **options)
    )
    node.attrs.update(attributes, MATLAB_class=np.bytes_(kind))
    return node


def test_matlab_matrices(folder, h5py):
    cube = np.arange(24.0).reshape(2, 3, 4)
    wave = (cube + 1j / (1 + cube)).astype("c8")
    parts = np.ascontiguousarray(wave.T).view([("real", "f4"), ("imag", "f4")])
    with h5py.File(folder / "x.mat", "w", userblock_size=512) as file:
        put(file, "cube", "double", cube.T)
        put(file, "flags", "logical", np.uint8(NUMBERS.T > 0))
        put(file, "none", "int16", np.uint64([0, 3]), {"MATLAB_empty": 1})
        put(put(file, "s", "struct", None), "row", "int8", np.int8([[1], [2]]))
        put(file, "wave", "single", parts)
        put(file, "wave_chunked", "single", parts, chunks=(3, 2, 1))
        put(file, "wave_gzip", "single", parts, chunks=(3, 2, 1), compression="gzip")
        put(file.create_group("#refs#"), "a", "canonical empty", np.uint64([0, 0]))
    expected = {"cube": cube, "flags": NUMBERS > 0, "none": np.zeros((0, 3), "i2")}
    expected |= {"s/row": np.int8([[1, 2]]), "wave": wave, "wave_chunked": wave, "wave_gzip": wave}
    for index in np.s_[..., (slice(None, None, -1), 1)]:
        loaded = folder.load("x.mat", index=index)
        assert list(loaded) == list(expected)
        for name, x in loaded.items():
            assert_equal_arrays(x.resolve(), expected[name][index])
    assert_equal_arrays(folder.load("x.mat", "cube", decode=False).resolve(), cube.T)


def test_what_matlab_does_not_hold_as_numbers_is_refused(folder, h5py):
    with h5py.File(folder / "x.mat", "w") as file:
        text = put(file, "char", "char", np.uint16([[104], [105]]))
        put(file, "cell", "cell", np.array([[text.ref]], h5py.ref_dtype))
        put(file, "datetime", "datetime", np.uint32([[0xDD000000, 2, 1, 1, 1, 1]]))
        put(file, "function_handle", "function_handle", None)
        put(file, "sparse", "double", None, {"MATLAB_sparse": 2})["data"] = [1.0]
        put(file, "complex", "int16", np.zeros((1, 1), [("real", "i2"), ("imag", "i2")]))
        names = list(file)
    for name in names:
        with pytest.raises(TypeError, match=f"'{name}': .*{name}"):
            folder.load("x.mat", name)
    assert folder.load("x.mat", "sparse/data", decode=False).tolist() == [1]
