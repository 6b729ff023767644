"""Packs as people write them, and the embeddings at the ends of their range."""

import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse

import teletensor as tt
from support import ROOT, Server, eventually

ENTRY_POINTS = """
[teletensor.ops]
everyday = everyday_pack
loadtxt = numpy:loadtxt
crashing = crashing
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    shutil.copy(ROOT / "tests/support/everyday_pack.py", site)
    (site / "crashing.py").write_text("import os; os.kill(os.getpid(), 9)")
    (info := site / "everyday-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: everyday\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (site / "numbers.txt").write_text("1 2")
    with Server("--root", f"data={site}", env={"PYTHONPATH": str(site)}) as running:
        yield running


def test_what_fails_to_load_spares_the_rest(ctx):
    kept = tt.ones(1) + 1
    with pytest.raises(AttributeError, match=r"failed to load: crashing, everyday\.parts$"):
        _ = ctx.ops.parts
    assert kept.tolist() == [2]


def test_decorators_and_annotations(ctx):
    ops = ctx.ops
    assert (ops.scaled([1, 2, 3]).tolist(), ops.window(3).tolist()) == ([-2, -4, -6], [0, 1, 0])
    assert (ops.signed([1], "-", 2).tolist(), ops.signed([1], "+", None).tolist()) == ([-2], [1])
    assert ops.weighted([3], "own", shift=tt.ones(1)).tolist() == [10]


def test_a_result_keeps_its_form(ctx):
    assert [ctx.ops.places(x).tolist() for x in ([0], [0, 1], [1, 1])] == [[], [1], [0, 1]]
    with pytest.raises(TypeError, match="it gave a dict"):
        ctx.ops.summary([1.0]).resolve()


def test_each_call_draws_other_numbers(ctx):
    assert (ctx.ops.noise().resolve() != ctx.ops.noise().resolve()).all()


def test_no_path_gets_round_the_roots(ctx):
    assert ctx.ops.read([Path("data/numbers.txt")] * 2).tolist() == [1, 2, 1, 2]
    with pytest.raises(PermissionError):
        ctx.ops.read([__file__]).resolve()
    with pytest.raises(TypeError, match="fname has to be an array"):
        ctx.ops.loadtxt(__file__).resolve()


def test_a_gradient_has_to_fit_its_input(ctx):
    found = tt.grad(lambda *xs: ctx.ops.mixed(*xs).sum(), (0, 1))(tt.ones(1), tt.ones(1))
    assert [x.item() for x in found] == [1, 2]
    with pytest.raises(RuntimeError, match=r"gradient has shape \(\), and the input \(3,\)"):
        tt.grad(lambda x: ctx.ops.careless(x).sum())(tt.ones(3)).resolve()


def test_any_exception_fails_the_result(ctx):
    with pytest.raises(RuntimeError, match="KeyboardInterrupt"):
        ctx.ops.interrupted().resolve()


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_processes_of_an_op_end_with_it(ctx):
    pids = ctx.ops.leave_sleepers().tolist()
    assert eventually(lambda: all(map(has_ended, pids)))
    assert ctx.ops.end_sleepers().tolist() == [-15, -15]
    with pytest.raises(tt.Error, match="exited with status 1"):
        ctx.ops.leave_sleepers(crash=True).resolve()


def test_embeddings_refuse_what_they_would_get_wrong(ctx):
    x = np.array([[0.0], [5], [6]])
    assert tt.top_k(x[:, 0], k=2).indices.tolist() == [2, 1]
    for scale in (1e-200, 1e200):
        for function in (tt.nearest_neighbors, tt.kmeans):
            with pytest.raises(OverflowError, match="squared distances do not fit"):
                function(x * scale, k=2)[1].resolve()
    with pytest.raises(TypeError, match="dense arrays"):
        tt.kmeans(scipy.sparse.csr_array(x), 2)
