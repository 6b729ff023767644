"""Looking at a handle, a context or a function is free, safe, and shows what is there."""

import html
import os
import re
import signal

import grpc
import numpy as np
import pytest

import teletensor as tt
from support import Relay, Server, assert_matches, endless_loop, eventually, fails, here
from teletensor_protocol.v1 import service_pb2 as pb

HOSTILE = "<img src=x onerror=alert(1)> & $x$"


def words(thing):
    return html.unescape(re.sub("<[^>]*>", " ", thing._repr_html_()))


def shown(x, state="ready"):
    """What follows the first line. A busy machine can take longer than a display waits."""
    assert eventually(lambda: f"state={state})" in repr(x)), repr(x)
    return repr(x).partition("\n")[2]


def report(ctx):
    ctx.stats()
    assert eventually(lambda: "Memory" in str(ctx))
    return str(ctx)


def test_a_handle_shows_what_it_is_and_its_values(ctx):
    x = tt.arange(6.0).reshape(2, 3) + 1
    assert shown(x) == "[[1. 2. 3.]\n [4. 5. 6.]]"
    head = 'TensorHandle(shape=(2, 3), dtype=float64, device="cpu:0", size=48 B, state=ready)'
    assert str(x).startswith(head)
    assert all(part in words(x) for part in ("(2, 3)", "float64", "48 B", "cpu:0", "ready", "[4."))
    with np.printoptions(precision=2):
        assert shown(x[0] / 3) == "[0.33 0.67 1.  ]"


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c8"])
def test_any_view_prints_as_numpy_prints_it(ctx, dtype):
    numbers = np.random.default_rng(0).integers(0, 99, (2, 30, 40, 50))
    array = np.asfortranarray(numbers[0] + 1j * numbers[1] if dtype == "c8" else numbers[0] % 3)
    array = array.astype(dtype)
    x = tt.asarray(array)
    for take in (
        lambda a: a,
        lambda a: a.T[::-1, 3:],
        lambda a: a[4, :3, ::9],
        lambda a: a[1, 2, 3],
        lambda a: a[1, 2, 3, ...],
        lambda a: a[:, :0],
        lambda a: a[:2].real,
        lambda a: a.reshape(-1)[5:],
        lambda a: np.broadcast_to(a[0, 0, :2], (10**6, 2)),
        lambda a: np.broadcast_to(a[0, 0, 0], (3,)),
        lambda a: a[a != 0][::-1],
    ):
        assert shown(take(x)) == str(take(array))
    if dtype == "c8":
        assert shown(x.imag[3]) == str(array.imag[3])


@pytest.mark.parametrize("shape", [(10**6,), (1000,), (9,) * 4, (7,) * 6, (2,) * 20])
def test_a_look_moves_a_few_kilobytes_and_a_second_nothing(ctx, shape):
    x = tt.full(shape, 1 + 2j)
    before = ctx.stats()
    assert "1.+2.j" in shown(x) and "..." in shown(x)
    for _ in range(20):
        assert len(repr(x)) + len(x._repr_html_()) < 20_000
    after = ctx.stats()
    assert after.bytes_received - before.bytes_received < 9000
    assert after.round_trips == before.round_trips


def test_looks_do_not_queue_behind_work(ctx):
    done, variable = tt.arange(3), tt.Variable([1.0])
    ctx["v"] = variable
    ctx.sync()
    pending = endless_loop(tt.ones(2))
    assert (shown(pending, "pending"), shown(pending[pending > 0], "pending")) == ("", "")
    assert (shown(done[::-1]), shown(variable)) == ("[2 1 0]", "[1.]")
    assert eventually(lambda: "queued" in str(ctx))


def test_a_shared_variable_shows_what_another_client_made_of_it(server):
    with tt.connect(server.url, name="looks", new=True) as first:
        first["v"] = mine = tt.Variable([1.0], name=HOSTILE)
        assert shown(mine) == "[1.]"
        with tt.connect(server.url, name="looks", new=True) as second:
            second["v"].assign([2.0])
        assert shown(mine) == "[2.]"
        assert HOSTILE in words(mine) and "<img" not in mine._repr_html_()
        first.delete_context("looks")


def test_a_failure_is_shown_and_is_still_for_sync_to_raise(ctx):
    bad, line = tt.asarray([2]) ** tt.asarray([-1]), here()
    assert eventually(lambda: line in shown(bad + 1, "failed"))
    assert "negative" in words(bad)
    with pytest.raises(ValueError, match="negative"):
        ctx.sync()


def test_nothing_raises_whatever_became_of_the_server():
    with Server() as server, Relay(server.port) as relay:
        ctx = tt.connect(relay.address, token=server.token, new=True)
        x, y = tt.arange(3), tt.arange(4)
        ctx.sync()
        os.kill(server.process.pid, signal.SIGSTOP)
        assert "state=no answer" in repr(x) and "no answer" in words(y) + words(ctx)
        os.kill(server.process.pid, signal.SIGCONT)
        assert shown(x) == "[0 1 2]"
        relay.is_down = True
        relay.cut()
        assert shown(x, "disconnected") == "" and "disconnected" in words(ctx)
        ctx.close()
        assert "closed" in shown(x, "closed") and "closed" in words(x) and "closed" in str(ctx)


def test_handles_without_a_value_on_a_server(three_devices):
    seen = []
    with tt.connect(three_devices.url, new=True):
        outer = tt.ones(2)
        tt.function(lambda x: seen.extend([x, repr(x), words(x), repr(outer)]))(outer)
        assert all("traced" in text for text in seen[1:3])
        assert seen[0].tolist() == [1, 1]
        two = tt.ParallelDevice(["cpu:1", "cpu:2"])
        assert shown(two.pack([outer, outer * 2])) == "cpu:1:\n[1. 1.]\ncpu:2:\n[2. 2.]"


@pytest.mark.parametrize("make", [tt.asarray, tt.Variable, lambda x: tt.asarray(x * 1j)[1:]])
def test_a_debugger_starts_no_work(ctx, make):
    def inspect(thing, depth):
        for name in dir(thing):
            member = getattr(thing, name, None)
            repr(member)
            if depth and isinstance(member, tt.TensorHandle):
                inspect(member, depth - 1)

    x = make(np.ones((3, 3)))
    ctx.sync()
    with tt.profile() as cost:
        inspect(x, 0 if x.dtype.kind == "f" else 1)
        inspect(ctx, 0)
    assert (cost.ops, cost.round_trips) == (0, 0)


def test_the_imaginary_part_of_real_numbers_is_made_when_it_is_used(ctx):
    x, zeros = tt.arange(6.0).reshape(2, 3), np.zeros((2, 3))
    assert_matches(x.imag + 1, zeros + 1)
    assert_matches(x.imag[1:].T.reshape(-1), zeros[1])
    assert (x.imag.flags.c_contiguous, x.imag.flags.writeable) == (True, False)
    captured = x.imag
    assert_matches(tt.function(lambda: captured.reshape(-1) + 1)(), np.ones(6))
    assert_matches(captured, zeros)
    assert x.view("i8").flags.c_contiguous
    with pytest.raises(ValueError, match="no imaginary part"):
        x.imag[0] = 1


@pytest.mark.parametrize(
    "window",
    [
        pb.Window(offset=6, shape=[1], strides=[1], order=[0]),
        pb.Window(shape=[2], strides=[-1], order=[0]),
        pb.Window(shape=[4], strides=[2**62], order=[0]),
        pb.Window(shape=[-2], strides=[1], order=[0]),
        pb.Window(shape=[2, 2], strides=[1], order=[0]),
        pb.Window(shape=[2], strides=[1], order=[1]),
    ],
)
def test_a_window_outside_its_tensor_is_refused(server, ctx, window):
    x = tt.arange(6)
    ctx.sync()
    attachment = ctx._attachment.link.welcome.attachment
    with fails(grpc.StatusCode.INVALID_ARGUMENT):
        server.ask(
            "Peek", pb.PeekRequest(attachment=attachment, id=x._cell.value.id, window=window)
        )


def test_a_context_shows_its_memory_its_names_and_where_its_largest_arrays_were_made():
    with Server("--memory-limit", "1GiB") as server, tt.connect(server.url, name=HOSTILE) as ctx:
        small, small_line = tt.asarray(np.ones(1024)), os.path.basename(here())
        view, large_line = (tt.ones((1024, 256)) + 1)[0], os.path.basename(here())  # <b>
        dropped = tt.ones(10**6)
        ctx[HOSTILE], ctx["w"] = small, tt.Variable(view)
        ctx.register_function(tt.function(lambda a: -a).trace(small), "<i>negate")
        ctx.sync()
        del dropped
        text = report(ctx)
        assert re.search(r"Memory: 2\.0 MiB of 1\.0 GiB", text)
        assert re.search(r"\nw +\(256,\) +float64 +2\.0 KiB +cpu:0 +variable", text)
        largest = text.partition("Largest")[2].splitlines()[1:]
        assert re.match(rf"2\.0 MiB +\(1024, 256\) .* {large_line}: view, ", largest[0])
        assert re.match(rf"8\.0 KiB .* {small_line}: small, ", largest[1])
        assert all(x in text and x in words(ctx) for x in (HOSTILE, server.address, "<i>negate"))
        page = ctx._repr_html_()
        assert not re.search("<img|<i>|# <b>", page) and server.token not in page + text


def test_a_context_with_many_names_stays_short(ctx):
    for number in range(200):
        ctx[f"{number}{'n' * 200}"] = tt.ones(1)
    assert "and 170 more" in report(ctx)
    assert len(ctx._repr_html_()) < 30_000


def test_a_function_shows_its_signature_and_its_ops(ctx):
    @tt.function
    def squash(x, scale=2.0, note=HOSTILE):
        return np.tanh(x * scale).sum(axis=0)

    assert "squash(x, scale=2.0, note=" in str(squash) and "0 traces" in words(squash)
    squash(tt.ones((2, 3)))
    assert "float64 of shape (2, 3)" in words(squash) and "<img" not in squash._repr_html_()
    definition = squash.trace(tt.TensorSpec((None,), "f4"))
    assert str(definition).splitlines() == [
        "FunctionDef 'squash': 3 ops",
        "def squash(input_0: float32 of shape (None,)):",
        "    multiply_0 = multiply(input_0, 2.0)",
        "    tanh_1 = tanh(multiply_0)",
        "    sum_2 = sum(tanh_1, axis=(0,))",
        "    return sum_2",
    ]
    foreign = definition.to_text().replace("tanh_1", r"<script>\033[2J").replace("float32", "junk")
    foreign = tt.FunctionDef.from_text(foreign)
    assert "<script>" not in foreign._repr_html_() and "\033" not in str(foreign)


def test_a_long_function_is_cut_short(ctx):
    definition = tt.function(lambda x: sum([x] * 500)).trace(tt.TensorSpec((), "f8"))
    assert "500 ops" in str(definition) and len(str(definition).splitlines()) < 70
