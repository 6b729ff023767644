"""Runs the same line on SciPy's sparse arrays and on the server's, and compares all of it."""

import warnings

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import teletensor as tt
from support.comparisons import assert_equal_arrays
from support.modes import SAME_NUMPY
from teletensor.scipy import sparse

KINDS = [f"{x}_{family}" for x in ("csr", "csc", "coo") for family in ("array", "matrix")]


def sample(kind, shape=(6, 5), seed=0, dtype=float):
    rng = np.random.default_rng(seed)
    dense = np.round(rng.normal(size=shape) * 9, 2) * (rng.random(shape) < 0.45)
    return getattr(scipy.sparse, kind)(dense.astype(dtype))


def untidy(kind):
    """With indices out of order, a duplicate and a stored zero."""
    data, minor = np.array([1.0, 2, 3, 0, 5, 6]), np.int32([3, 0, 3, 2, 4, 1])
    if kind.startswith("coo"):
        return getattr(scipy.sparse, kind)((data, (np.int32([0, 0, 0, 2, 1, 1]), minor)), (5, 5))
    return getattr(scipy.sparse, kind)((data, minor, np.int32([0, 3, 3, 4, 6, 6])), (5, 5))


def remote(x):
    if scipy.sparse.issparse(x):
        return getattr(sparse, type(x).__name__)(x)
    return tt.asarray(x) if isinstance(x, np.ndarray) else x


def _assert_values(actual, expected, exact):
    """Another version's solvers round otherwise, and choose other signs for vectors."""
    if exact or SAME_NUMPY or actual.dtype.kind not in "fc":
        return assert_equal_arrays(actual, expected, exact)
    tolerance = np.finfo(actual.dtype).eps ** 0.4
    return np.testing.assert_allclose(abs(actual), np.abs(expected), tolerance, tolerance)


def assert_same(actual, expected, exact=True):
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            try:
                assert_same(*pair, exact)
            except AssertionError as error:
                raise AssertionError(f"item {position}, {pair[0]!r}: {error}") from None
    elif scipy.sparse.issparse(expected):
        assert type(actual) is getattr(sparse, type(expected).__name__)
        local = actual.resolve()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        assert type(local) is type(expected)
        assert local.nnz == expected.nnz or not SAME_NUMPY  # versions keep different zeros
        _assert_values(local.toarray(), expected.toarray(), exact)
    elif isinstance(actual, tt.TensorHandle):
        local = actual.resolve()
        assert isinstance(local, np.matrix) == isinstance(expected, np.matrix)
        assert actual.shape == np.shape(expected)
        _assert_values(np.asarray(local), expected, exact)
    else:
        assert not isinstance(expected, np.ndarray), "it was computed here"
        assert actual == expected


def run(lines, names):
    """The value of the last of the lines, which are separated by semicolons."""
    *statements, last = lines.split("; ")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec("\n".join(statements), names)
        return eval(last, names)


def compare(lines, arrays, exact=True):
    """Each array is there by its name, and as it is here with `local_` before that."""

    def names(module, convert):
        found = {f"local_{name}": x.copy() for name, x in arrays.items()}
        found |= {name: convert(x.copy()) for name, x in arrays.items()}
        return {"np": np, "sparse": module, "linalg": module.linalg, **found}

    def everything(x):
        for part in x if isinstance(x, tuple) else [x]:
            getattr(part, "resolve", lambda: None)()

    try:
        expected = run(lines, names(scipy.sparse, lambda x: x))
    except Exception as error:
        kind = next(x for x in type(error).__mro__ if x.__module__ == "builtins")
    else:
        return assert_same(run(lines, names(sparse, remote)), expected, exact)
    try:
        everything(run(lines, names(sparse, remote)))
    except kind:
        return None
    raise AssertionError(f"SciPy raises {kind.__name__}")


def compare_all(lines, arrays, exact=True):
    """One test for a table, which names every line that fails."""
    failures = []
    for line in filter(None, map(str.strip, lines.splitlines())):
        try:
            compare(line, arrays, exact)
        except Exception as error:
            failures.append(f"{line}\n    {type(error).__name__}: {str(error).strip()[:300]}")
    assert not failures, "\n".join(failures)
