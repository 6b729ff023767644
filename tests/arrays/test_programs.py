"""Unchanged NumPy programs give NumPy's results, and those are still on the server."""

import numpy as np
import pytest

import teletensor as tt
from support import on_the_server
from support.programs import PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(ctx, program):
    with on_the_server():
        expected = program(np.array, np.random.default_rng(0))
        results = program(tt.asarray, np.random.default_rng(0))
    for result, array in zip(results, expected, strict=True):
        assert isinstance(result, tt.TensorHandle)
        tolerance = 1e-5 if result.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(result.resolve(), array, tolerance, tolerance, strict=True)
