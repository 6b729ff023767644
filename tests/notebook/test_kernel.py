"""teletensor in a real Jupyter kernel."""

import re

import pytest

from support import eventually
from support.kernels import Kernel


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def kernel(running):
    running.run("%reset -f")
    running.run(
        "import numpy as np, teletensor as tt\n"
        "ctx = tt.connect()\n"
        "endless = lambda: tt.while_loop(lambda x: x == x, lambda x: x + 1, (tt.ones(()),))[0]"
    )
    return running


def context_report(kernel):
    assert eventually(lambda: "Memory" in kernel.run("ctx.sync(); print(ctx)").stdout)
    return kernel.run("print(ctx)").stdout


def test_handles_contexts_and_functions_have_both_forms(kernel):
    kernel.run("x = tt.arange(3); f = tt.function(lambda a: -a); f(x); ctx.sync()")
    for name, text in [
        ("x", "int64"),
        ("ctx", "embedded"),
        ("f", "negative"),
        ("x.preview()", "std"),
    ]:
        [forms] = kernel.run(name).displays
        assert text in forms["text/plain"] and text in forms["text/html"]


@pytest.mark.large
def test_completion_starts_no_work(kernel):
    kernel.run("x = tt.ones((2, 2)); ctx.sync(); block = tt.profile(); cost = block.__enter__()")
    for code, match in [("x.", "resolve"), ("x.T.", "shape"), ("ctx.", "sync"), ("ctx['", "")]:
        matches = kernel.client.complete(code, reply=True, timeout=60)["content"]["matches"]
        assert match in " ".join(matches)
    kernel.run("%whos")
    counts = kernel.run("block.__exit__(None, None, None); print(cost.ops, cost.round_trips)")
    assert counts.stdout == "0 0\n"


def test_neither_ipython_nor_a_debugger_waits_to_describe_a_variable(kernel):
    kernel.run("x = endless(); some = x.reshape(1)[x.reshape(1) > 0]")
    assert "pending" in kernel.run("%whos").stdout
    for name in ("x", "some", "ctx"):
        kernel.run(f"{name}?")
        assert kernel.client.inspect(name, reply=True, timeout=60)["content"]["found"]
    listing = kernel.run(
        "import debugpy.server\n"  # which puts its own pydevd on the path
        "from _pydevd_bundle import pydevd_resolver, pydevd_xml\n"
        "expand = pydevd_resolver.defaultResolver.get_dictionary\n"
        "print(expand(x)['shape'], expand(some)['shape'], expand(ctx)['name'])\n"
        "print(pydevd_xml.frame_vars_to_xml(dict(x=x, some=some, ctx=ctx)))"
    )
    assert listing.stdout.startswith("() (None,) None") and listing.stdout.count("<var ") == 3
    stopped = kernel.run("len(some)", interrupt_at="waiting for the server", status="error")
    assert "KeyboardInterrupt" in stopped.traceback and ".py" not in stopped.traceback


def test_arrays_that_only_the_output_history_holds_are_pointed_out(kernel):
    kernel.run("import types; kept = tt.ones(1 << 17); table = {'inner': tt.ones(1 << 18)}")
    kernel.run("f = tt.function(lambda a: a + kept); f(kept);")
    for shown in (
        "f",
        "kept",
        "kept[1:]",
        "table['inner']",
        "tt.ones(1 << 20)",
        "[types.SimpleNamespace(inner=tt.ones(1 << 19))]",
    ):
        kernel.run(shown)
    text = context_report(kernel)
    assert re.search(r"8\.0 MiB .* only Out\[\d+\] +In\[\d+\], line 1: tt.ones\(1 << 20\)", text)
    assert re.search(r"4\.0 MiB .* only Out\[\d+\] ", text)
    assert re.search(r"2\.0 MiB .* table, Out\[\d+\] ", text)
    assert re.search(r"1\.0 MiB .* kept, f, Out\[\d+\]", text)
    assert "keeps 2 arrays alive (12.0 MiB)" in text
    kernel.run(text.split("run ")[-1])
    text = context_report(kernel)
    assert "history" not in text and "Memory: 3.0 MiB" in text


def test_the_magic_reports_on_a_cell_that_runs_as_any_other(kernel):
    output = kernel.run(
        "%%teletensor\nx = tt.ones(4) * 2\ntotal = await x.sum().resolve_async()\nfloat(total)"
    )
    assert output.displays[0]["text/plain"] == "8.0"
    assert "3 ops, 1 round trip" in output.text and "multiply" in output.displays[1]["text/html"]
    assert re.search(r"In\[\d+\], line 3 +total = await", output.text)
    assert kernel.run("x.shape").text == "(4,)"

    failed = kernel.run("%%teletensor\nx.sum().resolve()\n1 / 0", status="error")
    assert "1 round trip" in failed.text and "line 3" in failed.traceback
    assert "no arguments" in kernel.run("%%teletensor -v\nx", status="error").stderr
    for code in (
        "%%teletensor\n%%time\ny = x + 1",
        "%%time\n%%teletensor\ny = x + 1",
        "%reload_ext teletensor\nget_ipython().run_cell_magic('teletensor', '', 'y = x + 1')",
    ):
        assert kernel.run(code).text.count(": 1 op, 0 round trips") == 1


@pytest.mark.parametrize("wait", ["x.resolve()", "await x.resolve_async()"])
@pytest.mark.large
def test_a_long_wait_shows_a_bar_and_the_stop_button_cancels_it(kernel, wait):
    kernel.run("done = tt.arange(3); ctx.sync(); x = endless()")
    output = kernel.run(wait, interrupt_at="waiting for the server", status="error")
    assert ".py" not in output.traceback and "100%" not in output.stderr
    assert kernel.run("print(done.sum())").stdout == "3\n"
    assert "state=cancelled" in kernel.run("x").text


def test_tracebacks_quote_the_users_lines_and_have_none_of_ours(kernel):
    at_once = kernel.run("x = tt.ones(3)\nx.reshape(2, 2)", status="error").traceback
    kernel.run("exponents = tt.asarray([-1])\nbad = tt.asarray([2]) ** exponents")
    late = kernel.run("float((bad + 1).sum())", status="error").traceback
    assert re.findall("--> 2 (.*)", at_once) == ["x.reshape(2, 2)"]
    assert re.findall(r"--> \d (.*)", late) == ["float((bad + 1).sum())"]
    assert "], line 2: bad = tt.asarray([2]) ** exponents" in late
    assert re.search(r"issued at In\[\d+\], line 2", late) and ".py" not in at_once + late


@pytest.mark.parametrize("mode", ["Context", "Plain", "Verbose"])
def test_an_uncaught_late_failure_is_shown_and_the_kernel_goes_on(kernel, mode):
    kernel.run(f"%xmode {mode}\n@tt.function\ndef invert(a):\n    return np.linalg.inv(a)")
    for code, lines in [
        ("np.linalg.inv(tt.zeros((2, 2))).resolve()", ["np.linalg.inv(tt.zeros((2, 2)))"]),
        ("y = invert(tt.zeros((2, 2)))\nawait y.resolve_async()", ["y = inv", "return np.linalg"]),
        ("y = tt.zeros(10**13)\nctx.sync()", ["y = tt.zeros(10**13)"]),
    ]:
        _, _, notes = kernel.run(code, status="error").traceback.rpartition("issued at")
        assert all(line in notes for line in lines)
    assert kernel.run("%xmode Context\nprint(tt.arange(3).sum())").stdout.endswith("3\n")
