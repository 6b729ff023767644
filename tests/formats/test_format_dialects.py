"""Classic NetCDF, older MAT-files, AnnData, plug-in filters, and files that are packed."""

import bz2
import gzip
import lzma
import shutil
import sys
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import teletensor as tt
from support import assert_matches

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TABLE = b"a,b\n" + b"".join(b"%d,%d.5\n" % (i, i % 7) for i in range(3000))
PACKERS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}


@pytest.mark.parametrize("version", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("recorded", [["short"], ["short", "byte", "double"]])
def test_classic_netcdf_is_what_xarray_reads(folder, version, recorded):
    netcdf, xr = pytest.importorskip("netCDF4"), pytest.importorskip("xarray")
    with netcdf.Dataset(folder / "x.nc", "w", format=f"NETCDF3_{version}") as file:
        file.title = "run 7"
        for name, length in {"t": None, "y": 3, "x": 5}.items():
            file.createDimension(name, length)
        for name in recorded:
            variable = file.createVariable(name, np.dtype(name), ("t", "y", "x"), fill_value=7)
            variable[:] = np.arange(60).reshape(4, 3, 5)
            variable.scale_factor, variable.units = np.float32(0.1), "K"
        file.createVariable("x", "i4", ("x",))[:] = range(5)
        file.createVariable("level", "f4")[...] = 850
    with xr.open_dataset(folder / "x.nc") as expected:
        for name, x in folder.load("x.nc").items():
            assert_matches(x, expected[name].values)
        index = np.s_[::-2, 1:, ::3]
        assert_matches(folder.load("x.nc", "short", index=index), expected.short.values[index])
    found = tt.info(folder("x.nc"))
    assert (found.attributes, found["short"].dimensions) == ({"title": "run 7"}, ("t", "y", "x"))
    data = (folder / "x.nc").read_bytes()
    for length in 50, len(data) - 9:
        (folder / "x.nc").write_bytes(data[:length])
        with pytest.raises(ValueError, match="truncated"):
            folder.load("x.nc")


@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_older_mat_file(folder, is_compressed):
    x = np.arange(24).reshape(2, 3, 4)
    arrays = {"a": x / 2, "b": x.astype("i2"), "c": x[0] > 4, "d": (x * 1j).astype("c8")}
    arrays["e"] = np.zeros((0, 3))
    others = {"s": "text", "p": scipy.sparse.eye(3, dtype=bool).tocsc(), "t": {"x": 1}}
    scipy.io.savemat(folder / "x.mat", arrays | others, do_compression=is_compressed)
    for name, found in folder.load("x.mat", list(arrays)).items():
        assert found.dtype == arrays[name].dtype and np.array_equal(found, arrays[name])
    assert np.array_equal(folder.load("x.mat", "a", index=np.s_[1, ::-2]), x[1, ::-2] / 2)
    for name in others:
        with pytest.raises(TypeError, match="MATLAB class"):
            folder.load("x.mat", name)


def test_a_mat_file_of_version_4(folder):
    scipy.io.savemat(folder / "x.mat", {"a": (x := np.arange(6.0).reshape(2, 3))}, format="4")
    assert folder.load("x.mat", "a").tolist() == x.tolist()


@pytest.mark.parametrize("name", ["Blosc", "Blosc2", "Bitshuffle", "LZ4", "Zstd"])
def test_a_filter_of_hdf5plugin(folder, h5py, name):
    (plugins := pytest.importorskip("hdf5plugin")).register(force=True)  # over netCDF4's own
    settings = getattr(plugins, name)()
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("v", data=(x := np.arange(9999.0)), chunks=(1000,), **settings)
    assert_matches(folder.load("x.h5", "v", index=np.s_[5::3]), x[5::3].copy())


def test_an_unknown_filter_is_named(folder, h5py):
    with h5py.File(folder / "x.h5", "w") as file:
        options = {"compression": 61234, "allow_unknown_filter": True}
        file.create_dataset("v", (4,), "f8", **options).id.write_direct_chunk((0,), b"1234")
    with pytest.raises(NotImplementedError, match="lacks its filter 61234"):
        folder.load("x.h5", "v")


def test_the_dense_parts_of_anndata(folder, h5py):
    with h5py.File(folder / "x.h5ad", "w") as file:
        file["X"], file["obs/_index"] = np.eye(3), ["c1", "c2", "c3"]
        file["obs/type/codes"] = np.int8([1, -1, 0])
        file["obs/type/categories"] = ["T", "B"]
        file["layers/counts/data"] = [1.0]
        kinds = {"/": "anndata", "obs/type": "categorical", "layers/counts": "csr_matrix"}
        for path, kind in (kinds | {"obs/_index": "string-array"}).items():
            file[path].attrs["encoding-type"] = kind
        file["uns/batch/codes"], file["uns/batch/categories"] = np.int8([1]), [10, 20]
        file["uns/batch"].attrs["encoding-type"] = "categorical"
    found = folder.load("x.h5ad")
    assert found.pop("uns/batch").categories == ["10", "20"]
    assert list(found) == ["X", "obs/type"]
    assert (found["obs/type"].codes.tolist(), found["obs/type"].categories) == (
        [1, -1, 0],
        ["T", "B"],
    )
    with pytest.raises(TypeError, match="'csr_matrix', not a dense array"):
        folder.load("x.h5ad", "layers/counts")


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_text(folder, suffix):
    expected = np.loadtxt(TABLE.decode().splitlines(), delimiter=",", skiprows=1)
    data = PACKERS[suffix].compress(TABLE[:999]) + PACKERS[suffix].compress(TABLE[999:])
    (folder / f"x.csv.{suffix}").write_bytes(data)
    assert_matches(folder.load(f"x.csv.{suffix}"), expected)
    (folder / f"x.csv.{suffix}").write_bytes(data[:-20])
    with pytest.raises(ValueError, match="damaged"):
        folder.load(f"x.csv.{suffix}")
    tt.save(folder(f"y.tsv.{suffix}"), np.eye(2, dtype=int))
    assert PACKERS[suffix].decompress((folder / f"y.tsv.{suffix}").read_bytes()) == b"1\t0\n0\t1\n"
    with pytest.raises(ValueError, match="only for text"):
        tt.save(folder(f"y.npy.{suffix}"), expected)


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed_text_is_rewound_from_its_middle(folder, suffix):
    expected = np.random.default_rng(0).random((8000, 4))
    with PACKERS[suffix].open(folder / f"x.csv.{suffix}", "wt") as file:
        np.savetxt(file, expected, delimiter=",")
    assert_matches(folder.load(f"x.csv.{suffix}"), expected)
    assert_matches(folder.load(f"x.csv.{suffix}", index=np.s_[5:9]), expected[5:9])


def test_a_zipped_table(folder):
    with zipfile.ZipFile(folder / "x.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.csv", TABLE)
        archive.writestr("__MACOSX/._x.csv", b"\0")
    assert folder.load("x.csv.zip", "a").tolist() == list(range(3000))
    with zipfile.ZipFile(folder / "x.csv.zip", "a") as archive:
        archive.writestr("y.csv", TABLE)
    with pytest.raises(ValueError, match=r"one table, and has 'x.csv', 'y.csv'"):
        folder.load("x.csv.zip")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("is_in_folder", [False, True])
def test_a_zipped_zarr_store(folder, zarr, version, is_in_folder):
    group = zarr.open_group(folder / "x.zarr", mode="w", zarr_format=version)
    group.create_array("g/v", shape=(9, 4), chunks=(2, 3), dtype="f8", fill_value=5)[:6] = 1
    start = (folder.path, "x.zarr") if is_in_folder else (folder / "x.zarr",)
    shutil.make_archive(str(folder / "x.zarr"), "zip", *start)
    assert_matches(folder.load("x.zarr.zip")["g/v"], group["g/v"][:])
