"""No kernel sees an index that has not been checked, and none changes the server's inputs."""

import numpy as np
import pytest

import teletensor as tt
from support.sparse import assert_same, remote, sample, untidy
from teletensor._packs import calling
from teletensor.scipy import sparse
from teletensor.scipy.sparse import linalg
from teletensor_protocol import specs
from teletensor_server.bundled.scipy.sparse import OPS

pytestmark = pytest.mark.usefixtures("shared_ctx")
USES = (
    lambda x: x @ tt.ones(5),
    lambda x: x.T @ x,
    lambda x: x.tocsc(),
    lambda x: x.toarray(),
    lambda x: x.sum(0),
    lambda x: x.tocsr()[:, [1, 2]],
    lambda x: x.tocsr()[[0]],
    lambda x: sparse.vstack([x, x]),
    lambda x: x.log1p(),
    lambda x: linalg.cg(x, tt.ones(5))[0],
    lambda x: x,
)


@pytest.mark.parametrize(
    ("kind", "part", "values", "problem"),
    [
        ("csr_array", "indices", [5, 0, 3, 2, 4, 1], "< 5, unlike 5"),
        ("csr_array", "indices", np.int32([-(2**31), 0, 3, 2, 4, 1]), "unlike -2147483648"),
        ("csr_array", "indices", [2**32 + 1, 0, 3, 2, 4, 1], "unlike 4294967297"),
        ("csr_array", "indices", [0.5] * 6, "integers"),
        ("csr_array", "indptr", [0, 9, 3, 4, 6, 6], "non-decreasing"),
        ("csr_array", "indptr", [-1, 3, 3, 4, 6, 6], "from 0"),
        ("csc_matrix", "indptr", [0, 3, 3, 4, 6, 7], "number of indices, 6"),
        ("csc_matrix", "indptr", [0, 6], "indptr has the shape"),
        ("csc_matrix", "data", [1.0], "does not fit"),
        ("coo_array", "row", [0, 0, 0, 0, 0, 5], "unlike 5"),
        ("coo_array", "col", [0, 0], "does not fit"),
    ],
)
def test_bad_parts_fail_every_use(kind, part, values, problem):
    for use in USES:
        x = remote(untidy(kind))
        setattr(x, part, values)
        with pytest.raises((ValueError, TypeError), match=problem):
            use(x).resolve()


@pytest.mark.parametrize("kind", ["csr_array", "csc_array"])
def test_indices_that_go_bad_between_large_products(kind):
    x = remote(sample(kind, (1000, 1000)))
    assert (x @ tt.ones(1000)).status().ok
    x.indices[-1] = 1000
    with pytest.raises(ValueError, match="unlike 1000"):
        (x @ tt.ones(1000)).resolve()


def test_inputs_are_not_sorted_and_claims_are_not_believed():
    local = untidy("csr_array")
    x = remote(local)
    x.has_canonical_format = x.has_sorted_indices = True
    found = x.max(), x + x, x > 1, x.multiply(x), x.count_nonzero(), linalg.norm(x)
    assert_same([x.indices, x.data], [local.indices, local.data])
    expected = local.copy()
    expected.sum_duplicates()
    assert_same(found[:3], (expected.max(), local + local, expected > 1))
    assert not x.has_canonical_format


GOOD = {
    "kind": "csr_array",
    "shape": (1, 2),
    "parts": [np.ones(1), np.int32([1]), np.int32([0, 1])],
}
LIKE = {"kind": "csr_array", "shape": (1, 2), "dtype": np.dtype(float)}


@pytest.mark.parametrize(
    ("name", "args", "options", "problem"),
    [
        ("tocoo", [LIKE, GOOD | {"kind": "load_npz"}], {}, "no kind of sparse array"),
        ("tocoo", [LIKE | {"kind": "lil_array"}, GOOD], {}, "no kind of sparse array"),
        ("tocoo", [LIKE, GOOD | {"shape": (1, -2)}], {}, "cannot have the shape"),
        ("tocoo", [LIKE, GOOD | {"parts": GOOD["parts"][:2]}], {}, "made of 3 arrays"),
        ("tril", [LIKE, GOOD], {"format": "dense"}, "no sparse format"),
        ("toarray", [None, GOOD], {"out": np.ones((1, 2))}, "the options"),
        ("astype", [LIKE, GOOD], {"dtype": "O"}, "has to be a dtype"),
        ("getitem", [LIKE, GOOD, ([0, 0],)], {}, "lists are arrays"),
    ],
)
def test_malformed_calls(name, args, options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        calling.call(f"scipy.sparse.{name}", args, options, specs.UNKNOWN).resolve()


def test_small_inputs_with_large_results_count_as_long():
    n, coo = 10**6, [np.ones(1), np.int32([0]), np.int32([0])]
    square, column, row = (
        {"kind": "coo_array", "shape": shape, "parts": coo}
        for shape in ((n // 10, n // 10), (9999, 1), (1, 9999))
    )
    huge = square | {"shape": (n**2, n**2)}
    calls = [
        ("toarray", [square], {}),
        ("eq", [square, 0], {}),
        ("maximum", [square, 1], {}),
        ("multiply", [column, row], {}),
        ("tocsr", [huge], {}),
        ("resize", [GOOD, (n**2, 1)], {}),
        ("setitem", [GOOD | {"shape": (1, n**2)}, (slice(None),), 1], {}),
        ("eye_array", [n**2], {"n": n**2}),
        ("diags_array", [[np.ones(1)]], {"offsets": np.int64([0]), "shape": (n**2, n**2)}),
    ]
    for name, args, options in calls:
        assert OPS[name].seconds(None, *args, **options) > 1, name
    for name in ("toarray", "tocsc", "sum", "max"):
        assert OPS[name].seconds(None, GOOD) < 0.01
