"""The operation builder, with TensorFlow's names for ops and attributes."""

import re

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches, raises, read_page
from support.tf_functions import assert_close
from teletensor._tensorflow.ops import OPS

M = np.float32([[1, 2], [3, 4]])
WIDE = np.float32([[1, 2, 3], [4, 5, 6]])
LOGITS = np.float32([[1, 2, 3], [-5, -4, -3], [2, 0, -1]])


def test_the_builder(ctx):
    op = ctx.create_operation("MatMul")
    op.add_input(tt.asarray(WIDE))
    op.add_input(M)
    op.set_attr("transpose_a", True)
    op.set_attr("transpose_a", False)
    op.set_attr("T", np.float32)
    assert (op.name, op.can_run_on("cpu"), op.can_run_on("gpu")) == ("MatMul", True, False)
    assert_matches(*op.execute(), np.float32([[13, 18], [17, 24], [21, 30]]))
    assert op.device_name == "cpu:0"
    for name in ("negative", "Neg"):
        op.reset(name)
        op.add_input(M)
        assert_matches(*op.execute(), -M)


@pytest.mark.parametrize("prepare", [np.asarray, tt.asarray])
@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"),
    [
        ("MatMul", [M, M], {}, [np.float32([[7, 10], [15, 22]])]),
        ("Add", [M, 2], {}, [M + 2]),
        ("Sub", [1, M], {}, [1 - M]),
        ("AddV2", [2.0, 2], {}, [np.float32(4)]),
        ("Div", [-7, 2], {"T": "DT_INT64"}, [np.int64(-3)]),
        ("Min", [M, np.int32([1])], {}, [np.float32([1, 3])]),
        ("Sum", [M, []], {}, [M]),
        ("Mean", [np.int8([-100, -100, -3]), 0], {"keep_dims": True}, [np.int8([-67])]),
        ("ArgMax", [M, 0], {"output_type": np.int32}, [np.int32([1, 1])]),
        ("ArgMax", [np.float32([1, np.nan, 3]), 0], {}, [np.int64(2)]),
        ("ArgMin", [np.float32([np.nan, 3, 1]), 0], {}, [np.int64(2)]),
        ("PlaceholderWithDefault", [M], {"shape": [None, 2]}, [M]),
        ("Cast", [M], {"DstT": "DT_HALF"}, [M.astype(np.float16)]),
        ("AddN", [M, M, M], {}, [3 * M]),
        ("Concat", [0, M, M], {"N": 2}, [np.vstack([M, M])]),
        ("ConcatV2", [M, M, -1], {}, [np.hstack([M, M])]),
        ("Split", [1, M], {"num_split": 2}, [M[:, :1], M[:, 1:]]),
        ("Const", [], {"value": M}, [M]),
        ("Shape", [WIDE], {}, [np.int32([2, 3])]),
        ("Fill", [[300, 2], 1.5], {}, [np.full((300, 2), 1.5, np.float32)]),
        ("BiasAdd", [M, [2, 3]], {"data_format": b"NHWC"}, [M + np.float32([2, 3])]),
        ("EluGrad", [M, M - 1.5], {}, [np.float32([[0.5, 2], [3, 4]])]),
        ("SeluGrad", [[1.0, 1], [-1, 1]], {}, [np.float32([0.758099, 1.050701])]),
        ("RandomUniformInt", [[2], 5, 6], {}, [np.int32([5, 5])]),
        ("ToBool", [np.zeros(2)], {}, [np.True_]),
        ("NoOp", [], {}, []),
    ],
)
def test_values(shared_ctx, prepare, name, inputs, attrs, expected):
    given = [prepare(x) if isinstance(x, np.ndarray) else x for x in inputs]
    results = shared_ctx.execute(name, *given, **attrs)
    assert all(isinstance(x, tt.TensorHandle) for x in results)
    assert_close(results, expected)


def test_lists(ctx):
    m = tt.asarray(M)
    assert_matches(*ctx.execute("AddN", [m, M, m]), 3 * M)
    assert_matches(*ctx.execute("Concat", 0, [m, m]), np.vstack([M, M]))
    assert_matches(*ctx.execute("Pack", [tt.asarray(1, tt.int8), 2]), np.int8([1, 2]))
    op = ctx.create_operation("ConcatV2")
    op.add_input_list([m, m])
    op.add_input(1)
    assert_matches(*op.execute(), np.hstack([M, M]))
    first, second = ctx.execute("IdentityN", [m, True])
    first += 1
    assert_close([m, first, second], [M, M + 1, np.True_])


def test_assert(ctx):
    assert ctx.execute("Assert", True, [tt.asarray(True), M, np.int32(1)]) == []
    ctx.sync()
    ctx.execute("Assert", tt.asarray(False), ["too small:", tt.asarray([7])], summarize=3)
    with pytest.raises(AssertionError, match=r"too small: \[7\]"):
        ctx.sync()


def test_variables(ctx):
    v = tt.Variable(np.float32(0))
    assert ctx.execute("AssignVariableOp", v, 12.0) == []
    [before] = ctx.execute("ReadVariableOp", v, dtype=tt.float32)
    ctx.execute("AssignAddVariableOp", v, 3.0)
    ctx.execute("AssignSubVariableOp", v, 1.0)
    assert (before.item(), v.item(), ctx.execute("Neg", v)[0].item()) == (12, 14, -14)
    with raises("INVALID_ARGUMENT", "must be float64, not float32"):
        ctx.execute("ReadVariableOp", v, dtype=tt.float64)
    with raises("INVALID_ARGUMENT", "must be equal"):
        ctx.execute("AssignAddVariableOp", tt.Variable(M), 1.0)


def test_functions_as_attributes(ctx):
    scalar = tt.TensorSpec((), tt.float32)
    ctx.register_function(tt.function(lambda x: x * 2).trace(scalar), "double")
    ctx.register_function(tt.function(lambda x: x < 9).trace(scalar), "is_small")
    x = tt.asarray(1.5, tt.float32)
    results = [
        *ctx.execute("PartitionedCall", [x], f="double"),
        *ctx.execute("While", [x], cond="is_small", body="double"),
        *ctx.execute("If", x > 2, [x], then_branch="double", else_branch=tt.negative),
        *ctx.execute("Case", 0, [x], branches=["double", tt.negative]),
    ]
    assert [y.item() for y in results] == [3, 12, -1.5, 3]


def test_the_second_output_of_a_loss_is_its_gradient(ctx):
    _, backprop = ctx.execute("SparseSoftmaxCrossEntropyWithLogits", LOGITS, [1, 0, 1])
    np.testing.assert_allclose(backprop[0], [0.090031, -0.755272, 0.665241], atol=1e-5)


def test_in_traces_and_builders(ctx):
    assert_matches(tt.function(lambda x: ctx.execute("Sum", x, [0])[0])(M), M.sum(0))
    builder = tt.FunctionBuilder("square")
    x = builder.add_parameter(tt.TensorSpec((None, 2), tt.float32))
    ctx.register_function(builder.finalize(ctx.execute("MatMul", x, M, transpose_b=True)), "g")
    assert_matches(*ctx.execute("g", M), M @ M.T)


def test_results_are_in_the_operations_context(ctx, server):
    with tt.connect(server.url, new=True):
        for name, inputs in (("Range", (0, 1000, 1)), ("Neg", (M,))):
            assert ctx.execute(name, *inputs)[0].device == ctx.devices()[0]
        with raises("INVALID_ARGUMENT", "different contexts"):
            ctx.execute("Neg", tt.asarray(M))


def test_a_registered_function_keeps_its_name(ctx):
    ctx.register_function(tt.function(lambda x: x + 1).trace(M), "Square")
    assert_matches(*ctx.execute("Square", M), M + 1)
    ctx.remove_function("Square")
    assert_matches(*ctx.execute("Square", M), M * M)


def test_misuse_is_refused_at_the_call(ctx):
    m = tt.asarray(M)
    with raises("NOT_FOUND", "'Svd'"):
        ctx.create_operation("Svd")
    for arguments, attrs, message in [
        (("MatMul", m, M.astype(float)), {}, "MatMul: input 1 must be float32, not float64"),
        (("MatMul", m, m), {"T": tt.int32}, "input 0 must be int32, not float32"),
        (("MatMul", m, WIDE.T), {}, r"\(2, 2\) and \(3, 2\)"),
        (("MatMul", m[0], m), {}, "two matrices"),
        (("MatMul", m), {}, "takes 2 inputs, not 1"),
        (("MatMul", m, m, m), {}, "takes only 2"),
        (("MatMul", [m, m]), {}, "not a list input"),
        (("MatMul", m, m), {"transpose_a": "yes"}, "attribute transpose_a"),
        (("MatMul", m, m), {"axis": 0}, "no attribute 'axis'"),
        (("AddN", [m, m[0]]), {}, "must be equal"),
        (("AddN", [m, m]), {"N": 3}, "takes 3 inputs, not 2"),
        (("AddN",), {}, "is empty"),
        (("Exp", np.int32(1)), {}, "T cannot be int32"),
        (("Sum", m, 2), {}, "axis 2"),
        (("Sum", m, [0, -2]), {}, "repeated"),
        (("Cast", m), {}, "DstT is not set"),
        (("Slice", m, [1, 0], [2, 1]), {}, "cannot take 2 from 1"),
        (("SplitV", m, [1, 2], 0), {"num_split": 2}, "no 2 parts"),
        (("Range", 3, 0, 1), {}, "lead away"),
        (("GatherV2", m, [-1], 0), {}, "negative"),
    ]:
        with raises("INVALID_ARGUMENT", message):
            ctx.execute(*arguments, **attrs)
    ctx.sync()


def test_the_manual_lists_every_op():
    page = read_page("docs/tensorflow.md")
    table = page.partition("| Kind | Ops |")[2].partition("\n\n")[0]
    cells = re.findall(r"\| ([\w, ]+) \|$", table, re.MULTILINE)
    assert sorted(", ".join(cells).split(", ")) == sorted(OPS)
