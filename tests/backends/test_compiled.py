"""Functions under XLA."""

import numpy as np
import pytest

import teletensor as tt
from support import BACKEND, assert_matches, endless_loop, interrupted_after
from teletensor_protocol.v1 import service_pb2 as pb

pytestmark = pytest.mark.skipif(BACKEND != "jax", reason="needs TELETENSOR_TEST_BACKEND=jax")


def reruns(server):
    return server.ask("GetStatus", pb.Empty()).numpy_fallbacks["compiled function"]


def collatz(n, steps):
    def step(n, count):
        return tt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    _, count = tt.while_loop(lambda n, count: n != 1, step, (n, tt.asarray(0)))
    steps.assign_add(count)
    return count


def test_control_flow_and_updates_are_compiled(server, ctx):
    steps, before = tt.Variable(0), reruns(server)
    function = tt.function(lambda n: collatz(n, steps))
    assert [int(function(tt.asarray(n))) for n in (27, 6)] == [111, 8]
    assert steps == 119
    assert reruns(server) == before
    text = ctx.stablehlo(function, tt.TensorSpec((), int))
    assert "stablehlo.while" in text
    assert "stablehlo.case" in text


def test_the_text_of_a_registered_function_for_each_shape(ctx):
    fdef = tt.function(lambda x: tt.tanh(x) * 2).trace(tt.TensorSpec((None,), "f4"))
    ctx.register_function(fdef, "squash")
    for function, argument in (("squash", tt.TensorSpec(7, "f4")), (fdef, tt.ones(7, dtype="f4"))):
        assert "stablehlo.tanh %arg0 : tensor<7xf32>" in ctx.stablehlo(function, argument)
    for n in (3, 4):
        assert_matches(
            ctx.execute("squash", tt.ones(n, dtype="f4"))[0], np.tanh(np.ones(n, "f4")) * 2
        )
    with pytest.raises(ValueError, match="whole shape"):
        ctx.stablehlo("squash")
    with pytest.raises(TypeError, match="float32"):
        ctx.stablehlo("squash", tt.ones(7))


def test_a_shape_that_depends_on_data_splits_a_function(ctx):
    function = tt.function(lambda x: tt.exp(x[x * 2 > 3].sum() + x) - 1)
    assert_matches(function(tt.arange(4.0)), np.exp(5 + np.arange(4.0)) - 1)
    with pytest.raises(NotImplementedError, match=r"gather.*depends on data"):
        ctx.stablehlo(function, tt.ones(4))


def test_an_error_deep_in_a_loop_keeps_its_type_and_changes_no_variable(server, ctx):
    table, total, before = tt.arange(5), tt.Variable(0), reruns(server)

    @tt.function
    def add_up(end):
        def step(i, found):
            return i + 1, found + tt.cond(i > 2, lambda: table[i], lambda: table[0])

        total.assign_add(tt.while_loop(lambda i, _: i < end, step, (end * 0, end * 0))[1])

    add_up(tt.asarray(5))
    add_up(tt.asarray(10**15))
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        total.resolve()
    assert total.recover() == 7
    assert reruns(server) > before


def test_a_branch_that_is_not_taken_cannot_fail(server, ctx):
    before = reruns(server)
    function = tt.function(lambda x, i: tt.cond(i < 3, lambda: x[i], lambda: x[0]) + 1)
    assert function(tt.arange(3), tt.asarray(9)) == 1
    assert reruns(server) == before


def test_a_long_loop_runs_through_many_polls(ctx):
    x, _ = tt.while_loop(lambda x, i: i < 2_000_000, lambda x, i: (x + 2, i + 1), (0, 0))
    assert x == 4_000_000


@pytest.mark.parametrize(
    "start",
    [
        endless_loop,
        tt.function(lambda x: endless_loop(x + 1) + 1),
        lambda x: tt.while_loop(lambda x: (x == x).all(), endless_loop, (x,))[0],
    ],
)
def test_a_compiled_loop_can_be_cancelled_and_holds_nobody_up(server, ctx, start):
    x = start(tt.ones(3))
    with tt.connect(server.url, new=True):
        assert tt.ones(3).sum() == 3
    with interrupted_after(1):
        x.resolve()
    assert tt.ones(3).sum() == 3


LARGE_PROGRAMS = [
    lambda x: np.exp(x - x.max(keepdims=True)),
    lambda x: x - x.sum(axis=0, keepdims=True),
    lambda x: (x - x[:1]).sum(),
    lambda x: (np.tanh(x) * x + np.sqrt(x) / 3).sum(),
    lambda x: (np.log(x) - np.exp(x)).sum(axis=0),
    lambda x: np.maximum(x, 1.5).sum(axis=-1, keepdims=True) * 2,
    lambda x: np.floor(x * 49 / 49).sum(keepdims=True),
]


@pytest.mark.parametrize("shape", [(70_000,), (35_000, 2), (1, 70_000), (70_000, 1)])
@pytest.mark.parametrize("program", LARGE_PROGRAMS)
def test_arrays_large_enough_for_the_libraries_that_xla_calls(ctx, program, shape):
    x = np.random.default_rng(0).uniform(1, 2, shape)
    for dtype, tolerance in (("f8", 1e-12), ("f4", 1e-4)):
        result = tt.function(program)(tt.asarray(x, dtype=dtype)).resolve()
        np.testing.assert_allclose(result, program(x), rtol=tolerance, atol=tolerance)
