"""A package beside the server adds ops, which a client that has never heard of it can call."""

import inspect
import pydoc
import shutil
import subprocess
import sys

import numpy as np
import pytest

import teletensor as tt
from support import ROOT, Server, assert_equal_arrays, eventually, here, read_page, within
from teletensor_protocol import literals, specs, tensors
from teletensor_protocol.packs import arguments
from teletensor_protocol.packs.rules import Rule
from teletensor_protocol.v1 import service_pb2 as pb

ENTRY_POINTS = """
[teletensor.ops]
trial = trial_pack
again = trial_pack:total
more = others:OPS
absent = no_such_module
quitting = quitting
wrong_rule = others:WRONG
"""
OTHERS = """
from teletensor_server.packs import op
OPS = {"both": lambda x: x + 1}
WRONG = {"f": op(rule="(n), (n) -> (n)")(lambda x: x)}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", folder, ROOT / "examples/pack"], check=True)
    shutil.copy(ROOT / "tests/support/trial_pack.py", folder)
    (folder / "others.py").write_text(OTHERS)
    (folder / "quitting.py").write_text("raise SystemExit(1)")
    (info := folder / "trial-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: trial\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    (folder / "data").mkdir()
    (folder / "data/numbers.txt").write_text("1 2 3")
    (folder / "secret.txt").write_text("4")
    (folder / "data/link.txt").symlink_to(folder / "secret.txt")
    return folder


@pytest.fixture(scope="module")
def server(site):
    flags = *within("128MiB"), "--root", f"data={site / 'data'}"
    with (
        open(site / "log", "w") as log,
        Server(*flags, env={"PYTHONPATH": str(site)}, stderr=log) as running,
    ):
        yield running


def waits(ctx, work):
    before = ctx.stats().round_trips
    work()
    return ctx.stats().round_trips - before


def test_the_example_pack_runs_eagerly_and_in_a_function(ctx, wrap):
    x = tt.asarray([1, -2, 3, 40])
    both = wrap(lambda x: (ctx.ops.outliers(ctx.ops.shrink(x, by=2)) + 1, ctx.ops.shrink(x)))
    assert [y.tolist() for y in both(x)] == [[39], [0, -1, 2, 39]]
    assert "denoising" not in sys.modules
    assert read_page("examples/pack/denoising.py") in read_page("docs/packs.md")


def test_a_function_that_holds_an_op_is_traced_once(ctx):
    ops, shrink = ctx.ops, ctx.ops.shrink
    f = tt.function(lambda x: ops.shrink(shrink(x)) + ctx.ops["shrink"](x))
    assert [f(tt.asarray([x])).item() for x in (3.0, 4.0)] == [3, 5]
    with tt.profile() as profile:
        f(tt.asarray([5.0])).resolve()
    assert "shrink" not in str(profile)


def test_ops_complete_and_have_help(ctx):
    assert {"shrink", "outliers", "top_k", "again"} <= set(dir(ctx.ops))
    assert not {"join", "short", "op", "Split", "_project_gradient"} & set(dir(ctx.ops))
    assert "shrink" in ctx.ops and "denoising.shrink" in list(ctx.ops)
    assert str(inspect.signature(ctx.ops.outliers)) == "(x: array, *, spreads: float = 3.0)"
    assert "Moves each value towards zero" in pydoc.render_doc(ctx.ops.shrink)


def test_a_rule_gives_the_shape_without_a_wait(ctx):
    x, w = tt.ones((5, 4, 3), tt.float32), tt.ones((3, 6), tt.float32)
    project = ctx.ops.project

    def check():
        assert (project(x, w).shape, project(x, w, k=3).dtype) == ((5, 4, 2), "f4")
        with pytest.raises(ValueError, match=r"project: .* \(6, 3\) does not fit .* n is 3"):
            project(x, w.T)

    assert waits(ctx, check) == 0
    assert_equal_arrays(project(x, w, 3).resolve(), np.full((5, 4, 3), 3, "f4"))


def test_without_a_rule_the_shape_is_fetched_when_it_is_needed(ctx):
    split, found = ctx.ops.split, []
    assert waits(ctx, lambda: found.append(split(tt.arange(9.0), at=4))) == 0
    assert waits(ctx, lambda: found.append(found[0].low.shape)) == 1
    assert (found[1], int(found[0].count)) == ((4,), 4)


@pytest.mark.parametrize(
    ("rule", "shapes", "expected"),
    [
        ("(...),(...)->(...)", [(2, 1), (3,)], ["any dtype of shape (2, 3)"]),
        ("(n,3)->float(n), bool()", [(5, 3)], ["float64 of shape (5,)", "bool of shape ()"]),
        ("(n,?)->same(?,n,k)", [(None, 2)], ["int8 of shape (None, None, 7)"]),
        ("(...,n)->int64(...)", [None], ["int64 of any shape"]),
        ("->float32(k,2)", [], ["float32 of shape (7, 2)"]),
    ],
)
def test_rules(rule, shapes, expected):
    found = Rule(rule).apply([specs.dense(x, np.dtype("i1")) for x in shapes], {"k": 7})
    assert [x.describe() for x in found] == expected


@pytest.mark.parametrize("rule", ["(n)", "(n)->", "(n)(m)->(n)", "(n,...)->()", "(n)->text(n)"])
def test_a_malformed_rule_is_refused(rule):
    with pytest.raises((ValueError, TypeError)):
        Rule(rule)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ("shape", r"gave int64 of shape \(2,\), where its rule has int64 of shape \(3,\)"),
        ("dtype", "gave float64"),
        ("count", "gave 2 arrays"),
        ("text", "gave a str"),
    ],
)
def test_a_result_that_breaks_the_rule_is_a_failure(ctx, how, words):
    with pytest.raises(tt.Error, match=words):
        ctx.ops.lying(tt.arange(3), how).resolve()


def test_arguments_take_the_annotated_types(ctx):
    given = {"size": [1, np.int8(2)], "scale": 2, "weights": [1, 2], "dtype": np.int16}
    assert_equal_arrays(ctx.ops.options(**given, mode="b").resolve(), np.int16([[-2, -4]]))
    assert ctx.ops.options(scale=tt.arange(4).sum(), flag=True).tolist() == [[7]]
    assert ctx.ops.total(tt.ones(2), np.ones(2), [1, 2]).tolist() == [3, 4]
    assert ctx.ops.shrink([tt.ones(1) * 3, tt.ones(1)]).tolist() == [[2], [0]]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"size": (1, 2.5)}, r"size has to be tuple\[int, int\], not \(1, 2.5\)"),
        ({"mode": "c"}, "mode has to be"),
        ({"scale": "1"}, "scale has to be"),
        ({"flag": np.ones(2)}, "flag has to be bool, not an array"),
        ({"scale": print}, "runs no code of a client's"),
        ({"colour": 1}, "unexpected keyword"),
    ],
)
def test_other_arguments_are_refused(ctx, given, words):
    with pytest.raises(TypeError, match=words):
        ctx.ops.options(**given).resolve()


def test_data_arrives_as_it_was_sent():
    sent = [None, -0.0, 2**80, 1j, "é", (1, [2]), {"a": ..., 1: slice(2)}, np.float32(0.1)]
    sent += [np.dtype("i2"), float("inf"), np.True_]
    args, kwargs = arguments.read(arguments.write(sent, {"k": sent}, lambda x: None), [])
    assert repr(args) == repr(kwargs["k"]) == repr(sent)


def test_a_path_keeps_to_the_roots(ctx, site):
    assert ctx.ops.read_numbers("data/numbers.txt").tolist() == [1, 2, 3]
    for path in (site / "secret.txt", "data/../secret.txt", "data/link.txt"):
        with pytest.raises(PermissionError):
            ctx.ops.read_numbers(path).resolve()
    with pytest.raises(FileNotFoundError) as caught:
        ctx.ops.read_numbers("data/none.txt").resolve()
    assert str(site) not in str(caught.value)


def test_results_are_arrays_of_their_own(ctx):
    x = tt.ones((2, 2))
    for y in (ctx.ops.table(), ctx.ops.first_rows(x), *(pair := ctx.ops["trial.both"](x))):
        y += 5
    assert (ctx.ops.table().tolist(), pair[1].max(), x.max()) == ([0, 1, 2], 6, 1)
    with pytest.raises(ValueError, match="read-only"):
        ctx.ops.overwrite(x).resolve()
    assert x.min() == 1


def test_an_op_can_keep_state(ctx):
    first = int(ctx.ops.count_calls())
    assert int(ctx.ops.count_calls()) == first + 1


def test_gradients(ctx, wrap):
    x, w = np.random.default_rng(0).normal(size=(2, 3, 3))
    f = wrap(lambda x, w: ctx.ops.shrink(ctx.ops.project(x, w), 0.3).sum())
    tt.check_gradients(f, tt.asarray(x), tt.asarray(w), order=1)
    with pytest.raises(NotImplementedError, match=r"denoising\.outliers has no gradient"):
        tt.grad(wrap(lambda x: ctx.ops.outliers(x).sum()))(tt.asarray(x))


@pytest.mark.parametrize(
    ("how", "error", "words"),
    [
        ("value", ValueError, "as asked"),
        ("key", KeyError, "as asked"),
        ("import", RuntimeError, r"ImportError: cannot import name 'absent' from 'numpy' \(issued"),
        ("exit", RuntimeError, "sys.exit"),
        ("crash", tt.Error, "crashed"),
    ],
)
def test_a_failure_names_the_op_and_the_line_and_spares_the_rest(ctx, how, error, words):
    kept = tt.arange(3)
    failed, line = ctx.ops.fail(how), here()
    with pytest.raises(error, match=f"^fail: .*{words}.*{line}"):
        failed.resolve()
    assert kept.tolist() == [0, 1, 2]


def test_a_handler_around_the_call_catches_its_error(ctx):
    try:
        ctx.ops.fail("value")
    except ValueError as error:
        assert "as asked" in str(error)
    else:
        pytest.fail("the error came late")


def test_an_op_is_stopped(ctx, server):
    result = ctx.ops.sleep(1000)
    ctx._attachment.flush()
    assert eventually(server.worker().children)
    assert "sleep" in str(server.status_of().contexts)
    ctx._attachment.outbox.cancel()  # as Ctrl-C does
    with pytest.raises(RuntimeError, match="cancelled"):
        result.resolve()
    assert not server.worker().children()


def test_an_op_keeps_to_the_memory_limit(ctx):
    assert int(ctx.ops.hoard(60)) == 60
    for too_much in (ctx.ops.hoard(600), ctx.ops.zeros(10**9)):
        with pytest.raises(MemoryError, match="--memory-limit"):
            too_much.resolve()
    del too_much
    assert ctx.stats().live_bytes < 100


def test_a_pack_that_fails_to_load_is_logged_and_skipped(ctx, site):
    with pytest.raises(AttributeError, match=r"failed to load: absent, quitting, wrong_rule\.f"):
        _ = ctx.ops.f
    log = (site / "log").read_text()
    assert "no_such_module" in log and "a term for each array" in log


def test_a_name_in_two_packs_needs_the_packs(ctx):
    with pytest.raises(AttributeError, match=r"'more\.both'.*'trial\.both'"):
        _ = ctx.ops.both
    assert ctx.ops["more.both"](tt.ones(1)).tolist() == [2]


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"name": "os.system"}, "no pack 'os'"),
        ({"name": "trial.join"}, "no op 'join'"),
        ({"name": "absent.f"}, "failed to load"),
        ({"name": "trial.both", "arguments": '[[{"input":-1}],{}]'}, "malformed"),
        ({"name": "trial.both", "arguments": '[[{"eval":"1"}],{}]'}, "malformed"),
        ({"name": "trial.both", "arguments": "[" * 100_000}, "malformed"),
        ({"name": "trial.both", "results": '[["float64",[-1],null,false]]'}, "malformed"),
    ],
)
def test_only_the_installed_ops_and_plain_data_are_reached(ctx, attrs, words):
    with pytest.raises(tt.Error, match=words):
        ctx.execute("pack_op", tt.ones(1), **attrs)[0].resolve()


def test_the_plain_rpc_runs_an_op(server):
    attachment = server.ask("CreateContext", pb.CreateContextRequest()).attachment
    x = pb.Input(literal=literals.encode(np.array([3.0, -0.5])))
    attrs = literals.encode_attrs([("name", "denoising.shrink")])
    request = pb.ExecuteRequest(attachment=attachment, op="pack_op", inputs=[x], attrs=attrs)
    [output] = server.ask("Execute", request).outputs
    [y] = server.ask("Resolve", pb.ResolveRequest(attachment=attachment, ids=[output.id])).tensors
    assert tensors.decode(y).tolist() == [2, 0]


def test_a_function_is_kept_while_its_pack_is_away(site, tmp_path):
    def restarted(**env):
        return Server(env={"XDG_STATE_HOME": str(tmp_path), **env})

    with restarted(PYTHONPATH=str(site)) as server, tt.connect(server.url, name="kept") as ctx:
        traced = tt.function(lambda x: ctx.ops.shrink(x) * 2)
        ctx.register_function(traced.trace(tt.TensorSpec((None,), float)), "f")
    with restarted() as server, tt.connect(server.url, name="kept") as ctx:
        ctx["more"] = tt.ones(1)
        with pytest.raises(LookupError, match="no pack 'denoising'"):
            ctx.execute("f", tt.ones(1))[0].resolve()
    with restarted(PYTHONPATH=str(site)) as server, tt.connect(server.url, name="kept") as ctx:
        assert ctx.execute("f", tt.asarray([3.0]))[0].tolist() == [4]
