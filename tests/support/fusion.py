"""Runs formulas on handles in one batch, and compares their bits with NumPy's."""

import warnings

import numpy as np

import teletensor as tt
from support.comparisons import assert_equal_arrays
from support.modes import REPEATABLE_COMPLEX, SAME_NUMPY

SHAPE = (5, 7, 67)  # 2,345 elements: blocks of 192 cut across every axis


def in_one_batch(work):
    """A stalled client may cut a formula in two, which would only cost time and memory."""
    return tt.zeros(())._cell.value.owner.atomic(work)


def sample(dtype, shape=SHAPE, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape) * 3
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return (
        values > 0
        if dtype == np.bool_
        else np.abs(values)
        if np.dtype(dtype).kind == "u"
        else values
    ).astype(dtype)


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if not SAME_NUMPY or not (REPEATABLE_COMPLEX or expected.dtype.kind != "c"):
        assert_equal_arrays(actual, expected, exact=False)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)
    numbers = actual == actual
    assert actual[numbers].tobytes() == expected[numbers].tobytes()


def check(compute, *arrays, as_function=False):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = compute(*arrays)
    except TypeError:
        return
    handles = [tt.asarray(x) for x in arrays]
    run = tt.function(compute) if as_function else compute
    results = in_one_batch(lambda: run(*handles))
    for actual, wanted in zip(tt.resolve(*results), expected, strict=True):
        assert_same_bits(actual, wanted)


LAYOUTS = [
    lambda x, y: (x, y),
    lambda x, y: (x.T, y.T),
    lambda x, y: (x, y[0, 0]),
    lambda x, y: (x[:, :1], y[:1, :, :1] + y[:, :, 1:2]),
    lambda x, y: (x[::-1, :, ::-1], y[:, ::-1]),
    lambda x, y: (x[:, :, 1:], y[:, :, :-1]),
    lambda x, y: (x[:, :, ::2], y[:, :, :1]),
    lambda x, y: (x.reshape(-1)[::-1], y.reshape(-1)),
    lambda x, y: (x.reshape(35, 67), y.reshape(67, 35).T),
]
