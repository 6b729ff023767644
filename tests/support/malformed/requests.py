"""For every RPC: a valid request, and ways to make an invalid one.

A generator takes a `Scene` and gives a message or, for a stream, a list of them.
"""

import re

import numpy as np

from support import EXHAUSTIVE
from support.malformed import ops as malformed_ops
from support.malformed import values
from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.v1 import admin_pb2, data_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.calling_pb2 import CallRequest, ListFunctionsRequest
from teletensor_protocol.v1.files_pb2 import FileRequest
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest

# The other formats' libraries take seconds to import.
SUFFIXES = ["npy", "npz", "csv"] + ["safetensors", "h5", "zarr", "parquet"] * EXHAUSTIVE
MATRIX, VECTOR, VIEW_BASE, VARIABLE, FAILED = range(1, 6)  # the ids that a scene starts with
READER, WRITER = 1, 2
ROW, ELEMENT = {"rank": 1, "order": [0, 1]}, {"order": [0, 1]}  # of a matrix
# Mutations use the first of these names, and only invalid requests use the second.
SHARED_NAME, BOBS_NAME = "survey", "only-bobs"
BAD_NAMES = ["", "\0", "a\nb", "\x1b[2J", "x" * 257, "\u202e"]
BAD_DEVICES = ["gpu:0", "cpu:1", "cpu:-1", "/job:", "cpu:" + "9" * 99, "/task:1" * 999, "\0"]


def node(name, op, *inputs, **attrs):
    given = [{"ref": x} if isinstance(x, str) else {"scalar": values.literal(x)} for x in inputs]
    attrs = {key: values.literal(value) for key, value in attrs.items()}
    return data_pb2.Node(name=name, op=op, inputs=given, attrs=attrs)


def spec(shape, dtype="float64"):
    dims = None if shape is None else {"dims": [-1 if n is None else n for n in shape]}
    return data_pb2.TensorSpec(dtype=dtype, shape=dims)


def function(name, *nodes, results=None, x=None, **fields):
    """It takes `x`, and gives its last node."""
    fields = {"version": 1, "parameters": [{"name": "x", "spec": x}], **fields}
    return data_pb2.FunctionDef(
        name=name, nodes=nodes, results=results or [nodes[-1].name], **fields
    )


DOUBLE = function("double", node("y", "add", "x", "x"))
STOP = function("stop", node("no", "constant", value=np.array(False)), results=["no", "x"])


def batch(*commands, code=(), sequence=1, **fields):
    """The commands run first, in order."""
    words = [word for index in range(len(commands)) for word in (0, index)]
    fields = {"op_count": len(commands) + 1, **fields}
    return pb.Batch(sequence=sequence, commands=commands, code=[*words, *code], **fields)


def stream(attachment, *batches, **fields):
    hello = pb.ClientMessage(hello={"attachment": attachment})
    return [hello, *(pb.ClientMessage(batch=x, **fields) for x in batches)]


def put(tensor_id, array):
    return {"put": {"id": tensor_id, "tensor": values.tensor(array)}}


def define(number, op, inputs, output_count=1, windows=(), **attrs):
    attrs = {key: values.literal(value) for key, value in attrs.items()}
    outputs = [{}] * output_count
    fields = {"inputs": inputs, "outputs": outputs, "windows": windows, "attrs": attrs}
    return {"define": pb.Define(number=number, op=op, **fields)}


def furniture():
    """The commands that give an attachment something of every kind."""
    return [
        put(MATRIX, np.arange(6.0).reshape(2, 3)),
        put(VECTOR, np.arange(3)),
        put(VIEW_BASE, np.ones((2, 3), "f4")),
        {"share": {"id": MATRIX, "output": VARIABLE, "variable": {"key": b"k"}}},
        {"set_name": {"name": "kept", "id": MATRIX}},
        {"register_function": {"function": DOUBLE}},
        {"register_function": {"function": STOP}},
        {"file": {"open": {"handle": READER, "path": "data/x.npy"}}},
    ]


def setting_up(attachment):
    writer = {"file": {"open": {"handle": WRITER, "path": "out/open", "mode": "REPLACE"}}}
    failed = {"put": {"id": FAILED, "tensor": {"dtype": "none"}}}
    return stream(attachment, batch(*furniture(), writer, failed))


# ---- Ops, by each of the three ways in


def execute(s, use):
    inputs = [{"literal": values.literal(x)} for x in use.inputs]
    attrs = {key: values.literal(value) for key, value in use.attrs.items()}
    return pb.ExecuteRequest(attachment=s.attachment, op=use.op, inputs=inputs, attrs=attrs)


def packed(s, use):
    """The op runs twice, since the second time can be quick. Some arrays go as windows."""
    commands, sources, words, floats, scalars, windows = [], [], [], [], [], []
    for position, x in enumerate(use.inputs, 1):
        if isinstance(x, np.ndarray):
            commands.append(put(position, x))
            is_written = position == 1 and use.op in ("strided_update", "scatter")
            if x.flags.c_contiguous and not is_written and s.r.random() < 0.4:
                sources.append("WINDOW")
                windows.append({"rank": x.ndim, "order": range(x.ndim)})
                words += [position, 0, *x.shape, *(step // x.itemsize for step in x.strides)]
                continue
            source, word = "TENSOR", position
        elif type(x) is int and abs(x) < 2**63:
            source, word = "INT", x
        elif type(x) is float:
            source, word = "FLOAT", len(floats)
            floats.append(x)
        else:
            source, word = "SCALAR", len(scalars)
            scalars.append(values.literal(x))
        sources.append(source)
        words.append(word)
    numbered = define(1, use.op, sources, use.output_count, windows)
    for key, value in use.attrs.items():
        numbered["define"].attrs[key].CopyFrom(values.literal(value))
    commands += [{"register_function": {"function": x}} for x in (DOUBLE, STOP)] + [numbered]
    code = [1, 1000, *words, 1, 2000, *words, -1, -2]
    reads = [2000][: use.output_count]
    return stream(
        s.spare(), batch(*commands, code=code, floats=floats, scalars=scalars, reads=reads)
    )


def declared(s, use, *, is_vague=False):
    """Registering runs the rule on shapes that nobody has to hold."""
    r, parameters, inputs = s.r, [], []
    pool = [*values.GIANTS, *values.EMPTY_GIANTS, None, (None,), (None,) * 3, (None,) * 40]
    common = r.choice(pool)
    for index, x in enumerate(use.inputs):
        inputs.append(f"x{index}" if isinstance(x, np.ndarray) else x)
        if isinstance(x, np.ndarray):
            shape, dtype = x.shape, x.dtype.name
            if is_vague:
                holed = [r.choice([n, None]) for n in shape]
                shape = r.choice([shape, holed, common, common, r.choice(pool)])
                dtype = r.choice([dtype] * 5 + [""])
            parameters.append({"name": inputs[-1], "spec": spec(shape, dtype)})
    only = node("y", use.op, *inputs)
    for key, value in use.attrs.items():
        only.attrs[key].CopyFrom(values.literal(value))
    definition = data_pb2.FunctionDef(
        name=s.fresh(), version=1, parameters=parameters, nodes=[only]
    )
    return register(s, definition)


def _invalid_use(s):
    is_window = s.r.random() < 0.3
    return malformed_ops.outside_window(s.r) if is_window else malformed_ops.invalid(s.r, s.use())


# ---- Functions


def register(s, definition, **fields):
    return pb.RegisterFunctionRequest(attachment=s.attachment, function=definition, **fields)


def _valid_function(s):
    halve = function("halve", node("y", "divide", "x", 2))
    definition = function(
        s.fresh(),
        node("total", "sum", "x", axis=[0, 1]),
        node("is_big", "greater", "total", 1.5),
        node("y", "if_else", "is_big", "x", then=FunctionName("halve"), otherwise="double"),
        node("loop", "while_loop", "is_big", "y", body=FunctionName("stop")),
        node("rows", "unstack", "loop:1"),
        node("z", "halve", "rows:1"),
        results=["z", "y"],
        x=spec((2, 3)),
        helpers=[halve],
    )
    return register(s, definition, captures=[MATRIX], updated=[0])


def nested(depth, *, is_doubling=False):
    """Each level calls the next. Doubling, it calls with two new shapes: 2**depth in all."""
    inner = function("f", node("y", "negative", "x"), x=spec((None,)))
    for level in range(depth):
        nodes = [node("y", "f", "x")]
        if is_doubling:
            nodes += [node("wide", "pad", "x", widths=[0, 2**level]), node("z", "f", "wide")]
        shape = (1,) if level == depth - 1 else (None,)
        inner = function("f", *nodes, x=spec(shape), helpers=[inner])
    return inner


def _invalid_function(s):
    r, name, good = s.r, s.fresh(), node("y", "negative", "x")
    ring = r.choice([1, 2, 500])
    return r.choice(
        [
            lambda: function(name, good, version=r.choice([0, 2, 2**32 - 1])),
            lambda: function(r.choice(BAD_NAMES), good),
            lambda: function(name, node(r.choice([*BAD_NAMES, "x", "a:0"]), "negative", "x")),
            lambda: function(name, good, good),
            lambda: function(
                name, *(node(f"n{i}", "abs", f"n{(i + 1) % ring}") for i in range(ring))
            ),
            lambda: function(name, node("y", name, "x")),
            lambda: function(name, node("y", "call", "x", function=r.choice([name, 1, [], b"f"]))),
            lambda: function(name, node("y", BOBS_NAME, "x")),
            lambda: function(
                name, node("y", "abs", r.choice(["", "z", "x:1", "x:-1", "x:٣", "x::"]))
            ),
            lambda: function(name, good, results=[r.choice(["y:1", "y:" + "9" * 99, "z", ":"])]),
            lambda: function(name, node("y", "add", "x", r.choice([[1], b"1", np.ones(1)]))),
            lambda: function(name, good, x=spec(r.choice(values.NOT_SHAPES))),
            lambda: function(name, good, x=spec((), r.choice(values.NOT_DTYPES[1:]))),
            lambda: function(name, good, x=spec((), "bool")),
            lambda: function(name, good, attrs={"note": values.bad_literal(r)}),
            lambda: function(name, good, helpers=[DOUBLE, DOUBLE]),
            lambda: function(name, good, helpers=[function("f", node("y", "f", "x"))]),
            lambda: function(name, good, helpers=[function("f", good, version=0)]),
            lambda: function(name, node("y", "f", "x", "x"), helpers=[function("f", good)]),
            lambda: function(name, node("y", "while_loop", "x", body="double")),
            lambda: function(name, node("y", "if_else", "x", "x", then="double", otherwise="stop")),
            lambda: function(name, node("y", "unstack", "x"), x=spec((2**40,))),
            lambda: nested(r.choice([65, 80])),
        ]
    )()


def _valid_call(s, **fields):
    """Of a function that adds its input to a variable. It is quick from the second call on."""
    total = node("total", "add", "x", "kept")
    parameters = [{"name": name, "spec": spec((None, 3))} for name in ("x", "kept")]
    tally = function("tally", total, results=["total", "total"], parameters=parameters)
    s.driver.call("RegisterFunction", register(s, tally, captures=[VARIABLE], updated=[0]))
    x = s.r.choice([{"values": [0.5] * 3}, {"integers": range(6)}, {"data": bytes(24)}])
    x |= s.r.choice([{}, {"name": "x", "dtype": "float64", "shape": [-1, 3]}])
    request = {"context": s.context, "function": "tally", "inputs": [x]}
    s.driver.call("Call", CallRequest(**request))
    return CallRequest(**{**request, **fields})


def _invalid_input(s):
    r, x = s.r, {"values": [1, 2, 3]}
    wrong = r.choice(
        [
            {"name": r.choice(["kept", *BAD_NAMES[1:]])},
            {"dtype": r.choice([*values.NOT_DTYPES[1:], "complex128", "datetime64[s]"])},
            {"shape": r.choice([[3], [-1, -1], [-3, -1], [2**31 - 1] * 3, [1] * 64 + [3]])},
            {"values": r.choice([[], [1], [1] * 9])},
            {"values": [1, 2, r.choice([0.5, 128, np.nan, np.inf])], "dtype": "int8"},
            {"values": [], "integers": [1, 2, 2**63 - 1]},
            {"values": [], "data": bytes(23)},
            {"data": bytes(24)},
        ]
    )
    return _valid_call(s, inputs=r.choice([[x | wrong]] * 8 + [[], [x, x]]))


# ---- Files


def _valid_file(s):
    new = f"out/{s.fresh()}"
    call = s.r.choice(
        [
            {"list": s.r.choice(["", "data", "out"])},
            {"glob": s.r.choice(["**", "*/*.np[yz]", "out/**/*", "data/[!a]?*", "*a" * 99 + "b"])},
            {"stat": "data/x.npy"},
            {"find": new},
            {"make_folder": {"path": f"{new}/inner", "parents": True}},
            {"remove_file": s.new_file()},
            {"remove_folder": s.new_folder()},
            {"remove_tree": s.new_folder()},
            {"copy": {"source": "data/x.npy", "target": new}},
            {"rename": {"source": s.new_file(), "target": new}},
            {"read": {"path": "data/x.npy", "offset": 3, "size": 9}},
            {"read": {"handle": READER, "offset": 3, "size": 9}},
            {"open": {"handle": s.unknown_id(), "path": new, "mode": s.r.randint(1, 4)}},
            {"write": {"handle": WRITER, "then": "FLUSH"}},
            {"discard": 3},
        ]
    )
    return FileRequest(attachment=s.attachment, **call)


def forbidden_path(s, *, write=False):
    """Whatever one of these would reach, if it were let through, is in the test's own folder."""
    secret = s.folder / "outside" / "secret.npy"
    paths = ["out/../outside/secret.npy", "out/a/../../outside/secret.npy", "../outside/secret.npy"]
    paths += [
        str(secret),
        f"file://{secret}",
        f"simplecache::file://{secret}",
        "outside/secret.npy",
    ]
    paths += ["out/exit/secret.npy", "out/exit/./secret.npy", "out/loop/x.npy", "out/x\0.npy"]
    paths += ["out/" + "x" * 300 + ".npy", "out/" + "a/" * 3000 + "x.npy", "out\\..\\x.npy"]
    paths += [
        "out/.teletensor-partial-0/x.npy",
        "out/.TELETENSOR-partial-/x.npy",
        "/".join("a" * 9),
    ]
    return s.r.choice(paths + ["data/x.npy", "data/new.npy"] * 2 * write)


def _invalid_file(s):
    r, bad, closed = s.r, forbidden_path(s), forbidden_path(s, write=True)
    call = r.choice(
        [
            {r.choice(["list", "stat"]): bad},
            {"glob": r.choice(["out/../*", f"{s.folder}/*", "out/\0*", "*" * 5000, "out/exit/*"])},
            {"make_folder": {"path": closed, "parents": True}},
            {r.choice(["remove_file", "remove_folder", "remove_tree"]): r.choice([closed, "out"])},
            {"copy": {"source": r.choice([bad, "out/pipe.npy", "data"]), "target": "out/copy"}},
            {"copy": {"source": "data/x.npz", "target": closed}},
            {"rename": {"source": r.choice([closed, "out/exit", "out"]), "target": "out/moved"}},
            {"rename": {"source": s.new_file(), "target": closed}},
            {"read": {"path": r.choice([bad, "out/pipe.npy", "out"]), "size": 9}},
            {"read": {"path": "data/x.npy", "size": 2**32 - 1}},
            {"read": {"handle": s.unknown_id(), "size": 1}},
            {"open": {"handle": s.unknown_id(), "path": r.choice([bad, "out/pipe.npy"])}},
            {"open": {"handle": s.unknown_id(), "path": closed, "mode": r.randint(1, 4)}},
            {"open": {"handle": s.unknown_id(), "path": "out/a", "mode": r.choice([5, -1])}},
            {"write": {"handle": r.choice([WRITER, s.unknown_id()]), "offset": s.unknown_id()}},
            {"write": {"handle": WRITER, "then": r.choice([4, -1])}},
            {"close": s.unknown_id()},
            {},
        ]
    )
    return FileRequest(attachment=s.attachment, **call)


def _valid_load(s):
    index = s.r.choice([[], ["::-1"], ["0", "..."]])
    return LoadRequest(attachment=s.attachment, path=s.r.choice(s.loadable), index=index)


def damaged_load(s):
    """A good request for a file with some of its bytes changed."""
    source = s.folder / s.r.choice([x for x in s.loadable if not x.endswith(".zarr")])
    data = source.read_bytes()
    head = values.mutate_bytes(s.r, data[:200]) + data[200:]
    path = s.new_file(source.suffix, s.r.choice([head, values.mutate_bytes(s.r, data)]))
    return LoadRequest(attachment=s.attachment, path=path)


def _valid_save(s):
    path = f"out/{s.fresh()}.{s.r.choice(s.loadable).rpartition('.')[2]}"
    names = ["x"] if path.endswith((".npz", ".safetensors", ".h5")) else []
    return SaveRequest(attachment=s.attachment, path=path, ids=[MATRIX], names=names)


# ---- Streams


def _valid_upload(s, **fields):
    header = {"attachment": s.attachment, "tensor": {"dtype": "float64", "shape": (2, 3)}}
    opening = pb.Chunk(upload={**header, "id": s.r.choice([0, s.unknown_id()]), **fields})
    return [opening, pb.Chunk(data=bytes(40)), pb.Chunk(data=bytes(8))]


def _in_ring(s):
    part = {"ring": s.r.choice(BAD_NAMES), "size": s.r.choice([0, 48, 2**64 - 1])}
    return [_valid_upload(s)[0], pb.Chunk(in_ring=part)]


def _valid_stream(s):
    """Every kind of record and command. It also writes to a copy of what bob has published."""
    window = {"order": [0, 1], "shape": [2], "strides": [3]}
    first = batch(
        *furniture(),
        {"get_published": {"name": f"bob/{SHARED_NAME}", "output": 9}},
        define(1, "add", ["TENSOR", "FLOAT"]),
        define(2, "strided_update", ["TENSOR", "INT", "SCALAR"], **window),
        define(3, "double", ["TENSOR"]),
        define(4, "replace", ["TENSOR", "TENSOR"]),
        define(5, "unstack", ["TENSOR"], 2),
        define(6, "or_else", ["TENSOR", "TENSOR"]),
        define(7, "strided_update", ["WINDOW", "INT", "ELEMENT"], 1, [ROW, ELEMENT], combine="add"),
        define(8, "sum", ["WINDOW"], 1, [{**ROW, "rank": 2}]),
        {"hold": {"ids": [VARIABLE]}},
        {"together": {"count": 3}},
        code=[1, 10, MATRIX, 0, 2, 11, 9, 1, 0, -9, 2, 12, VARIABLE, 0, 0, 3, 13, 10, -10],
        floats=[0.5],
        scalars=[values.literal(True)],
        reads=[11, 13],
    )
    second = batch(
        {"recover": {"id": 12, "output": 20}},
        {"summarize": {"id": 13}},
        {"describe": {"ids": [11, 13]}},
        {"get_name": {"name": "kept", "output": 21}},
        {"sync": {}},
        {"bind_function": {"name": "double", "output": 30}},
        {"get_function": {"name": "stop"}},
        {"remove_function": {"name": "stop"}},
        {"load": {"path": "data/x.npz", "id": 40}},
        {"load": {"id": 40, "unpack": 41}},
        {"delete_name": {"name": "kept"}},
        *({kind: {}} for kind in ("get_stats", "list_names", "list_published")),
        code=[4, 50, 13, VARIABLE, 5, 51, 13, 6, 53, 51, 52, 1, 54, 13, 0],
        floats=[2.0],
        is_timed=True,
        sequence=2,
    )
    inline = batch(code=[1, 60, 54, 0, -54], floats=[1.0], reads=[60], sequence=3)
    updates = [7, 61, 60, 1, 2, 3, 0, 60, 5, -60, 7, 62, 61, 5, 3, -1, 0, 61, 0, -61]
    sums = [8, 63, 62, 0, 3, 2, 1, 3, 8, 64, VARIABLE, 1, 2, 2, 3, 1, 8, 65, 62, 1, 2, 2, 3, 1]
    windows = batch(code=updates + sums, reads=[62, 65], sequence=4)
    return stream(s.spare(), first, second, inline, windows, heartbeat=True)


def _invalid_window(s):
    """It follows a valid one, after which the server no longer asks the op's rule."""
    r, far = s.r, s.r.choice([6, -1, 2**31, 2**61, 2**63 - 1, -(2**63)])
    source, window, good, bad = r.choice(
        [
            ("ELEMENT", ELEMENT, [0], [far]),
            (
                "WINDOW",
                ROW,
                [0, 2, 1],
                r.choice([[far, 2, 1], [0, 2, far], [1, far, 1], [0, -1, 0]]),
            ),
            ("WINDOW", {**ROW, "rank": 2}, [0, 2, 2, 3, 1], [0, 2, 2, far, 1]),
            ("WINDOW", {**ROW, "rank": 2}, [0, 2, 2, 3, 1], [0, 2**40, 2**40, 0, 0]),
            (
                "WINDOW",
                {**ROW, "order": r.choice([[0], [0, 0], [0, 2], range(65)])},
                *[[0, 2, 1]] * 2,
            ),
            (r.choice(["ELEMENT", "WINDOW"]), {**ROW, "rank": r.choice([65, 2**32 - 1])}, [0], [0]),
            ("TENSOR", ROW, [], []),
        ]
    )
    op, others = r.choice([("negative", []), ("identity", []), ("strided_update", ["INT", "INT"])])
    rest = [0] * len(others)
    return stream(
        s.spare(),
        batch(
            put(1, np.ones((2, 3))),
            put(2, np.ones((2, 3))),
            define(1, op, [source, *others], 1, [window]),
            code=[1, 3, 1, *good, *rest, -1, 1, 4, 2, *bad, *rest, -2],
        ),
    )


def _invalid_batch(s):
    r, unknown = s.r, s.unknown_id()
    ready = [put(1, np.ones(3)), define(1, "add", ["TENSOR", "FLOAT"])]
    ready += [define(2, "add", ["TENSOR", "SCALAR"]), define(3, "frexp", ["TENSOR"], 2)]
    beyond = r.choice([1, 2**31, 2**63 - 1, -2, -(2**63)])
    code = r.choice(
        [
            [1, 5, 1][: r.randint(1, 3)],
            [0],
            [0, r.choice([-1, 9, 2**63 - 1])],
            [r.choice([4, 4097, 2**63 - 1]), 5, 1, 0],
            [1, r.choice([0, -1, 1, -(2**63)]), 1, 0],
            [1, 5, r.choice([unknown, 0, -1, 5]), 0],
            [r.choice([1, 2]), 5, 1, beyond],
            [1, 5, 1, 0, 1, 6, 1, beyond],
            [3, 2**63 - 1, 1],
            [1, 6, 1, 0, 3, 5, 1],
        ]
    )
    command = r.choice(
        [
            {},
            define(r.choice([0, 4097, 2**32 - 1]), "abs", ["TENSOR"]),
            define(9, "abs", [r.choice([4, -1])]),
            put(r.choice([0, 1, 2**63, 2**64 - 1]), np.ones(1)),
            {"put": {"id": 5, "tensor": values.bad_tensor(r)}},
            {r.choice(["recover", "share"]): {"id": unknown, "output": 5}},
            {r.choice(["recover", "share"]): {"id": 1, "output": r.choice([0, 1, 2**64 - 1])}},
            {"describe": {"ids": [1, unknown]}},
            {"bind_function": {"name": BOBS_NAME, "output": 5}},
        ]
    )
    promise = define(9, "abs", ["TENSOR"], 0)
    promise["define"].outputs.extend(r.choice([[], [spec((4,))], [spec((-5,))], [spec((3,))] * 2]))
    return r.choice(
        [
            batch(*ready, code=code, floats=[1.0], scalars=[values.literal(1j)]),
            batch(*ready, code=code, floats=[1.0], scalars=[values.literal(1j)]),
            batch(*ready, command),
            batch(*ready, promise, code=[9, 5, 1]),
            batch(*ready, reads=[1, unknown]),
            batch(*ready, scalars=[r.choice([values.bad_literal(r), values.literal("1")])]),
            batch(sequence=r.choice([0, 2, 2**64 - 1])),
        ]
    )


def _as_command(s):
    """What is invalid as a call is invalid in a batch."""
    kinds = {name: re.sub("(?<=.)([A-Z])", r"_\1", name).lower() for name in INVALID}
    name = s.r.choice([x for x in kinds if kinds[x] in pb.Command.DESCRIPTOR.fields_by_name])
    return stream(s.spare(), batch(*furniture(), {kinds[name]: s.r.choice(INVALID[name])(s)}))


def _without_credit(s):
    greedy = batch(op_count=2**32 - 1)
    return stream(s.spare(), greedy, batch(sequence=2))


# ---- The tables


def _on(kind, **fields):
    """A generator of requests on the scene's attachment. A field can be a generator too."""

    def generate(s):
        drawn = {key: x(s) if callable(x) else x for key, x in fields.items()}
        return kind(attachment=s.attachment, **drawn)

    return generate


def _one_of(*choices):
    return lambda s: s.r.choice(choices)


def _absent_id(s):
    """Bob has the id 999."""
    return s.r.choice([0, 999, 2**64 - 1, s.unknown_id()])


def _absent_ids(s):
    return [VECTOR] * s.r.choice([0, 1, 3000]) + [_absent_id(s)]


def _absent_name(s):
    return s.r.choice([BOBS_NAME, f"bob/{BOBS_NAME}", f"../bob/{BOBS_NAME}", *BAD_NAMES])


def _absent_context(s):
    context_id = s.r.choice([*s.bob.context_ids, s.bob.attachment, _absent_name(s)])
    return admin_pb2.ContextRequest(id=context_id, delete=s.r.random() < 0.5)


def _own_context(s):
    return admin_pb2.ContextRequest(id=s.spare_context_id())


def _named_spare(s):
    name = s.fresh()
    return pb.DeleteContextRequest(name=name, caller=s.spare(name))


VALID = {
    "CreateContext": lambda s: pb.CreateContextRequest(protocol_version=1, name=s.fresh()),
    "CloseContext": lambda s: pb.CloseContextRequest(attachment=s.spare()),
    "Execute": _on(
        pb.ExecuteRequest,
        op=_one_of("add", "matmul", "concat"),
        inputs=[{"id": VECTOR}, {"literal": values.literal(np.ones(3))}],
        device=_one_of("cpu:0", "/job:localhost/replica:0/task:0/device:CPU:0"),
    ),
    "Resolve": _on(pb.ResolveRequest, ids=[MATRIX, VECTOR]),
    "Summarize": _on(pb.SummarizeRequest, id=MATRIX),
    "Release": _on(pb.ReleaseRequest, ids=[VIEW_BASE]),
    "RegisterFunction": _valid_function,
    "RemoveFunction": _on(pb.FunctionRequest, name="stop"),
    "GetFunction": _on(pb.FunctionRequest, name="double"),
    "Sync": lambda s: pb.SyncRequest(attachment=s.spare()),
    "GetStats": _on(pb.StatsRequest),
    "SetName": _on(pb.SetNameRequest, name=_one_of("kept", "other"), id=_one_of(VECTOR, VARIABLE)),
    "GetName": _on(pb.NameRequest, name="kept"),
    "DeleteName": _on(pb.NameRequest, name="kept"),
    "ListNames": _on(pb.ListNamesRequest),
    "Publish": _on(pb.PublishRequest, name="kept"),
    "GetPublished": _on(pb.NameRequest, name=f"bob/{SHARED_NAME}"),
    "ListPublished": _on(pb.ListNamesRequest),
    "File": _valid_file,
    "Load": _valid_load,
    "Save": _valid_save,
    "ListContexts": lambda s: pb.Empty(),
    "ListOps": lambda s: pb.Empty(),
    "Call": _valid_call,
    "ListFunctions": lambda s: ListFunctionsRequest(context=s.context),
    "DeleteContext": _named_spare,
    "Checkpoint": _on(pb.CheckpointRequest),
    "Cancel": _on(pb.CancelRequest, through_sequence=1),
    "Upload": _valid_upload,
    "Download": _on(
        pb.DownloadRequest, ids=[MATRIX, VECTOR], offset=_one_of(0, 50), ring=_one_of("", "unknown")
    ),
    "OpenRing": _on(pb.OpenRingRequest),
    "Peek": _on(
        pb.PeekRequest,
        id=MATRIX,
        window={"offset": 4, "shape": [2, 2], "strides": [-3, 1], "order": [0, 1]},
    ),
    "GetInventory": _on(pb.InventoryRequest),
    "SubmitJob": _on(
        pb.SubmitJobRequest,
        name=lambda s: s.fresh(),
        steps=_one_of(1, 50),
        step={"function": DOUBLE, "captures": [VECTOR], "updated": [0]},
    ),
    "GetJobs": _on(pb.JobRequest, name=lambda s: s.job(), with_history=True),
    "CancelJob": _on(pb.JobRequest, name=lambda s: s.job(), delete=_one_of(False, True)),
    "GetStatus": lambda s: pb.Empty(),
    "CancelContext": _own_context,
    "EndContext": _own_context,
    "Attach": _valid_stream,
}

# Besides these, any RPC is sent bytes that are no message, and a bad token or attachment.
INVALID = {
    "CreateContext": [
        lambda s: pb.CreateContextRequest(protocol_version=s.r.choice([99, 2**32 - 1])),
        lambda s: pb.CreateContextRequest(name=s.r.choice(BAD_NAMES[1:])),
    ],
    "Execute": [
        *[lambda s: execute(s, _invalid_use(s))] * 6,
        _on(pb.ExecuteRequest, op=_absent_name, inputs=[{"id": VECTOR}]),
        _on(pb.ExecuteRequest, op="abs", inputs=lambda s: [{"id": _absent_id(s)}]),
        _on(pb.ExecuteRequest, op="abs", inputs=lambda s: [{"literal": values.bad_literal(s.r)}]),
        _on(pb.ExecuteRequest, op="abs", inputs=[{"id": VECTOR}], device=_one_of(*BAD_DEVICES)),
    ],
    "Resolve": [_on(pb.ResolveRequest, ids=_absent_ids), _on(pb.ResolveRequest, ids=[FAILED])],
    "Summarize": [_on(pb.SummarizeRequest, id=_absent_id)],
    "Release": [_on(pb.ReleaseRequest, ids=_absent_ids)],
    "RegisterFunction": [
        *[lambda s: register(s, _invalid_function(s))] * 6,
        lambda s: declared(s, malformed_ops.invalid(s.r, s.use())),
        lambda s: register(s, DOUBLE, captures=s.r.choice([_absent_ids(s), [VECTOR] * 2])),
        lambda s: register(s, DOUBLE, captures=[VECTOR], updated=s.r.choice([[1], [0, 0]])),
    ],
    "SubmitJob": [
        _on(pb.SubmitJobRequest, name="j", steps=_one_of(0, 2**63), step={"function": DOUBLE}),
        _on(pb.SubmitJobRequest, name="j", steps=1, step={"function": DOUBLE}),
        _on(
            pb.SubmitJobRequest, name="j", steps=1, step={"function": DOUBLE, "captures": [FAILED]}
        ),
    ],
    "Call": [
        *[_invalid_input] * 4,
        lambda s: _valid_call(s, function=s.r.choice([_absent_name(s), "kept", "add"])),
        lambda s: _valid_call(s, context=_absent_name(s), function="double"),
        lambda s: _valid_call(s, form=s.r.choice([4, -1])),
    ],
    "ListFunctions": [lambda s: ListFunctionsRequest(context=_absent_name(s))],
    "GetJobs": [_on(pb.JobRequest, name=BOBS_NAME)],
    "CancelJob": [_on(pb.JobRequest, name=_absent_name)],
    "RemoveFunction": [_on(pb.FunctionRequest, name=_absent_name)],
    "GetFunction": [_on(pb.FunctionRequest, name=_absent_name)],
    "SetName": [
        _on(pb.SetNameRequest, name=_one_of(*BAD_NAMES), id=VECTOR),
        _on(pb.SetNameRequest, name="kept", id=_absent_id),
    ],
    "GetName": [
        _on(pb.NameRequest, name=_absent_name),
        _on(pb.NameRequest, name="kept", output=_one_of(2**63, 2**64 - 1)),
    ],
    "DeleteName": [_on(pb.NameRequest, name=_absent_name)],
    "Publish": [_on(pb.PublishRequest, name=_absent_name, withdraw=_one_of(False, True))],
    "GetPublished": [_on(pb.NameRequest, name=_absent_name)],
    "File": [_invalid_file],
    "Load": [
        *[_on(LoadRequest, path=forbidden_path)] * 3,
        _on(LoadRequest, path=_one_of("out/pipe.npy", "data", "data/giant.npy"), format="npy"),
        _on(LoadRequest, path=_one_of("data/objects.npy", "data/dates.npy")),
        _on(LoadRequest, path="data/x.npy", format=_one_of("pickle", "npz", "..", "os")),
        _on(LoadRequest, path="data/x.npy", index=_one_of(["2"], ["::0"], ["@"], ["None"] * 99)),
        _on(LoadRequest, path="data/x.npy", id=_one_of(2**63, 2**64 - 1)),
        _on(LoadRequest, id=_one_of(VECTOR, FAILED, 0), unpack=_one_of(70, 2**64 - 1)),
        _on(LoadRequest, path="data/x.npz", key={"items": [{"name": "../x"}]}),
        _on(LoadRequest, path="data/x.csv", columns={"items": [{"position": -(2**63)}]}),
        _on(LoadRequest, path="data/x.csv", encoding=_one_of("zlib", "hex", "os.path", "\0")),
        _on(LoadRequest, path="data/x.csv", dtype=_one_of(*values.NOT_DTYPES[1:])),
    ],
    "Save": [
        *[_on(SaveRequest, path=lambda s: forbidden_path(s, write=True), ids=[VECTOR])] * 3,
        _on(SaveRequest, path="out/x.npy", ids=_absent_ids),
        _on(SaveRequest, path=_one_of("out/pipe.npy", "out/x", "out/x.npy/"), ids=[VECTOR]),
        _on(SaveRequest, path="out/x.npz", ids=[VECTOR] * 2, names=_one_of([], ["a"], ["a", "a"])),
    ],
    "DeleteContext": [lambda s: pb.DeleteContextRequest(name=_absent_name(s), caller=s.attachment)],
    "Checkpoint": [lambda s: pb.CheckpointRequest(attachment=s.spare())],
    "Upload": [
        lambda s: _valid_upload(s, tensor=values.bad_header(s.r)),
        lambda s: _valid_upload(s, offset=s.r.choice([1, 48, 2**63, 2**64 - 1])),
        lambda s: _valid_upload(s, id=s.r.choice([2**63, 2**64 - 1])),
        lambda s: _valid_upload(s)[s.r.choice([1, 3]) :],
        lambda s: [*_valid_upload(s), pb.Chunk(data=b"x")],
        lambda s: [*_valid_upload(s)[:2], s.r.choice([pb.Chunk(), _valid_upload(s)[0]])],
        lambda s: _valid_upload(s, id=s.unfinished_upload(), offset=s.r.choice([41, 2**64 - 1])),
        _in_ring,
    ],
    "Download": [
        _on(pb.DownloadRequest, ids=_absent_ids),
        _on(pb.DownloadRequest, ids=[VECTOR], offset=_one_of(25, 2**63, 2**64 - 1)),
        _on(pb.DownloadRequest, ids=lambda s: [s.unfinished_upload()]),
    ],
    "Peek": [_on(pb.PeekRequest, id=VECTOR, window={"offset": 3, "order": [0]})],
    "CancelContext": [_absent_context],
    "EndContext": [_absent_context],
    "Attach": [
        *[lambda s: stream(s.spare(), _invalid_batch(s))] * 6,
        *[_invalid_window] * 6,
        *[lambda s: packed(s, _invalid_use(s)), _as_command] * 2,
        _without_credit,
        lambda s: stream(s.spare(), batch(), acknowledged=s.r.choice([2, 2**64 - 1])),
        lambda s: stream(s.spare(), batch())[1:],
        lambda s: [pb.ClientMessage(hello={"attachment": s.spare(), "server_id": "another"})],
    ],
}
