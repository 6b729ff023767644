"""`Call` and `ListFunctions`: inputs, results, updates and errors.

A short call runs on a thread the first time, and on the event loop from then on, so most are
made more than once.
"""

import collections
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

import teletensor as tt
from support import DTYPES, assert_equal_arrays, eventually
from support.calling import Caller, as_array, refused, register
from teletensor_protocol import specs
from teletensor_protocol.functions import Function
from teletensor_protocol.v1.calling_pb2 import CallRequest, CallResponse
from teletensor_server.contexts.invoking import estimate

WEIGHTS = np.arange(6, dtype="f4").reshape(3, 2)
ROWS = (None, 3), "f4"
ANY = None, None
TURNS = range(3)
Pair = collections.namedtuple("Pair", "low high")


@pytest.fixture(scope="module")
def served(server):
    with tt.connect(server.url, name="test-call", new=True) as ctx:
        weights = tt.asarray(WEIGHTS)
        register(ctx, "layer", lambda x: x @ weights, ROWS)
        register(ctx, "same", lambda x: x, ANY)
        register(ctx, "minus", lambda a, b: a - b, *[((None,), "f8")] * 2)
        for dtype in ("bool", "uint8", "int32", "int64", "uint64", "float16", "float32", "M8[s]"):
            register(ctx, dtype, lambda x: x, ((None,), dtype))
        yield ctx
        ctx.delete_context("test-call")


@pytest.fixture(scope="module")
def call(server, served):
    with server.open_channel(("grpc.max_receive_message_length", -1)) as channel:
        yield Caller(channel, server.metadata, "test-call")


def test_the_signature_gives_the_dtype_and_the_shape(call):
    for turn in TURNS:
        x = np.arange(6, dtype="f4").reshape(2, 3) + turn
        [listed] = call.results("layer", x.ravel().tolist())
        assert MessageToDict(listed) == {
            "dtype": "float32",
            "shape": [2, 2],
            "values": (x @ WEIGHTS).ravel().tolist(),
        }
        [raw] = call.results("layer", {"data": x.tobytes()})
        assert (raw.data, raw.shape, raw.values) == ((x @ WEIGHTS).tobytes(), [2, 2], [])
    assert call("layer", []).shape == (0, 2)


@pytest.mark.parametrize("dtype", [*DTYPES, "M8[ns]", "m8[D]"])
def test_every_dtype_comes_back_in_every_form(call, dtype):
    for turn, form in itertools.product(range(2), ["VALUES", "INTEGERS", "DATA"]):
        x = (np.arange(6).reshape(2, 3) + turn).astype(dtype)
        x = x * (1 - 2j) if x.dtype.kind == "c" else x
        [result] = call.results("same", x, form=form)
        assert_equal_arrays(as_array(result), x)
        assert_equal_arrays(call("same", result), x)


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ({"values": [1]}, ()),
        ({"values": [1, 2]}, (2,)),
        ({"values": [1, 2], "shape": [-1, 1]}, (2, 1)),
    ],
)
def test_an_open_rank(call, given, shape):
    assert call("same", given).shape == shape


def test_results_are_row_major_whatever_their_layout(served, call):
    register(served, "turned", lambda x: (x.T * 2, x[::-1, 1], x.sum()), ROWS)
    for turn, form in itertools.product(TURNS, ["VALUES", "DATA"]):
        x = np.arange(6, dtype="f4").reshape(2, 3) + turn
        results = map(as_array, call.results("turned", x, form=form))
        assert [y.tolist() for y in results] == [(x.T * 2).tolist(), x[::-1, 1].tolist(), x.sum()]


def test_integers_take_the_first_form_that_holds_them(call):
    def fields(*arguments, **options):
        [result] = call.results(*arguments, **options)
        return {x: y for x, y in MessageToDict(result).items() if x not in ("dtype", "shape")}

    for _ in TURNS:
        assert fields("int64", [3]) == {"values": [3]}
        assert fields("int64", {"integers": [3]}) == {"integers": ["3"]}
        assert fields("int64", np.array([3]), form="VALUES") == {"values": [3]}
        big = np.array([2**53 + 1])
        assert fields("int64", big, form="VALUES") == {"integers": [str(2**53 + 1)]}
        assert fields("uint64", np.array([2**63], "u8"), form="VALUES") == {"data": "AAAAAAAAAIA="}
        assert fields("float32", {"integers": [3]}) == {"values": [3]}


def test_decimals_are_rounded_and_exact_conversions_are_made(call):
    numbers = [0.1, np.inf, np.nan]
    for _ in TURNS:
        assert_equal_arrays(call("float32", numbers), np.float32(numbers))
        assert_equal_arrays(call("int32", np.array([1, -2])), np.int32([1, -2]))
        assert_equal_arrays(call("float32", np.int8([1, -2])), np.float32([1, -2]))
        assert call("float32", {"integers": [-(2**63)]}) == -(2.0**63)


@pytest.mark.parametrize(
    ("function", "good", "bad", "cause"),
    [
        ("int32", [1], [1.5], "1.5 has no exact form as int32"),
        ("int32", [1], [np.nan], "nan has no exact form"),
        ("int32", [1], [2**31], "has no exact form"),
        ("uint8", [1], [-1], "-1.0 has no exact form as uint8"),
        ("bool", [1], [2], "has no exact form as bool"),
        ("bool", {"data": b"\1"}, {"data": b"\2"}, "0 or 1"),
        ("int64", [1], [2**53], "may have been rounded"),
        ("M8[s]", [1], [0.5], "has no exact form"),
        ("float32", [1], [1e300], "too large for float32"),
        ("float32", [1], {"integers": [2**24 + 1]}, "has no exact form as float32"),
        ("float32", [1], {"integers": [2**63 - 1]}, "has no exact form"),
        ("float16", [1], {"integers": [-(2**63)]}, "has no exact form"),
        ("uint64", [1], {"integers": [-1]}, "has no exact form"),
        ("int32", np.array([1]), np.array([2**40]), "has no exact form"),
        ("int64", np.uint64([1]), np.uint64([2**63]), "has no exact form"),
        ("float32", [1], np.ones(1), "must be float32"),
        ("M8[s]", [1], np.ones(1, "M8[ms]"), "must be datetime64[s]"),
        ("layer", [1, 2, 3], [1, 2], "2 elements do not make an array of shape (None, 3)"),
        ("layer", [1, 2, 3], {"values": [1, 2, 3], "shape": [3]}, "must have shape (None, 3)"),
        ("layer", [1, 2, 3], {"data": bytes(13)}, "takes 4 bytes"),
        ("layer", [1, 2, 3], {"values": [1, 2, 3], "data": bytes(12)}, "just one of"),
        ("same", [1], {"data": bytes(8)}, "bytes need one"),
        ("same", [1], {"values": [1], "dtype": "object"}, "not supported"),
        ("same", [1], {"values": [1], "shape": [-1, -1]}, "more than one open length"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(call, function, good, bad, cause):
    call(function, good)
    with refused("INVALID_ARGUMENT", f"function {function!r}: input 'x': ", cause):
        call(function, bad)


def test_inputs_go_by_position_or_by_name(call):
    for n in TURNS:
        a, b = {"name": "a", "values": [10 + n]}, {"name": "b", "values": [1]}
        assert call("minus", [10 + n], [1]) == call("minus", b, a) == 9 + n
        assert call("minus", a, b) == call("minus", [10 + n], b) == 9 + n
    wrong = {"'b' is missing": [a], "too many": [a, b, b], "'a' is given twice": [[1], a]}
    for cause, inputs in {**wrong, "no input 'c'": [a, {"name": "c"}]}.items():
        with refused("INVALID_ARGUMENT", cause):
            call("minus", *inputs)


def test_a_request_may_be_laid_out_in_any_way_that_protobuf_allows(server, call):
    start = CallRequest(context="test-call", function="same").SerializeToString()
    with server.open_channel() as channel:
        send = channel.unary_unary("/teletensor.v1.Teletensor/Call")
        for n in TURNS:
            x, y = (np.float64(n + i).tobytes() for i in range(2))
            packed, split, unpacked = b"\x22\x10" + x + y, b"\x22\x08%b" * 2, b"\x21%b" * 2
            for body in (packed, split % (x, y), unpacked % (x, y)):
                field = bytes([0x1A, len(body)]) + body
                for request in (start + field, field + start):
                    response = CallResponse.FromString(send(request, 60, server.metadata))
                    assert response.results[0].values == [n, n + 1]


def test_large_arrays(call):
    x = np.random.default_rng(0).random(600_001)
    assert_equal_arrays(call("same", x), x)
    z = x[:40_000].view("c16")
    assert_equal_arrays(call("same", {"values": x[:40_000].tolist(), "dtype": "complex128"}), z)
    few = {"values": [1.0] * 3}
    pending = [call.start("same", x), call.start("layer", few), call.start("same", x[:9000])]
    assert [as_array(y.result().results[0]).size for y in pending] == [x.size, 2, 9000]


def test_signatures_have_the_names_in_the_python(served, call):
    count = tt.Variable(0)

    @tt.function
    def describe(rows, options, *more, label, total):
        count.assign(count + 1)
        total += rows.sum()
        return {"range": Pair(rows.min(0), rows.max(0)), "label": label, "found": rows[rows > 0]}

    scalar = tt.TensorSpec((), "f4")
    arguments = tt.TensorSpec(*ROWS), {"scale": scalar, "n": 3}, tt.TensorSpec()
    fdef = describe.trace(*arguments, total=scalar, label="text")
    served.register_function(fdef)
    served["array"], served["nest"] = tt.ones(2), {"w": tt.ones(2)}
    tt.function(lambda x: x + 1)(tt.ones(1)).resolve()
    found = call.signatures()
    assert not {"array", "nest"} & found.keys() and not any("@" in name for name in found)
    float32 = {"dtype": "float32"}
    assert MessageToDict(found["describe"], preserving_proto_field_name=True) == {
        "name": "describe",
        "kind": "function",
        "inputs": [
            {"name": "rows", "shape": [-1, 3], **float32},
            {"name": "options.scale", **float32},
            {"name": "more.0", "any_shape": True},
            {"name": "total", **float32},
        ],
        "results": [
            {"name": "range.low", "shape": [3], **float32},
            {"name": "range.high", "shape": [3], **float32},
            {"name": "found", "shape": [-1], **float32},
            {"name": "total", **float32},
        ],
        "has_updates": True,
    }
    results = call.results("describe", [1, -2, 3], [0], [0], {"name": "total", "values": [5]})
    assert {x.name: x.values for x in results[2:]} == {"found": [1, 3], "total": [7]}
    assert tt.FunctionDef.from_text(fdef.to_text()).attrs["parameter_names"][0] == "rows"


@pytest.mark.parametrize(
    ("names", "expected"), [(["p"], "p"), (None, "input_0"), (3, "input_0"), ([""], "input_0")]
)
def test_a_built_function_can_be_given_names(served, call, names, expected):
    builder = tt.FunctionBuilder("built")
    fdef = builder.finalize(-builder.add_parameter((), "f8"))
    fdef.attrs.update({} if names is None else {"parameter_names": names})
    served.register_function(fdef)
    assert call("built", {"name": expected, "values": [2]}) == -2
    served.remove_function("built")


def test_calls_see_new_weights_and_new_definitions(served, call):
    scale, served["offset"] = tt.Variable(2.0), tt.zeros(())
    offset = served["offset"]
    register(served, "scaled", lambda x: x * scale + offset, ((), "f8"))
    assert [call("scaled", [n]) for n in TURNS] == [0, 2, 4]
    scale.assign(3.0)
    offset += 1
    served.sync()
    assert [call("scaled", [n]) for n in TURNS] == [1, 4, 7]
    served.remove_function("scaled")
    served.sync()
    with refused("NOT_FOUND", "no function or model is named 'scaled'", "'layer'"):
        call("scaled", [1])
    register(served, "scaled", lambda x: -x, ((), "f8"))
    assert [call("scaled", [n]) for n in TURNS] == [0, -1, -2]


def test_updates_are_atomic_among_callers_and_clients(served, call):
    count, double = tt.Variable(0), tt.Variable(0)

    def tick():
        count.assign(count + 1)
        double.assign(double + 2)
        return count + 0

    register(served, "tick", tick)
    register(served, "gap", lambda: double - 2 * count)
    with ThreadPoolExecutor(4) as pool:
        ticks = [pool.submit(call, name) for _ in range(100) for name in ("tick", "gap")]
        seen = [int(served.execute("tick")[0]) for _ in range(50)]
    assert sorted(seen + [int(x.result()) for x in ticks[::2]]) == list(range(1, 151))
    assert not any(x.result() for x in ticks[1::2])
    assert (int(count), int(double)) == (150, 300)


def test_a_generator_goes_on_from_call_to_call(served, call):
    rng, twin = tt.random.default_rng(5), tt.random.default_rng(5)
    register(served, "draw", lambda: rng.random(2))
    for _ in TURNS:
        assert_equal_arrays(call("draw"), twin.random(2).resolve())
    assert_equal_arrays(rng.random(2).resolve(), twin.random(2).resolve())


def test_a_failed_call_updates_nothing_and_no_call_leaves_anything(server, served, call):
    table, uses = tt.arange(3.0), tt.Variable(0)

    def look_up(i):
        uses.assign(uses + 1)
        return table[i]

    def held():
        [x] = [x for x in server.status_of().contexts if x.name == "test-call"]
        return x.memory_used, x.handles, x.names, x.queued_ops, x.clients

    register(served, "look_up", look_up, ((None,), "i8"))
    call("look_up", [0])
    served.sync()
    before = held()
    for n in TURNS:
        assert call("look_up", [n]) == n
        with refused("INVALID_ARGUMENT", "function 'look_up'", "out of bounds"):
            call("look_up", [3])
    assert eventually(lambda: held() == before)
    assert int(uses) == 4


def test_what_is_not_there(server, served, call):
    served["value"] = tt.ones(1)
    served.sync()
    with refused("NOT_FOUND", "neither a function nor a model"):
        call("value")
    with refused("NOT_FOUND", "no function or model is named 'add'"):
        call("add", [1], [2])
    with refused("INVALID_ARGUMENT", "the form is one of"):
        call("same", [1], form=9)
    with server.open_channel() as channel:
        stranger = Caller(channel, server.metadata, "absent")
        for ask in (stranger.signatures, lambda: stranger("same", [1])):
            with refused("NOT_FOUND", "no context of yours is named 'absent'"):
                ask()
    assert "absent" not in [x.name for x in server.status_of().contexts]


def test_branches_loops_and_the_ops_of_packs(served, call):
    distance = pytest.importorskip("scipy.spatial.distance")
    from teletensor.scipy.spatial.distance import cdist

    points = tt.asarray(WEIGHTS.T)
    register(served, "distances", lambda x: cdist(x, points), ROWS)
    register(
        served, "grow", lambda x: tt.while_loop(lambda x: x < 9, lambda x: x * 2, (x,)), ((), "f8")
    )
    for n in TURNS:
        x = np.float32([[n, 1, 2]])
        assert_equal_arrays(call("distances", x), distance.cdist(x, WEIGHTS.T))
        assert call("grow", [n + 1]) == [16, 16, 12][n]


@pytest.mark.large
def test_weights_on_another_device(three_devices):
    with tt.connect(three_devices.url, name="test-call", new=True) as ctx:
        total = tt.Variable(tt.zeros(2, device="cpu:2"))
        weights = tt.asarray(WEIGHTS, device="cpu:1")
        register(ctx, "sum_up", lambda x: total.assign(total + x @ weights) + 0, ((3,), "f4"))
        with three_devices.open_channel() as channel:
            call = Caller(channel, three_devices.metadata, "test-call")
            assert [call("sum_up", [1, 0, 0])[1] for _ in TURNS] == [1, 2, 3]
        assert (str(total.device), total.tolist()) == ("cpu:2", [0, 3])
        ctx.delete_context("test-call")


@pytest.mark.parametrize(
    ("body", "is_short"),
    [
        (lambda x: np.tanh(x @ x + 1).sum(), True),
        (lambda x: np.broadcast_to(x, (10**6, 8, 8)).sum(), False),
        (lambda x: np.linalg.eigvals(np.tile(x, (20, 20))), False),
        (lambda x: x[x > 0], False),
        (lambda x: sum([x] * 500), False),
        (lambda x: tt.while_loop(lambda x: x.sum() < 9, lambda x: x, (x,)), False),
    ],
)
def test_only_work_that_is_sure_to_be_short_may_run_on_the_event_loop(body, is_short):
    function = Function(tt.function(body).trace(tt.TensorSpec((8, 8), "f8"))._message, {}.get)
    needed = estimate.memory_needed(function, [specs.dense((8, 8), np.dtype("f8"))], 0, 1 << 18)
    assert (needed is not None) == is_short
