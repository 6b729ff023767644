"""Files that expand, lie about their size, or leave parts of an array unwritten."""

import gzip
import io
import json
import zipfile
import zlib

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches
from support.formats import each_format

MIB = 1 << 20
LIMIT = 32 * MIB
REFUSAL = rf"cannot allocate [\d,]+ bytes.*limit is {LIMIT:,}"
ZEROS = bytes(40 * MIB)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def server(folder):
    flags = "--memory-limit", str(LIMIT), "--writable-root", f"data={folder}"
    with Server(*flags, env={"MALLOC_PERTURB_": "165"}) as running:
        yield running


@pytest.fixture(autouse=True)
def _nothing_stays_reserved(ctx, live):
    earlier = tt.arange(9)
    before = live()
    yield
    assert live() == before
    assert_matches(earlier, np.arange(9))


def test_a_compressed_archive_is_counted_as_it_will_be(folder):
    np.savez_compressed(folder / "x.npz", x=np.frombuffer(ZEROS))
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.npz")
    assert tt.load("data/x.npz", "x", index=np.s_[-2:]).tolist() == [0, 0]


def test_a_member_that_is_shorter_than_its_archive_says(folder):
    member = io.BytesIO()
    np.save(member, np.ones(9000))
    with zipfile.ZipFile(folder / "x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", member.getvalue()[:9000])
        archive.infolist()[0].file_size = member.tell()
    with pytest.raises(ValueError, match="truncated"):
        tt.load("data/x.npz")


def test_a_large_hdf5_chunk_counts_only_if_it_is_compressed(folder, h5py):
    with h5py.File(folder / "x.h5", "w") as file:
        for name, compression in (("packed", "gzip"), ("plain", None)):
            file.create_dataset(name, (2**30,), "u1", chunks=(2**30,), compression=compression)
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.h5", "packed", index=0)
    assert tt.load("data/x.h5", "plain", index=0) == 0


@pytest.mark.parametrize(
    ("options", "stored", "skipped"),
    [
        ({"compression": "gzip"}, lambda: zlib.compress(bytes(500)), 0),
        ({"compression": "gzip"}, lambda: zlib.compress(ZEROS, 1), 0),
        ({"compression": "gzip"}, lambda: bytes(500), 1),
        ({"shuffle": True}, lambda: bytes(500), 0),
        ({"compression": "lzf"}, lambda: b"\0\1" + b"\xe0\xff\0" * 9, 0),
        ({"compression": "lzf"}, lambda: b"\0\1" + b"\xe0\xff\0" * 9000, 0),
    ],
)
def test_an_hdf5_chunk_of_another_size_is_refused(folder, h5py, options, stored, skipped):
    with h5py.File(folder / "x.h5", "w") as file:
        dataset = file.create_dataset("x", (10**6,), "u1", chunks=(10**6,), **options)
        dataset.id.write_direct_chunk((0,), stored(), skipped)
    with pytest.raises(ValueError, match="does not decode to 1,000,000 bytes"):
        tt.load("data/x.h5")


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip", "shuffle": True},
        {"compression": "gzip", "fletcher32": True},
        {"compression": "lzf", "shuffle": True},
        {"compression": "lzf", "fletcher32": True},
        {"compression": "gzip", "scaleoffset": 0},
    ],
)
def test_hdf5_filters(folder, h5py, options):
    x = np.arange(70 * 50).reshape(70, 50) // 9
    x[:20] = np.random.default_rng(0).integers(-(2**31), 2**31, (20, 50))
    x[60:] = 5
    with h5py.File(folder / "x.h5", "w") as file:
        options = {"chunks": (20, 16), "fillvalue": 5, **options}
        file.create_dataset("x", x.shape, ">i4", **options)[:60] = x[:60]
    for index in (..., np.s_[3::7, 49:2:-5], np.s_[19:21, 16]):
        assert_matches(tt.load("data/x.h5", "x", index=index), x.astype("i4")[index])


@pytest.mark.parametrize("options", [{}, {"chunks": (900,)}, {"compression": "gzip"}])
def test_what_hdf5_never_filled_is_zero(folder, h5py, options):
    with h5py.File(folder / "x.h5", "w") as file:
        settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        settings.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
        file.create_dataset("x", (9000,), "f8", dcpl=settings, **options)
    assert_matches(tt.load("data/x.h5", "x"), np.zeros(9000))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_chunks_that_are_large_or_missing(folder, zarr, version):
    options = {"dtype": "f8", "zarr_format": version, "overwrite": True, "fill_value": None}
    zarr.create_array(folder / "x.zarr", shape=(2**30,), chunks=(2**27,), **options)
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.zarr", index=0)
    zarr.create_array(folder / "x.zarr", shape=(9000,), chunks=(900,), **options)
    assert_matches(tt.load("data/x.zarr"), np.zeros(9000))


@pytest.mark.parametrize("name", ["blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd"])
def test_a_zarr_chunk_that_expands_too_far_is_refused(folder, zarr, name):
    codec, x = pytest.importorskip("numcodecs").get_codec({"id": name}), np.arange(99.0)
    zarr.create_array(folder / "x.zarr", data=x, compressors=codec, zarr_format=2, overwrite=True)
    assert_matches(tt.load("data/x.zarr"), x)
    (folder / "x.zarr/0").write_bytes(codec.encode(ZEROS[:MIB]))
    with pytest.raises(ValueError, match="expands to over"):
        tt.load("data/x.zarr")


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "M8[s/0]"},
        {"dtype": [["a", "M8[s/0]"]]},
        {"filters": [{"id": "delta", "dtype": "M8[s/0]"}]},
        {"filters": [{"id": "delta", "dtype": "<f8", "astype": "m8[s/0]"}]},
        {"compressor": {"id": "astype", "encode_dtype": "M8[s/0]", "decode_dtype": "<f8"}},
    ],
)
def test_a_zarr_dtype_that_would_crash_numpy_is_refused(folder, zarr, change):
    zarr.create_array(folder / "x.zarr", data=np.ones(9), zarr_format=2, overwrite=True)
    metadata = folder / "x.zarr/.zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    with pytest.raises(TypeError, match="not one of numbers"):
        tt.load("data/x.zarr")


def test_zarr_chunks_in_a_shard_are_checked_too(folder, zarr):
    options = {"chunks": (MIB,), "shards": (2 * MIB,), "overwrite": True}
    zarr.create_array(folder / "x.zarr", data=np.ones(2 * MIB, "u1"), **options)
    metadata = folder / "x.zarr/zarr.json"
    metadata.write_text(metadata.read_text().replace(f"{2 * MIB}", "2").replace(f"{MIB}", "1"))
    for index in (0, ...):
        with pytest.raises(ValueError, match="expands to over"):
            tt.load("data/x.zarr", index=index)


def test_zarr_files_that_are_too_long_or_short(folder, zarr):
    options = {"compressors": zarr.codecs.BloscCodec(clevel=0), "overwrite": True}
    zarr.create_array(folder / "x.zarr", data=np.ones(9000), **options)
    for size, error, message in ((99, ValueError, "shorter"), (2**30, MemoryError, REFUSAL)):
        with open(folder / "x.zarr/c/0", "r+b") as chunk:
            chunk.truncate(size)
        with pytest.raises(error, match=message):
            tt.load("data/x.zarr")


def test_parquet_counts_pages_and_not_row_groups(folder):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    x = np.frombuffer(ZEROS)
    options = {"row_group_size": x.size, "use_dictionary": False, "compression": "zstd"}
    pq.write_table(pa.table({"x": x}), folder / "x.parquet", **options)
    assert tt.load("data/x.parquet", "x", index=-1) == 0
    # A page ends only between rows.
    rows = pa.ListArray.from_arrays([0, 1, x.size], x)
    for use_dictionary in (False, True):  # with which, all of it is a few bytes of runs
        options["use_dictionary"] = use_dictionary
        pq.write_table(pa.table({"x": rows}), folder / "x.parquet", **options)
        with pytest.raises(MemoryError, match=REFUSAL):
            tt.load("data/x.parquet", "x", index=0)


@pytest.mark.parametrize("cell", ["1,", '"1\n",'])
def test_a_long_csv_row_is_counted(folder, cell):
    (folder / "x.csv").write_text(cell * 9000 + "1\n")
    assert tt.load("data/x.csv", delimiter=",").shape == (1, 9001)
    (folder / "x.csv").write_text(cell * 10**6 + "1\n")
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.csv", delimiter=",")


def test_compressed_csv_is_counted_as_it_expands(folder):
    row = b"1,0,0,0,0,0,0,0\n"
    (folder / "x.csv.gz").write_bytes(gzip.compress(row * (LIMIT // 60), 1))
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.csv.gz")
    (folder / "x.csv.gz").write_bytes(gzip.compress(ZEROS, 1))
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.load("data/x.csv.gz")


def test_csv_that_does_not_fit_twice_is_read_again(folder):
    (folder / "x.csv").write_bytes(b"1,0,0,0,0,0,0,2\n" * (LIMIT // 120))
    assert tt.load("data/x.csv").sum() == 3 * (LIMIT // 120)


@each_format("csv", "parquet")
def test_saving_a_wide_table_is_counted(folder, suffix):
    with pytest.raises(MemoryError, match=REFUSAL):
        tt.save(f"data/wide.{suffix}", tt.broadcast_to(tt.ones(()), (1, 10**6)))
    assert not (folder / f"wide.{suffix}").exists()


@each_format("npy", "npz", "safetensors", "h5", "zarr", "parquet")
def test_half_of_the_limit_can_be_saved_and_loaded(suffix):
    tt.save(f"data/half.{suffix}", tt.ones(LIMIT // 16))
    assert tt.load(f"data/half.{suffix}").sum() == LIMIT // 16
