"""A list, a pattern or a folder of files loads as one."""

import decimal
import os
import random

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches


def test_a_pattern_is_joined_in_natural_order_in_one_round_trip(folder, shared_ctx):
    parts = [np.arange(3.0 * (i % 4)).reshape(-1, 3) + i for i in range(12)]
    for i, part in enumerate(parts):
        np.save(folder / f"day{i}.npy", part)
    (folder / "._day1.npy").write_bytes(b"what macOS leaves")
    before = shared_ctx.stats().round_trips
    x = folder.load("*day*.npy")
    assert shared_ctx.stats().round_trips - before == 1
    assert_matches(x, np.concatenate(parts))
    assert_matches(tt.load([folder(f"day{i}.npy") for i in (3, 1)]), np.vstack(parts[3::-2]))


@pytest.mark.parametrize("seed", range(20))
def test_any_part_of_joined_files(folder, seed):
    r = random.Random(seed)
    stack = r.random() < 0.5
    axis = r.randrange(-3 - stack, 3 + stack)
    parts = []
    for i in range(4):
        shape = [3, 4, 5]
        if not stack:
            shape[axis] = r.randrange(4)
        dtype = r.choice(["f8", "f8", "i2"]) if i else "f8"
        part = np.arange(np.prod(shape), dtype=dtype).reshape(shape) + 100 * i
        parts.append(np.asarray(part, order=r.choice("CF")))
        np.savez(folder / f"{i}.npz", a=parts[-1], b=-parts[-1])
    whole = (np.stack if stack else np.concatenate)(parts, axis)
    terms = [slice(None), slice(1, None), slice(None, None, -2), slice(1, 9, 3), -1]
    index = tuple(r.choice(terms if n else terms[:-1]) for n in whole.shape)
    found = folder.load("?.npz", axis=axis, stack=stack, index=index)
    assert np.array_equal(found["a"], whole[index]) and np.array_equal(found["b"], -whole[index])


def test_a_file_goes_before_a_pattern_of_its_name(folder):
    np.save(folder / "x[1].npy", [1])
    np.save(folder / "x1.npy", [2])
    assert folder.load("x[1].npy").tolist() == [1]
    assert folder.load("x[0-9].npy").tolist() == [2]


def test_files_that_do_not_agree_are_named(folder):
    np.save(folder / "a1.npy", np.zeros((2, 3)))
    np.save(folder / "a2.npy", np.zeros((2, 4)))
    np.savez(folder / "b1.npz", x=[1], y=[2])
    np.savez(folder / "b2.npz", x=[3])
    (folder / "c1.csv").write_text("x,y\n1,2\n")
    (folder / "c2.csv").write_text("y,x\n4.5,3\n")
    np.save(folder / "d1.npy", [2**60 + 1])
    np.save(folder / "d2.npy", [0.5])
    for pattern, words in [
        ("a*.npy", r"a2.npy' cannot be joined .*\(2, 4\) and \(2, 3\)"),
        ("b*.npz", "b2.npz': it and .* do not both have 'y'"),
        ("c*.csv", "their columns are"),
        ("d*.npy", "float64 cannot hold 1152921504606846977"),
    ]:
        with pytest.raises(ValueError, match=words):
            folder.load(pattern)
    assert folder.load("b*.npz", "x").tolist() == [1, 3]
    assert folder.load("c*.csv", columns=["x", "y"]).tolist() == [[1, 2], [3, 4.5]]
    with pytest.raises(FileNotFoundError, match="none matches"):
        folder.load("e*.npy")
    with pytest.raises(ValueError, match="empty"):
        tt.load([])


def test_other_units_are_not_joined(folder, h5py):
    for i, units in enumerate(["K", "degC"]):
        with h5py.File(folder / f"{i}.h5", "w") as file:
            file.create_dataset("t", data=[1.0]).attrs["units"] = units
    with pytest.raises(ValueError, match="units are 'degC' and 'K'"):
        folder.load("*.h5", "t")


def test_joined_files_keep_to_the_roots_and_the_limit(ctx, folder, tmp_path):
    np.save(tmp_path / "secret.npy", [7])
    np.save(folder / "a.npy", [1])
    os.symlink(tmp_path / "secret.npy", folder / "b.npy")
    assert folder.load("*.npy").tolist() == [1]
    (folder / "t.parquet").mkdir()
    os.symlink(tmp_path / "secret.npy", folder / "t.parquet/part.parquet")
    for path in [folder("a.npy"), folder("b.npy")], folder("../*/*.npy"), folder("t.parquet"):
        with pytest.raises(PermissionError):
            tt.load(path)
    np.lib.format.open_memmap(folder / "big.npy", "w+", "u1", (1 << 28,))
    joined = tt.load([folder("big.npy")] * 5)
    assert joined[-1].item() == 0 and ctx.stats().live_bytes < 1 << 20


@pytest.fixture
def pd():
    pytest.importorskip("pyarrow")
    return pytest.importorskip("pandas")


def texts(column):
    return [None if x < 0 else column.categories[x] for x in column.codes.tolist()]


def test_a_partitioned_table_is_what_pandas_reads(folder, pd):
    r = np.random.default_rng(0)
    table = pd.DataFrame({"year": r.integers(8, 12, 300), "v": r.random(300)})
    table["site"] = r.choice(["Köln", "a/b", "x y"], 300)
    table["kind"] = r.choice(["oak", "elm", "ash", None], 300)
    table.to_parquet(folder / "t.parquet", partition_cols=["year", "site"])
    (folder / "t.parquet/_SUCCESS").touch()
    (folder / "t.parquet/.part.crc").write_text("x")
    expected, found = pd.read_parquet(folder / "t.parquet"), folder.load("t.parquet")
    assert list(found) == list(expected)
    assert_matches(found["v"], expected["v"].to_numpy())
    assert found["year"].tolist() == expected["year"].tolist()
    assert texts(found["site"]) == expected["site"].tolist()
    assert texts(found["kind"]) == [None if pd.isna(x) else x for x in expected["kind"]]
    assert found["kind"].categories == ["ash", "elm", "oak"]
    part = folder.load("t.parquet/", columns=["year", "v"], index=np.s_[5::7])
    assert np.array_equal(part, expected[["year", "v"]].to_numpy(float)[5::7])
    codes, sites = found["site"]
    sums = dict(zip(sites, np.bincount(codes, found["v"]).tolist(), strict=True))
    assert sums == pytest.approx(table.groupby("site")["v"].sum().to_dict())


def test_partitions_are_columns_however_the_parts_are_named(folder, pd):
    table = pd.DataFrame({"v": [1.0, 2, 3], "year": [1, 2, 2], "site": ["007", "A3", None]})
    table.to_parquet(folder / "t", partition_cols=["year", "site"])
    first = next((folder / "t/year=1").rglob("*.parquet"))
    for path in folder("t/year=*"), folder("t/*/*/*"), [folder(f"t/year={i}") for i in (1, 2)]:
        found = tt.load(path)
        assert (found["year"].tolist(), texts(found["site"])) == ([1, 2, 2], ["007", "A3", None])
    first.rename(first.with_name("000000_0"))
    assert folder.load("t", "v").tolist() == [1, 2, 3]


def test_a_part_whose_text_is_all_missing(folder, pd):
    pd.DataFrame({"s": [None, None]}).to_parquet(folder / "0.parquet")
    pd.DataFrame({"s": ["z", "y"]}).to_parquet(folder / "1.parquet")
    assert texts(folder.load("*.parquet", "s")) == [None, None, "z", "y"]


def test_names_that_could_come_in_either_order_are_refused(folder):
    for i, name in enumerate(["u0.2", "u0.15", "d2024.1.2", "d2024.1.10", "d2024.10.1"]):
        np.save(folder / f"{name}.npy", [i])
    assert folder.load("d*").tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="either order"):
        folder.load("u*")


def test_numbered_parts_come_in_the_order_that_they_were_written(folder, pd):
    (folder / "table").mkdir()
    for i in range(12):
        pd.DataFrame({"v": [i]}).to_parquet(folder / f"table/part.{i}.parquet")
    assert folder.load("table", "v").tolist() == list(range(12))


def test_a_dictionary_keeps_its_order(folder, pd):
    sizes = pd.Categorical(["large", None, "small"] * 5, ["small", "medium", "large"])
    pd.DataFrame({"size": sizes}).to_parquet(folder / "t.parquet", row_group_size=4)
    codes, names = folder.load("t.parquet", "size", index=np.s_[1::2])
    assert (codes.tolist(), names) == (sizes.codes[1::2].tolist(), list(sizes.categories))
    with pytest.raises(TypeError, match="holds text"):
        folder.load("t.parquet", columns=["size"])


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_text_in_any_encoding(folder, pd, encoding):
    words = ["pear", None, "peach", "", "pear"]
    options = {"use_dictionary": False, "column_encoding": encoding}
    pd.DataFrame({"w": words}).to_parquet(folder / "t.parquet", **options)
    assert texts(folder.load("t.parquet", "w")) == words


def test_too_many_categories_are_refused(folder, pd):
    pd.DataFrame({"id": list(map(str, range(100_001)))}).to_parquet(folder / "t.parquet")
    with pytest.raises(tt.Error, match=r"'id'.* over 100,000"):
        folder.load("t.parquet")


def test_decimals_are_the_nearest_floats(folder, pd):
    r = random.Random(0)
    short = [decimal.Decimal(r.randrange(10**15)).scaleb(-7) for _ in range(500)]
    long = [x + 10**20 for x in short]
    pd.DataFrame({"short": [*short, None], "long": [*long, None]}).to_parquet(folder / "t.parquet")
    assert_matches(folder.load("t.parquet", "short"), np.array([*map(float, short), np.nan]))
    assert folder.load("t.parquet", "short").tolist()[:-1] == list(map(float, short))
    assert folder.load("t.parquet", "long", dtype=float).tolist()[:-1] == list(map(float, long))
    with pytest.raises(TypeError, match="pass dtype=float"):
        folder.load("t.parquet", "long")
