"""`teletensor.numpy.random` gives NumPy's streams, wherever each draw is made."""

import copy
import pickle

import numpy
import pytest
import scipy.stats

import teletensor as tt
import teletensor.numpy as tnp
from support import assert_equal_arrays
from teletensor._numpy import drawing
from teletensor_protocol.ops.random import ELEMENTWISE, random_sample

pytestmark = pytest.mark.usefixtures("shared_ctx")

N = 60
PARAMETERS = {"hypergeometric": (9, 8, 5), "triangular": (0, 1, 3), "binomial": (9, 0.4)}
PARAMETERS |= {"geometric": (0.3,), "logseries": (0.3,), "negative_binomial": (9, 0.4)}
COMMON = [
    *(
        f"r.{name}(*{PARAMETERS.get(name, (2, 3, 4)[:count])}, size={size})"
        for name, count in ELEMENTWISE.items()
        for size in ("N", "3", "None")
        if name != "integers"
    ),
    *("r.normal(np.arange(3.0), 2)", "r.normal(np.ones(2).sum(), [1, 2])", "r.bytes(3)"),
    *("r.permutation(N)", "r.permutation(np.eye(3))", "r.permutation([1, 2, 3])"),
    *("r.choice(9, N)", "r.choice(np.arange(5) * 2)", "r.choice(np.arange(5.0), 3, False)"),
    *("r.random(N)", "r.choice(['a', 'b'], 3)", "r.choice(2, N, p=np.array([0.3, 0.7]))"),
    *("r.shuffle(x := np.arange(N)) or x", "r.shuffle(x := np.eye(4)) or x"),
    *("r.shuffle(x := [1, 2, 3]) or x", "r.multivariate_normal(np.zeros(2), np.eye(2), N)"),
    *("r.multinomial(5, [0.5, 0.5], N)", "r.dirichlet([1, 2], N)", "r.standard_normal(N + 1)"),
    "r.standard_normal()",
]
LEGACY = ["r.rand(N, 2)", "r.rand()", "r.randn(N + 1)", "r.randn(2)", "r.randn()", "r.randint(5)"]
LEGACY += ["r.randint(5, size=N)", "r.randint(1, 9, (N, 1), 'u1')", "r.random_sample(N)"]
NEW = ["r.integers(5, size=N)", "r.integers(1, 3, endpoint=True)", "r.random(N, 'f4')"]
NEW += ["r.permuted(np.eye(3), axis=1)", "r.choice(np.eye(3), 2, axis=1)", "r.choice(np.eye(3))"]
NEW += ["r.random(out=np.empty(3))", "r.spawn(2)[1].random(N)", "r.choice(N * 2, N, False)"]
SOURCES = {
    "np.random.seed(1) or np.random": LEGACY,
    "np.random.RandomState(2)": LEGACY,
    "np.random.default_rng(3)": NEW,
    "np.random.Generator(np.random.PCG64(4))": NEW,
    "np.random.Generator(np.random.Philox(5))": [x for x in NEW if "out=" not in x],
}


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr(drawing, "_LARGE", N)


@pytest.mark.parametrize("source", SOURCES)
def test_a_sequence_of_draws_is_numpys(source):
    lines = COMMON + SOURCES[source]

    def draw(np):
        names = {"np": np, "N": N, "r": eval(source, {"np": np})}
        return [eval(compile(line, __file__, "eval"), names) for line in lines]

    for line, got, want in zip(lines, draw(tnp), draw(numpy), strict=True):
        if isinstance(want, numpy.ndarray) and want.dtype.kind != "U":
            assert isinstance(got, tt.TensorHandle), line
            assert_equal_arrays(got.resolve(), want)
        else:
            assert numpy.array_equal(got, want), line
            assert type(got) is type(want) or "arange" in line, line


def test_large_draws_move_nothing_and_numbers_do_not_wait(ctx):
    rng, legacy = tnp.random.default_rng(0), tnp.random.RandomState(0)
    before = ctx.stats().round_trips
    for _ in range(100):
        rng.random(), legacy.randint(9), tnp.random.rand()
    for _ in range(5):
        rng.normal(size=100_000), legacy.rand(100_000), legacy.rand(2)
    assert ctx.stats().round_trips == before
    tnp.random.randn(100_000)
    assert ctx.stats().round_trips == before + 1 and ctx.stats().bytes_sent < 20_000


@pytest.mark.parametrize("source", list(SOURCES)[:4])
def test_libraries_go_on_with_the_same_stream(source):
    def draw(np):
        r = eval(source, {"np": np})
        given = None if r is np.random else r
        first = r.random(N)
        theirs = scipy.stats.norm.rvs(size=N, random_state=given)
        assert type(theirs) is numpy.ndarray
        return numpy.concatenate([numpy.asarray(first), theirs, numpy.asarray(r.random(N))])

    assert_equal_arrays(draw(tnp), draw(numpy))


@pytest.mark.parametrize("make", [tnp.random.default_rng, tnp.random.RandomState])
def test_a_copy_has_the_present_state(make):
    rng = make(0)
    rng.standard_normal(N + 1)
    twins = copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
    assert [x.standard_normal() for x in twins] == [rng.standard_normal()] * 2


def test_mistakes_are_numpys_and_draw_nothing():
    rng, local = tnp.random.default_rng(0), numpy.random.default_rng(0)
    with pytest.raises(ValueError, match="scale < 0"):
        rng.normal(0, -1, N)
    assert rng.random() == local.random()


def test_a_trace_refuses_to_freeze_a_draw():
    with pytest.raises(NotImplementedError, match=r"tt\.random"):
        tt.function(lambda x: x + tnp.random.rand()).trace(tnp.ones(2))


@pytest.mark.parametrize("state", [[0] * 627, [1] * 624 + [10**6, 0, 0]])
def test_a_state_that_would_hang_or_read_astray_is_refused(state):
    with pytest.raises(ValueError, match="MT19937"):
        random_sample.reference(numpy.array(state, "u8"), distribution="standard_normal")
