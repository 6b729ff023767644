"""`tt.load_model`, against onnxruntime itself."""

import contextlib
import gc
import inspect
import pydoc
import shutil

import numpy as np
import pytest

import teletensor as tt
from support import ROOT, Server, assert_equal_arrays, eventually, run_python, within
from support.models import WEIGHTS, dense, load, make_external, onnx, parse, reference
from teletensor._models.model import Model
from teletensor_server.bundled.onnx import bundles

X = np.arange(12, dtype=np.float32).reshape(4, 3)
TWO = "g (float[n, 3] x, float[n, 3] y) => (float[n, 3] sum, int64[n] best) {"
TWO += "sum = Add(x, y)  best = ArgMax<axis = 1, keepdims = 0>(x) }"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("site") / "models").mkdir()
    return folder


@pytest.fixture(scope="module")
def server(folder):
    roots = "--root", f"models={folder}", "--writable-root", "far=memory://"
    with Server(*roots, *within("400MiB")) as running:
        yield running


@pytest.fixture(autouse=True)
def _connected(shared_ctx):
    pass


@pytest.fixture(scope="module")
def net(shared_ctx, folder):
    return load(folder, dense())


@pytest.fixture(scope="module")
def two(shared_ctx, folder):
    return load(folder, parse(TWO), "two.onnx")


def check(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result.resolve(), expected, rtol=1e-5, atol=1e-6)


def trips(ctx, work):
    first, second = ctx.stats().round_trips, ctx.stats().round_trips
    work()
    return ctx.stats().round_trips - second - (second - first)


def live_bytes(ctx):
    gc.collect()
    return ctx.stats().live_bytes


# ---- Calls


def test_loading_waits_once_and_a_call_never(shared_ctx, folder, net, wrap):
    loaded = []
    assert trips(shared_ctx, lambda: loaded.append(load(folder, dense()))) == 1
    f, x = wrap(lambda x: loaded[0](x)[:, :2] * 2), tt.asarray(X)
    assert trips(shared_ctx, lambda: [f(x[:n]).shape for n in (1, 4)]) == 0
    check(f(x), reference(dense(), x=X)[0][:, :2] * 2)


def test_every_way_to_pass_inputs(two):
    x, (total, best) = tt.asarray(X), reference(parse(TWO), x=X, y=-2 * X)
    for found in (
        two(x, -2 * x),
        two(y=-2 * X, x=np.asfortranarray(X)),
        two({"x": x, "y": (-2 * X).tolist()}),
        two(list(x), y=(-2 * x[::-1])[::-1]),
    ):
        first, second = found
        assert first is found.sum is found["sum"] and second is found[-1] is found["best"]
        check(first, total)
        check(second, best)
    with pytest.raises(KeyError, match="only \\['sum', 'best'\\]"):
        found["worst"]


@pytest.mark.parametrize(
    ("args", "kwargs", "kind", "text"),
    [
        ([X], {}, TypeError, "also needs 'y'"),
        ([X, X, X], {}, TypeError, "got 3"),
        ([X, X], {"x": X}, TypeError, "given twice"),
        ([X], {"z": X}, TypeError, "no input 'z'"),
        ([X, X.astype(float)], {}, TypeError, r"'y' is float32\[n, 3\], not float64"),
        ([X, [["a"] * 3]], {}, TypeError, "not <U1"),
        ([X, X.T], {}, ValueError, r"cannot have shape \(3, 4\)"),
        ([X[0], X], {}, ValueError, r"cannot have shape \(3,\)"),
    ],
)
def test_mistakes_are_raised_by_the_call(two, args, kwargs, kind, text):
    with pytest.raises(kind, match=f"^two: .*{text}"):
        two(*args, **kwargs)


def test_a_failed_run_stays_with_its_result(folder):
    pick = load(folder, parse("g (int64 i) => (float[500] y) { y = Gather(w, i) }", w=WEIGHTS))
    bad, good = pick(7), pick(2)
    with pytest.raises(ValueError, match=r"out of data bounds.*test_models\.py"):
        bad.resolve()
    check(good, WEIGHTS[2])


def test_it_shows_its_signature(two):
    outline = "two(x: float32[n, 3], y: float32[n, 3]) -> (sum: float32[n, 3], best: int64[n])"
    assert outline in repr(two) and outline in pydoc.plain(pydoc.render_doc(two))
    assert list(inspect.signature(two).parameters) == list(two.inputs) == ["x", "y"]
    assert two.outputs == {"sum": "float32[n, 3]", "best": "int64[n]"}
    assert two.provider.endswith("ExecutionProvider")


def test_names_that_are_no_identifiers(folder):
    model = parse(TWO)
    renamed = {"x": "self", "y": "input.1", "sum": "sum:0", "best": "index"}
    for x in (*model.graph.input, *model.graph.output):
        x.name = renamed[x.name]
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            list(map(renamed.get, x)) for x in (node.input, node.output)
        )
    found = tt.function(load(folder, model))(X, X)
    check(found["sum:0"], 2 * X)
    check(load(folder, model)(**{"self": X, "input.1": X}).index, X.argmax(1))


def test_optional_inputs(folder):
    model = parse(
        """g (float[n, 3] x, optional(float[3]) extra, float scale) => (float[n, 3] y, bool has) {
            y = Mul(x, scale)  has = OptionalHasElement(extra) }""",
        scale=np.float32(2),
    )
    f = load(folder, model)
    assert "scale: float32[] = None" in repr(f)
    for found, scale, has in [(f(X), 2, 0), (f(X, None, 3.0), 3, 0), (f(X, extra=X[0]), 2, 1)]:
        check(found.y, X * scale)
        assert bool(found.has) == has


def test_an_output_that_is_an_input_or_a_weight_is_a_copy(folder):
    f = load(folder, parse("g (float[n, 3] x) => (float[n, 3] x, float[3, 500] w) {}", w=WEIGHTS))
    x = tt.asarray(X)
    for y in f(x):
        y += 1
    assert_equal_arrays(x.resolve(), X)
    check(f(x).w, WEIGHTS)


def test_what_is_no_array(folder):
    model = parse(
        """g (float[n, 3] x) => (string[n] label, seq(map(int64, float)) output_probability) {
            label, scores = ai.onnx.ml.LinearClassifier<coefficients = [1., 0., 0., 0., 1., 2.],
                intercepts = [0., 1.], classlabels_strings = ["a", "b"]>(x)
            output_probability = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 7]>(scores) }"""
    )
    del model.graph.output[
        1
    ].type.sequence_type.elem_type.map_type.value_type.tensor_type.shape.dim[:]
    found, [maps] = load(folder, model)(X), reference(model, ["output_probability"], x=X)
    check(found.scores, np.array([[x[5], x[7]] for x in maps], np.float32))
    with pytest.raises(TypeError, match="'scores' has its values"):
        _ = found.output_probability
    for key in (0, "label"):
        with pytest.raises(TypeError, match="'label' is strings"):
            found[key]
    for text, message in [
        ("(string[n] x) => (int64[1] y) { y = Shape(x) }", "input 'x' is strings"),
        ("(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }", "'y' is a sequence"),
    ]:
        with pytest.raises(TypeError, match=message):
            load(folder, parse(f"g {text}"))


# ---- Shapes

ATTENTION = """s = Shape(x)  b = Slice(s, zero, one)  t = Gather(s, one)
    heads = Concat<axis = 0>(b, t, three, minus)  split = Reshape(x, heads)
    cut = Slice(table, zero, t, zero)  merged = Reshape(split, s)  y = Add(merged, cut)"""
BRANCHES = """total = ReduceSum<keepdims = 0>(x)  c = Cast<to = 9>(total)
    y = If(c) <then_branch = a () => (float[n, m, 6] r) { r = Concat<axis = 0>(x, x) },
               else_branch = b () => (float[n, m, 6] r) { r = Identity(x) }>"""


@pytest.mark.parametrize(
    ("declared", "body", "is_derived"),
    [
        ("[n, m, 6]", ATTENTION, True),
        ("[m, n, 6]", "y = Relu(x)", True),
        ("[n, m, 6]", "y = Concat<axis = 0>(x, x)", False),
        ("[n, m, 6]", "y = Slice(x, zero, three, one)", False),
        ("[n, m]", "i = NonZero(x)  y = Cast<to = 1>(i)", False),
        ("[]", "y = Squeeze(x)", False),
        ("[n, m, 6]", BRANCHES, False),
    ],
    ids=["attention", "swapped", "doubled", "clamped", "data", "squeezed", "branches"],
)
def test_shapes_are_right_whatever_is_declared(shared_ctx, folder, declared, body, is_derived):
    constants = {"zero": [0], "one": [1], "three": [3], "minus": [-1]}
    text = f"g (float[n, m, 6] x) => (float{declared} y) {{ {body} }}"
    model = parse(text, table=np.ones((8, 6), np.float32), **constants)
    f = load(folder, model)
    for shape in [(2, 5, 6), (1, 2, 6)]:
        x = np.ones(shape, np.float32)
        assert trips(shared_ctx, lambda: f(x).shape) == (not is_derived)  # noqa: B023
        check(f(x), reference(model, x=x)[0])


def test_axes_of_one_name_may_differ_or_be_empty(two):
    for x, y in [(X[:1], X), (X, X[:1]), (X[:0], X[:0])]:
        check(two(x, y).sum, x + y)


def test_lengths_that_a_trace_does_not_know(two):
    spec = tt.TensorSpec((None, 3), np.float32)
    f = tt.function(lambda y: two(X[:1], y).sum, input_signature=[spec])
    for n in (1, 4):
        check(f(X[:n]), X[:1] + X[:n])
    x = tt.asarray(X)
    check(two(x[x[:, 0] > 1], x[1:]).sum, 2 * X[1:])


# ---- As a value


def test_a_function_follows_the_model_that_it_is_given(folder, net):
    other = load(folder, parse("g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"))
    f, g = tt.function(lambda model, x: model(x)), tt.function(lambda x: current(x))
    for current, expected in [(net, X @ WEIGHTS), (other, -X)]:
        check(f(current, X), expected)
        check(g(X), expected)
    with pytest.raises(TypeError, match="outside it"):
        tt.function(lambda: tt.load_model("models/net.onnx"))()
    with pytest.raises(tt.Error, match="run_model"):
        tt.grad(lambda x: net(x).sum())(tt.asarray(X))


def test_in_a_job(shared_ctx, net):
    total, x = tt.Variable(np.zeros((4, 500), np.float32)), tt.asarray(X)
    shared_ctx.submit(lambda: total.assign(total + net(x)), name="adding", steps=3).wait()
    check(total, 3 * (X @ WEIGHTS))


def test_its_session_is_counted_once_and_freed_with_it(ctx, folder):
    table = np.ones((3, 1 << 19), np.float32)
    f = load(folder, parse("g (int64 i) => (float[m] y) { y = Gather(w, i) }", w=table))
    assert 2 * table.nbytes <= (before := live_bytes(ctx)) < 5 * table.nbytes
    ctx["f"] = {"best": f}
    for g in (f, ctx["f"]["best"], tt.function(f)):
        assert float(g(tt.asarray(1))[0]) == 1
    assert live_bytes(ctx) < before + 10_000
    del f, g, ctx["f"]
    assert eventually(lambda: live_bytes(ctx) < 10_000)


def test_an_update_of_its_tensor_is_not_missed(folder):
    f = load(folder, dense())
    f(X).resolve()
    f._data[:] = 0
    with pytest.raises(ValueError, match=r"not one that tt\.load_model has made"):
        f(X).resolve()


@pytest.mark.large
def test_it_outlives_its_files_a_restart_and_spilling(tmp_path):
    (folder := tmp_path / "models").mkdir()
    table = np.random.default_rng(0).random((8, 1 << 19), np.float32)
    model = parse("g (int64 i) => (float[m] y) { y = Gather(w, i) }", w=table)
    (folder / "w.bin").write_bytes(make_external(model.graph.initializer[0], "w.bin"))
    flags = "--state-dir", str(tmp_path / "state"), "--memory-limit", "200MiB"
    with (
        Server(*flags, "--root", f"models={folder}") as first,
        tt.connect(first.url, name="kept", new=True) as ctx,
    ):
        ctx["enc"] = load(folder, model)
        ctx.checkpoint()
    shutil.rmtree(folder)
    with Server(*flags) as second, tt.connect(second.url, name="kept", new=True) as ctx:
        check(ctx["enc"](3), table[3])
        crowd = [tt.ones(20 << 20, dtype=np.uint8) for _ in range(12)]
        assert all(int(x[-1]) for x in crowd) and second.status_of().spilled_bytes > table.nbytes
        check(ctx["enc"](5), table[5])


# ---- External weights

EVERYWHERE = """g (float[n, 3] x, bool c) => (float[n, 500] y) {
    k = Constant<value = float[1] {2}>()
    r = If(c) <then_branch = a () => (float[1] r) <float[1] inner = {3}> { r = Identity(inner) },
               else_branch = b () => (float[1] r) { r = Identity(k) }>
    p = MatMul(x, w)  q = Reshape(p, shape)  s = own.Shift(q)  t = Mul(s, r)  y = Add(t, few) }
    <domain: "own", opset_import: ["": 18]>
    Shift (a) => (b) { by = Constant<value = float[1] {5}>()  b = Add(a, by) }"""
PLACES = {
    "initializer": lambda m: m.graph.initializer[0],
    "shape": lambda m: m.graph.initializer[1],
    "attribute": lambda m: m.graph.node[0].attribute[0].t,
    "subgraph": lambda m: m.graph.node[1].attribute[0].g.initializer[0],
    "function": lambda m: m.functions[0].node[0].attribute[0].t,
    "sparse": lambda m: m.graph.sparse_initializer[0].values,
}


def everywhere():
    model, tensor = parse(EVERYWHERE, w=WEIGHTS, shape=[-1, 500]), onnx.numpy_helper.from_array
    few = tensor(np.float32([7]), "few"), tensor(np.array([4]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*few, [500]))
    return model


@pytest.mark.parametrize("root", ["models", "far"])
def test_external_weights_wherever_they_are_used(shared_ctx, folder, root):
    model, data = everywhere(), b"padding"
    for find in PLACES.values():
        data += make_external(find(model), "parts/w.bin", offset=len(data))
    for name, content in [("net.onnx", model.SerializeToString()), ("parts/w.bin", data)]:
        if root == "far":
            shared_ctx.files.makedirs("far/deep/parts")
            shared_ctx.files.write_bytes(f"far/deep/{name}", content)
        else:
            (folder / "deep/parts").mkdir(parents=True, exist_ok=True)
            (folder / "deep" / name).write_bytes(content)
    expected = reference(everywhere(), x=X, c=np.array(True))[0]
    check(tt.load_model(f"{root}/deep/net.onnx")(X, True), expected)


@pytest.fixture
def secret(folder):
    (path := folder.parent / "secret.bin").write_bytes(bytes(WEIGHTS.nbytes))
    return path


def forged(model, like):
    """As any client could make it, with no file loaded."""
    data = model.SerializeToString()
    bundle = np.concatenate([bundles.header([("", len(data))]), np.frombuffer(data, np.uint8)])
    return Model(tt.asarray(bundle), like._text, "forged")


@pytest.mark.parametrize("place", PLACES)
def test_weights_keep_to_the_root(folder, net, secret, place):
    make_external(PLACES[place](model := everywhere()), "../secret.bin")
    with pytest.raises(PermissionError, match=r"'\.\.' is refused"):
        load(folder, model)
    make_external(PLACES[place](model := everywhere()), secret)
    with pytest.raises(ValueError, match="which was not loaded"):
        forged(model, net)(X).resolve()


def test_bad_places_for_weights(folder, secret):
    (folder / "link.bin").symlink_to(secret)
    (folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    for location, place, kind, text in [
        (secret, {}, PermissionError, "absolute paths"),
        ("link.bin", {}, PermissionError, "link.bin"),
        ("absent.bin", {}, FileNotFoundError, "models/absent.bin"),
        ("*/_ORT_MEM_ADDR_/*", {"offset": 4096}, FileNotFoundError, "No such file"),
        ("", {}, ValueError, "names no file"),
        ("w.bin", {"offset": 4}, ValueError, "which holds 6,000"),
        ("w.bin", {"offset": -6000}, ValueError, "which holds 6,000"),
        ("w.bin", {"length": "all"}, ValueError, "no number"),
        ("w.bin", {"length": 5000}, ValueError, "(?i)size|length"),
    ]:
        make_external((model := dense()).graph.initializer[0], location, **place)
        with pytest.raises(kind, match=text) as caught:
            load(folder, model)
        assert str(folder) not in str(caught.value)
    with pytest.raises(PermissionError):
        tt.load_model("models/../secret.bin")


# ---- Models that cannot be trusted


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("own.Fancy(x)", "custom operator"),
        ('com.microsoft.EPContext<embed_mode = 0, ep_cache_context = "a.so">(x)', "load code"),
        ('StringNormalizer<locale = "../a">(x)', "plain name"),
    ],
)
def test_nothing_else_is_loaded(folder, net, node, text):
    branch = f"a () => (float[n, 3] r) {{ r = {node} }}"
    body = f"y = If(c) <then_branch = {branch}, else_branch = {branch}>"
    model = parse(f"g (float[n, 3] x) => (float[n, 3] y) {{ {body} }}", c=True)
    for attempt in (lambda: load(folder, model), lambda: forged(model, net)(X).resolve()):
        with pytest.raises(TypeError, match=text):
            attempt()


def test_a_model_that_crashes_as_it_loads_spares_the_worker(folder, net):
    text = "g () => (int32[1] y) { y = Div(a, b) }"
    # Folding this constant traps on x86.
    with contextlib.suppress(ValueError):
        load(folder, parse(text, a=np.int32([-(2**31)]), b=np.int32([-1])))
    check(net(X), X @ WEIGHTS)


def test_files_that_are_no_models(ctx, folder):
    wrong = parse("g (float[3] x) => (float[3] y) { y = NoSuchOp(x) }").SerializeToString()
    for data, text in [
        (b"", "not an ONNX model"),
        (b"version 1 of a pointer\n", "not an ONNX model"),
        (dense().SerializeToString()[:-3000], "is damaged"),
        (wrong, "NoSuchOp"),
    ]:
        (folder / "bad.onnx").write_bytes(data)
        with pytest.raises(ValueError, match=text):
            tt.load_model("models/bad.onnx")
    assert live_bytes(ctx) == 0
    ctx.sync()  # no failure is left to be reported again
    with pytest.raises(IsADirectoryError):
        tt.load_model("models")


def test_a_run_is_stopped(ctx, server, folder):
    body = "b (int64 i, bool go, float a) => (bool on, float r) { on = Identity(go)  r = Neg(a) }"
    f = load(
        folder,
        parse(f"g (int64 n, float x) => (float y) {{ y = Loop<body = {body}>(n, c, x) }}", c=True),
    )
    result = f(2**62, 1.0)
    ctx._attachment.flush()
    assert eventually(lambda: "run_model" in str(server.status_of().contexts))
    ctx._attachment.outbox.cancel()  # as Ctrl-C does
    with pytest.raises(RuntimeError, match="cancelled"):
        result.resolve()
    assert float(f(3, 1.0)) == -1


FILLING = "g (int64[1] n) => (float y) { a = ConstantOfShape(n)  y = ReduceSum<keepdims = 0>(a) }"


def test_a_run_cannot_exceed_the_limit(folder):
    f = load(folder, parse(FILLING))
    with pytest.raises(MemoryError, match="more memory than there is"):
        f([1 << 28]).resolve()
    assert float(f([10])) == 0


@pytest.mark.large
def test_a_run_has_only_the_memory_that_is_free_and_gives_it_back(ctx, server, folder):
    chain = " ".join(f"a{i + 1} = Sin(a{i})" for i in range(10))
    text = f"a0 = ConstantOfShape(n)  {chain}  y = ReduceSum<keepdims = 0>(a10)"
    f = load(folder, parse(f"g (int64[1] n) => (float y) {{ {text} }}"))
    before, counted = server.worker().memory_info().rss, live_bytes(ctx)
    assert float(f([25 << 20])) == 0
    assert server.worker().memory_info().rss < before + (30 << 20)
    assert float(f([4 << 20])) == 0  # this much is kept for a moment
    assert eventually(lambda: live_bytes(ctx) < counted + 10_000)
    held = tt.ones(330 << 20, dtype=np.uint8)
    with pytest.raises(MemoryError, match="--memory-limit"):
        f([25 << 20]).resolve()
    assert int(held[-1]) == 1


@pytest.mark.large
def test_constants_that_would_fill_the_memory_are_refused(folder):
    with pytest.raises(MemoryError, match="--memory-limit"):
        load(folder, parse(FILLING.replace("int64[1] n", ""), n=[200 << 20]))


@pytest.mark.large
def test_without_onnxruntime(tmp_path):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('it is absent')")
    with (
        Server(env={"PYTHONPATH": str(tmp_path)}) as bare,
        tt.connect(bare.url, new=True),
        pytest.raises(NotImplementedError, match=r"pip install 'teletensor\[onnx\]'"),
    ):
        tt.load_model("models/net.onnx")


# ---- A real encoder


@pytest.fixture(scope="module")
def encoder_files():
    hub = pytest.importorskip("huggingface_hub")
    try:
        names = "onnx/model.onnx", "tokenizer.json"
        return [hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in names]
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


@pytest.mark.large
def test_a_sentence_encoder(encoder_files):
    tokenizer = (
        pytest.importorskip("tokenizers", "1").Tokenizer.from_file(encoder_files[1]).compile()
    )
    with tt.connect(new=True) as ctx:
        encoder = tt.load_model(encoder_files[0])
        traced = tt.function(encoder)
        for texts in (["A cat sat on the mat.", "Rates rose."], ["One sentence, on its own."]):
            rows = [(x.ids, x.attention_mask, x.type_ids) for x in tokenizer.encode_batch(texts)]
            feeds = dict(
                zip(
                    encoder.inputs,
                    np.array(rows)[..., : 5 * len(texts)].swapaxes(0, 1),
                    strict=True,
                )
            )
            assert trips(ctx, lambda: encoder(feeds).shape) == 0  # noqa: B023
            [expected] = reference(encoder_files[0], **feeds)
            check(encoder(feeds), expected)
            check(traced(**feeds), expected)


@pytest.mark.large
def test_the_example(encoder_files):
    pytest.importorskip("tokenizers", "1")
    result = run_python((ROOT / "examples/semantic_search.py").read_text(encoding="utf-8"))
    assert result.returncode == 0, result.stderr
    assert "bread" in result.stdout.splitlines()[0]
