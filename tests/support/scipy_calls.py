"""Compares a module of `teletensor.scipy` with SciPy's, on the same calls."""

import re

import numpy as np
import pytest

import teletensor as tt
from support.comparisons import assert_equal_arrays, axis_order, on_the_server, public_type
from support.modes import SAME_NUMPY
from teletensor_protocol import shapes


def noise(*shape, dtype=float, order="C", seed=0):
    rng = np.random.default_rng([seed, *shape])
    x = rng.normal(size=shape) * 3
    if np.dtype(dtype).kind == "c":
        x = x + 1j * rng.normal(size=shape)
    return np.asarray(x.astype(dtype), order=order)


def _pairs(result, expected):
    """The handles and their arrays. The nests and all else have to be the same."""
    if isinstance(result, tt.TensorHandle):
        assert isinstance(expected, np.ndarray | np.generic | int | float | complex)
        return [(result, expected)]
    if type(result) is bool and isinstance(expected, np.ndarray):
        expected = expected.item()  # `cho_factor`'s `lower`, from SciPy 1.18 on
    assert type(result) is type(expected)
    if isinstance(result, dict):
        assert list(result) == list(expected)
        result, expected = list(result.values()), list(expected.values())
    if isinstance(result, tuple | list):
        return [x for pair in zip(result, expected, strict=True) for x in _pairs(*pair)]
    assert not isinstance(result, np.ndarray) and result == expected
    return []


def skip_between_versions(line, *changed):
    """For the calls whose results SciPy itself has changed since the oldest version."""
    if not SAME_NUMPY and any(text in line for text in changed):
        pytest.skip("the server may have another SciPy")


def check_call(ours, theirs, compute, ctx=None):
    """`compute(module, put)` gives the same results, or the same type of error.

    `put` makes a handle of an array for our module. It returns whether SciPy gave results.
    With `ctx`, the call must not wait for that context's server.
    """
    with on_the_server():
        try:
            expected = compute(theirs, lambda x: np.array(x, order="K"))
        except (TypeError, ValueError, ArithmeticError, IndexError, RuntimeError) as error:
            with pytest.raises(public_type(error)):
                tt.resolve(*_handles(compute(ours, tt.asarray)))
            return False
        before = ctx and ctx.stats().round_trips
        pairs = _pairs(compute(ours, tt.asarray), expected)
    assert pairs
    assert ctx is None or ctx.stats().round_trips == before, "it waited"
    promises = [handle._spec for handle, _ in pairs]  # resolving would fill their gaps
    values = tt.resolve(*(handle for handle, _ in pairs))
    for (_, wanted), promise, value in zip(pairs, promises, values, strict=True):
        array = np.asarray(wanted)
        assert promise.dtype is None or promise.dtype == array.dtype
        assert shapes.compatible(promise.shape, array.shape)
        assert_same(value, array)
        if promise.is_known and SAME_NUMPY:
            order = axis_order(promise.shape, promise.strides)
            assert order == axis_order(array.shape, array.strides), "memory order"
    return True


def assert_same(value, array):
    if SAME_NUMPY or array.dtype.kind not in "fc":
        assert_equal_arrays(value, array)
    else:  # another SciPy may round differently, and choose other signs for vectors
        assert value.shape == array.shape
        tolerance = np.finfo(array.dtype).eps ** 0.4
        scale = np.abs(array[np.isfinite(array)]).max(initial=1)
        np.testing.assert_allclose(abs(value), abs(array), rtol=tolerance, atol=tolerance * scale)


def _handles(nest):
    if isinstance(nest, dict):
        nest = list(nest.values())
    if isinstance(nest, tuple | list):
        return [x for member in nest for x in _handles(member)]
    return [nest] if isinstance(nest, tt.TensorHandle) else []


def check_traced(ours, theirs, compute):
    """As `check_call`, in a function whose parameters have no lengths."""
    arrays = []
    with on_the_server():
        expected = compute(theirs, lambda x: arrays.append(np.array(x)) or np.array(x))
        signature = [tt.TensorSpec((None,) * x.ndim, x.dtype) for x in arrays]
        wanted = []

        def body(*parameters):
            given = iter(parameters)
            pairs = _pairs(compute(ours, lambda _: next(given)), expected)
            wanted[:] = [np.asarray(array) for _, array in pairs]
            return [handle for handle, _ in pairs]

        results = tt.function(body, input_signature=signature)(*map(tt.asarray, arrays))
    for value, array in zip(tt.resolve(*results), wanted, strict=True):
        assert_same(value, array)


def cases(module, table):
    """Each line of the table is a call, whose first name says which function it needs."""
    lines = [line.strip() for line in table.strip().splitlines()]
    return [line for line in lines if hasattr(module, re.match(r"\w+", line)[0])]


def computing(line, arrays):
    """Its names are the module's, or else make arrays: as handles, or with `local_` as they are."""

    class Names(dict):
        def __missing__(self, name):
            if name.removeprefix("local_") in arrays:
                array = arrays[name.removeprefix("local_")]
                self[name] = array.copy("K") if name.startswith("local_") else self.put(array)
                return self[name]
            if not hasattr(self.module, name):
                raise KeyError(name)
            return getattr(self.module, name)

    def compute(module, put):
        names = Names(np=np)
        names.module, names.put = module, put
        return eval(line, {}, names)

    return compute
