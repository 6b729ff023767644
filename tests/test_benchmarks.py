"""The benchmark's programs give NumPy's answers on handles. Nothing here depends on speed."""

import runpy

import numpy as np
import pytest

import teletensor as tt
from support import ROOT, on_the_server

BENCHMARKS = ROOT / "benchmarks"
PROGRAMS = runpy.run_path(str(BENCHMARKS / "race/programs.py"))["PROGRAMS"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_answer(ctx, name):
    if name == "sklearn":
        pytest.importorskip("sklearn", minversion="1.9")
    program = PROGRAMS[name]
    inputs = program.inputs(np.random.default_rng(0), 8000)
    with on_the_server():
        results = program.run(*map(tt.asarray, inputs))
    for result, array in zip(results, program.run(*inputs), strict=True):
        assert isinstance(result, tt.TensorHandle)
        tolerance = program.tolerance
        np.testing.assert_allclose(result.resolve(), array, tolerance, tolerance, strict=True)
