"""Sparse arrays in .npz, .mtx and .h5ad files, against SciPy's readers and writers."""

import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import teletensor as tt
from support.sparse import assert_same, remote, sample, untidy
from teletensor.scipy import sparse

HEADER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix", "coo_array", "dia_matrix"])
def test_npz_both_ways(folder, kind):
    x = sample(kind, dtype=np.float32)
    scipy.sparse.save_npz(folder / "x.npz", x)
    assert_same(loaded := folder.load("x.npz"), x)
    assert tt.info(folder("x.npz"))["arr_0"].attributes == {"sparse": kind}
    assert folder.load("x.npz", "data").shape == x.data.shape
    sparse.save_npz(folder("y"), loaded)
    tt.save(folder("z.npz"), x)
    assert_same(sparse.load_npz(folder("y.npz")), scipy.sparse.load_npz(folder / "z.npz"))
    assert_same(loaded, scipy.sparse.load_npz(folder / "y.npz"))


def test_npz_of_blocks_is_csr(folder):
    x = sample("csr_array", (6, 4)).tobsr((3, 2))
    scipy.sparse.save_npz(folder / "x.npz", x)
    assert_same(folder.load("x.npz"), x.tocsr())


def test_npz_whose_arrays_only_have_such_names(folder):
    np.savez(folder / "x.npz", format=1, shape=[2, 2], data=[1.0])
    assert list(folder.load("x.npz")) == ["format", "shape", "data"]
    with pytest.raises(ValueError, match="does not contain a sparse"):
        sparse.load_npz(folder("x.npz"))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"indices": [0, 7]}, "< 3, unlike 7"),
        ({"indices": [-1, 0]}, "unlike -1"),
        ({"indptr": [0, 3, 2]}, "non-decreasing"),
        ({"indptr": [0, 2]}, "indptr has the shape"),
        ({"shape": [2, -3]}, "cannot have the shape"),
        ({"format": "lil"}, "unknown format"),
        ({"format": "coo"}, "no 'row'"),
        ({"format": "bsr", "data": np.ones((2, 1, 1)), "indices": [0, 9]}, "unlike 9"),
    ],
)
def test_a_damaged_npz_is_refused(folder, changes, problem):
    good = {
        "format": b"csr",
        "shape": [2, 3],
        "data": [1, 2],
        "indices": [0, 1],
        "indptr": [0, 1, 2],
    }
    np.savez(folder / "x.npz", **good | changes)
    with pytest.raises(ValueError, match=rf"x\.npz.*{problem}"):
        folder.load("x.npz")


def test_mtx_both_ways(folder):
    square = sample("csr_matrix", (5, 5))
    cases = (
        untidy("coo_matrix"),
        square + square.T,
        square - square.T,
        square * 1j,
        square.astype(int),
    )
    for x in (*cases, square.toarray(), scipy.sparse.coo_matrix((2, 3))):
        scipy.io.mmwrite(folder / "x.mtx", x)
        assert_same(folder.load("x.mtx"), expected := scipy.io.mmread(folder / "x.mtx"))
        tt.save(folder("y.mtx.gz"), remote(x))
        assert_same(folder.load("y.mtx.gz"), scipy.io.mmread(folder / "y.mtx.gz"))
        assert abs(scipy.io.mmread(folder / "y.mtx.gz") - expected).sum() == 0


def test_mtx_as_other_programs_write_it(folder):
    text = f"\ufeff{HEADER}% é, by 10x\n\n 2\t3 3 \n1 1 1.5E+1\n2  3\t-inf\n\n2 1 .5"
    (folder / "x.mtx.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode()))
    assert folder.load("x.mtx.gz").toarray().tolist() == [[15, 0, 0], [0.5, 0, -np.inf]]
    assert folder.load("x.mtx.gz", index=np.s_[:1, :2]).toarray().tolist() == [[15, 0]]
    assert tt.info(folder("x.mtx.gz"))["arr_0"].shape == (2, 3)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{HEADER}2 2 1\n1 1 1,5\n", "line 3: '1,5'"),
        (f"{HEADER}2 2 1\n1 1 1.0D+02\n", r"line 3: '1.0D\+02'"),
        (f"{HEADER}2 2 1\n1 1 1.234.567\n", "line 3: '1.234.567'"),
        (f"{HEADER}2 2 1\n1 1 1 500\n", "line 3.* 4 numbers"),
        (f"{HEADER}2 2 1\n1 1 1\0", "line 3"),
        (f"{HEADER.replace('real', 'integer')}2 2 1\n1 1 1e+05\n", "not an integer"),
        (f"{HEADER}2 2 1\n3 1 1\n", "out of bounds"),
        (f"{HEADER}2 2 1\n0 1 1\n", "out of bounds"),
        (f"{HEADER}2 2 2\n1 1 1\n", "Truncated"),
        (f"{HEADER}2 2 1\n1 1 1\n2 2 1\n", "Too many"),
        ("%%MatrixMarket matrix array real symmetric\n1 9\n1\n", "is symmetric"),
        ("1 1 1\n", "Not a Matrix Market file"),
    ],
)
def test_a_damaged_mtx_is_refused(folder, text, problem):
    (folder / "x.mtx").write_text(text)
    with pytest.raises(ValueError, match=rf"x\.mtx.*{problem}"):
        folder.load("x.mtx")


def test_a_count_that_is_too_large_is_refused_before_it_is_allocated(folder):
    (folder / "x.mtx").write_text(f"{HEADER}9 9 {10**12}\n1 1 1\n")
    with pytest.raises(MemoryError):
        folder.load("x.mtx")


def write_group(file, name, x, attributes):
    for part in ("data", "indices", "indptr"):
        file.create_dataset(f"{name}/{part}", data=getattr(x, part), compression="gzip")
    file[name].attrs.update(attributes)


def test_h5ad(folder, h5py):
    x, counts = sample("csr_matrix", dtype=np.float32), sample("csc_matrix", dtype=int)
    with h5py.File(folder / "x.h5ad", "w") as file:
        file.attrs["encoding-type"] = "anndata"
        write_group(file, "X", x, {"encoding-type": "csr_matrix", "shape": x.shape})
        write_group(file, "layers/n", counts, {"encoding-type": "csc_matrix", "shape": x.shape})
        file["obsm/pca"] = np.eye(6)
    found = folder.load("x.h5ad")
    assert list(found) == ["X", "layers/n", "obsm/pca"]
    assert_same(list(found.values()), [x, counts, np.eye(6)])
    assert_same(
        list(folder.load("x.h5ad", index=np.s_[1:3]).values()),
        [x[1:3], counts[1:3], np.eye(6)[1:3]],
    )
    assert_same(folder.load("x.h5ad", "X"), x)
    assert_same(folder.load("x.h5ad", "X", decode=False)["indptr"], x.indptr)
    with pytest.raises(TypeError, match="only slices"):
        folder.load("x.h5ad", "X", index=0)
    with pytest.raises(ValueError, match="vstack"):
        tt.load([folder("x.h5ad")] * 2)
    with h5py.File(folder / "x.h5ad", "a") as file:
        file["X/indices"][0] = 5
    with pytest.raises(ValueError, match=r"'X'.*unlike 5"):
        folder.load("x.h5ad")


def test_h5ad_of_early_versions(folder, h5py):
    x = sample("csr_matrix")
    with h5py.File(folder / "x.h5ad", "w") as file:
        write_group(file, "X", x, {"h5sparse_format": "csr", "h5sparse_shape": x.shape})
    assert_same(folder.load("x.h5ad", "X"), x)


def test_what_cannot_be_saved(folder):
    x = remote(sample("csr_array"))
    with pytest.raises(ValueError, match=r"use \.npz or \.mtx"):
        tt.save(folder("x.npy"), x)
    with pytest.raises(TypeError, match="a file of its own"):
        tt.save(folder("x.npz"), {"x": x})
    x.indices[0] = 99
    with pytest.raises(ValueError, match="unlike 99"):
        tt.save(folder("x.mtx"), x)
    assert not folder.contents()
