"""TensorFlow's file format: what is read, and what is refused before anything runs."""

import tracemalloc

import grpc
import numpy as np
import pytest
from google.protobuf import text_format

import teletensor as tt
from support import assert_matches, run_python
from support.tf_functions import FOLDER, check_case, const, func, function, library, load_case, node
from teletensor_protocol.v1 import tensorflow_pb2 as pb

X = {"x": "FLOAT"}
NEGATION = node("a", "Neg", "x")


def returning(reference, *nodes, **options):
    return function(X, {reference: "FLOAT"}, *nodes, **options)


def call(name, callee, x="x", **attrs):
    return node(name, "PartitionedCall", x, f=func(callee, **attrs))


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: bytearray(f"\n# é\n{text}".encode()),
        lambda text: text.replace("  op:", "  newer { id: TFT_X args { s: 'a' } }\n  op:"),
        lambda text: text.strip().removeprefix("function {").removesuffix("}"),
    ],
)
def test_forms_of_text(ctx, encode):
    text = (FOLDER / "dense_relu.pbtxt").read_text(encoding="utf-8")
    check_case(load_case("dense_relu"), encode(text))


@pytest.mark.parametrize("name", ["f", "h1", "__inference_f_1"])
def test_one_binary_function(ctx, name):
    message = text_format.Parse(returning("a:y:0", NEGATION, name=name), pb.FunctionDef())
    assert tt.from_tensorflow(memoryview(message.SerializeToString()))(2)[0].item() == -2


def test_every_truncated_library_is_refused():
    data = load_case("cond_updates_variable").data
    text = (FOLDER / "while_loop.pbtxt").read_text(encoding="utf-8").rstrip()
    cuts = [data[:n] for n in range(0, len(data), 7)]
    cuts += [text[:n] for n in range(0, len(text), 701)]
    first = pb.FunctionDefLibrary.FromString(data).function[:1]
    for cut in (*cuts, pb.FunctionDefLibrary(function=first).SerializeToString()):
        with pytest.raises(tt.Error, match=r"truncated|empty"):
            tt.from_tensorflow(cut)


def test_a_function_that_lost_its_last_fields_is_refused():
    [message] = pb.FunctionDefLibrary.FromString(load_case("sgd_step").data).function
    for field in ("control_ret", "ret"):
        message.ClearField(field)
        with pytest.raises(ValueError, match=f"no `{field}` entry"):
            tt.from_tensorflow(message.SerializeToString())


def test_damaged_files_raise_only_our_errors():
    rng, refused = np.random.default_rng(0), 0
    data = np.frombuffer(load_case("cond").data, np.uint8)
    for _ in range(200):
        damaged = data.copy()
        damaged[rng.integers(len(data))] = rng.integers(128)
        try:
            tt.from_tensorflow(damaged.tobytes())
        except tt.Error:
            refused += 1
    assert refused > 100


def pool(**attrs):
    ones = "list { i: [1, 1, 1, 1] }"
    attrs = {"ksize": ones, "strides": ones, "padding": 's: "SAME"', **attrs}
    return returning("a:output:0", node("a", "MaxPool", "x", **attrs))


INVALID = {
    "cycle among the nodes ['a', 'b']": returning(
        "c:y:0", node("c", "Neg", "a:y:0"), node("a", "Neg", "b:y:0"), node("b", "Neg", "x", "^a")
    ),
    "f -> g -> f form a cycle": library(
        returning("a:output:0", call("a", "g")),
        returning("a:out0:0", node("a", "f", "x"), name="g"),
    ),
    "dangling reference 'b:y:0'": returning("a:y:0", node("a", "Neg", "b:y:0")),
    "dangling reference '^b'": returning("a:y:0", node("a", "Neg", "x", "^b")),
    "dangling reference 'a:z:0'": returning("a:z:0", NEGATION),
    "dangling reference 'a:y:1'": returning("a:y:1", NEGATION),
    "dangling reference 'a:0'": returning("a:0", NEGATION),
    "dangling reference 'a'": returning("a", NEGATION),
    "dangling reference 'gone'": returning("x", 'control_ret { key: "k" value: "gone" }'),
    "malformed reference 'a:y:-1'": returning("a:y:-1", NEGATION),
    "duplicate name 'a'": returning("x", NEGATION, NEGATION),
    "duplicate name 'x'": returning("x", node("x", "NoOp")),
    "two different functions are 'f'": library(returning("x"), returning("a:y:0", NEGATION)),
    "(Mul): takes 2 inputs, not 1": returning("a:z:0", node("a", "Mul", "x")),
    "input 1 must be float32, not float64": returning(
        "a:z:0", const("c", "DOUBLE", []), node("a", "Mul", "x", "c:output:0")
    ),
    "input 0 must be int32, not float32": returning("x", node("a", "Neg", "x", T="type: DT_INT32")),
    "value 0 must be int32, not float32": function(X, {"x": "INT32"}),
    "T cannot be int32": function({"n": "INT32"}, {}, node("a", "Exp", "n")),
    "f: input 0 must be int32, not float32": library(
        returning("a:output:0", call("a", "g")), function({"n": "INT32"}, {}, name="g")
    ),
    "no attribute 'fused'": returning("x", node("a", "Neg", "x", fused="b: true")),
    "DstT is not set": returning("x", node("a", "Cast", "x")),
    "attribute transpose_a": returning("x", node("a", "MatMul", "x", "x", transpose_a='s: "no"')),
    "strides must be 4 positive": pool(strides="list { i: [1, 1] }"),
    "does not go with the padding": pool(padding='s: "EXPLICIT"'),
    "cannot have 3 bytes": returning("x", const("c", "FLOAT", [1], 'tensor_content: "abc"')),
    "fully known": returning("x", const("c", "FLOAT", [-1])),
    "no imaginary part": returning("x", const("c", "COMPLEX64", [], "scomplex_val: 1")),
    "no function with a named signature": 'node { name: "x" op: "Placeholder" }',
    "not a TensorFlow FunctionDef": "model.pb",
}
UNSUPPORTED = {
    "node 'a': the op 'Svd' is not supported (nor are 'Qr')": library(
        returning("a:output:0", call("a", "g")),
        returning("x", node("a", "Svd", "x"), node("b", "Qr", "x"), name="g"),
    ),
    "data_format: 'NCHW_VECT_C' is not supported": pool(data_format='s: "NCHW_VECT_C"'),
    "strides [2, 1, 1, 1] is not supported": pool(strides="list { i: [2, 1, 1, 1] }"),
    "DT_BFLOAT16 is not supported": returning("x", const("c", "BFLOAT16", [])),
    "type string is not supported": function({"s": "STRING"}, {}),
}
TOO_LARGE = {
    "(1000000, 1000000) is too large": returning(
        "x", const("c", "FLOAT", [10**6] * 2, "float_val: [1, 2]")
    ),
    "limit for all of a file's constants": returning(
        "x", *(const(f"c{i}", "FLOAT", [2**28]) for i in range(3))
    ),
    "nest more than": library(
        *(returning("a:output:0", call("a", f"f{i + 1}"), name=f"f{i}") for i in range(100))
    ),
    "with its calls inlined": library(
        *(
            returning("x", call("a", f"f{i + 1}"), call("b", f"f{i + 1}"), name=f"f{i}")
            for i in range(30)
        ),
        returning("x", name="f30"),
    ),
}
MISSING = {
    "has no function 'g'": returning("a:output:0", call("a", "g")),
    "the attribute 'T' is not set": returning("x", declares='attr { name: "T" type: "type" }'),
    "has no attribute 'U'": returning("x", node("a", "Neg", "x", T='placeholder: "U"')),
}


@pytest.mark.parametrize(
    ("code", "message", "text"),
    [
        pytest.param(code, message, text, id=message)
        for code, table in {
            "INVALID_ARGUMENT": INVALID,
            "UNIMPLEMENTED": UNSUPPORTED,
            "RESOURCE_EXHAUSTED": TOO_LARGE,
            "NOT_FOUND": MISSING,
        }.items()
        for message, text in table.items()
    ],
)
def test_refused_by_name(code, message, text):
    with pytest.raises(tt.Error) as caught:
        tt.from_tensorflow(text)
    assert message in str(caught.value)
    assert caught.value.code is grpc.StatusCode[code]


def test_a_path_is_refused():
    with pytest.raises(TypeError, match="read the file"):
        tt.from_tensorflow(FOLDER / "cond.pb")


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("FLOAT", "", np.float32([0, 0, 0])),
        ("FLOAT", "float_val: [1, -inf]", np.float32([1, -np.inf, -np.inf])),
        ("DOUBLE", "double_val: [1, 2, 3, 4]", np.float64([1, 2, 3])),
        ("HALF", "half_val: [15360, 49152]", np.float16([1, -2, -2])),
        ("INT8", "int_val: -3", np.int8([-3, -3, -3])),
        ("UINT64", f"uint64_val: [{2**64 - 1}, 0]", np.uint64([2**64 - 1, 0, 0])),
        ("BOOL", "bool_val: [false, true]", np.array([False, True, True])),
        ("BOOL", r'tensor_content: "\000\002\001"', np.array([False, True, True])),
        ("COMPLEX64", "scomplex_val: [1, 2, 3, 4]", np.complex64([1 + 2j, 3 + 4j, 3 + 4j])),
        ("INT16", r'tensor_content: "\001\000\000\001\377\377"', np.int16([1, 256, -1])),
    ],
)
def test_constants(ctx, dtype, values, expected):
    f = tt.from_tensorflow(function({}, {"c:output": dtype}, const("c", dtype, [3], values)))
    assert_matches(*f(), expected)


def test_the_server_fills_in_a_repeated_constant(ctx):
    text = function({}, {"c:output": "INT8"}, const("c", "INT8", [4000, 4000], "int_val: 3"))
    tt.from_tensorflow(text)
    tracemalloc.start()
    [x] = tt.from_tensorflow(text)()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert x.sum().item() == 3 * 4000**2
    assert peak < 2**20 and ctx.stats().bytes_sent < 2000


def test_lists_and_placeholders(ctx):
    many = 'type_attr: "T" number_attr: "N"'
    total = function(
        {"xs": many},
        {"all:sum:0": 'type_attr: "T"', "same:output": many, "xs:1": 'type_attr: "T"'},
        node("all", "AddN", "same:output", N='placeholder: "N"', T='placeholder: "T"'),
        node("same", "IdentityN", "xs"),
        name="total",
        declares='attr { name: "T" type: "type" } '
        'attr { name: "N" type: "int" default_value { i: 2 } }',
    )
    main = function(
        {"x": "FLOAT", "n": "INT32"},
        {"a:out0:0": "FLOAT", "b/c.d:out0": "INT32", "b/c.d:out1:2": "INT32"},
        node("a", "total", "x", "x", T="type: DT_FLOAT", extra="i: 1", _hint="b: true"),
        node("b/c.d", "total", "n", "n", "n", T="type: DT_INT32", N="i: 3"),
    )
    assert [x.item() for x in tt.from_tensorflow(library(main, total))(1.5, 2)] == [3, 6, 2]
    alone = tt.from_tensorflow(library(main, total), entry="total", attrs={"T": np.int8})
    assert [x.item() for x in alone(1, 2)] == [3, 1, 2, 2]
    with pytest.raises(LookupError, match="no function is named 'other'"):
        tt.from_tensorflow(total, entry="other")


def test_a_function_hides_an_op_and_unused_ones_are_not_read(ctx):
    main = returning("a:out0:0", node("a", "Exp", "x"))
    unused = returning("x", node("a", "Svd", "x"), name="unused")
    f = tt.from_tensorflow(library(main, returning("a:y:0", NEGATION, name="Exp"), unused))
    assert f(2)[0].item() == -2


def test_a_long_chain_in_reverse_order(ctx):
    message = text_format.Parse(returning("n3000:y:0", node("n0", "Neg", "x")), pb.FunctionDef())
    for i in range(3000, 0, -1):
        message.node_def.add(name=f"n{i}", op="Neg", input=[f"n{i - 1}:y:0"])
    assert tt.from_tensorflow(message.SerializeToString())(2)[0].item() == -2


def test_the_messages_are_in_our_own_package_and_load_on_first_use():
    assert pb.DESCRIPTOR.package.startswith("teletensor.")
    code = "import sys, teletensor; print([m for m in sys.modules if 'tensorflow' in m])"
    assert run_python(code).stdout.strip() == "[]"
