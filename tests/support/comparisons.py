"""Comparisons with NumPy."""

import contextlib
import contextvars
import warnings

import numpy as np
import pytest

import teletensor as tt
from support.modes import BACKEND, REPEATABLE_COMPLEX, SAME_NUMPY
from teletensor_protocol import shapes

DTYPES = [
    np.dtype(name)
    for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
]
_ULPS = contextvars.ContextVar("ulps", default=8)


def axis_order(shape, strides):
    """The axes that matter to memory order, from slowest to fastest."""
    axes = [axis for axis, n in enumerate(shape) if n > 1 and 0 not in shape]
    return sorted(axes, key=lambda axis: -abs(strides[axis]))


@contextlib.contextmanager
def ill_conditioned(condition_number):
    """Another library's rounding errors are so many times larger in these results."""
    token = _ULPS.set(8 * (1 if BACKEND == "numpy" else condition_number))
    try:
        yield
    finally:
        _ULPS.reset(token)


def assert_equal_arrays(actual, expected, exact=True):
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.nbytes < 1 << 16 and actual.tobytes() == expected.tobytes():
        return  # NumPy's assertions take longer than a round trip
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected)
    elif exact and SAME_NUMPY and (expected.dtype.kind == "f" or REPEATABLE_COMPLEX):
        np.testing.assert_array_equal(actual, expected)
        zeros = expected.real == 0
        np.testing.assert_array_equal(
            np.signbit(actual.real[zeros]), np.signbit(expected.real[zeros])
        )
    else:
        tolerance = floor = _ULPS.get() * np.finfo(expected.dtype).eps
        if BACKEND != "numpy":  # as docs/backends.md states it
            floor *= np.abs(expected[np.isfinite(expected)]).max(initial=1).astype(float)
            if expected.dtype.kind == "c":
                actual, expected = (np.where(np.isfinite(x), x, np.nan) for x in (actual, expected))
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


def assert_matches(handle, expected):
    """The handle's own account of itself, and its value, are NumPy's."""
    expected = np.asarray(expected)
    assert isinstance(handle, tt.TensorHandle)
    assert (handle.dtype, handle.shape) == (expected.dtype, expected.shape)
    assert_equal_arrays(handle.resolve(), expected)


def flatten(results):
    if isinstance(results, tuple | list):
        return [x for result in results for x in flatten(result)]
    return [results]


def public_type(error):
    """Without NumPy's private subclasses."""
    public = (np.linalg.LinAlgError,)
    return next(k for k in type(error).__mro__ if k.__module__ == "builtins" or k in public)


@contextlib.contextmanager
def on_the_server():
    """Makes a function that falls back to this process an error. NumPy's warnings are ignored."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", ".* does not run on the server")
        yield


def compare(compute, *, note="", **options):
    """`compute(xp)` gives the same on both sides: results, or the type of the error."""
    compare_each({note: compute}, **options)


def compare_each(computes, *, check_order=True, exact=True):
    """`compare` for several functions, each under its note. Their results come back together."""
    pairs = [(note, *x) for note, f in computes.items() for x in _handles_and_arrays(f, note)]
    predictions = [handle._spec for _, handle, _ in pairs]  # resolving would fill their gaps
    values = tt.resolve(*(handle for _, handle, _ in pairs))
    for (note, handle, array), predicted, value in zip(pairs, predictions, values, strict=True):
        try:
            assert predicted.dtype is None or predicted.dtype == array.dtype, "dtype"
            assert shapes.compatible(predicted.shape, array.shape), "shape"
            assert_equal_arrays(value, array, exact)
            assert (handle.dtype, handle.shape) == (array.dtype, array.shape)
            if check_order and predicted.is_known:
                order = axis_order(predicted.shape, predicted.strides)
                assert order == axis_order(array.shape, array.strides), "memory order"
        except AssertionError as error:
            raise AssertionError(f"{note}: {error}") from None


def _handles_and_arrays(compute, note):
    """An error, or a result that is no array, is compared here and left out."""
    with on_the_server():
        try:
            expected = flatten(compute(np))
        except (TypeError, ValueError, ArithmeticError, IndexError) as error:
            with pytest.raises(public_type(error)) as caught:
                tt.resolve(*(x for x in flatten(compute(tt)) if isinstance(x, tt.TensorHandle)))
            assert isinstance(caught.value, tt.Error), note
            return []
        results = flatten(compute(tt))
    pairs = []
    for result, array in zip(results, expected, strict=True):
        if isinstance(result, tt.TensorHandle):
            pairs.append((result, np.asarray(array)))
        else:
            assert not isinstance(array, np.ndarray | np.generic) and result == array, note
    return pairs
