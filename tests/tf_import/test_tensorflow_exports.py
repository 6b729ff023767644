"""Functions that TensorFlow exported give the results that it computed."""

import random

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches
from support.tf_functions import (
    BASIC_CASES,
    FOLDER,
    MORE_CASES,
    SIGNATURES,
    assert_close,
    check_case,
    const,
    function,
    load_case,
    node,
)
from teletensor._tensorflow.decoding import Decoder
from teletensor._tensorflow.ops import OPS
from teletensor_protocol.v1 import tensorflow_pb2 as pb


def loaded(name):
    case = load_case(name)
    return tt.from_tensorflow(case.data), case


@pytest.mark.parametrize("name", BASIC_CASES + MORE_CASES)
@pytest.mark.large
def test_results(shared_ctx, name):
    check_case(load_case(name))
    shared_ctx.sync()


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pbtxt")), ids=lambda path: path.stem)
def test_text(ctx, path):
    check_case(load_case(path.stem), path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", BASIC_CASES)
def test_any_node_order_with_defaults_stripped(shared_ctx, name):
    case = load_case(name)
    message = pb.FunctionDefLibrary.FromString(case.data)
    for definition in message.function:
        rank = {x.name: random.Random(x.name).random() for x in definition.node_def}
        definition.node_def.sort(key=lambda x, rank=rank: rank[x.name])
        for x in definition.node_def:
            attrs = Decoder().attrs(x.attr, {})
            for key, default in SIGNATURES[x.op]["attr_defaults"].items():
                if attrs.get(key) == default:
                    del x.attr[key]
    check_case(case, message.SerializeToString(), prepare=tt.asarray)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature_is_tensorflows(name):
    op, expected = OPS[name], SIGNATURES[name]
    for ours, theirs in ((op.inputs, expected["inputs"]), (op.outputs, expected["outputs"])):
        assert [(x.name, x.type, x.type_attr, x.number_attr, x.type_list_attr) for x in ours] == [
            (
                x["name"],
                x.get("type", "").removeprefix("DT_").lower(),
                *(x.get(key, "") for key in ("type_attr", "number_attr", "type_list_attr")),
            )
            for x in theirs
        ]
    assert {*op.kinds, *op.ignored} == set(expected["attr_types"])
    defaults = op.convert(expected["attr_defaults"], None)
    inferred = {x.type_attr for x in op.inputs}
    assert op.defaults == {key: x for key, x in defaults.items() if key not in inferred}


@pytest.mark.parametrize("name", ["sgd_step", "cond", "while_rnn_variables", "while_nested"])
def test_a_call_is_one_op_and_does_not_wait(ctx, name):
    f, case = loaded(name)
    arguments = [*map(tt.asarray, case.inputs), *map(tt.Variable, case.variables)]
    start = ctx.stats()
    f(*arguments)
    f(*arguments)
    before = ctx.stats()
    f(*arguments)
    after = ctx.stats()
    assert after.round_trips == start.round_trips
    assert after.bytes_sent - before.bytes_sent < 300


def test_unknown_dimensions_are_those_of_each_call(ctx):
    f, case = loaded("shape")
    [x] = case.inputs
    wider = np.concatenate([x, x], axis=1)
    f(x)
    assert_matches(f(wider)[0], np.int32(wider.shape))


def test_arguments_that_decide_shapes(ctx):
    f, case = loaded("shape_args")
    x = case.inputs[0]
    for shape, axis, n in (([3, 2], 1, 3), ([6, 1], 0, tt.asarray(2, tt.int32)), ([3, 2], 1, 3)):
        reshaped, total, counted, *_ = f(x, shape, axis, n)
        expected = [x.reshape(shape), x.sum(axis), np.arange(int(n), dtype=np.int32)]
        assert_close([reshaped, total, counted], expected)
    traced = tt.function(lambda y: f(y, [1, 6], 0, 2)[0])
    assert_matches(traced(x), x.reshape(1, 6))
    with pytest.raises(tt.Error, match="depends on data"):
        tt.function(lambda y, n: f(y, [1, 6], 0, n)[0])(x, np.int32(2))


def test_a_shape_that_depends_on_data_is_worked_out_at_each_call(ctx):
    f, _ = loaded("while_grows_data")
    assert [f(np.full(2, x, np.float32))[0].shape for x in (10, 5, 1)] == [(2,), (4,), (32,)]


@pytest.mark.parametrize(
    "name",
    [
        *("act_float64", "bias", "binary_smooth", "cond_f", "cond_t", "conv", "depthwise"),
        *("einsum", "gather", "map_scan", "nd", "pool", "reduce_dyn", "scan", "shape_ops"),
        *("strided_traced", "unary_smooth", "while_rows", "batch_norm_y"),
    ],
)
@pytest.mark.large
def test_gradients_are_tensorflows(shared_ctx, name):
    """NAME__grad holds TensorFlow's gradients of the same loss."""
    f, case = loaded(name)
    inputs = [tt.asarray(x) for x in case.inputs]
    floats = [x for x in inputs if x.dtype.kind == "f"]
    with tt.GradientTape() as tape:
        tape.watch(floats)
        loss = sum(tt.sin(y).sum() for y in f(*inputs) if y.dtype.kind == "f")
    gradients = [
        tt.zeros_like(x) if g is None else g
        for x, g in zip(floats, tape.gradient(loss, floats), strict=True)
    ]
    for g, expected in zip(gradients, load_case(f"{name}__grad").results, strict=True):
        np.testing.assert_allclose(g, expected, rtol=1e-3, atol=1e-4)


def test_gradients_reach_variables_and_nest_in_functions(ctx):
    f, case = loaded("read_two_variables")
    a, b = map(tt.Variable, case.variables)

    @tt.function
    def gradients():
        with tt.GradientTape() as tape:
            loss = (f(a, b)[0] ** 2).sum()
        return tape.gradient(loss, [a, b])

    assert_close(gradients(), [2 * case.results[0]] * 2)


def test_ops_that_stop_gradients(ctx):
    def gradient(op):
        nodes = node("a", op, "x"), node("b", "Mul", "a:output:0", "x")
        f = tt.from_tensorflow(function({"x": "FLOAT"}, {"b:z:0": "FLOAT"}, *nodes))
        return tt.grad(lambda x: f(x)[0])(np.float32(3)).item()

    assert (gradient("Identity"), gradient("StopGradient")) == (6, 3)
    with pytest.raises(tt.Error, match="PreventGradient"):
        gradient("PreventGradient")


@pytest.mark.filterwarnings("error")
def test_reading_a_bound_under_a_tape_is_silent(ctx):
    limit = tt.asarray(2, tt.float32)
    with tt.GradientTape() as tape:
        tape.watch(limit)
        assert_matches(*ctx.execute("Range", 0, limit, 1), np.float32([0, 1]))


def test_results_share_nothing(ctx):
    results = {"x": "FLOAT", "a:output:0": "FLOAT", "c:output:0": "FLOAT"}
    nodes = node("a", "Identity", "x"), const("c", "FLOAT", [100_000], "float_val: [1, 2]")
    f = tt.from_tensorflow(function({"x": "FLOAT"}, results, *nodes))
    x = tt.zeros(2, tt.float32)
    first, second, constant = f(x)
    first += 1
    constant += 1
    assert (x.tolist(), second.tolist()) == ([0, 0], [0, 0])
    before = ctx.stats().bytes_sent
    assert f([1.0])[2][:3].tolist() == [1, 2, 2]
    assert ctx.stats().bytes_sent - before < 10_000  # the constant is not sent again


def test_resources_anywhere_and_twice(ctx):
    f = tt.from_tensorflow(
        function(
            {"a": "RESOURCE", "x": "INT32", "b": "RESOURCE"},
            {"late:value:0": "INT32", "early:value:0": "INT32"},
            node("late", "ReadVariableOp", "b", "^add", dtype="type: DT_INT32"),
            node("add", "AssignAddVariableOp", "same:output:0", "x", "^early"),
            node("same", "Identity", "a"),
            node("early", "ReadVariableOp", "b", dtype="type: DT_INT32"),
        )
    )
    a, b = tt.Variable(np.int32(1)), tt.Variable(np.int32(10))
    assert [x.item() for x in (*f(a, 2, b), a)] == [10, 10, 3]
    assert [x.item() for x in (*f(a, 2, a), a)] == [5, 3, 5]
    assert [x.item() for x in (*f(a, a, a), a)] == [10, 5, 10]
    for arguments, message in [
        ((np.int32(1), 2, b), r"input 0 \(a\): a resource must be a tt.Variable"),
        ((a, 2, tt.Variable(1.0)), "must be int32, not float64"),
        ((a, [1, 2], b), "must be equal"),
    ]:
        with pytest.raises(tt.Error, match=message):
            f(*arguments)
    assert a.item() == 10


def test_arguments(ctx):
    f = tt.from_tensorflow(function({"x": "HALF", "n": "UINT8"}, {"x": "HALF", "n": "UINT8"}))
    assert repr(f) == "<TensorFlow function f(x: float16, n: uint8) -> (float16, uint8)>"
    assert_close(f([[1, 2.5]], 255), [np.float16([[1, 2.5]]), np.uint8(255)])
    assert_close(f([tt.asarray(1, tt.float16)], []), [np.float16([1]), np.uint8([])])
    for arguments, error, message in [
        ((1.0,), TypeError, "takes 2 arguments, not 1"),
        ((np.ones(2), 1), TypeError, r"input 0 \(x\): it must be float16, not float64"),
        ((1.0, tt.asarray(1)), TypeError, r"input 1 \(n\): it must be uint8, not int64"),
        ((1.0, 1.5), TypeError, "must be uint8"),
        ((1.0, 256), OverflowError, "does not fit uint8"),
        ((None, 1), TypeError, "input 0"),
        (([[1], [1, 2]], 1), ValueError, "input 0"),
    ]:
        with pytest.raises(error, match=message, check=lambda e: isinstance(e, tt.Error)):
            f(*arguments)


@pytest.mark.parametrize(
    ("name", "index", "bad", "message"),
    [
        ("asserts", 0, -1, "oops"),
        ("addn_identityn_checknumerics", 0, np.inf, "Inf"),
        ("gather", 1, -1, "out of bounds"),
        ("gather", 1, 9, "out of bounds"),
        ("binary_int32", 1, 0, "division by zero"),
    ],
)
def test_what_fails_in_tensorflow_fails(ctx, name, index, bad, message):
    f, case = loaded(name)
    case.inputs[index] = np.full_like(case.inputs[index], bad)
    with pytest.raises(tt.Error, match=message):
        tt.resolve(*f(*case.inputs))


def sampler(op, dtype, /, **attrs):
    nodes = const("n", "INT32", [1], "int_val: 4000"), node("r", op, "n:output:0", **attrs)
    return tt.from_tensorflow(function({}, {"r:output:0": dtype}, *nodes))


@pytest.mark.parametrize(
    ("op", "dtype", "low", "high", "mean", "std"),
    [
        ("RandomUniform", "FLOAT", 0, 1, 0.5, 0.289),
        ("RandomUniform", "HALF", 0, 1, 0.5, 0.289),
        ("RandomStandardNormal", "DOUBLE", -7, 7, 0, 1),
        ("TruncatedNormal", "FLOAT", -2, 2, 0, 0.88),
    ],
)
def test_random_numbers(ctx, op, dtype, low, high, mean, std):
    f, g = (sampler(op, dtype, dtype=f"type: DT_{dtype}", seed="i: -7") for _ in range(2))
    first, second, again = tt.resolve(*f(), *f(), *g())
    assert (first == again).all() and (first != second).mean() > 0.99
    assert low <= first.min() and first.max() < high
    np.testing.assert_allclose(
        [first.mean(dtype=float), first.std(dtype=float)], [mean, std], atol=0.05
    )


def test_one_function_in_two_contexts(ctx, server):
    f = sampler("RandomUniform", "FLOAT", dtype="type: DT_FLOAT")
    [first] = f()
    with tt.connect(server.url, new=True) as other:
        [second] = f()
        assert second.device == other.devices()[0]
        assert (first.resolve() != second.resolve()).mean() > 0.99
