"""FunctionDefs, their saved form and their registration."""

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import SAMPLES, assert_equal_arrays, assert_matches

pytestmark = pytest.mark.usefixtures("ctx")

M = np.float32([[1, 2], [3, 4]])
ATTRS = {
    "string": 'a "b"\n<c>',
    "bytes": b"\xff\0",
    "int": -3,
    "big": 2**70,
    "float": 0.1,
    "bool": True,
    "dtype": np.dtype("int8"),
    "shape": (2, None),
    "list": [1, "two", 3.0, False, np.dtype("float16"), (4,)],
}


def build(name, body, *specs):
    builder = tt.FunctionBuilder(name)
    specs = specs or [tt.TensorSpec((2, 2), tt.float32)]
    return builder.finalize(body(*map(builder.add_parameter, specs)))


def test_a_built_function_runs_by_name(ctx):
    ctx.register_function(build("both", lambda a: [a + a, a @ M, a]))
    doubled, product, same = ctx.execute("both", tt.asarray(M))
    assert_matches(doubled, np.float32([[2, 4], [6, 8]]))
    assert_matches(product, np.float32([[7, 10], [15, 22]]))
    assert_matches(same, M)


@pytest.mark.parametrize("spec", [((None, 2), "f4"), (None, "f4"), ((2, None), None), (None, None)])
def test_a_parameter_may_be_partly_unknown(ctx, spec):
    def body(a):
        return (a[::-1].T * 2).reshape(-1, 1).sum(axis=0) + a.max()

    ctx.register_function(build("partial", body, tt.TensorSpec(*spec)))
    assert_matches(*ctx.execute("partial", M), body(M))


def test_wrong_inputs_are_refused_at_the_call(ctx):
    ctx.register_function(build("plus", lambda a, b: a + b, *[tt.TensorSpec((2, None), "f4")] * 2))
    with pytest.raises(TypeError, match="input 1 must be float32, not float64"):
        ctx.execute("plus", M, M.astype(float))
    with pytest.raises(ValueError, match=r"input 0 must have shape \(2, None\)"):
        ctx.execute("plus", M[0], M)
    with pytest.raises(ValueError, match="broadcast"):
        ctx.execute("plus", M, np.ones((2, 3), "f4"))
    with pytest.raises(ValueError, match="takes 2 inputs"):
        ctx.execute("plus", M)


def test_registration_is_counted(ctx):
    for _ in range(2):
        ctx.register_function(build("f", lambda a: a + 1))
    with pytest.raises(ValueError, match="a different function named 'f'") as caught:
        ctx.register_function(build("f", lambda a: a + 2))
    assert caught.value.code is grpc.StatusCode.INVALID_ARGUMENT
    ctx.remove_function("f")
    assert_matches(*ctx.execute("f", M), M + 1)
    ctx.remove_function("f")
    with pytest.raises(LookupError):
        ctx.execute("f", M)
    with pytest.raises(ValueError, match="no registered function is named 'f'"):
        ctx.remove_function("f")
    ctx.register_function(build("other", lambda a: a + 2), name="f")
    assert_matches(*ctx.execute("f", M), M + 2)


def test_a_queued_call_keeps_its_body(ctx):
    results = []
    for n in range(3):
        ctx.register_function(build("f", lambda a, n=n: a + n))
        tt.ones((600, 600)) @ tt.ones((600, 600))
        results += ctx.execute("f", M)
        ctx.remove_function("f")
    assert [x.resolve()[0, 0] for x in results] == [1, 2, 3]


def test_a_function_calls_another_and_keeps_it(ctx):
    inner = build("inner", lambda a: a * a)
    ctx.register_function(inner)
    outer = build("outer", lambda a: ctx.execute("inner", ctx.execute("inner", a)[0] + 1))
    ctx.register_function(outer)
    assert_matches(*ctx.execute("call", M, function=inner), M * M)
    ctx.remove_function("inner")
    assert_matches(*ctx.execute("outer", M), (M * M + 1) ** 2)
    with pytest.raises(LookupError, match="'inner'"):
        ctx.register_function(outer, "again")


def test_an_op_hides_a_function_of_its_name(ctx):
    with pytest.warns(UserWarning, match="hides"):
        ctx.register_function(build("negative", lambda a: a + 1))
    assert_matches(*ctx.execute("negative", M), -M)
    assert_matches(*ctx.execute("call", M, function="negative"), M + 1)


def test_only_a_named_context_shares_its_functions(ctx, server):
    first, second = (tt.connect(server.url, name="shared", new=True) for _ in range(2))
    with first, second:
        for n in (1, 2):
            first.register_function(build("f", lambda a, n=n: a + n))
            assert_matches(*second.execute("f", M), M + n)
            with pytest.raises(LookupError):
                ctx.execute("f", M)
            first.remove_function("f")
            first.sync()


def test_builders_refuse_what_they_cannot_record():
    builder = tt.FunctionBuilder("f")
    x = builder.add_parameter((2,), tt.float32)
    for wrong in (lambda: x + tt.ones(2), lambda: tt.ones(2) + x):
        with pytest.raises(ValueError, match="context's handles"):
            wrong()
    with pytest.raises(TypeError, match="no value to read"):
        x.resolve()
    with pytest.raises(ValueError, match="read-only"):
        builder.add_parameter((None, 2), tt.float32).reshape(-1)[0] = 1
    builder.finalize(x)
    with pytest.raises(RuntimeError, match="finished"):
        x + 1


def sample_function():
    """What the files in samples/ hold."""

    def affine(x, y):
        x[0, ::-1] *= 2
        return tt.sum(x @ M + 0.5, axis=(0,)), y.astype(tt.complex64) * 1j

    fdef = tt.function(affine).trace(tt.TensorSpec((2, 2), "f4"), tt.TensorSpec((None,), "i8"))
    fdef.attrs.update(ATTRS, tensor=M.T)
    return fdef


@pytest.mark.parametrize(
    "load",
    [
        lambda: tt.FunctionDef.from_bytes(sample_function().to_bytes()),
        lambda: tt.FunctionDef.from_text(sample_function().to_text()),
        lambda: tt.FunctionDef.from_bytes((SAMPLES / "function_v1.pb").read_bytes()),
        lambda: tt.FunctionDef.from_text((SAMPLES / "function_v1.pbtxt").read_text()),
        lambda: tt.FunctionDef.from_text(
            "\ufeff" + sample_function().to_text().replace("\n", "\r\n")
        ),
    ],
    ids=["binary", "text", "stored binary", "stored text", "from Windows"],
)
def test_a_saved_function_opens_whole(ctx, load):
    fdef = load()
    assert_equal_arrays(fdef.attrs["tensor"], M.T)
    assert {name: fdef.attrs[name] for name in ATTRS} == ATTRS
    ctx.register_function(fdef)
    total, turned, updated = ctx.execute("affine", M, [1, 2, 3])
    assert_matches(total, np.float32([30, 43]))
    assert_matches(turned, np.complex64([1j, 2j, 3j]))
    assert_matches(updated, np.float32([[2, 4], [3, 4]]))


def test_a_cut_or_newer_file_is_refused():
    fdef = sample_function()
    data, text = fdef.to_bytes(), fdef.to_text()
    for end in range(len(data)):
        with pytest.raises(ValueError, match="cut short"):
            tt.FunctionDef.from_bytes(data[:end])
    for end in range(0, len(text) - 1, 97):
        with pytest.raises(ValueError, match=r"cut short|not a FunctionDef"):
            tt.FunctionDef.from_text(text[:end])
    with pytest.raises(ValueError, match="format version 2"):
        tt.FunctionDef.from_text("novelty: 3\n" + text.replace("version: 1", "version: 2"))
    with pytest.raises(ValueError, match="novelty"):
        tt.FunctionDef.from_text("novelty: 3\n" + text)


def test_function_attributes_overwrite():
    fdef = build("f", lambda a: a)
    fdef.attrs["n"] = 1
    fdef.attrs["n"] = [fdef]
    assert dict(fdef.attrs) == {"n": ["f"]}
    with pytest.raises(KeyError) as caught:
        fdef.attrs["missing"]
    assert caught.value.code is grpc.StatusCode.INVALID_ARGUMENT


def test_a_saved_function_holds_its_branches_loops_and_custom_gradients(ctx):
    doubled = tt.custom_gradient(lambda x: (x, lambda g: 2 * g))

    def body(x):
        _, y = tt.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), (0, doubled(x)))
        return tt.cond(y > 0, lambda: y, lambda: -y)

    fdef = tt.function(body).trace(tt.TensorSpec((), float))
    copies = {
        "binary": tt.FunctionDef.from_bytes(fdef.to_bytes()),
        "text": tt.FunctionDef.from_text(fdef.to_text()),
        "stored": tt.FunctionDef.from_text((SAMPLES / "helpers_v1.pbtxt").read_text()),
    }
    for name, loaded in copies.items():
        ctx.register_function(loaded, name)
        y, g = tt.value_and_grad(lambda x, name=name: ctx.execute(name, x)[0])(-2.0)
        assert (float(y), float(g)) == (8, -16)
