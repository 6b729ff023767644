"""What is particular to each binary format, in files that its own library wrote."""

import contextlib
import io
import json
import os
import re
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import teletensor as tt
from support import assert_equal_arrays, assert_matches
from support.formats import each_format
from teletensor_server.runtime import jobs
from teletensor_server.storage.formats import npy

MATRIX = np.arange(24.0).reshape(6, 4)


@pytest.fixture
def pa():
    return pytest.importorskip("pyarrow")


@pytest.fixture
def parquet(folder):
    pq = pytest.importorskip("pyarrow.parquet")
    pa = pytest.importorskip("pyarrow")
    return lambda table, **options: pq.write_table(pa.table(table), folder / "x.parquet", **options)


def damage(path, offset):
    data = bytearray(path.read_bytes())
    data[offset : offset + 8] = bytes(255 - x for x in data[offset : offset + 8])
    path.write_bytes(data)


@each_format("npy", "npz", "safetensors", "h5", "zarr", "parquet")
def test_a_part_reads_little_of_the_file(folder, server, suffix):
    counters = Path(f"/proc/{server.worker().pid}/io")
    if not os.access(counters, os.R_OK):
        pytest.skip("the system does not count a process's reads")
    x = tt.random.default_rng(0).random((20_000, 100))
    tt.save(folder(f"x.{suffix}"), x)
    index = np.s_[:, 50] if suffix == "parquet" else np.s_[15_000:15_010]

    def bytes_read():
        assert_matches(folder.load(f"x.{suffix}", index=index), x[index].resolve())
        return int(re.findall(r"rchar: (\d+)", counters.read_text())[0])

    before = bytes_read()
    assert bytes_read() - before < x.nbytes / (3 if suffix == "zarr" else 20)


# ---- .npy and .npz


def test_a_header_that_claims_too_much_is_refused(folder, live):
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match=r"x.npy.*truncated.*128 bytes of 8,000,000,000,128"):
        folder.load("x.npy")
    assert live() == (0, 0)


def test_objects_are_not_unpickled(folder):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "unpickled"),)

    np.save(folder / "x.npy", np.array([MakesFolder()]))
    np.savez(folder / "x.npz", good=MATRIX, bad=np.array([MakesFolder()]))
    for name in ("x.npy", "x.npz"):
        with pytest.raises(TypeError, match="nothing is unpickled"):
            folder.load(name)
    assert_matches(folder.load("x.npz", "good"), MATRIX)
    assert not (folder / "unpickled").exists()


@pytest.mark.parametrize("dtype", ["U3", "M8[1000ms]", "i4,f8"])
def test_other_dtypes_are_refused_by_name(folder, dtype):
    np.save(folder / "x.npy", np.zeros(2, dtype))
    with pytest.raises(TypeError, match=re.escape(str(np.dtype(dtype)))):
        folder.load("x.npy")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(folder, version):
    with (folder / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, MATRIX, version)
    assert_matches(folder.load("x.npy"), MATRIX)


def test_npy_headers_are_parsed_on_many_threads():
    class Garbage:
        def __init__(self):
            self.cycle = self

        def __del__(self):
            time.sleep(0)  # another thread runs in the middle of the parser

    def shape_of(n):
        for _ in range(n % 50):
            Garbage()
        np.save(file := io.BytesIO(), np.empty((0, n)))
        file.seek(0)
        return npy.describe(lambda _: contextlib.nullcontext(file), 128, jobs.unlimited()).shape

    def at_some_depth(n, depth=0):
        return at_some_depth(n, depth + 1) if depth < n % 7 else shape_of(n)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(at_some_depth, range(1500))) == [(0, n) for n in range(1500)]


@each_format("npz", "h5")
def test_compression(folder, suffix):
    array = np.arange(1_200_000).reshape(-1, 3) // 1000
    tt.save(folder(f"x.{suffix}"), {"a": array, "b": 1.5, "c": np.ones((0, 2))}, compress=True)
    assert (folder / f"x.{suffix}").stat().st_size < array.nbytes / 10
    assert [x.shape for x in folder.load(f"x.{suffix}").values()] == [array.shape, (), (0, 2)]
    for index in np.s_[..., -5:, np.s_[::-90_000, 1]]:
        assert_matches(folder.load(f"x.{suffix}", "a", index=index), array[index])


def test_a_damaged_member_fails_its_checksum(folder, live):
    np.savez(folder / "x.npz", a=MATRIX, b=np.ones(10_000))
    damage(folder / "x.npz", 50_000)
    with pytest.raises(ValueError, match=r"x.npz' is damaged.*CRC.*b.npy"):
        folder.load("x.npz")
    assert live() == (0, 0)


def test_an_archive_that_lacks_its_start(folder):
    np.savez(folder / "x.npz", a=MATRIX)
    (folder / "x.npz").write_bytes((folder / "x.npz").read_bytes()[10:])
    with pytest.raises(ValueError, match=r"x.npz' is damaged"):
        folder.load("x.npz")


def test_a_member_compressed_by_another_method_is_refused(folder):
    with zipfile.ZipFile(folder / "x.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", b"")
    with pytest.raises(NotImplementedError, match="method"):
        folder.load("x.npz")


# ---- safetensors


def write_safetensors(path, dtype, shape, data):
    pytest.importorskip("safetensors")
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({"w": entry, "__metadata__": {"format": "pt"}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def test_bfloat16_widens_exactly(folder):
    array = np.array([[1, -2.5, 2.0**100], [-0.0, np.inf, 2.0**-130]], "<f4")
    write_safetensors(
        folder / "x.safetensors", "BF16", [2, 3], array.view("<u2")[:, 1::2].tobytes()
    )
    assert_matches(folder.load("x.safetensors")["w"], array)
    assert_matches(folder.load("x.safetensors", "w", index=np.s_[::-1, 1]), array[::-1, 1])


def test_safetensors_that_cannot_be_loaded(folder):
    write_safetensors(folder / "x.safetensors", "F8_E4M3", [2], b"ab")
    with pytest.raises(TypeError, match=r"'w'.*F8_E4M3"):
        folder.load("x.safetensors")
    write_safetensors(folder / "x.safetensors", "F32", [2], b"abcd")
    with pytest.raises(ValueError, match=r"damaged.*shape"):
        folder.load("x.safetensors")


# ---- HDF5 and Zarr


@each_format("h5", "zarr")
def test_groups(folder, suffix):
    name = f"x.{suffix}"
    tt.save(folder(name), {"a/b/c": MATRIX, "a/d": 1, "e": 2})
    assert list(folder.load(name)) == ["a/b/c", "a/d", "e"]
    assert list(folder.load(name, "a")) == ["b/c", "d"]
    assert list(folder.load(name, ["a/b", "e"])) == ["a/b/c", "e"]
    assert_matches(folder.load(name, "/a/b/c"), MATRIX)
    for key in ("e/f", "a/../e", f"../{name}/e"):
        with pytest.raises(KeyError):
            folder.load(name, key)
    for names in (["../y"], ["/y"], ["a", "a/b"]):
        with pytest.raises(ValueError, match="an array"):
            tt.save(folder(name), dict.fromkeys(names, 1))


def test_hdf5_never_opens_another_file(folder, h5py, tmp_path):
    with h5py.File(tmp_path / "outside.h5", "w") as outside:
        outside["group/x"] = MATRIX
    MATRIX.tofile(tmp_path / "outside.bin")
    with h5py.File(folder / "x.h5", "w") as file:
        file["link"] = h5py.ExternalLink(tmp_path / "outside.h5", "group")
        file["soft"] = h5py.SoftLink("/link/x")
        external = [(tmp_path / "outside.bin", 0, MATRIX.nbytes)]
        file.create_dataset("storage", MATRIX.shape, "f8", external=external)
        layout = h5py.VirtualLayout(MATRIX.shape, "f8")
        layout[:] = h5py.VirtualSource(tmp_path / "outside.h5", "group/x", MATRIX.shape)
        file.create_virtual_dataset("virtual", layout)
    for key in (None, "link", "link/x", "soft", "storage", "virtual"):
        with pytest.raises(ValueError, match="other files are never opened"):
            folder.load("x.h5", key)


def test_hdf5_links_and_types(folder, h5py):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("a/x", data=MATRIX, chunks=(4, 3), compression="lzf", shuffle=True)
        file["a/near"], file["far"] = h5py.SoftLink("./x"), h5py.SoftLink("/a/near")
        file["a/type"] = np.dtype("f4")
        file["loop"], file["text"], file["null"] = h5py.SoftLink("loop"), "words", h5py.Empty("f")
        file["b/itself"] = file.create_group("b")
        file.create_dataset("huge", (10**6, 10**6), "f8", chunks=(10, 10), fillvalue=7)
    assert list(folder.load("x.h5", "a")) == ["near", "x"]
    assert_matches(folder.load("x.h5", "far", index=np.s_[1::2, 2:]), MATRIX[1::2, 2:])
    assert_matches(folder.load("x.h5", "huge", index=np.s_[-1, :2]), [7.0, 7.0])
    assert_matches(folder.load("x.h5", "huge")[-1, :2], [7.0, 7.0])
    for key, message in [
        ("loop", "leads nowhere"),
        ("b", "holds itself"),
        ("text", "'text': dtype 'object' is not supported"),
        ("null", "null dataspace"),
    ]:
        with pytest.raises(tt.Error, match=message):
            folder.load("x.h5", key)


@pytest.mark.parametrize("is_swmr", [False, True])
def test_hdf5_that_a_writer_holds_is_refused(folder, h5py, is_swmr):
    with h5py.File(folder / "x.h5", "w", libver="latest" if is_swmr else None) as file:
        data = file.create_dataset("v", data=[0, 0], chunks=(2,))
        if is_swmr:
            file.swmr_mode = True
        file.flush()
        data[:] = 5
        with pytest.raises(RuntimeError, match=r"x.h5.*open for writing"):
            folder.load("x.h5")
        if not is_swmr:
            with pytest.raises(RuntimeError, match=r"x.h5.*open for writing"):
                tt.save(folder("x.h5"), MATRIX)
    with h5py.File(folder / "x.h5") as reader:
        assert_matches(folder.load("x.h5", "v"), reader["v"][:])


def test_hdf5_with_many_arrays_between_its_metadata(folder, h5py):
    arrays = {f"g{i % 3}/a{i}": np.arange(i * 37 % 900, dtype="u2") + i for i in range(100)}
    tt.save(folder("x.h5"), arrays)
    with h5py.File(folder / "x.h5", "a") as file:
        file["more"] = MATRIX
        for name, array in arrays.items():
            assert_equal_arrays(file[name][:], array)


def test_hdf5_layouts(folder, h5py):
    with h5py.File(folder / "x.h5", "w", userblock_size=512) as file:
        file["plain"] = MATRIX
        file.create_dataset("unwritten", (2,), "i2", fillvalue=7)
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((2,)))
        file["narrow"][...] = [-5, 5]
    loaded = folder.load("x.h5")
    assert_matches(loaded["plain"], MATRIX)
    assert_matches(loaded["unwritten"], np.int16([7, 7]))
    assert_matches(loaded["narrow"], np.int16([-5, 5]))


@pytest.mark.parametrize("options", [{"zarr_format": 2, "order": "F"}, {"shards": (4, 4)}])
def test_zarr_layouts_and_unwritten_chunks(folder, zarr, options):
    array = zarr.create_array(
        folder / "x.zarr", shape=(12, 4), dtype="f8", chunks=(2, 2), fill_value=7, **options
    )
    array[:6] = MATRIX
    assert_matches(folder.load("x.zarr/"), array[...])
    assert_matches(folder.load("x.zarr", index=np.s_[5:10, 3]), array[5:10, 3])


def test_zarr_refuses_the_pickle_codec(folder, zarr):
    inner = {"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle"}]}
    for version, name, change in [
        (2, ".zarray", {"filters": [{"id": "pickle"}]}),
        (2, ".zarray", {"compressor": {"id": "pickle"}}),
        (3, "zarr.json", {"codecs": [{"name": "sharding_indexed", "configuration": inner}]}),
    ]:
        zarr.create_array(folder / "x.zarr", data=MATRIX, zarr_format=version, overwrite=True)
        path = folder / "x.zarr" / name
        path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
        with pytest.raises(NotImplementedError, match=r"pickle' is refused"):
            folder.load("x.zarr")


@pytest.mark.parametrize("inside", ["a", "a/zarr.json", "a/c", "a/c/0/0"])
def test_zarr_follows_no_link_out_of_the_root(folder, zarr, tmp_path, inside):
    zarr.create_group(folder / "x.zarr").create_array("a", data=MATRIX)
    link = folder / "x.zarr" / inside
    link.symlink_to(link.rename(tmp_path / "outside"))
    with pytest.raises(PermissionError, match="leads out of the root"):
        folder.load("x.zarr")


def test_a_damaged_zarr_chunk_is_named(folder, zarr):
    tt.save(folder("x.zarr"), MATRIX)
    assert_equal_arrays(zarr.open_array(folder / "x.zarr")[...], MATRIX)
    chunk = folder / "x.zarr/c/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"x.zarr' is damaged"):
        folder.load("x.zarr")


def test_zarr_replaces_only_a_store(folder, zarr):
    (folder / "photos").mkdir()
    (folder / "photos/cat.jpg").write_text("cat")
    with pytest.raises(ValueError, match="no Zarr store"):
        tt.save(folder("photos"), MATRIX, format="zarr")
    with pytest.raises(ValueError, match="a Zarr store is a folder with"):
        folder.load("photos", format="zarr")
    assert os.listdir(folder / "photos") == ["cat.jpg"]


# ---- Parquet


def test_parquet_columns_make_a_matrix(folder, parquet):
    parquet({"name": ["a", "b"], "n": np.int8([1, 2]), "x": np.float32([0.5, 1.5])})
    assert_matches(folder.load("x.parquet", columns=["x", 1]), np.float32([[0.5, 1], [1.5, 2]]))
    assert_matches(folder.load("x.parquet", columns=-1, dtype=float), [0.5, 1.5])
    with pytest.raises(TypeError, match="column 'name' holds text"):
        folder.load("x.parquet", columns=["name", "x"])
    with pytest.raises(ValueError, match=r"column 'x', row 0: int64 cannot hold 0\.5"):
        folder.load("x.parquet", "x", dtype=int)


def test_parquet_loses_no_integer_and_no_null(folder, parquet):
    big = 2**53 + 1
    parquet({"big": [1, big], "gap": [big, None], "x": [None, 0.5], "flag": [None, True]})
    assert_matches(folder.load("x.parquet", "x"), [np.nan, 0.5])
    assert_matches(folder.load("x.parquet", "gap", missing=-1), [big, -1])
    assert_matches(folder.load("x.parquet", "flag", missing=np.nan), [np.nan, 1])
    rounded = folder.load("x.parquet", columns=["big", "x"], dtype=float)
    assert_matches(rounded, [[1, np.nan], [big, 0.5]])
    for options, message in [
        ({"columns": ["big", "x"]}, f"column 'big', row 1: float64 cannot hold {big}"),
        ({"key": "gap"}, "column 'gap', row 1: a value is missing.*missing="),
        ({"key": "flag"}, "column 'flag', row 0: a value is missing"),
        ({"key": "gap", "missing": np.nan}, f"cannot hold {big}"),
    ]:
        with pytest.raises(ValueError, match=message):
            folder.load("x.parquet", **options)


def test_parquet_lists_must_be_even(folder, parquet):
    parquet({"even": [[1.0, None], [3, 4]], "ragged": [[1], [2, 3]], "gap": [[1], None]})
    assert_matches(folder.load("x.parquet", "even"), [[1, np.nan], [3, 4]])
    for key in ("ragged", "gap"):
        with pytest.raises(ValueError, match=f"column '{key}', row 1: the list is null, or its"):
            folder.load("x.parquet", key)


def test_parquet_and_pandas(folder, pa):
    pd = pytest.importorskip("pandas")
    tt.save(folder("x.parquet"), MATRIX, columns=list("abcd"))
    frame = pd.read_parquet(folder / "x.parquet")
    assert frame.equals(pd.DataFrame(MATRIX, columns=list("abcd")))
    assert_matches(folder.load("x.parquet"), MATRIX)
    frame.iloc[[0, 1, 4]].to_parquet(folder / "y.parquet")
    assert list(folder.load("y.parquet")) == list("abcd")
    assert_matches(folder.load("y.parquet", columns=-1), MATRIX[[0, 1, 4], -1])
    assert list(folder.load("y.parquet", [-1, "__index_level_0__"])) == ["d", "__index_level_0__"]
    with pytest.raises(IndexError, match="no column 4 among 4"):
        folder.load("y.parquet", columns=4)
    frame.iloc[[0, 1, 4]].rename_axis("id").to_parquet(folder / "y.parquet")
    assert_matches(folder.load("y.parquet", columns=-1), MATRIX[[0, 1, 4], -1])
    assert_matches(folder.load("y.parquet", "id"), [0, 1, 4])


def test_parquet_periods_are_not_taken_for_their_ordinals(folder, pa):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M")})
    frame.to_parquet(folder / "x.parquet")
    with pytest.raises(TypeError, match=r"'month' holds pandas\.period"):
        folder.load("x.parquet")


def test_steps_through_parquet_batches_of_nested_lists(folder, pa):
    array = np.arange(9000 * 24.0).reshape(-1, 4, 3, 2)
    tt.save(folder("x.parquet"), array)
    for index in np.s_[1::2, 5::7, ::-1001]:
        assert_matches(folder.load("x.parquet", index=index), array[index])


def test_parquet_never_opens_another_file(folder, parquet):
    import pyarrow.parquet as pq

    parquet({"a": [1, 2]})
    metadata = pq.read_metadata(folder / "x.parquet")
    metadata.set_file_path("x.parquet")
    metadata.write_metadata_file(folder / "summary.parquet")
    with pytest.raises(ValueError, match="other files"):
        folder.load("summary.parquet")


def test_damage_anywhere_in_a_parquet_footer_spares_the_server(folder, parquet):
    parquet({"a": [[1.0, 2.0]]}, store_schema=False)
    whole = (folder / "x.parquet").read_bytes()
    refused = 0
    for offset in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 40):
        (folder / "x.parquet").write_bytes(whole[:offset] + b"\0" + whole[offset + 1 :])
        try:
            folder.load("x.parquet")
        except (ValueError, TypeError) as error:
            refused += "x.parquet" in str(error)
    assert refused > 20


def test_a_damaged_parquet_page_fails_its_checksum(folder, pa):
    tt.save(folder("x.parquet"), np.random.default_rng(0).random(1000))
    damage(folder / "x.parquet", 4000)
    with pytest.raises(ValueError, match=r"x.parquet' is damaged.*checksum"):
        folder.load("x.parquet")
