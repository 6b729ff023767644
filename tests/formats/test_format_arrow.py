"""Arrow's IPC files and streams, against pyarrow."""

import contextlib

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches

pa = pytest.importorskip("pyarrow")


def table():
    return pa.table(
        {
            "site": ["b", None, "a", "b", "c"],
            "kind": pa.array(["y", "x", "y", "y", None]).dictionary_encode(),
            "rain": [1.5, None, 3.0, 4.0, 5.0],
            "pair": [[i, -i] for i in range(5)],
            "count": pa.array(range(5), pa.uint8()),
        }
    )


def write(path, table, *, is_stream=False, compression=None, rows=2):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    opened = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with opened(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=rows)


@pytest.mark.parametrize(
    ("name", "is_stream", "compression"),
    [
        ("x.arrow", False, None),
        ("x.feather", False, "lz4"),
        ("x.ipc", True, "zstd"),
        ("x.arrows", True, None),
    ],
)
def test_loading(folder, name, is_stream, compression):
    write(folder / name, table(), is_stream=is_stream, compression=compression)
    loaded = folder.load(name)
    assert (loaded["site"].categories, loaded["site"].codes.tolist()) == (
        ["a", "b", "c"],
        [1, -1, 0, 1, 2],
    )
    assert (loaded["kind"].categories, loaded["kind"].codes.tolist()) == (
        ["y", "x"],
        [0, 1, 0, 0, -1],
    )
    for key in ("rain", "count"):
        assert_matches(loaded[key], table()[key].to_numpy())
    assert folder.load(name, "pair", index=np.s_[4:1:-2]).tolist() == [[4, -4], [2, -2]]
    assert folder.load(name, columns=["count", "rain"], index=1, missing=9).tolist() == [1, 9]
    assert tt.info(folder(name))["pair"].shape == (5, 2)


@pytest.mark.parametrize("compress", [False, True])
def test_saving(folder, compress):
    matrix = np.arange(12.0).reshape(4, 3)
    tt.save(folder("x.feather"), {"a": matrix[:, 0], "b": matrix > 4}, compress=compress)
    saved = pa.ipc.open_file(folder / "x.feather").read_all()
    assert saved.to_pydict() == {"a": [0, 3, 6, 9], "b": (matrix > 4).tolist()}
    for x in (matrix, matrix[0], matrix[:0]):
        tt.save(folder("x.arrow"), x, compress=compress)
        assert_matches(folder.load("x.arrow"), x)


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_damaged_file_loads_or_is_refused(folder, is_stream):
    write(folder / "x.arrow", table(), is_stream=is_stream, rows=5)
    whole, rng = (folder / "x.arrow").read_bytes(), np.random.default_rng(0)
    (folder / "x.arrow").write_bytes(whole[:-20])
    with pytest.raises(ValueError, match="truncated"):
        folder.load("x.arrow")
    for at in rng.choice(len(whole), 25):
        (folder / "x.arrow").write_bytes(whole[:at] + b"\x7f\xff" + whole[at + 2 :])
        with contextlib.suppress(ValueError, TypeError, MemoryError):
            folder.load("x.arrow")
    assert tt.ones(2).sum() == 2


def test_only_the_chosen_columns_count_and_at_their_full_size(tmp_path):
    count = 200_000
    wide = pa.FixedSizeListArray.from_arrays(pa.array(np.zeros(count * 40)), 40)
    columns = pa.table({"wide": wide, "flag": np.ones(count, bool)})
    write(tmp_path / "x.arrow", columns, compression="zstd", rows=count)
    flags = "--root", f"data={tmp_path}", "--memory-limit", "32MiB"
    with Server(*flags) as server, tt.connect(server.url, new=True):
        assert tt.load("data/x.arrow", "flag").sum() == count
        with pytest.raises(MemoryError):
            tt.load("data/x.arrow", "wide", index=0)
